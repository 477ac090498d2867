//! The sandbox's copies of pods.

use careen_model::{DETACHED_LABEL, Pod, between};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    json::{controller_of, elements, is_ready, merged, rebuilt, text},
    source::Source,
    stand_in::StandIn,
    template::{copy_template, without_merged_keys},
};
use crate::simulator::START_ANNOTATION;

/// Pods that have ended are left out, and so are those that a surge has detached.
pub(super) fn is_copied(pod: &Value) -> bool {
    let has_ended = matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
    !has_ended && pod["metadata"]["labels"][DETACHED_LABEL].is_null()
}

pub(super) fn copy_pod(source: &Source, pod: &Value) -> Value {
    let is_scheduled = pod["spec"]["nodeName"].is_string();
    let startup = if is_scheduled && !is_ready(pod) && is_stuck(source, pod) {
        "never".into()
    } else {
        source.startup_of(&controller_of(pod)["uid"])
    };
    let like_pod =
        json!({ "metadata": pod["metadata"], "spec": without_merged_keys(&pod["spec"]) });
    let template = copy_template(source, &like_pod, json!({ START_ANNOTATION: startup }), &[]);
    let status = if is_scheduled {
        running_status(source, is_ready(pod))
    } else {
        json!({})
    };
    rebuilt(
        pod,
        merged(&template["metadata"], ownership(source, pod)),
        json!({ "spec": template["spec"], "status": status }),
    )
}

/// The metadata that ties the pod to its controller in the sandbox.
fn ownership(source: &Source, pod: &Value) -> Value {
    let owner = controller_of(pod);
    if source.needs_stand_in(pod) {
        StandIn::of(pod).adoption_of(pod)
    } else if source.lacks_controller(pod) {
        // Its DaemonSet is not in the input, and this label keeps the pod on its node all the same.
        let skip_drain = json!({ "cluster.x-k8s.io/drain": "skip" });
        json!({ "labels": merged(&pod["metadata"]["labels"], skip_drain) })
    } else if owner.is_null() {
        json!({})
    } else {
        json!({ "ownerReferences": [owner] })
    }
}

fn running_status(source: &Source, is_ready: bool) -> Value {
    // This is long enough ago for any minReadySeconds.
    let since = format!("{:.0}", source.now - SignedDuration::from_hours(24));
    let condition =
        |kind, status| json!({ "type": kind, "status": status, "lastTransitionTime": since });
    let ready = if is_ready { "True" } else { "False" };
    json!({
        "phase": "Running",
        "startTime": since,
        "conditions": [condition("PodScheduled", "True"), condition("Ready", ready)],
    })
}

fn is_stuck(source: &Source, pod: &Value) -> bool {
    let has_trouble = elements(&pod["status"]["initContainerStatuses"])
        .chain(elements(&pod["status"]["containerStatuses"]))
        .map(|status| text(&status["state"]["waiting"]["reason"]))
        .any(|reason| !matches!(reason, "" | "ContainerCreating" | "PodInitializing"));
    let created: Timestamp = text(&pod["metadata"]["creationTimestamp"])
        .parse()
        .unwrap_or_default();
    has_trouble || between(created, source.taken) > Pod::LONGEST_START
}
