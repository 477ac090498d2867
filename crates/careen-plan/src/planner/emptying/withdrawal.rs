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
    out_since: Option<Timestamp>,
}

impl Withdrawals {
    pub(super) fn forget_pods_gone_from(&mut self, fleet: &Fleet) {
        self.marked.retain(|_, withdrawal| fleet.current(&withdrawal.pod).is_some());
        self.bookings
            .retain(|key, (version, _)| fleet.budgets.get(key).is_some_and(|budget| budget.version == *version));
    }

    /// Whether other pods that were marked have used up the room that this one's budget still shows.
    pub(super) fn take_the_room_of(&self, turn: &Turn, pod: &Pod) -> bool {
        let may_lack_room = pod.is_serving() && !self.bookings.is_empty();
        let Some(budget) = may_lack_room.then(|| turn.fleet.budgets_of(pod).pop()).flatten() else { return false };
        let uids = self.bookings.get(&budget.key).into_iter().flat_map(|(_, uids)| uids);
        uids.filter(|uid| **uid != pod.uid && self.marked.contains_key(*uid)).count() >= budget.allowed.max(1) as usize
    }

    /// Whether the proxies may still send requests to a pod that is not ready. Who marked it does not
    /// matter: that process may be gone.
    pub(super) fn is_only_just_out(&mut self, turn: &mut Turn, pod: &Arc<Pod>) -> bool {
        if pod.is_serving() || !needs_wait(turn, pod) {
            return false;
        }
        let new = || Withdrawal { pod: Arc::clone(pod), tries: 0, out_since: None };
        let withdrawal = self.marked.entry(pod.uid.clone()).or_insert_with(new);
        !turn.elapsed(*withdrawal.out_since.get_or_insert(turn.now), turn.policy.endpoint_wait)
    }

    /// The replacement may have failed during the wait, so the eviction is decided on a cache that is no older.
    fn is_replacement_rechecked(&self, turn: &mut Turn, pod: &Arc<Pod>) -> bool {
        let out_since = self.marked.get(&pod.uid).and_then(|withdrawal| withdrawal.out_since);
        match (out_since, pod.surge_record()) {
            (Some(since), Some(record)) if pod.is_withdrawn => {
                is_seen_up_to(turn, pod, record, after(since, turn.policy.endpoint_wait))
            }
            _ => true,
        }
    }

    /// For a pod whose replacement is available. False once its eviction may be considered.
    pub(super) fn holds(&mut self, turn: &mut Turn, evictions: &Evictions, pod: &Arc<Pod>) -> bool {
        if !pod.is_serving() || !needs_wait(turn, pod) {
            return self.is_only_just_out(turn, pod) || !self.is_replacement_rechecked(turn, pod);
        }
        self.marked.entry(pod.uid.clone()).and_modify(|withdrawal| withdrawal.out_since = None);
        let outcome = turn.requests.outcome(Subject::Withdrawal(&pod.uid));
        let was_put_right = outcome == Some(&Outcome::Done) && !is_unseen(turn, pod);
        let tries = self.marked.get(&pod.uid).map_or(0, |withdrawal| withdrawal.tries + u32::from(was_put_right));
        if turn.keeps_refusing(Subject::Withdrawal(&pod.uid)) {
            self.marked.remove(&pod.uid);
            return false;
        } else if tries >= MOST_TRIES {
            return false;
        }
        // The server checks no budget for this write, so it waits for the room that an eviction would need.
        let budget = turn.fleet.budgets_of(pod).pop().filter(|_| !turn.policy.disable_eviction);
        if let Some(budget) = budget {
            if !budget.observed || budget.allowed == 0 {
                return is_unseen(turn, pod);
            } else if self.take_the_room_of(turn, pod) || evictions.is_being_written(turn, budget) {
                return true;
            }
        }
        if turn.send(Step::Withdraw(Arc::clone(pod)), &pod.version) {
            self.marked.insert(pod.uid.clone(), Withdrawal { pod: Arc::clone(pod), tries, out_since: None });
            if let Some(budget) = budget {
                let (_, uids) =
                    self.bookings.entry(budget.key.clone()).or_insert((budget.version.clone(), BTreeSet::new()));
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
    // A pod that sleeps before it stops needs no mark, and older Cilium resets the connections of a marked pod.
    let sleep = pod.pre_stop_sleep.min(turn.policy.grace_period.unwrap_or(pod.grace_period));
    if sleep >= turn.policy.endpoint_wait {
        return false;
    }
    // Where kube-proxy has only this node's pods to choose from, it still serves a terminating pod, but drops the
    // traffic for one that is not ready.
    let services = Vec::from_iter(turn.fleet.services_of(pod));
    !services.is_empty() && !services.iter().any(|service| service.is_node_local)
}

/// Whether a pod that the cache shows as ready may be out already.
pub(super) fn is_unseen(turn: &Turn, pod: &Pod) -> bool {
    turn.requests.get(Subject::Withdrawal(&pod.uid)).is_some_and(|request| {
        let may_have_landed =
            request.in_flight || !matches!(request.outcome(), Some(Outcome::Failed(_) | Outcome::Webhook(_)));
        may_have_landed && request.basis == pod.version
    })
}
