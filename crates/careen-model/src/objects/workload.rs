use std::time::Duration;

use serde::Deserialize;

use super::meta::{Condition, Key, Wire, condition};
use crate::units::Share;

/// A Deployment, ReplicaSet or StatefulSet.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Workload {
    pub(crate) key: Key,
    pub(crate) uid: String,
    /// For a ReplicaSet: its Deployment's UID.
    pub(crate) deployment: Option<String>,
    pub(crate) replicas: u32,
    pub(crate) min_ready: Duration,
    /// `None` unless it is a Deployment with the `RollingUpdate` strategy.
    pub(crate) max_surge: Option<Share>,
    /// Only Deployments have a strategy.
    pub(crate) is_deployment: bool,
    /// Its template names a node, so its pods never meet the scheduler.
    pub(crate) names_node: bool,
    pub(crate) surge_choice: Option<bool>,
    /// Why it cannot create pods, such as a quota.
    pub(crate) failure: Option<String>,
    pub(crate) deleting: bool,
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
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

impl From<Wire<Spec, Status>> for Workload {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire<Spec, Status>,
    ) -> Self {
        let deployment = metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller && owner.is_apps("Deployment"));
        Self {
            key: metadata.key(),
            deployment: deployment.map(|owner| owner.uid.clone()),
            replicas: spec.replicas.unwrap_or(1),
            min_ready: Duration::from_secs(spec.min_ready_seconds.into()),
            is_deployment: spec.strategy.is_some(),
            max_surge: spec
                .strategy
                .and_then(|strategy| strategy.rolling_update?.max_surge),
            names_node: !spec.template.spec.node_name.is_empty(),
            surge_choice: metadata.surge_choice(),
            failure: condition(&status.conditions, "ReplicaFailure", "True")
                .map(|failure| failure.message.clone()),
            deleting: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
        }
    }
}
