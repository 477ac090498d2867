//! Takes a surged pod out of its Services a moment before it is evicted.
//!
//! An eviction tells the pod to stop and the proxies to forget it at the same instant, and the proxies
//! are slower. So the pod is first marked as not ready. careen takes the mark back if the replacement
//! fails meanwhile. After a crash, the kubelet does so within ten seconds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{eviction::Evictions, marks::is_seen_up_to};
use crate::{
    Fleet, Key, Outcome, Pod, Step,
    planner::{requests::Subject, turn::Turn},
    units::after,
};

/// A kubelet may put the mark right before the wait is over, and it then begins again.
const MOST_TRIES: u32 = 5;

#[derive(Default)]
pub(super) struct Withdrawals {
    /// By the pod's UID.
    marked: BTreeMap<String, Withdrawal>,
    /// By budget: a version of it, and the UIDs of the marked pods that this did not count yet.
    bookings: BTreeMap<Key, (String, BTreeSet<String>)>,
}

struct Withdrawal {
    pod: Arc<Pod>,
    /// The earlier marks that were put right.
    tries: u32,
    /// Since when it has been not ready. For a pod that gets no mark: since when its replacement has been available.
    waiting_since: Option<Timestamp>,
}

impl Withdrawals {
    pub(super) fn forget_pods_gone_from(&mut self, fleet: &Fleet) {
        self.marked
            .retain(|_, withdrawal| fleet.current(&withdrawal.pod).is_some());
        self.bookings.retain(|key, (version, _)| {
            fleet
                .budgets
                .get(key)
                .is_some_and(|budget| budget.version == *version)
        });
    }

    /// Whether other pods that were marked have used up the room that this one's budget still shows.
    pub(super) fn take_the_room_of(&self, turn: &Turn, pod: &Pod) -> bool {
        let may_lack_room = pod.is_serving() && !self.bookings.is_empty();
        let Some(budget) = may_lack_room
            .then(|| turn.fleet.budgets_of(pod).pop())
            .flatten()
        else {
            return false;
        };
        let uids = self
            .bookings
            .get(&budget.key)
            .into_iter()
            .flat_map(|(_, uids)| uids);
        uids.filter(|uid| **uid != pod.uid && self.marked.contains_key(*uid))
            .count()
            >= budget.allowed.max(1) as usize
    }

    /// Whether the proxies may still send requests to a pod that is not ready. Who marked it does not
    /// matter: that process may be gone.
    pub(super) fn is_only_just_out(&mut self, turn: &mut Turn, pod: &Arc<Pod>) -> bool {
        !pod.is_serving()
            && needs_wait(turn, pod)
            && !turn.elapsed(self.waiting_since(turn, pod), turn.policy.endpoint_wait)
    }

    fn waiting_since(&mut self, turn: &Turn, pod: &Arc<Pod>) -> Timestamp {
        let new = || Withdrawal {
            pod: Arc::clone(pod),
            tries: 0,
            waiting_since: None,
        };
        *self
            .marked
            .entry(pod.uid.clone())
            .or_insert_with(new)
            .waiting_since
            .get_or_insert(turn.now)
    }

    /// For a pod whose replacement is not available, or no longer.
    pub(super) fn restart_wait(&mut self, pod: &Pod) {
        if let Some(withdrawal) = self.marked.get_mut(&pod.uid).filter(|_| pod.is_serving()) {
            withdrawal.waiting_since = None;
        }
    }

    /// The replacement may fail during the wait, so the eviction is decided on a cache that is no older than its end.
    fn is_wait_over(&mut self, turn: &mut Turn, pod: &Arc<Pod>) -> bool {
        let end = after(self.waiting_since(turn, pod), turn.policy.endpoint_wait);
        turn.reached(end)
            && pod
                .surge_record()
                .is_none_or(|record| is_seen_up_to(turn, pod, record, end))
    }

    /// For a pod whose replacement is available. False once its eviction may be considered.
    pub(super) fn holds(&mut self, turn: &mut Turn, evictions: &Evictions, pod: &Arc<Pod>) -> bool {
        if !needs_wait(turn, pod) {
            return false;
        }
        if !pod.is_serving() || !is_helped_by_a_mark(turn, pod) {
            return !self.is_wait_over(turn, pod);
        }
        self.restart_wait(pod);
        let outcome = turn.requests.outcome(Subject::Withdrawal(&pod.uid));
        let was_put_right = outcome == Some(&Outcome::Done) && !is_unseen(turn, pod);
        let tries = self
            .marked
            .get(&pod.uid)
            .map_or(0, |withdrawal| withdrawal.tries + u32::from(was_put_right));
        if turn.keeps_refusing(Subject::Withdrawal(&pod.uid)) {
            self.marked.remove(&pod.uid);
            return false;
        } else if tries >= MOST_TRIES {
            return false;
        }
        // The server checks no budget for this write, so it waits for the room that an eviction would need.
        let budget = turn
            .fleet
            .budgets_of(pod)
            .pop()
            .filter(|_| !turn.policy.disable_eviction);
        if let Some(budget) = budget {
            if !budget.observed || budget.allowed == 0 {
                return is_unseen(turn, pod);
            } else if self.take_the_room_of(turn, pod) || evictions.is_being_written(turn, budget) {
                return true;
            }
        }
        if turn.send(Step::Withdraw(Arc::clone(pod)), &pod.version) {
            self.marked.insert(
                pod.uid.clone(),
                Withdrawal {
                    pod: Arc::clone(pod),
                    tries,
                    waiting_since: None,
                },
            );
            if let Some(budget) = budget {
                let (_, uids) = self
                    .bookings
                    .entry(budget.key.clone())
                    .or_insert((budget.version.clone(), BTreeSet::new()));
                uids.insert(pod.uid.clone());
            }
        }
        true
    }
}

/// Puts a pod that careen has marked back into its Services. True while that is under way.
pub(super) fn restore(turn: &mut Turn, pod: &Arc<Pod>) -> bool {
    let is_due = pod.is_withdrawn && !turn.keeps_refusing(Subject::Withdrawal(&pod.uid));
    if is_due {
        turn.send(Step::Restore(Arc::clone(pod)), &pod.version);
    }
    is_due
}

fn needs_wait(turn: &Turn, pod: &Pod) -> bool {
    !turn.policy.endpoint_wait.is_zero() && turn.fleet.services_of(pod).next().is_some()
}

fn is_helped_by_a_mark(turn: &Turn, pod: &Pod) -> bool {
    // A pod that sleeps before it stops needs no mark, and older Cilium resets the connections of a marked pod.
    let sleep = pod
        .pre_stop_sleep
        .min(turn.policy.grace_period.unwrap_or(pod.grace_period));
    if sleep >= turn.policy.endpoint_wait {
        return false;
    }
    // Where kube-proxy has only this node's pods to choose from, it still serves a terminating pod, but drops the
    // traffic for one that is not ready.
    !turn
        .fleet
        .services_of(pod)
        .any(|service| service.is_node_local)
}

/// Whether a pod that the cache shows as ready may be out already.
pub(super) fn is_unseen(turn: &Turn, pod: &Pod) -> bool {
    turn.requests
        .get(Subject::Withdrawal(&pod.uid))
        .is_some_and(|request| {
            let may_have_landed = request.in_flight
                || !matches!(
                    request.outcome(),
                    Some(Outcome::Failed(_) | Outcome::Webhook(_))
                );
            may_have_landed && request.basis == pod.version
        })
}
