//! The table of the kinds that careen watches.
//!
//! To watch one more kind, add a row. The compiler then points to each `match` that must say
//! something about it: its protobuf fields, the rights it needs, and where a drain watches it.
//! Snapshots take it up by themselves. The operator's ClusterRole in `deploy/` must allow it too.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Attachment, BatchJob, Claim, ClusterState, Deployment, Kind, Lease, NetworkPolicy, Node, Pdb,
    Pod, ReplicaSet, ResourceQuota, Service, StatefulSet, Volume, Webhooks,
};

/// How the API server knows a kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ApiResource {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub scope: Scope,
}

impl ApiResource {
    /// As an object's `apiVersion` has it.
    pub fn api_version(&self) -> String {
        match self.group {
            "" => self.version.into(),
            group => format!("{group}/{}", self.version),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Namespaced,
}

/// What it means for a plan from files if they have no object of a kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfAbsent {
    /// There can be no plan.
    Refuse,
    /// The plan says that it has this gap. Neighbouring rows with the same gap stand in for each other.
    Warn(&'static str),
    /// Nothing is amiss, and a snapshot leaves the kind out.
    Ignore,
}

/// Work that is generic over the type into which a kind is decoded.
pub trait KindVisitor {
    type Output;

    /// If there is a `convert`, each object must go through it before it is stored.
    fn visit<T: Kind>(self, convert: Option<fn(&T) -> T>) -> Self::Output;
}

macro_rules! watched_kinds {
    ($($kind:ident {
        api: ($group:literal, $version:literal, $plural:literal, $scope:ident),
        decoded_as: $type:ty,
        $(older_version: ($older:literal, $convert:expr),)?
        if_absent: $if_absent:expr,
    })*) => {
        /// A kind whose objects the [`ClusterState`] holds. Each variant is named as Kubernetes names it.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum WatchedKind {
            $($kind,)*
        }

        impl WatchedKind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn api(self) -> ApiResource {
                match self {
                    $(Self::$kind => ApiResource {
                        group: $group,
                        version: $version,
                        kind: stringify!($kind),
                        plural: $plural,
                        scope: Scope::$scope,
                    },)*
                }
            }

            pub fn if_absent(self) -> IfAbsent {
                use IfAbsent::{Ignore, Refuse, Warn};
                match self {
                    $(Self::$kind => $if_absent,)*
                }
            }

            /// Calls `visitor` with the type that decodes this kind in this version of its API.
            pub fn visit_type<V: KindVisitor>(self, version: &str, visitor: V) -> V::Output {
                match self {
                    $(
                        $(Self::$kind if version == $older => visitor.visit::<$type>(Some($convert)),)?
                        Self::$kind => visitor.visit::<$type>(None),
                    )*
                }
            }
        }
    };
}

watched_kinds! {
    Node {
        api: ("", "v1", "nodes", Cluster),
        decoded_as: Node,
        if_absent: Refuse,
    }
    Pod {
        api: ("", "v1", "pods", Namespaced),
        decoded_as: Pod,
        if_absent: Refuse,
    }
    PodDisruptionBudget {
        api: ("policy", "v1", "poddisruptionbudgets", Namespaced),
        decoded_as: Pdb,
        older_version: ("v1beta1", Pdb::as_v1beta1),
        if_absent: Warn("PDBs were not checked"),
    }
    Deployment {
        api: ("apps", "v1", "deployments", Namespaced),
        decoded_as: Deployment,
        if_absent: Warn("no pod can be planned as surged"),
    }
    ReplicaSet {
        api: ("apps", "v1", "replicasets", Namespaced),
        decoded_as: ReplicaSet,
        if_absent: Warn("pods cannot be traced to their Deployment, so none is planned as surged"),
    }
    StatefulSet {
        api: ("apps", "v1", "statefulsets", Namespaced),
        decoded_as: StatefulSet,
        if_absent: Warn("StatefulSets without a PDB are not paced"),
    }
    Job {
        api: ("batch", "v1", "jobs", Namespaced),
        decoded_as: BatchJob,
        if_absent: Warn("Jobs that an eviction would fail were not looked for"),
    }
    PersistentVolumeClaim {
        api: ("", "v1", "persistentvolumeclaims", Namespaced),
        decoded_as: Claim,
        if_absent: Warn("pods with a claim are not planned as surged, and their volumes are ignored"),
    }
    PersistentVolume {
        api: ("", "v1", "persistentvolumes", Cluster),
        decoded_as: Volume,
        if_absent: Warn("volume topology and local volumes were not checked"),
    }
    VolumeAttachment {
        api: ("storage.k8s.io", "v1", "volumeattachments", Cluster),
        decoded_as: Attachment,
        if_absent: Warn("the wait for volumes to detach is not counted"),
    }
    Service {
        api: ("", "v1", "services", Namespaced),
        decoded_as: Service,
        if_absent: Warn("Services that select on pod-template-hash, and webhook backends, were not looked for"),
    }
    NetworkPolicy {
        api: ("networking.k8s.io", "v1", "networkpolicies", Namespaced),
        decoded_as: NetworkPolicy,
        if_absent: Warn("policies that select on pod-template-hash were not looked for"),
    }
    ResourceQuota {
        api: ("", "v1", "resourcequotas", Namespaced),
        decoded_as: ResourceQuota,
        if_absent: Warn("quotas were not checked"),
    }
    ValidatingWebhookConfiguration {
        api: ("admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations", Cluster),
        decoded_as: Webhooks,
        if_absent: Warn("webhook backends were not looked for"),
    }
    MutatingWebhookConfiguration {
        api: ("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", Cluster),
        decoded_as: Webhooks,
        if_absent: Warn("webhook backends were not looked for"),
    }
    Lease {
        api: ("coordination.k8s.io", "v1", "leases", Namespaced),
        decoded_as: Lease,
        if_absent: Ignore,
    }
}

/// An object of any watched kind, ready to be stored.
pub struct DecodedObject(Box<dyn FnOnce(&mut ClusterState)>);

impl DecodedObject {
    pub fn insert_into(self, cluster: &mut ClusterState) {
        (self.0)(cluster);
    }
}

impl WatchedKind {
    pub fn find(group: &str, kind: &str) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|it| it.api().group == group && it.api().kind == kind)
    }

    pub fn decode(self, version: &str, object: &Value) -> serde_json::Result<DecodedObject> {
        self.visit_type(version, Decode(object))
    }
}

struct Decode<'a>(&'a Value);

impl KindVisitor for Decode<'_> {
    type Output = serde_json::Result<DecodedObject>;

    fn visit<T: Kind>(self, convert: Option<fn(&T) -> T>) -> Self::Output {
        let mut object = T::deserialize(self.0)?;
        if let Some(convert) = convert {
            object = convert(&object);
        }
        let object = Arc::new(object);
        Ok(DecodedObject(Box::new(|cluster| {
            object.store(cluster, true)
        })))
    }
}
