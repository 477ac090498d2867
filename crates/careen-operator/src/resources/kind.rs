use std::fmt;

use careen_kube::Resource;

pub(super) const GROUP: &str = "careen.dev";
pub(super) const VERSION: &str = "v1alpha1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    NodeMaintenance,
    Roll,
    MaintenancePolicy,
    Cluster,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [
        Self::NodeMaintenance,
        Self::Roll,
        Self::MaintenancePolicy,
        Self::Cluster,
    ];

    pub(super) fn plural(self) -> &'static str {
        match self {
            Self::NodeMaintenance => "nodemaintenances",
            Self::Roll => "rolls",
            Self::MaintenancePolicy => "maintenancepolicies",
            Self::Cluster => "clusters",
        }
    }

    pub(crate) fn api_version() -> String {
        format!("{GROUP}/{VERSION}")
    }

    pub(crate) fn crd_name(self) -> String {
        format!("{}.{GROUP}", self.plural())
    }

    /// Clusters are in the operator's `namespace`, beside their Secrets.
    pub(crate) fn resource(self, namespace: &str) -> Resource {
        let resource = Resource::new(GROUP, VERSION, self.plural());
        if self == Self::Cluster {
            resource.in_namespace(namespace)
        } else {
            resource
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
