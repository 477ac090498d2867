//! Reads what matters to a roll from a cluster, and writes it as a List with one object on each line.

use std::io::Write;

use anyhow::{Context, Result};
use careen_kube::{Client, EvictionVersion, Selectors, patiently};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FORMAT_VERSION, HEADER, essentials};

/// Budgets are added in the version that the cluster has.
pub(crate) const KINDS: [(&str, &str); 17] = [
    ("v1", "Node"),
    ("v1", "Pod"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "PersistentVolume"),
    ("storage.k8s.io/v1", "VolumeAttachment"),
    ("v1", "Service"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
    (
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
    ),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
    ),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("v1", "ResourceQuota"),
    ("v1", "LimitRange"),
];

/// As JSON text, which takes a tenth of the memory.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Essentials(String);

impl From<Value> for Essentials {
    fn from(object: Value) -> Self {
        Self(essentials::of(&object).to_string())
    }
}

/// Returns how many objects it has. `lacks` hears of each kind that the user may not list.
pub(crate) async fn take(
    client: &Client,
    out: &mut impl Write,
    lacks: impl Fn(&str),
) -> Result<usize> {
    let (kubernetes, taken) = (client.server_version().await?, client.now());
    let policy = format!(
        "policy/{}",
        patiently(|| client.eviction_version())
            .await?
            .unwrap_or(EvictionVersion::V1)
    );
    let (mut lists, mut kinds) = (Vec::new(), Vec::new());
    for (api_version, kind) in KINDS.into_iter().chain([(&*policy, "PodDisruptionBudget")]) {
        let (head, all) = (
            json!({ "apiVersion": api_version, "kind": kind }),
            Selectors::default(),
        );
        let resource = careen_sandbox::resource_of(&head);
        match patiently(|| client.list::<Essentials>(&resource, &all)).await {
            Err(error) if error.is_forbidden() && !matches!(kind, "Node" | "Pod") => lacks(kind),
            listed => {
                lists.push((
                    head.to_string(),
                    listed.with_context(|| format!("cannot list {resource}"))?,
                ));
                kinds.push(kind);
            }
        }
    }
    let header = json!({
        "apiVersion": HEADER.0, "kind": HEADER.1, "metadata": { "name": "snapshot" },
        "version": FORMAT_VERSION, "kubernetes": kubernetes, "taken": taken, "kinds": kinds,
    });
    write!(
        out,
        "{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{header}"
    )?;
    for (head, objects) in &lists {
        // The items of a list do not say what they are.
        objects.iter().try_for_each(|Essentials(object)| {
            write!(out, ",\n{},{}", head.trim_end_matches('}'), &object[1..])
        })?;
    }
    writeln!(out, "\n]}}")?;
    out.flush()?;
    Ok(lists.iter().map(|(_, objects)| objects.len()).sum())
}
