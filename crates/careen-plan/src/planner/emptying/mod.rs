//! Gets the pods and volumes off closed nodes. `drain` and `roll` both come here.

mod apps;
mod census;
mod eviction;
mod marks;
mod returns;
mod surge;
mod webhooks;
mod withdrawal;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

pub(super) use self::census::Census;
use self::{
    apps::Apps, eviction::Evictions, returns::Returns, surge::Surge, webhooks::BackendsFirst,
    withdrawal::Withdrawals,
};
use super::{requests::Subject, turn::Turn};
use crate::{
    Cause, Node, Note, Outcome, Pod, Step,
    fate::{Fate, fate, fate_with, turning_points},
    fleet::Deletion,
    spread::HardSpread,
};

/// The scheduler may have chosen the node just before the cordon; this lets that pod arrive.
const SETTLING: Duration = Duration::from_millis(300);
/// A healthy kubelet needs a moment past the grace period to kill a pod and report it.
const KUBELET_SLACK: Duration = Duration::from_secs(15);

pub(super) enum State {
    Empty,
    Emptying,
    /// Waiting would not help.
    Hopeless,
}

pub(super) struct Emptier {
    nodes: BTreeMap<String, NodeMemory>,
    mover: Mover,
}

struct NodeMemory {
    since: Timestamp,
    /// The pods that were waited for in the last turn.
    awaited: Vec<Arc<Pod>>,
    /// The pods that have had a turn, by UID.
    considered: BTreeSet<String>,
    returns: Returns,
}

/// What moving a pod needs to know across all nodes.
struct Mover {
    apps: Apps,
    evictions: Evictions,
    surge: Surge,
    withdrawals: Withdrawals,
    backends: BackendsFirst,
}

impl Emptier {
    pub(super) fn new(now: Timestamp) -> Self {
        let mover = Mover {
            apps: Apps::new(now),
            evictions: Evictions::default(),
            surge: Surge::default(),
            withdrawals: Withdrawals::default(),
            backends: BackendsFirst::default(),
        };
        Self {
            nodes: BTreeMap::new(),
            mover,
        }
    }

    /// Takes over from a process that began the roll at `began`, and that is gone.
    pub(super) fn inherit(&mut self, turn: &Turn, began: Timestamp, holder: Option<String>) {
        self.mover.apps.inherit(turn, began);
        self.mover.surge.predecessor = holder;
    }

    /// `nodes` are all that may be emptied in this turn.
    pub(super) fn begin_turn(&mut self, turn: &mut Turn, nodes: &[&String]) {
        let names = BTreeSet::from_iter(nodes.iter().copied());
        self.nodes.retain(|name, _| names.contains(name));
        self.mover.evictions.forget_what_is_over(turn);
        self.mover.withdrawals.forget_pods_gone_from(turn.fleet);
        self.mover.backends.update(turn, nodes);
    }

    /// For a node whose emptying goes on in a moment. A pod that was given back would be stopped with no warning.
    pub(super) fn keep_surges_on(&mut self, turn: &Turn, node: &str) {
        turn.fleet
            .pods_on(node)
            .filter(|pod| pod.is_detached())
            .for_each(|pod| self.mover.surge.keep(pod));
    }

    /// Settles the surged pods that no node wanted moved in this turn. True once nothing is left to settle.
    pub(super) fn end_turn(&mut self, turn: &mut Turn) -> bool {
        self.mover
            .surge
            .settle_the_rest(turn, &mut self.mover.withdrawals)
            & turn.has_seen_all_writes()
    }

    /// An app that this run has displaced, and whose pods are failing.
    pub(super) fn failing_app(
        &mut self,
        turn: &mut Turn,
        accepts_lost_volumes: bool,
    ) -> Option<Cause> {
        self.mover.apps.failing(turn, accepts_lost_volumes)
    }

