//! Starts a sandbox, creates the copy's objects in it, and waits until its controllers have seen them.

use std::{collections::HashMap, time::Duration};

use careen_bootstrap::Binaries;
use careen_kube::{Client, EvictionVersion, Resource, Selectors, patiently};
use careen_planner::some_of;
use futures::StreamExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::copy::ClusterCopy;
use crate::{
    error::Result,
    fleet::resource_of,
    sandbox::{ApiServer, Sandbox},
    simulator::Delays,
};

const CONCURRENT_REQUESTS: usize = 16;
const TIME_TO_SETTLE: Duration = Duration::from_secs(180);

/// `warn` is told of each way in which the sandbox falls short of the copy.
pub async fn stage(
    binaries: Binaries,
    copy: ClusterCopy,
    delays: Delays,
    warn: impl Fn(String),
) -> Result<Sandbox> {
    let api_server = ApiServer::start(binaries).await?;
    let client = api_server.client();
    let policy_version = client
        .eviction_version()
        .await?
        .unwrap_or(EvictionVersion::V1);
    let refusals = create_all(client, copy.waves, policy_version).await;
    if !refusals.is_empty() {
        warn(format!(
            "the rehearsal lacks objects that its API server refuses: {}",
            some_of(&refusals)
        ));
    }

    let sandbox = api_server.start_controllers(delays).await?;
    let start = Instant::now();
    while let Some(what) = unsettled(sandbox.client(), policy_version, copy.attachments).await? {
        if start.elapsed() > TIME_TO_SETTLE {
            warn(format!(
                "the rehearsal begins though {what} have not settled"
            ));
            break;
        }
        sleep(Duration::from_millis(250)).await;
    }
    Ok(sandbox)
}

/// Returns the API server's reason for each object that it refused.
async fn create_all(
    client: &Client,
    waves: Vec<Vec<Value>>,
    policy_version: EvictionVersion,
) -> Vec<String> {
    let mut new_uids = HashMap::new();
    let mut refusals = Vec::new();
    for mut wave in waves {
        for object in &mut wave {
            if object["kind"] == "PodDisruptionBudget" {
                object["apiVersion"] = format!("policy/{policy_version}").into();
            }
            point_to_new_owners(object, &new_uids);
        }
        let mut creations = futures::stream::iter(&wave)
            .map(async |object| (object, create(client, object).await))
            .buffer_unordered(CONCURRENT_REQUESTS);
        while let Some((object, result)) = creations.next().await {
            match result {
                Ok(uid) => {
                    new_uids.insert(object["metadata"]["uid"].clone(), uid);
                }
                // The sandbox already has some objects, such as the namespace `default`.
                Err(error) if error.is_conflict() => {}
                Err(error) => refusals.push(error.to_string()),
            }
        }
    }
    refusals
}

/// The API server gives each object a UID of its own choice.
fn point_to_new_owners(object: &mut Value, new_uids: &HashMap<Value, Value>) {
    let Some(Value::Array(owners)) = object.pointer_mut("/metadata/ownerReferences") else {
        return;
    };
    for owner in owners {
        if let Some(uid) = new_uids.get(&owner["uid"]) {
            owner["uid"] = uid.clone();
        }
    }
}

/// Returns its new UID.
async fn create(client: &Client, object: &Value) -> careen_kube::Result<Value> {
    let resource = resource_of(object);
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let mut created: Value = patiently(|| client.create(&resource, object)).await?;
    let uid = created["metadata"]["uid"].take();
    let (resource, patch) = match object["kind"].as_str() {
        Some("Pod") => (
            resource.subresource("status"),
            json!({ "status": object["status"] }),
        ),
        // Admission has tainted the node as not ready.
        Some("Node") => (
            resource,
            json!({ "spec": { "taints": object["spec"]["taints"] } }),
        ),
        _ => return Ok(uid),
    };
    let IgnoredAny = patiently(|| client.patch(&resource, name, &patch)).await?;
    Ok(uid)
}

/// The first resource whose controller has not caught up yet.
async fn unsettled(
    client: &Client,
    policy_version: EvictionVersion,
    attachments: usize,
) -> Result<Option<Resource>> {
    type IsSettled = fn(&Value) -> bool;
    let budgets = Resource::new("policy", policy_version.to_string(), "poddisruptionbudgets");
    let quotas = Resource::new("", "v1", "resourcequotas");
    let checks: [(Resource, IsSettled); 5] = [
        (Resource::DEPLOYMENTS, is_observed),
        (Resource::STATEFUL_SETS, is_observed),
        (budgets, |it| {
            is_observed(it) || it["status"]["conditions"].is_array()
        }),
        (quotas, |it| it["status"]["hard"] == it["spec"]["hard"]),
        (Resource::CLAIMS, |it| {
            it["status"]["phase"] == "Bound" || it["spec"]["volumeName"].is_null()
        }),
    ];
    let all = Selectors::default();
    for (resource, is_settled) in checks {
        let objects: Vec<Value> = client.list(&resource, &all).await?;
        if !objects.iter().all(is_settled) {
            return Ok(Some(resource));
        }
    }
    let resource = Resource::VOLUME_ATTACHMENTS;
    let objects: Vec<Value> = client.list(&resource, &all).await?;
    let attached = objects.iter().filter(|it| it["status"]["attached"] == true);
    if attached.count() < attachments {
        return Ok(Some(resource));
    }
    Ok(None)
}

fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"] == object["metadata"]["generation"]
}
