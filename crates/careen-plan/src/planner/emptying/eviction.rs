//! Sends an eviction the moment that the cache says its budget has room.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    Budget, Cause, Key, NoSurge, Note, Outcome, Pod, Step, Unready,
    planner::{
        requests::{Request, Subject},
        turn::Turn,
    },
    units::after,
};

/// A shut budget is still asked now and then, because some operators (Strimzi, KubeVirt) move a
/// pod only when they see an eviction attempt. One that is merely recovering gets this long first.
const FIRST_PROBE: Duration = Duration::from_secs(30);
/// Probes get one in so many of the requests in flight, because an eviction that may go queues behind them.
const REQUESTS_FOR_A_PROBE: usize = 16;
/// After this, a slow webhook or controller no longer holds up the next eviction under its budget.
const LONGEST_BOOKING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Evictions {
    /// Pods that a budget holds, by UID: their key, since when, and why.
    held: BTreeMap<String, (Key, Timestamp, Cause)>,
    /// By budget: the UIDs of the pods whose evictions may still be being booked.
    recent: BTreeMap<Key, Vec<String>>,
    probes_in_flight: usize,
}

impl Evictions {
    pub(super) fn forget_what_is_over(&mut self, turn: &Turn) {
        self.held
            .retain(|_, (key, ..)| turn.fleet.pods.contains_key(key));
        self.probes_in_flight = self
            .held
            .keys()
            .filter(|uid| turn.requests.is_in_flight(Subject::Eviction(uid)))
            .count();
        let is_recent = |request: &Request| turn.now < after(request.sent, LONGEST_BOOKING);
        self.recent.retain(|_, uids| {
            uids.retain(|uid| {
                turn.requests
                    .get(Subject::Eviction(uid))
                    .is_some_and(is_recent)
            });
            !uids.is_empty()
        });
    }

    pub(super) fn evict(
        &mut self,
        turn: &mut Turn,
        node: &str,
        pod: &Arc<Pod>,
        plain: Option<NoSurge>,
    ) -> Cause {
        let budgets = if turn.policy.disable_eviction {
            Vec::new()
        } else {
            turn.fleet.budgets_of(pod)
        };
        let shut = match budgets[..] {
            [] => None,
            [budget] => shut(turn, budget, pod),
            _ => Some(Cause::TwoBudgets {
                pod: pod.key.clone(),
                budgets: budgets.iter().map(|b| b.key.clone()).collect(),
            }),
        };
        let booked = budgets.first().filter(|budget| !goes_free(budget, pod));
        let subject = Subject::Eviction(&pod.uid);
        let is_first = turn.requests.get(subject).is_none();
        let sent = match shut {
            None => {
                self.held.remove(&pod.uid);
                let budget = budgets.first();
                let basis = pod
                    .version_to_evict()
                    .or(budget.map(|budget| &*budget.version))
                    .unwrap_or(&pod.version);
                !booked.is_some_and(|budget| self.is_being_written(turn, budget))
                    && turn.send(Step::Evict(Arc::clone(pod)), basis)
            }
            Some(cause) => {
                let since = self
                    .held
                    .get(&pod.uid)
                    .map_or(turn.now, |(_, since, _)| *since);
                self.held
                    .insert(pod.uid.clone(), (pod.key.clone(), since, cause));
                let never_opens = matches!(budgets[..], [budget] if budget.observed && budget.needed >= budget.expected);
                // The basis never changes, so only the backoff's timer allows another try.
                let probes = (never_opens || turn.elapsed(since, FIRST_PROBE))
                    && self.probes_in_flight < turn.most_in_flight / REQUESTS_FOR_A_PROBE
                    && !turn.is_congested()
                    && turn.send(Step::Evict(Arc::clone(pod)), "shut");
                self.probes_in_flight += usize::from(probes);
                probes
            }
        };
        if sent {
            booked.iter().for_each(|budget| {
                self.recent
                    .entry(budget.key.clone())
                    .or_default()
                    .push(pod.uid.clone())
            });
            let mark = pod.hold_annotation(turn.now);
            let overridden = mark
                .or(pod.home().is_none().then_some("no controller"))
                .filter(|_| pod.is_live());
            if let Some(what) = overridden.filter(|_| is_first) {
                turn.note(Note::Overridden {
                    pod: pod.key.clone(),
                    what,
                });
            }
            turn.note(Note::Evicting {
                node: node.to_owned(),
                pod: pod.key.clone(),
                plain,
            });
        }
        self.await_answer(turn, pod)
    }

