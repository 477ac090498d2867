//! Pauses a cluster autoscaler while nodes are retired: it would remove the new nodes, which have
//! no pods yet.
//!
//! How to undo that is written on the Deployment in the same request, so any later run can.

use std::{collections::BTreeMap, time::Duration};

use careen_kube::{Client, Resource, Selectors, patiently};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::error::{Error, Result};

const PAUSED: &str = "careen.dev/paused";
const FORMAT_VERSION: u64 = 1;
/// The time limit for restoring after a failure, which the user hears of only afterwards.
pub(crate) const AFTER_FAILURE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
struct Deployment {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Spec {
    replicas: u64,
}

impl Deployment {
    /// The autoscaler's Helm chart puts the cloud's name in front, as in `aws-cluster-autoscaler`.
    fn is_autoscaler(&self) -> bool {
        let labels = ["app", "k8s-app", "app.kubernetes.io/name"]
            .into_iter()
            .filter_map(|key| self.metadata.labels.get(key));
        labels
            .chain([&self.metadata.name])
            .any(|name| name.ends_with("cluster-autoscaler"))
    }
}

pub(super) async fn pause(client: &Client, say: &dyn Fn(String)) -> Result<()> {
    edit(client, say, "paused", |found| {
        if !found.is_autoscaler() || found.spec.replicas == 0 {
            return Ok(None);
        }
        let record = json!({ "version": FORMAT_VERSION, "replicas": found.spec.replicas });
        Ok(Some((0, record.to_string().into())))
    })
    .await
}

pub(crate) async fn restore_within(
    limit: Duration,
    client: &Client,
    say: &dyn Fn(String),
) -> Result<()> {
    let restored = tokio::time::timeout(limit, restore(client, say)).await;
    restored.unwrap_or(Err(Error::Timeout(
        "the cluster autoscaler to be restored".into(),
    )))
}

/// An autoscaler that someone has scaled meanwhile keeps its replicas.
async fn restore(client: &Client, say: &dyn Fn(String)) -> Result<()> {
    edit(client, say, "restored", |Deployment { metadata, spec }| {
        let Some(text) = metadata.annotations.get(PAUSED) else {
            return Ok(None);
        };
        let record = text
            .parse::<Value>()
            .ok()
            .filter(|record| record["version"] == FORMAT_VERSION);
        let before = record
            .and_then(|record| record["replicas"].as_u64())
            .ok_or_else(|| Error::Cannot {
                doing: format!("restore {}/{}", metadata.namespace, metadata.name),
                cause: format!("its annotation {PAUSED} is damaged, or from a newer careen"),
            })?;
        Ok(Some((
            if spec.replicas == 0 {
                before
            } else {
                spec.replicas
            },
            Value::Null,
        )))
    })
    .await
}

/// `wanted` gives the replicas and the annotation for each Deployment that is to change.
async fn edit(
    client: &Client,
    say: &dyn Fn(String),
    verb: &str,
    wanted: impl Fn(&Deployment) -> Result<Option<(u64, Value)>>,
) -> Result<()> {
    let all = Resource::DEPLOYMENTS;
    let everywhere = Selectors::default();
    'look: loop {
        for found in patiently(|| client.list::<Deployment>(&all, &everywhere)).await? {
            let Some((replicas, annotation)) = wanted(&found)? else {
                continue;
            };
            let Metadata {
                namespace,
                name,
                resource_version,
                ..
            } = found.metadata;
            let metadata = json!({
                "resourceVersion": resource_version,
                "annotations": { PAUSED: annotation },
            });
            let here = all.in_namespace(&namespace);
            let patch = json!({ "metadata": metadata, "spec": { "replicas": replicas } });
            match patiently(|| client.patch::<IgnoredAny>(&here, &name, &patch)).await {
                Err(error) if error.is_conflict() || error.is_not_found() => continue 'look,
                result => result?,
            };
            say(format!("{verb} the autoscaler {namespace}/{name}"));
        }
        return Ok(());
    }
}
