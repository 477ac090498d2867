//! Pods that run to completion: which of them a drain waits for, and why.

use careen_model::{ClusterState, Disruption, DrainLabel, Pod, PodPolicy, Uid};
use jiff::Timestamp;

use crate::Cause;

/// A Job's pod has this finalizer until the Job has counted it.
const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// Why the pod is waited for until it has finished. `--finish-wait` is not among the reasons,
/// because that wait has an end.
pub(crate) fn reason_to_await(
    cluster: &ClusterState,
    policy: &PodPolicy,
    pod: &Pod,
    now: Timestamp,
) -> Option<Cause> {
    if pod.drain_label == Some(DrainLabel::WaitCompleted) {
        return Some(Cause::WaitCompleted {
            pod: pod.key.clone(),
        });
    }
    if !pod.is_working() || policy.ignore_holds {
        return None;
    }
    if let Some(mark) = policy.heeded_hold(pod, now) {
        return Some(Cause::Held {
            pod: pod.key.clone(),
            mark,
        });
    }
    let job = cluster.job_of(pod)?;
    let disruption = Disruption {
        is_eviction: !policy.disable_eviction,
        pods: 1 + siblings_about_to_fail(cluster, pod, &job.uid),
        index_failures: pod.index_failures,
    };
    if !job.would_fail(&disruption) {
        return None;
    }
    Some(Cause::JobWouldFail {
        pod: pod.key.clone(),
        job: job.key.clone(),
    })
}

/// Failures add up, so the Job must also survive those of its other pods that are being drained.
fn siblings_about_to_fail(cluster: &ClusterState, pod: &Pod, job: &Uid) -> u32 {
    let is_about_to_fail = |other: &Pod| {
        if other.is_live() {
            other.node == pod.node || cluster.node_of(other).is_some_and(|node| node.cordoned)
        } else {
            let is_uncounted = other
                .finalizers
                .iter()
                .any(|name| name == TRACKING_FINALIZER);
            is_uncounted && !other.has_succeeded()
        }
    };
    let siblings = cluster
        .pods_of_controller(job)
        .filter(|other| other.uid != pod.uid);
    siblings.filter(|other| is_about_to_fail(other)).count() as u32
}
