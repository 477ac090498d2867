//! A copy of a cluster in a sandbox: each pod where it was, under the real controllers and the real scheduler.

mod likeness;

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, bail};
use careen_bootstrap::{Binaries, Lookup, Progress};
use careen_kube::{Client, Resource, Selectors, patiently};
use careen_plan::some_of;
use careen_sandbox::{ApiServer, Delays, Sandbox, resource_of};
use futures::StreamExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub(crate) use self::likeness::Likeness;

const AT_ONCE: usize = 16;
const TIME_TO_SETTLE: Duration = Duration::from_secs(180);
/// How many minor versions away a stand-in may be.
const FARTHEST: u32 = 6;

/// The programs of that minor version, or else of the nearest.
pub(crate) async fn programs(
    version: &str,
    report: impl Fn(Progress) + Clone + Send + Sync + 'static,
) -> Result<Binaries> {
    let minor = version
        .trim_start_matches('v')
        .strip_prefix("1.")
        .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    let Some(minor) = minor.and_then(|minor| minor.parse::<u32>().ok()) else {
        bail!("{version:?} is not a version of Kubernetes")
    };
    let nearest = (1..=FARTHEST).flat_map(|distance| {
        [
            minor.saturating_sub(distance),
            minor.saturating_add(distance),
        ]
    });
    for candidate in [minor].into_iter().chain(nearest) {
        let lookup = Lookup::new(&format!("1.{candidate}"));
        if Binaries::check(&lookup).await.is_ok() {
            return Ok(Binaries::find(&lookup, report).await?);
        }
    }
    Ok(Binaries::find(&Lookup::new(Lookup::DEFAULT_VERSION), report).await?)
}

/// `warn` hears of all in which the copy falls short.
pub(crate) async fn stage(
    programs: Binaries,
    likeness: Likeness,
    delays: Delays,
    warn: impl Fn(String),
) -> Result<Sandbox> {
    let api_server = ApiServer::start(programs).await?;
    let (client, mut uids, mut refusals) = (api_server.client(), HashMap::new(), Vec::new());
    let budgets = format!(
        "policy/{}",
        client
            .eviction_version()
            .await?
            .unwrap_or(careen_kube::EvictionVersion::V1)
    );
    for mut wave in likeness.waves {
        for object in &mut wave {
            if object["kind"] == "PodDisruptionBudget" {
                object["apiVersion"] = json!(budgets);
            }
            for owner in object["metadata"]
                .get_mut("ownerReferences")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                owner["uid"] = uids
                    .get(&owner["uid"])
                    .cloned()
                    .unwrap_or(owner["uid"].take());
            }
        }
        let mut puts = futures::stream::iter(&wave)
            .map(async |object| (object, put(client, object).await))
            .buffer_unordered(AT_ONCE);
        while let Some((object, result)) = puts.next().await {
            match result {
                Ok(uid) => drop(uids.insert(object["metadata"]["uid"].clone(), uid)),
                // The sandbox has its own of these, such as the namespace `default`.
                Err(error) if error.is_conflict() => {}
                Err(error) => refusals.push(error.to_string()),
            }
        }
    }
    if !refusals.is_empty() {
        warn(format!(
            "the rehearsal lacks objects that its API server refuses: {}",
            some_of(&refusals)
        ));
    }
    let (sandbox, start) = (api_server.start_controllers(delays).await?, Instant::now());
    while let Some(what) = unsettled(sandbox.client(), &budgets, likeness.attachments).await? {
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

/// Returns its new UID.
async fn put(client: &Client, object: &Value) -> careen_kube::Result<Value> {
    let (resource, name) = (
        resource_of(object),
        object["metadata"]["name"].as_str().unwrap_or_default(),
    );
    let mut created: Value = patiently(|| client.create(&resource, object)).await?;
    let (resource, patch) = match object["kind"].as_str() {
        Some("Pod") => (
            resource.subresource("status"),
            json!({ "status": object["status"] }),
        ),
        // Admission has marked it as not ready.
        Some("Node") => (
            resource,
            json!({ "spec": { "taints": object["spec"]["taints"] } }),
        ),
        _ => return Ok(created["metadata"]["uid"].take()),
    };
    let IgnoredAny = patiently(|| client.patch(&resource, name, &patch)).await?;
    Ok(created["metadata"]["uid"].take())
}

async fn unsettled(client: &Client, budgets: &str, attachments: usize) -> Result<Option<Resource>> {
    type Check<'a> = &'a dyn Fn(&[Value]) -> bool;
    let is_seen = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
    let budgets = resource_of(&json!({ "apiVersion": budgets, "kind": "PodDisruptionBudget" }));
    let checks: [(_, Check); 6] = [
        (Resource::DEPLOYMENTS, &|all| all.iter().all(is_seen)),
        (Resource::STATEFUL_SETS, &|all| all.iter().all(is_seen)),
        (budgets, &|all| {
            all.iter()
                .all(|it| is_seen(it) || it["status"]["conditions"].is_array())
        }),
        (Resource::new("", "v1", "resourcequotas"), &|all| {
            all.iter()
                .all(|it| it["status"]["hard"] == it["spec"]["hard"])
        }),
        (Resource::CLAIMS, &|all| {
            all.iter()
                .all(|it| it["status"]["phase"] == "Bound" || it["spec"]["volumeName"].is_null())
        }),
        (Resource::VOLUME_ATTACHMENTS, &|all| {
            all.iter()
                .filter(|it| it["status"]["attached"] == true)
                .count()
                >= attachments
        }),
    ];
    for (resource, is_settled) in checks {
        if !is_settled(&client.list(&resource, &Selectors::default()).await?) {
            return Ok(Some(resource));
        }
    }
    Ok(None)
}
