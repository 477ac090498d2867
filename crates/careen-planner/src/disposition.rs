//! What is to become of one pod: kubectl's filters, and the holds that other tools set.

use std::borrow::Cow;

use careen_model::{ClusterState, DrainLabel, Key, Pod, PodPolicy, Stored, after};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Cause, completion::reason_to_await};

#[derive(Debug, Clone, PartialEq)]
pub enum Disposition {
    Stays(Stay),
    /// careen will not evict it, and touches no other pod on its node either.
    Refused(Cause),
    /// It is waited for, while the others go.
    Awaited(Cause),
    Leaves,
}

/// Why a pod stays on its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Stay {
    DaemonSet,
    Static,
    SkipLabel,
    NotSelected,
    LongDeleted,
    /// It holds nothing on the node, and its controller may have yet to read its result.
    Finished,
    /// It is bound to the node and tolerates the cordon, so it would come straight back.
    BoundToNode,
    InPlace,
}

/// The disposition at the start of the node's drain.
pub fn disposition(
    cluster: &ClusterState,
    policy: &PodPolicy,
    pod: &Pod,
    now: Timestamp,
) -> Disposition {
    disposition_with(cluster, policy, pod, now, false)
}

/// Every reason for which the pod is refused or awaited. [`disposition`] gives only the first, so
/// each is waived in turn, as its flag would waive it.
pub fn objections_to(
    cluster: &ClusterState,
    policy: &PodPolicy,
    pod: &Pod,
    now: Timestamp,
) -> Vec<Cause> {
    let mut policy = Cow::Borrowed(policy);
    let mut causes = Vec::new();
    while let Disposition::Refused(cause) | Disposition::Awaited(cause) =
        disposition(cluster, &policy, pod, now)
    {
        let policy = policy.to_mut();
        causes.push(cause);
        match causes.last() {
            Some(Cause::EmptyDir { .. }) => policy.delete_emptydir_data = true,
            Some(Cause::Unmanaged { .. }) => policy.force = true,
            // A pod that is left to finish is never evicted, so nothing else matters.
            Some(Cause::Held { .. }) if !pod.is_working() => policy.ignore_do_not_disrupt = true,
            Some(Cause::JobWouldFail { .. }) => policy.ignore_holds = true,
            Some(Cause::Finishing { .. }) => policy.finish_wait = None,
            _ => break,
        }
    }
    causes
}

/// Whether the pod stays on its node, as far as the pod alone can tell.
pub fn is_left_alone(policy: &PodPolicy, pod: &Pod, now: Timestamp) -> bool {
    match disposition(&ClusterState::default(), policy, pod, now) {
        // That depends on its PDB.
        Disposition::Stays(Stay::BoundToNode) => false,
        found => matches!(found, Disposition::Stays(_)),
    }
}

