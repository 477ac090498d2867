//! When a decision about a pod may come out differently though nothing in the cluster changes.
//!
//! Every time that a decision compares with `now` must be listed here. Otherwise the planner is not
//! woken for it, and goes on reusing the pod's last decision. The simulation catches a missing one.

use careen_model::after;
use jiff::Timestamp;

use super::{
    decide::overdue_at, eviction::FIRST_PROBE, pod_move::PodMove, records::renewal_time,
    surge::RETRY_PAUSE,
};
use crate::{inputs::NextTime, requests::Subject};

impl PodMove<'_, '_> {
    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        let mut next = NextTime::after(self.inputs.now);
        if let Some(deletion) = self.pod.deletion {
            next.add(overdue_at(deletion));
            return next.get();
        }
        self.add_surge_deadlines(&mut next);
        self.add_app_deadlines(&mut next);
        self.add_eviction_deadlines(&mut next);
        next.get()
    }

    fn add_surge_deadlines(&self, next: &mut NextTime) {
        if let Some(record) = self.pod.surge_record() {
            next.add(record.expires);
            if record.holder == self.inputs.holder {
                next.add(renewal_time(record));
            }
            if record.detached {
                next.add(self.surge_deadline(record));
                next.add(self.standby_trial_end());
                for time in self.room_deadlines(record) {
                    next.add(time);
                }
            }
        }
        let Some(memory) = self.remembered() else {
            return;
        };
        let policy = self.inputs.policy;
        if let Some((when, _)) = memory.gave_up {
            next.add(after(when, RETRY_PAUSE));
        }
        if let Some(since) = memory.rollout_since {
            next.add(after(since, policy.surge_timeout));
        }
        if let Some(since) = memory.leaving_services.and_then(|it| it.wait_since) {
            next.add(after(since, policy.endpoint_wait));
        }
    }

    fn add_app_deadlines(&self, next: &mut NextTime) {
        let app = self.inputs.cluster.app_of(self.pod);
        let Some(app) = app.filter(|app| app.is_deployment()) else {
            return;
        };
        let Some(pods) = self.counts.last_used(app) else {
            return;
        };
        next.add(pods.next_available_at);
        if self.pod.is_detached() {
            next.add(self.probation_end(app, &pods));
        }
        for record in self.records_of_others(&pods) {
            next.add(record.expires);
        }
    }

    fn add_eviction_deadlines(&self, next: &mut NextTime) {
        if let Some((since, _)) = self.remembered().and_then(|it| it.pdb_hold.as_ref()) {
            next.add(after(*since, FIRST_PROBE));
        }
        if let Some(last) = self.requests.answered(Subject::eviction(&self.pod.uid)) {
            next.add(last.next_try(last.decided_on.as_deref()));
        }
        if !self.memory.recent_evictions.is_empty() {
            for pdb in self.pdbs() {
                next.add(self.pdb_write_end(pdb));
            }
        }
    }
}
