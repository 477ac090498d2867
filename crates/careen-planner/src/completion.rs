//! Pods that run to completion: which of them a drain waits for, and why.

use jiff::Timestamp;

use crate::{Cause, Fleet, Pod, PodPolicy, fleet::Disruption};

/// On a Job's pod until the Job has counted it.
const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// Why the pod is waited for until it has finished. `--finish-wait` is not among the reasons, because it has an end.
pub(crate) fn reason_to_await(
    fleet: &Fleet,
    policy: &PodPolicy,
    pod: &Pod,
    now: Timestamp,
) -> Option<Cause> {
    if pod.drain_label() == Some("wait-completed") {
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
    let job = fleet.job_of(pod)?;
    let disruption = Disruption {
        is_eviction: !policy.disable_eviction,
        pods: 1 + siblings_about_to_fail(fleet, pod, &job.uid),
        index_failures: pod.index_failures,
    };
    job.would_fail(&disruption).then(|| Cause::JobWouldFail {
        pod: pod.key.clone(),
        job: job.key.clone(),
    })
}

/// Failures add up, so the Job must also survive those of its other pods that are being drained.
fn siblings_about_to_fail(fleet: &Fleet, pod: &Pod, job: &str) -> u32 {
    let is_being_drained = |other: &Pod| {
        other.node == pod.node
            || other
                .node
                .as_ref()
                .and_then(|name| fleet.node(name))
                .is_some_and(|it| it.cordoned)
    };
    let is_about_to_fail = |other: &Pod| match other.is_live() {
        true => is_being_drained(other),
        false => {
            !other.has_succeeded()
                && other
                    .finalizers
                    .iter()
                    .any(|name| name == TRACKING_FINALIZER)
        }
    };
    fleet
        .pods_at_home(job)
        .filter(|other| other.uid != pod.uid && is_about_to_fail(other))
        .count() as u32
}
