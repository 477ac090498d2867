//! The parts of the spec that say what a cluster comes with.

use std::{collections::BTreeMap, time::Duration};

use careen_model::parse_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Secret;
use crate::manifest::StatefulKind;

/// Each version is VERSION, NAME:VERSION or NAME.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CapiConfig {
    /// The URL or the folder of a provider repository, in clusterctl's layout.
    pub configuration_endpoint: Option<String>,
    /// Cluster API's own version, such as v1.9.3.
    pub core_provider_version: Option<String>,
    /// By default kubeadm, in the core's version. A hyphen is none.
    pub bootstrap_provider_version: Option<String>,
    /// By default kubeadm, in the core's version. A hyphen is none.
    pub control_plane_provider_version: Option<String>,
    /// The provider's name and version, such as aws:v2.7.1.
    pub infrastructure_provider_version: Option<String>,
    /// For the providers' components. `careen cluster apply` takes others from its environment.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, Secret>,
}

/// How the manifest and the Cluster API providers are installed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Install {
    /// How long the manifest, or one provider, may take to become available. 0 is no limit.
    #[schemars(extend("type" = ["string", "integer"], "format" = "time-limit"))]
    timeout: String,
    /// Kinds that hold data, and may be removed all the same once the manifest no longer lists them.
    pub prune: Vec<StatefulKind>,
}

impl Default for Install {
    fn default() -> Self {
        Self {
            timeout: "10m".into(),
            prune: Vec::new(),
        }
    }
}

impl Install {
    pub(super) fn is_usual(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        parse_duration(&self.timeout)
            .ok()
            .filter(|limit| !limit.is_zero())
    }
}
