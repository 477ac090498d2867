//! What careen has installed in a cluster, and how that differs from a spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    digest::digest,
    error::{Doing, Result},
    manifest::{self, Id, Inventory, Object},
    spec::{CapiConfig, Spec},
};

pub(crate) const MANIFEST: &str = "deploymentManifest";

/// What the record says of the manifest and the Cluster API providers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Installed {
    /// The objects of the manifest, and those of each provider by its label.
    pub(crate) inventories: BTreeMap<String, Inventory>,
    /// The digest of the last `capiConfig` whose providers were all installed.
    pub(crate) capi_digest: Option<String>,
    /// Why Cluster API was not installed, where that is no error.
    pub(crate) warning: Option<String>,
}

/// What an apply would install and remove.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContentChanges {
    pub installs_cluster_api: bool,
    /// How many objects of the manifest are applied.
    pub applies: Option<usize>,
    /// Objects that the manifest no longer lists. Those that careen made are removed.
    pub removes: Vec<String>,
    /// Objects that it no longer lists, but which stay because they hold data.
    pub keeps: Vec<String>,
}

impl ContentChanges {
    pub(crate) fn is_empty(&self) -> bool {
        !self.installs_cluster_api && self.applies.is_none() && self.removes.is_empty()
    }
}

pub(crate) fn manifest_of(spec: &Spec) -> Result<Option<Vec<Object>>> {
    spec.deployment_manifest
        .as_ref()
        .map(|text| manifest::parse(text.expose()))
        .transpose()
        .doing("read the manifest")
}

pub(crate) fn digest_of(objects: &[Object]) -> String {
    digest(json!(Vec::from_iter(objects.iter().map(|object| &object.body))).to_string())
}

impl Installed {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn inventory(&self, source: &str) -> Inventory {
        self.inventories.get(source).cloned().unwrap_or_default()
    }

    /// Returns the spec's `capiConfig` and its digest, unless that is installed already.
    pub(crate) fn pending_capi<'s>(&self, spec: &'s Spec) -> Option<(&'s CapiConfig, String)> {
        let config = spec.capi_config.as_ref()?;
        let digest = digest(json!(config).to_string());
        if self.capi_digest.as_ref() == Some(&digest) {
            return None;
        }
        Some((config, digest))
    }

    pub(crate) fn changes_to(&self, spec: &Spec) -> Result<ContentChanges> {
        let mut changes = ContentChanges {
            installs_cluster_api: self.pending_capi(spec).is_some(),
            ..ContentChanges::default()
        };
        if let Some(objects) = manifest_of(spec)? {
            let inventory = self.inventory(MANIFEST);
            if inventory.digest != Some(digest_of(&objects)) {
                changes.applies = Some(objects.len());
            }
            let (removed, kept) = inventory.surplus(&objects, &spec.install.prune);
            changes.removes = removed.iter().map(Id::to_string).collect();
            changes.keeps = kept.iter().map(Id::to_string).collect();
        }
        Ok(changes)
    }
}
