//! With `--observe`: measures the downtime that follows each eviction that would have been held.

use std::{collections::BTreeMap, time::Duration};

use careen_model::{ClusterState, Key, Pod, Uid, after, between};
use jiff::Timestamp;

use super::messages::GuardNote;
use crate::{Note, inputs::Inputs, outbox::Outbox};

/// A pod that is still there by then was kept by its PDB, and an app that is still down has other troubles.
const LONGEST_OBSERVATION: Duration = Duration::from_secs(30 * 60);

/// By the app's UID, so that an outage counts once however many of its pods were evicted.
#[derive(Default)]
pub(super) struct Observations(BTreeMap<Uid, Observation>);

struct Observation {
    /// The pods that were asked for.
    pods: BTreeMap<Uid, Key>,
    since: Timestamp,
    down_since: Option<Timestamp>,
}

impl Observations {
    /// Returns a note, unless this is a retry.
    pub(super) fn begin(
        &mut self,
        cluster: &ClusterState,
        pod: &Pod,
        now: Timestamp,
    ) -> Option<Note> {
        let app = cluster.app_of(pod)?;
        let observation = self.0.entry(app.uid.clone()).or_insert(Observation {
            pods: BTreeMap::new(),
            since: now,
            down_since: None,
        });
        let is_new = observation
            .pods
            .insert(pod.uid.clone(), pod.key.clone())
            .is_none();
        is_new.then(|| Note::Guard {
            pod: pod.key.clone(),
            uid: pod.uid.clone(),
            what: GuardNote::WouldHold,
        })
    }

    pub(super) fn follow(&mut self, inputs: &Inputs, out: &mut Outbox) {
        self.0.retain(|app, observation| {
            let is_over = inputs.is_past(after(observation.since, LONGEST_OBSERVATION));
            !is_over && observation.follow(inputs, out, app)
        });
    }
}

impl Observation {
    /// Returns whether there is more to see.
    fn follow(&mut self, inputs: &Inputs, out: &mut Outbox, app: &Uid) -> bool {
        let cluster = inputs.cluster;
        let Some(app) = cluster.workload(app) else {
            return false;
        };
        if !cluster.pods_of(app).any(|pod| pod.is_serving()) {
            self.down_since.get_or_insert(inputs.now);
            return true;
        }
        if let Some(since) = self.down_since.take()
            && let Some((uid, pod)) = self.pods.first_key_value()
        {
            let downtime = between(since, inputs.now);
            out.note(Note::Guard {
                pod: pod.clone(),
                uid: uid.clone(),
                what: GuardNote::WouldHaveSaved { downtime },
            });
        }
        self.pods.retain(|uid, key| {
            cluster
                .pod(key)
                .is_some_and(|pod| pod.uid == *uid && pod.is_live())
        });
        !self.pods.is_empty()
    }
}