    /// Takes the next steps to empty a node, and shows what it waits for.
    pub(super) fn empty(&mut self, turn: &mut Turn, node: &Arc<Node>) -> State {
        let fleet = turn.fleet;
        let new = || NodeMemory {
            since: turn.now,
            awaited: Vec::new(),
            considered: BTreeSet::new(),
            returns: Returns::default(),
        };
        let memory = self.nodes.entry(node.name.clone()).or_insert_with(new);
        let (mut staying, mut leaving, mut refusals, mut causes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let has_waited = turn.timed_out(memory.since, turn.policy.finish_wait);
        for pod in fleet.pods_on(&node.name) {
            turning_points(turn.policy, pod).for_each(|time| _ = turn.reached(time));
            match fate_with(fleet, turn.policy, pod, turn.now, has_waited) {
                Fate::Stays(_) => staying.push(pod),
                Fate::Leaves => leaving.push(pod),
                Fate::Refused(cause) => refusals.push(cause),
                Fate::Awaited(cause) => causes.push(cause),
            }
        }
        let pods_left = leaving.len() + refusals.len() + causes.len();
        memory.announce_departures(turn, node, &leaving);

        if pods_left == 0 {
            let volumes = attached_volumes(turn, node, &staying);
            let is_empty = volumes.is_empty()
                && turn.elapsed(memory.since, SETTLING)
                && is_confirmed_empty(turn, node);
            if is_empty {
                return State::Empty;
            }
            turn.show(&node.name, 0, volumes);
            return State::Emptying;
        }
        turn.requests.forget(Subject::Recount(&node.name));
        if !refusals.is_empty() {
            let state = if refusals.iter().any(Cause::is_final) {
                State::Hopeless
            } else {
                State::Emptying
            };
            turn.show(&node.name, pods_left, refusals);
            return state;
        }

        memory.returns.note_arrivals(turn, &leaving);
        let returned = |pod: &Pod| memory.returns.cause(pod).filter(|_| pod.deletion.is_none());
        let ordinary_remain = !causes.is_empty()
            || leaving
                .iter()
                .any(|pod| !pod.critical && returned(pod).is_none());
        let mut has_hope = !causes.is_empty();
        for pod in &leaving {
            let cause = match (pod.deletion, returned(pod)) {
                (Some(deletion), _) => Some(stopping(turn, node, pod, deletion)),
                (None, Some(cause)) => Some(cause),
                _ if memory.returns.is_pausing(turn, pod) => {
                    has_hope = true;
                    Some(Cause::ComesBack {
                        pod: pod.key.clone(),
                    })
                }
                _ if pod.critical && ordinary_remain && !self.mover.is_ahead(pod) => None,
                _ if !self.mover.is_ahead(pod)
                    && !takes_its_turn(&mut memory.considered, turn, pod) =>
                {
                    Some(Cause::RateLimit)
                }
                _ => Some(self.mover.move_pod(turn, &node.name, pod)),
            };
            has_hope |= !cause.as_ref().is_some_and(Cause::is_final);
            causes.extend(cause);
        }
        memory.returns.note_moves(turn, &leaving);
        turn.show(&node.name, pods_left, causes);
        if has_hope {
            State::Emptying
        } else {
            State::Hopeless
        }
    }
}

impl NodeMemory {
    fn announce_departures(&mut self, turn: &mut Turn, node: &Node, leaving: &[&Arc<Pod>]) {
        let awaited = leaving.iter().copied().cloned().collect();
        for pod in std::mem::replace(&mut self.awaited, awaited) {
            if leaving.iter().any(|other| other.uid == pod.uid) {
                continue;
            }
            // A finalizer may keep a finished pod, which is not waited for.
            if turn
                .fleet
                .current(&pod)
                .is_none_or(|found| found.is_finished() && found.deletion.is_some())
            {
                turn.note(Note::PodGone {
                    node: node.name.clone(),
                    pod: pod.key.clone(),
                });
            }
        }
    }
}

impl Mover {
    /// Whether a pod goes before its tier: as a webhook's last backend, or because its move has begun.
    fn is_ahead(&self, pod: &Pod) -> bool {
        self.backends.goes_first(pod) || pod.surge_record().is_some()
    }