    /// For a pod that counts as leaving.
    pub(super) fn follow_up(&self, turn: &mut Turn, pod: &Pod) -> Cause {
        look_up_if_in_doubt(turn, pod);
        self.await_answer(turn, pod)
    }

    /// Whether our last eviction under this budget is still being booked. An eviction writes to its
    /// budget, and so does the controller just after; when two such writes collide, the API server
    /// sleeps for half a second. So it is quicker to send them one by one.
    pub(super) fn is_being_written(&self, turn: &mut Turn, budget: &Budget) -> bool {
        let ours = self
            .recent
            .get(&budget.key)
            .into_iter()
            .flatten()
            .filter_map(|uid| turn.requests.get(Subject::Eviction(uid)));
        let is_open = |request: &&Request| {
            let is_listed = matches!(&request.step, Step::Evict(pod) if budget.disrupted.contains(&pod.key.name));
            request.in_flight
                || (request.outcome() == Some(&Outcome::Done)
                    && (request.basis == budget.version || is_listed))
        };
        let latest = ours.filter(is_open).map(|request| request.sent).max();
        latest.is_some_and(|sent| !turn.elapsed(sent, LONGEST_BOOKING))
    }

    /// What a pod waits for once its eviction has been considered.
    fn await_answer(&self, turn: &mut Turn, pod: &Pod) -> Cause {
        let request = turn.requests.get(Subject::Eviction(&pod.uid));
        let retry = request
            .filter(|request| !request.in_flight)
            .and_then(|request| request.next_try(&request.basis));
        let held = self.held.get(&pod.uid).map(|(.., cause)| cause.clone());
        let pod = pod.key.clone();
        let cause = match (request.and_then(Request::outcome), held) {
            (Some(Outcome::Done), _) => Cause::Stopping { pod },
            (Some(Outcome::Webhook(detail)), _) => Cause::Webhook {
                pod,
                detail: detail.clone(),
            },
            (_, Some(cause)) => cause,
            (Some(Outcome::Failed(detail) | Outcome::Budget(detail)), _) => {
                Cause::EvictionRefused {
                    pod,
                    detail: detail.clone(),
                }
            }
            _ => Cause::Stopping { pod },
        };
        retry.into_iter().for_each(|time| _ = turn.reached(time));
        cause
    }
}

/// Finds out what has come of the eviction of a pod that counts as leaving. Even one that was granted may
/// have left the pod running: a webhook can make it a dry run.
///
/// It is not just sent again. The app may have lost other pods meanwhile. And the server books an
/// eviction before it compares the UID, so one that meets a successor of the same name shuts the
/// budget for two minutes.
pub(super) fn look_up_if_in_doubt(turn: &mut Turn, pod: &Pod) {
    let Some(request) = turn
        .requests
        .get(Subject::Eviction(&pod.uid))
        .filter(|it| !it.in_flight)
    else {
        return;
    };
    match (&request.step, request.outcome()) {
        // A pod that was found stopping or gone does not come back.
        (Step::Find(_), Some(Outcome::Done | Outcome::Stale)) => turn.wait_for_the_watch(),
        (Step::Evict(sent) | Step::Find(sent), _) => {
            let (step, basis) = (Step::Find(Arc::clone(sent)), request.basis.clone());
            turn.send(step, &basis);
        }
        _ => {}
    }
}

/// Whether the server evicts the pod without a write to its budget.
fn goes_free(budget: &Budget, pod: &Pod) -> bool {
    pod.ready_since.is_none() && budget.lets_unready_go()
}

/// Why the server would refuse, by the rules of its eviction handler.
fn shut(turn: &Turn, budget: &Budget, pod: &Pod) -> Option<Cause> {
    if goes_free(budget, pod) {
        return None;
    }
    if !budget.observed || budget.sync_failure.is_some() {
        let detail = budget.sync_failure.clone();
        return Some(Cause::BudgetNotComputed {
            pod: pod.key.clone(),
            budget: budget.key.clone(),
            detail,
        });
    }
    (budget.allowed == 0).then(|| {
        let mut others = turn.fleet.unready_pods_in(&budget.key.namespace);
        let runs = |name: &&String| {
            turn.fleet
                .pods
                .get(&Key::new(&budget.key.namespace, *name))
                .is_some_and(|it| it.is_live())
        };
        Cause::Budget {
            pod: pod.key.clone(),
            budget: budget.key.clone(),
            // The count lags behind the evictions that shut the budget.
            healthy: budget.healthy.min(budget.needed),
            needed: budget.needed,
            unready: others
                .find(|other| budget.covers(other))
                .map(|other| Unready::of(other)),
            booked: budget.disrupted.iter().find(runs).cloned(),
        }
    })
}
