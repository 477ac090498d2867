//! Evicts a pod the moment that the cache says its PDB allows it.

use std::{sync::Arc, time::Duration};

use careen_model::{Pdb, after};
use jiff::Timestamp;

use super::{
    decision::{Decision, Eviction, PodAction},
    pod_move::{Permission, PodMove},
};
use crate::{
    Cause, NoSurge, Outcome, Step,
    pdb_rules::{is_free_to_go, refusal_by_pdb},
    requests::{Request, Subject},
};

/// A PDB that allows no disruption is still asked now and then, because some operators (Strimzi,
/// KubeVirt) move a pod only when they see an attempt to evict it. One that is merely recovering
/// gets this long first.
pub(super) const FIRST_PROBE: Duration = Duration::from_secs(30);
/// After this, a slow webhook or controller no longer holds up the next eviction under its PDB.
pub(super) const LONGEST_PDB_WRITE: Duration = Duration::from_secs(1);

impl PodMove<'_, '_> {
    /// For a pod that its app no longer needs.
    pub(super) fn evict_surged(&self) -> Decision {
        if self.is_pdb_used_up_by_marks() {
            return Decision::wait(self.stopping());
        }
        self.evict(None)
    }

    /// Evicts the pod with no replacement running, as `kubectl drain` does.
    pub(super) fn evict_plainly(&self, why: NoSurge) -> Decision {
        if self.is_pdb_used_up_by_marks() {
            return Decision::wait(self.stopping());
        }
        let serving = |app| self.pods_of(app).serving;
        match self.displaced.implied_pdb(self.inputs, self.pod, serving) {
            Some(cause) => Decision::wait(cause),
            None => self.evict(Some(why)),
        }
    }

    fn evict(&self, not_surged: Option<NoSurge>) -> Decision {
        let pdbs = self.pdbs();
        let permission = self.circumstances.permission;
        let is_permitted = match permission {
            Permission::Surge | Permission::LeaveServices => false,
            Permission::EvictIfReplaced => not_surged.is_none(),
            Permission::EvictIfAppStaysUp => not_surged.is_none() || !self.is_last_serving_pod(),
            Permission::Evict => true,
        };
        let written = pdbs.first().filter(|pdb| !is_free_to_go(pdb, self.pod));
        let eviction = |decided_on: Option<&str>| Eviction {
            decided_on: decided_on.map(Into::into),
            pdb: written.map(|pdb| pdb.key.clone()),
            not_surged,
        };

        let hold = self.expected_refusal(&pdbs);
        let known = self.remembered().and_then(|it| it.pdb_hold.as_ref());
        let mut decision = Decision::wait(self.eviction_blocker(hold.as_ref()));
        if hold.as_ref() != known.map(|(_, cause)| cause) {
            decision = decision.and(PodAction::NotePdbHold(hold.clone().map(Box::new)));
        }

        if hold.is_some() {
            let since = known.map_or(self.inputs.now, |(since, _)| *since);
            let never_allows = matches!(pdbs[..], [pdb] if pdb.needs_every_pod());
            let is_due = never_allows || self.inputs.is_past(after(since, FIRST_PROBE));
            if !is_due || permission < Permission::EvictIfAppStaysUp {
                return decision;
            }
            // It is decided on no version, so only the backoff's timer allows another try.
            return decision.and(PodAction::ProbePdb(eviction(None)));
        }
        if !is_permitted {
            decision.blocker = self.goes_last();
            return decision;
        }
        if written.is_some_and(|pdb| self.is_being_written(pdb)) {
            return decision;
        }
        let of_pdb = pdbs.first().map(|pdb| pdb.version.as_str());
        let version = self
            .pod
            .version_to_evict()
            .or(of_pdb)
            .unwrap_or(&self.pod.version);
        decision.and(PodAction::Evict(eviction(Some(version))))
    }

    /// Whether its app would be down without it. A Job is no such app.
    fn is_last_serving_pod(&self) -> bool {
        let cluster = self.inputs.cluster;
        if !self.pod.is_serving() || self.pod.runs_to_completion {
            return false;
        }
        match (cluster.app_of(self.pod), self.pod.original_controller()) {
            (Some(app), _) => self.pods_of(app).serving <= 1,
            (None, Some(controller)) => {
                let mut siblings = cluster.pods_of_controller(&controller.uid);
                !siblings.any(|other| {
                    other.uid != self.pod.uid
                        && other.is_serving()
                        && !self.requests.is_leaving(other)
                })
            }
            (None, None) => true,
        }
    }

    /// Why the API server would refuse the eviction.
    fn expected_refusal(&self, pdbs: &[&Arc<Pdb>]) -> Option<Cause> {
        match pdbs {
            [] => None,
            [pdb] => refusal_by_pdb(self.inputs.cluster, pdb, self.pod),
            _ => Some(Cause::TwoBudgets {
                pod: self.pod.key.clone(),
                budgets: pdbs.iter().map(|pdb| pdb.key.clone()).collect(),
            }),
        }
    }

    /// An eviction writes to its PDB, and so does the disruption controller just after. When two
    /// such writes collide, the API server sleeps for half a second. So it is quicker to send the
    /// evictions under one PDB one by one.
    pub(super) fn is_being_written(&self, pdb: &Pdb) -> bool {
        self.pdb_write_end(pdb)
            .is_some_and(|end| !self.inputs.is_past(end))
    }

    /// When the wait for our last eviction under this PDB ends at the latest.
    pub(super) fn pdb_write_end(&self, pdb: &Pdb) -> Option<Timestamp> {
        let is_unfinished = |request: &&Request| {
            let is_listed = matches!(&request.step, Step::Evict(pod) if pdb.disrupted.contains(pod.key.name.as_str()));
            let awaits_controller = request.was_decided_on(&pdb.version) || is_listed;
            request.is_in_flight() || (request.has_succeeded() && awaits_controller)
        };
        let pods = self.memory.recent_evictions.get(&pdb.key)?;
        let requests = pods
            .iter()
            .filter_map(|uid| self.requests.get(Subject::eviction(uid)));
        let latest = requests
            .filter(is_unfinished)
            .map(|request| request.sent)
            .max()?;
        Some(after(latest, LONGEST_PDB_WRITE))
    }

    pub(super) fn await_eviction(&self) -> Decision {
        let hold = self.remembered().and_then(|it| it.pdb_hold.as_ref());
        Decision::wait(self.eviction_blocker(hold.map(|(_, cause)| cause)))
    }

    fn eviction_blocker(&self, pdb_hold: Option<&Cause>) -> Cause {
        let pod = self.pod.key.clone();
        match (
            self.requests.outcome(Subject::eviction(&self.pod.uid)),
            pdb_hold,
        ) {
            (Some(Outcome::Done), _) => Cause::Stopping { pod },
            (Some(Outcome::Webhook(detail)), _) => Cause::Webhook {
                pod,
                detail: detail.clone(),
            },
            (_, Some(cause)) => cause.clone(),
            (Some(Outcome::Failed(detail) | Outcome::Pdb(detail)), None) => {
                Cause::EvictionRefused {
                    pod,
                    detail: detail.clone(),
                }
            }
            _ => Cause::Stopping { pod },
        }
    }

    fn stopping(&self) -> Cause {
        Cause::Stopping {
            pod: self.pod.key.clone(),
        }
    }
}
