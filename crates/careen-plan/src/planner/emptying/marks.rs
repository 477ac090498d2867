//! The marks that surge puts on pods: making them, and counting them.

use std::{sync::Arc, time::Duration};

use super::apps::serving;
use crate::{
    DETACHED_LABEL, Pod, Step, Stored, SurgeRecord, Workload,
    fleet::{HASH_LABEL, Owner},
    planner::{requests::Subject, turn::Turn},
    units::after,
};

/// How long a mark outlives its holder. It is renewed at half time, which leaves room for clock skew.
pub(super) const LIFETIME: Duration = Duration::from_secs(90);

/// Between two ready pods a ReplicaSet may drop either, so a replacement that is ready must first
/// become available. The wait ends before the record expires.
pub(super) fn is_too_early_to_return(turn: &mut Turn, pod: &Pod, record: &SurgeRecord) -> bool {
    let Some(app) = turn.fleet.app_of(pod) else { return false };
    if has_unseen_mark(turn, app) {
        return true;
    } else if !record.detached || app.min_ready.is_zero() {
        return false;
    }
    let mut ready_times = turn.fleet.pods_of(app).filter(|other| other.is_live()).filter_map(|other| other.ready_since);
    ready_times.any(|since| !turn.elapsed(since, app.min_ready)) && !turn.reached(record.expires)
}

pub(super) fn with_record(pod: &Pod, record: SurgeRecord) -> Pod {
    let mut pod = Pod { surge: Stored::Valid(record), ..pod.clone() };
    pod.labels.insert(DETACHED_LABEL.into(), "true".into());
    pod
}

pub(super) fn detached(pod: &Pod, app: &Workload, record: SurgeRecord) -> Pod {
    let mut pod = with_record(pod, SurgeRecord { detached: true, ..record });
    pod.labels.remove(HASH_LABEL);
    // Not a controller: deleting the app still collects the pod, and nothing takes it for a stray.
    let (name, uid) = (app.key.name.clone(), app.uid.clone());
    pod.owners =
        vec![Owner { api_version: "apps/v1".into(), kind: "Deployment".into(), name, uid, ..Owner::default() }];
    pod
}

/// Whether a first mark is on its way to one of the app's pods. Until it shows, the marks that
/// keep other runs away must stay.
pub(super) fn has_unseen_mark(turn: &mut Turn, app: &Workload) -> bool {
    let mut unmarked = turn.fleet.pods_of(app).filter(|pod| pod.surge.get().is_none());
    unmarked.any(|pod| turn.is_unseen(&Subject::Pod(pod.uid.clone()), &pod.version))
}

pub(super) fn is_being_given_back(turn: &Turn, pod: &Pod) -> bool {
    let step = turn.requests.get(&Subject::Pod(pod.uid.clone())).map(|request| &request.step);
    matches!(step, Some(Step::WritePod { after, .. }) if after.surge.get().is_none())
}

pub(super) fn new_record(turn: &Turn, app: &Workload, pod: &Pod) -> Option<SurgeRecord> {
    let (hash, replica_set) = (pod.labels.get(HASH_LABEL)?, pod.controller()?);
    // While others are marked, a replacement that is ready already would be counted twice.
    let marked = turn.fleet.pods_of(app).filter(|other| other.deletion.is_none()).filter_map(|other| other.surge.get());
    Some(SurgeRecord {
        holder: turn.holder.into(),
        expires: after(turn.now, LIFETIME),
        since: turn.now,
        detached: false,
        serving: marked.map(|other| other.serving).min().unwrap_or_else(|| serving(turn, app).min(app.replicas)),
        hash: hash.clone(),
        replica_set: replica_set.clone(),
    })
}

/// Pods beyond the app's replicas, those to come from claims included. As in a rollout, stopping pods do not count.
pub(super) fn extra_pods(turn: &mut Turn, app: &Workload) -> u32 {
    let live: Vec<_> = turn.fleet.pods_of(app).filter(|pod| pod.is_live()).collect();
    let is_marked =
        |pod: &&&Arc<Pod>| pod.surge.get().is_some() || turn.is_unseen(&Subject::Pod(pod.uid.clone()), &pod.version);
    (live.iter().filter(is_marked).count() as u32).max((live.len() as u32).saturating_sub(app.replicas))
}

pub(super) fn detached_pods(turn: &Turn, app: &Workload) -> usize {
    turn.fleet.pods_of(app).filter(|pod| pod.is_detached() && pod.is_serving() && !turn.is_leaving(pod)).count()
}
