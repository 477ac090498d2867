//! The writes by which a pod is claimed and detached, and its surge record is renewed.

use std::{sync::Arc, time::Duration};

use careen_model::{DETACHED_LABEL, HASH_LABEL, Owner, Pod, Stored, SurgeRecord, Workload, after};
use jiff::Timestamp;

use super::{app_pods::AppPods, decision::PodAction, pod_move::PodMove};

/// How long a surge record outlives its holder.
const LIFETIME: Duration = Duration::from_secs(90);

/// A record is renewed at half time, which leaves room for clock skew.
pub(super) fn renewal_time(record: &SurgeRecord) -> Timestamp {
    record.expires.checked_sub(LIFETIME / 2).unwrap_or_default()
}

pub(super) fn with_record(pod: &Pod, record: SurgeRecord) -> Pod {
    let mut pod = Pod {
        surge: Stored::Valid(Arc::new(record)),
        ..pod.clone()
    };
    if pod
        .labels
        .get(DETACHED_LABEL)
        .is_none_or(|value| value != "true")
    {
        pod.labels.edit(|labels| {
            labels.insert(DETACHED_LABEL.into(), "true".into());
        });
    }
    pod
}

/// Without its hash label the pod no longer matches its ReplicaSet, which then creates another.
pub(super) fn detached(pod: &Pod, app: &Workload, record: SurgeRecord) -> Pod {
    let mut pod = with_record(
        pod,
        SurgeRecord {
            detached: true,
            ..record
        },
    );
    pod.labels.edit(|labels| {
        labels.remove(HASH_LABEL);
    });
    // With a controller, no other workload whose selector matches can adopt the pod. The
    // Deployment itself ignores it, its PDB finds the app's scale through the reference, and
    // deleting the app still collects it.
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

/// Whether the cache is known to show the pods as they were at some time, or later.
pub(super) struct Freshness {
    pub(super) is_fresh: bool,
    /// The write that will tell.
    pub(super) renewal: Option<PodAction>,
}

impl PodMove<'_, '_> {
    pub(super) fn new_record(&self, app: &Workload, pods: &AppPods) -> Option<SurgeRecord> {
        // While other pods are surged, a replacement that is ready already would be counted twice.
        let of_others = pods.surged.iter().filter_map(|other| other.surge_record());
        let serving = of_others.map(|record| record.serving).min();
        Some(SurgeRecord {
            holder: self.inputs.holder.into(),
            expires: after(self.inputs.now, LIFETIME),
            since: self.inputs.now,
            detached: false,
            serving: serving.unwrap_or(pods.serving_at_most.min(app.replicas)),
            hash: self.pod.labels.get(HASH_LABEL)?.into(),
            replica_set: self.pod.controller()?.clone(),
            asked: None,
        })
    }

    /// This also takes over the record of a process that has died.
    pub(super) fn renewal(&self, record: &SurgeRecord) -> PodAction {
        let renewed = SurgeRecord {
            holder: self.inputs.holder.into(),
            expires: after(self.inputs.now, LIFETIME),
            ..record.clone()
        };
        PodAction::Write(Arc::new(with_record(self.pod, renewed)))
    }

    /// A stalled watch looks like a quiet one. So the pod's record is renewed after `time`, and the
    /// cache must show that. One write proves it for all the pod's siblings too.
    pub(super) fn freshness_at(&self, time: Timestamp, record: &SurgeRecord) -> Freshness {
        if record.expires >= after(time, LIFETIME) {
            return Freshness {
                is_fresh: true,
                renewal: None,
            };
        }
        // If the write is refused there will be no proof, and the pod must not wait for ever.
        let is_refused = self.requests.refusal_of_pod(self.pod).is_some();
        Freshness {
            is_fresh: is_refused,
            renewal: Some(self.renewal(record)),
        }
    }
}