/// The first rule that applies decides.
pub(crate) fn disposition_with(
    cluster: &ClusterState,
    policy: &PodPolicy,
    pod: &Pod,
    now: Timestamp,
    is_finish_wait_over: bool,
) -> Disposition {
    use Disposition::{Awaited, Leaves, Refused, Stays};

    let key = || pod.key.clone();
    let is_daemon = !pod.is_finished() && pod.daemon_set().is_some();
    let is_orphan = is_daemon && cluster.has_lost_its_daemon_set(pod);
    let data_at_risk = data_at_risk(cluster, policy, pod);
    // Datadog and OpenKruise have their own kinds of DaemonSet.
    let is_other_daemon = pod.is_per_node()
        && pod.daemon_set().is_none()
        && pod
            .controller_kind()
            .is_some_and(|kind| kind.contains("DaemonSet"));
    let gets_time_to_finish =
        pod.is_working() && policy.finish_wait.is_some() && !is_finish_wait_over;
    let awaited = || match reason_to_await(cluster, policy, pod, now) {
        None if gets_time_to_finish => Some(Cause::Finishing { pod: key() }),
        reason => reason,
    };

    if !policy.pod_selector.matches(&pod.labels) {
        Stays(Stay::NotSelected)
    } else if skipped_from(policy, pod).is_some_and(|time| time <= now) {
        Stays(Stay::LongDeleted)
    } else if is_daemon && !is_orphan && policy.ignore_daemon_sets {
        Stays(Stay::DaemonSet)
    } else if is_daemon && !is_orphan {
        Refused(Cause::DaemonSetPod { pod: key() })
    } else if pod.mirror {
        Stays(Stay::Static)
    } else if pod.drain_label == Some(DrainLabel::Skip) {
        Stays(Stay::SkipLabel)
    } else if is_over(pod)
        && (!policy.delete_finished_pods || pod.deletion.is_some() || awaited().is_some())
    {
        Stays(Stay::Finished)
    } else if !pod.is_live() {
        Leaves
    } else if let Some(cause) = awaited() {
        Awaited(cause)
    } else if is_other_daemon {
        Stays(Stay::BoundToNode)
    } else if policy.in_place {
        match policy.heeded_hold(pod, now) {
            Some(mark) => Refused(Cause::Held { pod: key(), mark }),
            None => Stays(Stay::InPlace),
        }
    } else if let Stored::Unreadable(detail) = &pod.surge {
        Refused(Cause::UnreadableRecord {
            object: format!("pod {}", pod.key),
            detail: detail.clone(),
        })
    } else if !data_at_risk.is_empty() {
        Refused(Cause::EmptyDir {
            pod: key(),
            app: app_key_of(cluster, pod),
            volumes: data_at_risk,
        })
    } else if (pod.original_controller().is_none() || is_orphan) && !policy.force {
        Refused(Cause::Unmanaged { pod: key() })
    } else if let Some(mark) = policy.heeded_hold(pod, now) {
        Refused(Cause::Held { pod: key(), mark })
    } else if is_pinned_app_pod(cluster, pod) {
        Stays(Stay::BoundToNode)
    } else {
        Leaves
    }
}

/// Unlike a daemon's, such a pod stays only once its data and its PDB have had their say.
fn is_pinned_app_pod(cluster: &ClusterState, pod: &Pod) -> bool {
    pod.is_per_node() && pod.daemon_set().is_none() && cluster.pdbs_of(pod).is_empty()
}

/// The pod's `emptyDir` volumes that the user has not given up.
fn data_at_risk(cluster: &ClusterState, policy: &PodPolicy, pod: &Pod) -> Vec<String> {
    if pod.volumes.empty_dirs.is_empty() || policy.delete_emptydir_data {
        return Vec::new();
    }
    let app = app_key_of(cluster, pod);
    let mut volumes = pod.volumes.empty_dirs.clone();
    volumes.retain(|volume| {
        !policy
            .emptydir_ok
            .iter()
            .any(|consent| consent.covers(&app, volume))
    });
    volumes
}

/// The name by which `--emptydir-ok` knows a pod: its Deployment's, its controller's, or its own.
pub fn app_key_of(cluster: &ClusterState, pod: &Pod) -> Key {
    match (cluster.app_of(pod), pod.original_controller()) {
        (Some(app), _) => app.key.clone(),
        (None, Some(controller)) => Key::new(&pod.key.namespace, &controller.name),
        (None, None) => pod.key.clone(),
    }
}

/// Whether the pod has finished, and nothing needs it to be gone. An evicted pod of an app also
/// ends as finished, but its replacement may be created only once it is gone.
fn is_over(pod: &Pod) -> bool {
    pod.is_finished()
        && pod
            .deletion
            .is_none_or(|it| it.stopped && pod.runs_to_completion)
}

/// When `--skip-wait-for-delete-timeout` ends the wait for a terminating pod.
fn skipped_from(policy: &PodPolicy, pod: &Pod) -> Option<Timestamp> {
    Some(after(pod.deletion?.due, policy.skip_wait_after?))
}

/// The times at which this pod's disposition changes by itself.
pub(crate) fn disposition_deadlines(policy: &PodPolicy, pod: &Pod) -> [Option<Timestamp>; 2] {
    [
        skipped_from(policy, pod),
        pod.hold.as_ref().and_then(|hold| hold.until),
    ]
}
