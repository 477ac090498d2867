//! Deployments, ReplicaSets and StatefulSets.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use crate::{
    Key, Share, Uid,
    meta::{Condition, Wire, condition},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Workload {
    pub key: Key,
    pub uid: Uid,
    pub kind: WorkloadKind,
    pub replicas: u32,
    pub min_ready: Duration,
    /// Its template names a node, so its pods never meet the scheduler.
    pub names_node: bool,
    /// What its `careen.dev/surge` annotation or label says.
    pub surge_choice: Option<bool>,
    /// Why it cannot create pods, such as a quota.
    pub failure: Option<String>,
    pub deleting: bool,
    /// Something else manages it, such as an operator, or a ReplicaSet's Deployment.
    pub has_owner: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum WorkloadKind {
    /// With the `Recreate` strategy it has no `maxSurge`.
    Deployment {
        max_surge: Option<Share>,
        max_unavailable: Option<Share>,
    },
    ReplicaSet {
        deployment: Option<Uid>,
    },
    StatefulSet,
}

impl Workload {
    pub fn is_deployment(&self) -> bool {
        matches!(self.kind, WorkloadKind::Deployment { .. })
    }

    /// The Deployment that controls this ReplicaSet.
    pub fn deployment(&self) -> Option<&Uid> {
        match &self.kind {
            WorkloadKind::ReplicaSet { deployment } => deployment.as_ref(),
            _ => None,
        }
    }

    /// How many pods beyond its replicas a rollout may run. Only a Deployment with the
    /// `RollingUpdate` strategy has such a number.
    pub fn max_surge_pods(&self) -> Option<u32> {
        match &self.kind {
            WorkloadKind::Deployment { max_surge, .. } => {
                Some(max_surge.as_ref()?.of(self.replicas))
            }
            _ => None,
        }
    }

    /// How many pods a Deployment's rolling update may take down before their replacements are ready.
    pub fn max_unavailable_pods(&self) -> u32 {
        match &self.kind {
            WorkloadKind::Deployment {
                max_unavailable: Some(share),
                ..
            } => share.of_rounded_down(self.replicas),
            _ => 0,
        }
    }

    fn decoded(kind: WorkloadKind, wire: Wire<Spec, Status>) -> Arc<Self> {
        let Wire {
            metadata,
            spec,
            status,
        } = wire;
        let failure = condition(&status.conditions, "ReplicaFailure", "True");
        Arc::new(Self {
            key: metadata.key(),
            uid: Uid::from(&metadata.uid),
            kind,
            replicas: spec.replicas.unwrap_or(1),
            min_ready: Duration::from_secs(spec.min_ready_seconds.into()),
            names_node: !spec.template.spec.node_name.is_empty(),
            surge_choice: metadata.surge_choice(),
            failure: failure.map(|condition| condition.message.clone()),
            deleting: metadata.deletion_timestamp.is_some(),
            has_owner: !metadata.owner_references.is_empty(),
        })
    }
}

// The items of a list do not say what kind they are, so each kind is decoded as a type of its own.

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Deployment(pub Arc<Workload>);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct ReplicaSet(pub Arc<Workload>);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct StatefulSet(pub Arc<Workload>);

impl From<Wire<Spec, Status>> for Deployment {
    fn from(mut wire: Wire<Spec, Status>) -> Self {
        let RollingUpdate {
            max_surge,
            max_unavailable,
        } = match wire.spec.strategy.take() {
            Some(strategy) => strategy.rolling_update.unwrap_or_default(),
            // The API server fills in this default, which a file may lack.
            None => RollingUpdate {
                max_surge: Some(Share::Percent("25%".into())),
                max_unavailable: Some(Share::Percent("25%".into())),
            },
        };
        Self(Workload::decoded(
            WorkloadKind::Deployment {
                max_surge,
                max_unavailable,
            },
            wire,
        ))
    }
}

impl From<Wire<Spec, Status>> for ReplicaSet {
    fn from(wire: Wire<Spec, Status>) -> Self {
        let mut owners = wire.metadata.owner_references.iter();
        let owner = owners.find(|owner| owner.controller && owner.is_apps("Deployment"));
        let deployment = owner.map(|owner| owner.uid.clone());
        Self(Workload::decoded(
            WorkloadKind::ReplicaSet { deployment },
            wire,
        ))
    }
}

impl From<Wire<Spec, Status>> for StatefulSet {
    fn from(wire: Wire<Spec, Status>) -> Self {
        Self(Workload::decoded(WorkloadKind::StatefulSet, wire))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    min_ready_seconds: u32,
    strategy: Option<Strategy>,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: TemplateSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TemplateSpec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    rolling_update: Option<RollingUpdate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<Share>,
    max_unavailable: Option<Share>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}
