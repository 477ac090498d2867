//! Starts and stops pods, on nodes whose Ready condition is true.

use std::sync::Arc;

use careen_kube::{DeleteOptions, Event, PodId, Resource, Result, patiently};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    objects::{Attachment, Claim, Container, Node, Pod, Volume},
    shared::{
        REBOOT_ANNOTATION, START_ANNOTATION, STOP_ANNOTATION, Shared, annotated_delay,
        run_per_object, until,
    },
};

/// How often a kubelet puts right a status that someone else has written.
const STATUS_PERIOD: std::time::Duration = std::time::Duration::from_secs(10);

const REBOOT_TIME: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Ready,
    NeverReady,
    Crashing,
    Stopped,
}

pub(super) async fn run(shared: Arc<Shared>) {
    // Started now, so that the first pod need not wait for them.
    let informers = &shared.informers;
    let _ = (
        informers.nodes::<Node>(),
        informers.claims::<Claim>(),
        informers.persistent_volumes::<Volume>(),
    );
    run_per_object(informers.pods(), goal, |pod, goal| {
        reach(Arc::clone(&shared), pod, goal)
    })
    .await;
}

/// After a reboot, the pods of the node start again.
pub(super) async fn follow_reboots(shared: Arc<Shared>) {
    let mut events = shared.informers.nodes::<Node>().subscribe();
    while let Some(event) = events.next().await {
        if let Event::Updated { old, new } = event
            && old.boot_id() != new.boot_id()
        {
            for pod in shared
                .informers
                .pods::<Pod>()
                .on_node(&new.metadata.name)
                .iter()
                .filter(|pod| pod.is_ready())
            {
                let mut status = running(pod, Goal::NeverReady);
                status["containerStatuses"] =
                    container_statuses(pod, false, pod.restarts() + 1, &json!({ "running": {} }));
                write_status(&shared, pod, status)
                    .await
                    .unwrap_or_else(|error| tracing::debug!(%error, "a pod did not restart"));
            }
        }
    }
}

fn has_ended(pod: &Pod) -> bool {
    pod.status
        .as_ref()
        .is_some_and(|status| matches!(status.phase.as_str(), "Succeeded" | "Failed"))
}

fn goal(pod: &Pod) -> Option<Goal> {
    if pod.spec.node_name.is_empty() {
        return None;
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return Some(Goal::Stopped);
    }
    if has_ended(pod) {
        return None;
    }
    let start = pod.metadata.annotations.get(START_ANNOTATION);
    match start.map(String::as_str) {
        Some("never") => Some(Goal::NeverReady),
        Some("crash") => Some(Goal::Crashing),
        _ if pod.is_ready() => None,
        _ => Some(Goal::Ready),
    }
}

async fn reach(shared: Arc<Shared>, pod: Arc<Pod>, goal: Goal) -> Result<()> {
    let nodes = shared.informers.nodes::<Node>();
    until(|| {
        nodes
            .get(None, &pod.spec.node_name)
            .is_some_and(|node| node.is_ready())
    })
    .await;
    let metadata = &pod.metadata;
    if goal == Goal::Stopped {
        annotated_delay(metadata, STOP_ANNOTATION, shared.delays.pod_stop).await;
        // The Job controller keeps its finalizer on a pod until the pod has ended.
        if !metadata.finalizers.is_empty() && !has_ended(&pod) {
            write_status(&shared, &pod, json!({ "phase": "Failed" })).await?;
        }
        let id = PodId {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
        };
        let mut at_once = DeleteOptions::default();
        at_once.grace_period_seconds = Some(0);
        return patiently(|| shared.client.delete_pod(&id, &at_once)).await;
    }
    until(|| {
        pod.spec
            .claims()
            .all(|claim| is_mounted(&shared, &pod, claim))
    })
    .await;
    if goal == Goal::Ready && pod.is_marked_unready() {
        tokio::time::sleep(STATUS_PERIOD).await;
    } else if goal == Goal::Ready {
        annotated_delay(metadata, START_ANNOTATION, shared.delays.pod_start).await;
    }
    if goal == Goal::Ready && metadata.labels.contains_key("careen.dev/reboot") {
        tokio::spawn(reboot(Arc::clone(&shared), pod.spec.node_name.clone()));
    }
    write_status(&shared, &pod, running(&pod, goal)).await
}

/// Does what careen's reboot pod does to a machine.
async fn reboot(shared: Arc<Shared>, name: String) -> Result<()> {
    let nodes = shared.informers.nodes::<Node>();
    let Some(node) = nodes.get(None, &name) else {
        return Ok(());
    };
    annotated_delay(&node.metadata, REBOOT_ANNOTATION, REBOOT_TIME).await;
    if nodes
        .get(None, &name)
        .is_none_or(|now| now.boot_id() != node.boot_id())
    {
        return Ok(());
    }
    let patch =
        json!({ "status": { "nodeInfo": { "bootID": format!("{:032x}", fastrand::u128(..)) } } });
    let statuses = Resource::NODES.subresource("status");
    patiently(|| shared.client.patch::<IgnoredAny>(&statuses, &name, &patch)).await?;
    Ok(())
}

async fn write_status(shared: &Shared, pod: &Pod, status: Value) -> Result<()> {
    let metadata = &pod.metadata;
    let statuses = Resource::PODS
        .subresource("status")
        .in_namespace(&metadata.namespace);
    let patch = json!({ "metadata": { "uid": metadata.uid }, "status": status });
    patiently(|| {
        shared
            .client
            .patch::<IgnoredAny>(&statuses, &metadata.name, &patch)
    })
    .await?;
    Ok(())
}

fn is_mounted(shared: &Shared, pod: &Pod, claim: &str) -> bool {
    let informers = &shared.informers;
    let claim = informers
        .claims::<Claim>()
        .get(Some(&pod.metadata.namespace), claim);
    let Some(volume) = claim.and_then(|c| {
        informers
            .persistent_volumes::<Volume>()
            .get(None, &c.spec.volume_name)
    }) else {
        return false;
    };
    let here = informers
        .volume_attachments::<Attachment>()
        .on_node(&pod.spec.node_name);
    let serves = |a: &Arc<Attachment>| {
        a.spec.source.persistent_volume_name == volume.metadata.name && a.is_attached()
    };
    volume.spec.csi.is_none() || here.iter().any(serves)
}

fn running(pod: &Pod, goal: Goal) -> Value {
    let now = Timestamp::now();
    let ready = goal == Goal::Ready;
    let scheduled = pod.scheduled().unwrap_or(now);
    let condition = |kind: &str, holds: bool, since: Timestamp| {
        let status = if holds { "True" } else { "False" };
        json!({ "type": kind, "status": status, "lastTransitionTime": format!("{since:.0}") })
    };
    let mut status = json!({
        "phase": "Running",
        "startTime": format!("{scheduled:.0}"),
        "conditions": [condition("PodScheduled", true, scheduled), condition("Ready", ready, now)],
    });
    status["containerStatuses"] = match goal {
        Goal::Crashing => container_statuses(
            pod,
            false,
            3,
            &json!({ "waiting": { "reason": "CrashLoopBackOff" } }),
        ),
        _ => container_statuses(pod, ready, pod.restarts(), &json!({ "running": {} })),
    };
    status
}

fn container_statuses(pod: &Pod, is_ready: bool, restarts: u32, state: &Value) -> Value {
    let status = |container: &Container| {
        json!({
            "name": container.name,
            "image": "app",
            "imageID": "",
            "ready": is_ready,
            "restartCount": restarts,
            "state": state,
        })
    };
    pod.spec.containers.iter().map(status).collect()
}
