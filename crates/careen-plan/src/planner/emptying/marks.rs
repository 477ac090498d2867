//! The marks that surge puts on pods: making them, and counting them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Census, census::is_available};
use crate::{
    DETACHED_LABEL, Outcome, Pod, Step, Stored, SurgeRecord, Workload,
    fleet::{HASH_LABEL, Owner},
    planner::{requests::Subject, turn::Turn},
    units::after,
};

/// How long a mark outlives its holder. It is renewed at half time, which leaves room for clock skew.
pub(super) const LIFETIME: Duration = Duration::from_secs(90);

/// Between two ready pods a ReplicaSet may drop either, so a replacement that is ready must first
/// become available. The wait ends before the record expires.
pub(super) fn is_too_early_to_return(turn: &mut Turn, pod: &Pod, record: &SurgeRecord) -> bool {
    let Some(app) = turn.fleet.app_of(pod) else {
        return false;
    };
    if Census::of(turn, app).has_unseen_mark {
        return true;
    } else if !record.detached || app.min_ready.is_zero() {
        return false;
    }
    let mut ready_times = turn
        .fleet
        .pods_of(app)
        .filter(|other| other.is_live())
        .filter_map(|other| other.ready_since);
    ready_times.any(|since| !turn.elapsed(since, app.min_ready)) && !turn.reached(record.expires)
}

pub(super) fn with_record(pod: &Pod, record: SurgeRecord) -> Pod {
    let mut pod = Pod {
        surge: Stored::Valid(Box::new(record)),
        ..pod.clone()
    };
    pod.labels
        .edit(|labels| drop(labels.insert(DETACHED_LABEL.into(), "true".into())));
    pod
}

pub(super) fn renewed(turn: &Turn, pod: &Pod, record: &SurgeRecord) -> Pod {
    with_record(
        pod,
        SurgeRecord {
            holder: turn.holder.into(),
            expires: after(turn.now, LIFETIME),
            ..record.clone()
        },
    )
}

pub(super) fn detached(pod: &Pod, app: &Workload, record: SurgeRecord) -> Pod {
    let mut pod = with_record(
        pod,
        SurgeRecord {
            detached: true,
            ..record
        },
    );
    pod.labels.edit(|labels| drop(labels.remove(HASH_LABEL)));
    // With a controller, no other workload whose selector matches can adopt it. The Deployment itself ignores such a
    // pod, its budget finds the app's scale through it, and deleting the app still collects it.
    let owner = Owner {
        api_version: "apps/v1".into(),
        kind: "Deployment".into(),
        name: app.key.name.clone(),
        uid: app.uid.clone(),
        controller: true,
        block_owner_deletion: false,
    };
    pod.owners = vec![owner].into();
    pod
}

/// Whether the cache shows the pods as they were at `time`, or later. A stalled watch looks like a quiet one, so the
/// pod's mark is renewed, and the cache must show that.
pub(super) fn is_seen_up_to(
    turn: &mut Turn,
    pod: &Arc<Pod>,
    record: &SurgeRecord,
    time: Timestamp,
) -> bool {
    record.expires >= after(time, LIFETIME)
        || turn.write_pod(pod, renewed(turn, pod, record)).is_some()
}

/// Whether the app has as many available pods without this one as it had with it.
pub(super) fn is_replaced(
    turn: &mut Turn,
    app: &Workload,
    pod: &Pod,
    record: &SurgeRecord,
) -> bool {
    let census = Census::of(turn, app);
    available_without(turn, app, pod)
        >= record.serving.min(app.replicas) as usize + detached_by_others(turn, app, &census)
}

pub(super) fn available_without(turn: &mut Turn, app: &Workload, pod: &Pod) -> usize {
    let available = Census::of(turn, app).available;
    available.saturating_sub(usize::from(is_available(turn, app, pod) == Some(true)))
}

pub(super) fn is_being_given_back(turn: &mut Turn, pod: &Pod) -> bool {
    let subject = Subject::Pod(&pod.uid);
    let step = turn.requests.get(subject).map(|request| &request.step);
    matches!(step, Some(Step::WritePod { after, .. }) if after.surge_record().is_none())
        && turn.is_unconfirmed(subject, &pod.version)
}

pub(super) fn new_record(
    turn: &Turn,
    app: &Workload,
    census: &Census,
    pod: &Pod,
) -> Option<SurgeRecord> {
    let (hash, replica_set) = (pod.labels.get(HASH_LABEL)?, pod.controller()?);
    // While others are marked, a replacement that is ready already would be counted twice.
    let marked = census
        .marked
        .iter()
        .filter_map(|other| other.surge_record());
    Some(SurgeRecord {
        holder: turn.holder.into(),
        expires: after(turn.now, LIFETIME),
        since: turn.now,
        detached: false,
        serving: marked
            .map(|other| other.serving)
            .min()
            .unwrap_or_else(|| at_most_serving(turn, app)),
        hash: hash.clone(),
        replica_set: replica_set.clone(),
    })
}

/// A pod whose eviction is in doubt counts here, though nowhere else: it may still serve, and the app must not settle for less.
fn at_most_serving(turn: &Turn, app: &Workload) -> u32 {
    let is_evicted =
        |pod: &Pod| turn.requests.outcome(Subject::Eviction(&pod.uid)) == Some(&Outcome::Done);
    let serving = turn
        .fleet
        .pods_of(app)
        .filter(|pod| pod.is_serving() && !is_evicted(pod));
    (serving.count() as u32).min(app.replicas)
}

pub(super) fn detached_pods(turn: &Turn, census: &Census) -> usize {
    census
        .marked
        .iter()
        .filter(|pod| pod.is_detached() && pod.is_serving() && !turn.is_leaving(pod))
        .count()
}

/// Those that still count as available. A dead run's successor takes them over with no claim, and may evict them at any moment.
fn detached_by_others(turn: &mut Turn, app: &Workload, census: &Census) -> usize {
    let holder = turn.holder;
    let is_theirs = |pod: &Pod| {
        pod.surge_record()
            .is_some_and(|record| record.detached && record.holder != holder)
    };
    census
        .marked
        .iter()
        .filter(|pod| is_theirs(pod) && is_available(turn, app, pod) == Some(true))
        .count()
}