    /// Takes the next step to move one pod, and says what it then waits for.
    fn move_pod(&mut self, turn: &mut Turn, node: &str, pod: &Arc<Pod>) -> Cause {
        if turn.is_leaving(pod) {
            self.surge.keep(pod);
            return self.evictions.follow_up(turn, pod);
        }
        let has_begun = pod.surge_record().is_some();
        if !has_begun
            && let Some(cause) = self
                .backends
                .holds_back(pod)
                .or_else(|| wait_for_its_spread(turn, pod))
        {
            return cause;
        }

        self.apps.track(turn, pod);
        match self.surge.advance(turn, pod) {
            surge::Next::Wait(cause) => {
                self.withdrawals.restart_wait(pod);
                cause
            }
            surge::Next::Evict if self.withdrawals.holds(turn, &self.evictions, pod) => {
                Cause::LeavingServices {
                    pod: pod.key.clone(),
                }
            }
            _ if self.withdrawals.take_the_room_of(turn, pod) => Cause::Stopping {
                pod: pod.key.clone(),
            },
            surge::Next::Evict => self.evictions.evict(turn, node, pod, None),
            surge::Next::EvictPlainly(why) => match self.apps.implied_budget(turn, pod) {
                Some(cause) => cause,
                None => self.evictions.evict(turn, node, pod, Some(why)),
            },
        }
    }
}

/// The pods of one hard topology spread begin their moves one after another. While one of them is surged, the
/// scheduler counts a pod that is about to go, and would misplace the replacement of any other.
fn wait_for_its_spread(turn: &mut Turn, pod: &Pod) -> Option<Cause> {
    let fleet = turn.fleet;
    for spread in HardSpread::counting_when_detached(fleet, pod).filter(|_| turn.policy.surge) {
        for other in spread.pods().filter(|other| other.uid != pod.uid) {
            if turn.is_leaving(other) {
                return Some(Cause::Stopping {
                    pod: other.key.clone(),
                });
            }
            if other.surge_record().is_some()
                || turn.is_unconfirmed(Subject::Pod(&other.uid), &other.version)
            {
                return Some(Cause::ReplacementStarting {
                    pod: other.key.clone(),
                });
            }
        }
    }
    None
}

/// A pod that has had a turn keeps it, and so keeps the blocker that it shows.
fn takes_its_turn(considered: &mut BTreeSet<String>, turn: &Turn, pod: &Pod) -> bool {
    considered.contains(&pod.uid) || (!turn.is_congested() && considered.insert(pod.uid.clone()))
}

fn stopping(turn: &mut Turn, node: &Node, pod: &Pod, deletion: Deletion) -> Cause {
    let key = pod.key.clone();
    if deletion.stopped && !pod.finalizers.is_empty() {
        Cause::Finalizer {
            pod: key,
            finalizers: pod.finalizers.clone(),
        }
    } else if !node.ready {
        Cause::DeadKubelet {
            pod: key,
            node: node.name.clone(),
        }
    } else if turn.elapsed(deletion.due, KUBELET_SLACK) {
        Cause::Overdue { pod: key }
    } else {
        Cause::Stopping { pod: key }
    }
}

fn attached_volumes(turn: &Turn, node: &Node, staying: &[&Arc<Pod>]) -> Vec<Cause> {
    // The volumes of a finished pod come off, though the pod stays.
    let kept: Vec<&String> = staying
        .iter()
        .filter(|pod| !pod.is_finished())
        .flat_map(|pod| turn.fleet.volumes_of(pod))
        .collect();
    let causes = turn
        .fleet
        .attachments_on(&node.name)
        .filter_map(|attachment| {
            let volume = attachment
                .volume
                .clone()
                .filter(|volume| !kept.contains(&volume))?;
            Some(Cause::Volume {
                volume,
                driver: attachment.driver.clone(),
                detail: attachment.detach_error.clone(),
            })
        });
    causes.collect()
}

/// A stalled watch looks like a quiet one, so the server has the last word on an empty node.
fn is_confirmed_empty(turn: &mut Turn, node: &Node) -> bool {
    let stays = |pod| matches!(fate(turn.fleet, turn.policy, pod, turn.now), Fate::Stays(_));
    let counted = turn.requests.outcome(Subject::Recount(&node.name));
    let is_empty = matches!(counted, Some(Outcome::Pods(pods)) if pods.iter().all(stays));
    if !is_empty {
        turn.send(
            Step::Recount {
                node: node.name.clone(),
            },
            "",
        );
    }
    is_empty
}
