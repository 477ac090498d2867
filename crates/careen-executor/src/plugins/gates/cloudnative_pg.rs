//! `cloudnative-pg`: holds while a database cluster is degraded or switching over.

use std::collections::BTreeMap;

use careen_kube::{Resource, Selectors};
use careen_plugin::{Answer, Plugin, Result};
use serde::Deserialize;

use super::common::{Labels, list_custom, pending_for_gate, yes_unless};
use crate::Session;

/// The phases in which the operator is doing nothing. In the last two, it has an update waiting.
const AT_REST: [&str; 3] = [
    "Cluster in healthy state",
    "Cluster upgrade delayed",
    "Waiting for user action",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::plugins) struct Config {
    selector: Labels,
}

pub(in crate::plugins) struct CloudNativePg {
    config: Config,
    session: Session,
}

impl CloudNativePg {
    async fn clusters(&self) -> Result<Option<Vec<Cluster>>> {
        list_custom(
            &self.session.client,
            &Resource::new("postgresql.cnpg.io", "v1", "clusters"),
            &self.config.selector,
        )
        .await
    }

    async fn clusters_on(&self, node: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Pod {
            metadata: Metadata,
        }
        let instances = Selectors::on_node(node).labels("cnpg.io/podRole=instance");
        let pods: Vec<Pod> = self
            .session
            .client
            .list(&Resource::PODS, &instances)
            .await?;
        let cluster = |Pod { metadata }| {
            Some(format!(
                "{}/{}",
                metadata.namespace,
                metadata.labels.get("cnpg.io/cluster")?
            ))
        };
        Ok(pods.into_iter().filter_map(cluster).collect())
    }
}

impl Plugin for CloudNativePg {
    const ID: &str = "cloudnative-pg";
    type Config = (Config, Session);

    async fn init((config, session): Self::Config) -> Result<Self> {
        Ok(Self { config, session })
    }

    async fn is_supported(&self) -> Result<bool> {
        Ok(self.clusters().await?.is_some())
    }

    async fn is_healthy(&self) -> Result<Answer> {
        let clusters = self.clusters().await?.unwrap_or_default();
        let reasons = clusters.iter().filter_map(Cluster::trouble).collect();
        Ok(yes_unless(reasons))
    }

    /// A cluster still looks well while the node of one of its instances is only beginning to drain.
    async fn is_drain_ok(&self, node: &str) -> Result<Answer> {
        let here = self.clusters_on(node).await?;
        let mut reasons = Vec::new();
        for other in pending_for_gate(&self.session, Self::ID).await? {
            if here.is_empty() || other.node == node {
                continue;
            }
            for cluster in self.clusters_on(&other.node).await? {
                if here.contains(&cluster) {
                    reasons.push(format!(
                        "{cluster} is about to lose its instance on {}",
                        other.node
                    ));
                }
            }
        }
        Ok(yes_unless(reasons))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cluster {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    instances: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    ready_instances: u32,
    current_primary: String,
    target_primary: String,
}

impl Cluster {
    fn trouble(&self) -> Option<String> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let is_hibernated = metadata
            .annotations
            .get("cnpg.io/hibernation")
            .is_some_and(|value| value == "on");
        let ready = status.ready_instances;
        let wanted = spec.instances.unwrap_or(1);
        let trouble = match status.phase.as_deref() {
            _ if is_hibernated || metadata.deletion_timestamp.is_some() => return None,
            None => "has no status yet".to_owned(),
            _ if status.current_primary != status.target_primary => {
                format!(
                    "is switching over from {:?} to {:?}",
                    status.current_primary, status.target_primary
                )
            }
            _ if ready < wanted => format!("has {ready} of {wanted} instances ready"),
            Some(phase) if !AT_REST.contains(&phase) => format!("is in the phase {phase:?}"),
            _ => return None,
        };
        Some(format!(
            "{}/{} {trouble}",
            metadata.namespace, metadata.name
        ))
    }
}
