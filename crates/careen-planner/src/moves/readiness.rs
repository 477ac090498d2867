//! Takes a surged pod out of its Services a moment before it is evicted.
//!
//! An eviction tells the pod to stop and the proxies to forget it at the same instant, and the
//! proxies are slower. So the pod is first marked unready. careen marks it ready again if the
//! replacement fails meanwhile. After a crash, the kubelet does so within ten seconds.
//!
//! Removing a label would not do. PDBs and NetworkPolicies select on the same labels as Services,
//! and the disruption controller misses a pod that stops matching.

use careen_model::after;
use jiff::Timestamp;

use super::{
    decision::{Decision, PodAction},
    pod_move::{Permission, PodMove, Surge},
};
use crate::{
    Cause,
    requests::{Request, Subject},
};

/// The kubelet may mark the pod ready again before the wait is over, and the wait then starts over.
const MOST_TRIES: u32 = 5;

impl PodMove<'_, '_> {
    /// For a pod that its app no longer needs.
    pub(super) fn leave_services_and_evict(&self, surge: Surge) -> Decision {
        if self.pods_of(surge.app).has_unconfirmed_record {
            return self.keep_serving(self.replacement_starting());
        }
        if self.circumstances.permission < Permission::LeaveServices {
            return Decision::wait(self.goes_last());
        }
        if !self.needs_endpoint_wait() {
            return self.evict_surged();
        }
        if self.pod.is_serving() && self.is_helped_by_marking() {
            return self.mark_unready().after(self.reset_of_endpoint_wait());
        }
        self.wait_and_evict(surge)
            .after(self.start_of_endpoint_wait())
    }

    fn wait_and_evict(&self, surge: Surge) -> Decision {
        let end = self.endpoint_wait_end();
        if !self.inputs.is_past(end) {
            return self.await_proxies();
        }
        // The replacement may fail during the wait, so the cache must be no older than its end.
        let freshness = self.freshness_at(end, surge.record);
        let decision = if freshness.is_fresh {
            self.evict_surged()
        } else {
            self.await_proxies()
        };
        decision.after(freshness.renewal)
    }

    fn mark_unready(&self) -> Decision {
        let last_try = self.requests.get(Subject::readiness(&self.pod.uid));
        if last_try.is_some_and(Request::keeps_being_refused) {
            let has_begun = self.leaving_services().is_some();
            return self
                .evict_surged()
                .after(has_begun.then_some(PodAction::GiveUpMarking));
        }
        let is_unconfirmed = self.requests.has_unconfirmed_readiness(self.pod);
        let was_undone = last_try.is_some_and(Request::has_succeeded) && !is_unconfirmed;
        let earlier_tries = self
            .leaving_services()
            .map_or(0, |it| it.earlier_tries + u32::from(was_undone));
        if earlier_tries >= MOST_TRIES {
            return self.evict_surged();
        }

        // The server checks no PDB for this write, so it waits until an eviction would be allowed.
        if let Some(pdb) = self.pdbs().pop() {
            if !pdb.observed || pdb.allowed == 0 {
                // This sends no eviction yet, but shows the PDB as the blocker.
                return if is_unconfirmed {
                    self.await_proxies()
                } else {
                    self.evict_surged()
                };
            }
            if self.is_pdb_used_up_by_marks() || self.is_being_written(pdb) {
                return self.await_proxies();
            }
        }
        self.await_proxies()
            .and(PodAction::MarkUnready { earlier_tries })
    }

    fn await_proxies(&self) -> Decision {
        Decision::wait(Cause::LeavingServices {
            pod: self.pod.key.clone(),
        })
    }

    /// Whether other pods that were marked unready have used up what this pod's PDB still allows.
    pub(super) fn is_pdb_used_up_by_marks(&self) -> bool {
        if !self.pod.is_serving() || self.memory.uncounted_marks.is_empty() {
            return false;
        }
        let Some(pdb) = self.inputs.cluster.pdbs_of(self.pod).pop() else {
            return false;
        };
        let Some(marks) = self.memory.uncounted_marks.get(&pdb.key) else {
            return false;
        };
        let others = marks.pods.iter().filter(|uid| **uid != self.pod.uid);
        let remembered = others.filter_map(|uid| self.memory.of(uid));
        remembered
            .filter(|it| it.leaving_services.is_some())
            .count()
            >= pdb.allowed.max(1) as usize
    }

    pub(super) fn needs_endpoint_wait(&self) -> bool {
        !self.inputs.policy.endpoint_wait.is_zero()
            && !self.inputs.cluster.services_of(self.pod).is_empty()
    }

    /// When the wait ends. One that has not begun is taken to begin now.
    pub(super) fn endpoint_wait_end(&self) -> Timestamp {
        let since = self.leaving_services().and_then(|it| it.wait_since);
        after(
            since.unwrap_or(self.inputs.now),
            self.inputs.policy.endpoint_wait,
        )
    }

    pub(super) fn start_of_endpoint_wait(&self) -> Option<PodAction> {
        let has_begun = self
            .leaving_services()
            .is_some_and(|it| it.wait_since.is_some());
        (!has_begun).then_some(PodAction::StartEndpointWait)
    }

    fn is_helped_by_marking(&self) -> bool {
        let policy = self.inputs.policy;
        // A pod that sleeps before it stops needs no mark, and older versions of Cilium reset the
        // connections of a pod that turns unready.
        let grace_period = policy.grace_period.unwrap_or(self.pod.grace_period);
        if self.pod.pre_stop_sleep.min(grace_period) >= policy.endpoint_wait {
            return false;
        }
        // Where kube-proxy has only this node's pods to choose from, it still sends traffic to a
        // terminating pod, but drops the traffic for an unready one.
        // https://kubernetes.io/docs/reference/networking/virtual-ips/#traffic-to-terminating-endpoints
        let services = self.inputs.cluster.services_of(self.pod);
        !services.iter().any(|service| service.is_node_local)
    }

    /// Whether careen has marked the pod unready, and can take that back.
    pub(super) fn may_mark_ready(&self) -> bool {
        self.pod.is_marked_unready
            && !self
                .requests
                .keeps_being_refused(Subject::readiness(&self.pod.uid))
    }
}
