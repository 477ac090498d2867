//! Starts a pod's replacement before the pod is evicted.
//!
//! A pod is *detached* from its ReplicaSet, and then evicted or *given back*. A run's first pod of
//! a Deployment is *claimed* beforehand: marked with its holder, and no more. That lets runs share
//! a Deployment with no lock. All of them see pod changes in one order, so a run that sees its own
//! mark has seen every earlier one, and it detaches only while no other run has a mark there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    apps::serving,
    census::Census,
    eviction::look_up_if_in_doubt,
    marks::{
        LIFETIME, available_without, detached, detached_pods, is_being_given_back, is_replaced,
        is_seen_up_to, is_too_early_to_return, new_record, renewed, with_record,
    },
    withdrawal::{self, Withdrawals},
};
use crate::{
    Cause, Key, NoSurge, Note, Outcome, Pod, Step, SurgeRecord, Unready, Workload,
    fate::{is_rolling_out, may_surge},
    fleet::Trouble,
    planner::{requests::Subject, turn::Turn},
    spread::HardSpread,
    units::after,
};

/// How long a replacement may wait for a node that an autoscaler is adding: the cluster
/// autoscaler's own limit for provisioning one.
const AUTOSCALER_PATIENCE: Duration = Duration::from_secs(15 * 60);
/// The pause before a surge that found no room is tried again.
const RETRY: Duration = Duration::from_secs(60);

/// A replacement that has failed before must stay ready this long before it is relied on.
const PROBATION: Duration = Duration::from_secs(10);

pub(super) enum Next {
    Wait(Cause),
    /// Its replacement is available.
    Evict,
    EvictPlainly(NoSurge),
}

#[derive(Default)]
pub(super) struct Surge {
    /// The holder whose roll this process has taken over.
    pub(super) predecessor: Option<String>,
    /// The pods that some node wanted moved in this turn, by UID.
    wanted: BTreeSet<String>,
    /// Pods whose surge failed, by UID: when, and why.
    given_up: BTreeMap<String, (Timestamp, Cause)>,
    /// Pods that wait for a rollout to end, by UID.
    rollout_since: BTreeMap<String, Timestamp>,
    /// Our detached pods, by UID, so that each change is announced once.
    announced: BTreeMap<String, Key>,
    /// Pods that were put back into their Services because their replacement failed, by UID.
    restored: BTreeSet<String>,
    /// Pods that could not be given back, by UID.
    stranded: BTreeSet<String>,
}

impl Surge {
    pub(super) fn keep(&mut self, pod: &Pod) {
        self.wanted.insert(pod.uid.clone());
    }

    pub(super) fn advance(&mut self, turn: &mut Turn, pod: &Arc<Pod>) -> Next {
        let starting = || Cause::ReplacementStarting {
            pod: pod.key.clone(),
        };
        let Some(record) = pod.surge_record() else {
            return self.begin(turn, pod);
        };
        let app = turn.fleet.app_of(pod);
        if record.holder != turn.holder && self.is_held(turn, record) {
            let app = app.map_or(&pod.key, |app| &app.key).clone();
            return Next::Wait(Cause::SurgedByOther {
                app,
                holder: record.holder.clone(),
            });
        }
        if !turn.policy.may_patch_pods {
            return Next::EvictPlainly(NoSurge::TurnedOff);
        }
        if let Some((_, cause)) = self.given_up.get(&pod.uid) {
            return Next::Wait(cause.clone());
        }
        if is_being_given_back(turn, pod) {
            return Next::Wait(starting());
        }
        // Whatever is not kept below goes back to its ReplicaSet at the end of the turn. That is
        // also the answer to a rollout or a scale to zero: the ReplicaSet then does what is due.
        let app = app.filter(|app| {
            turn.policy.surge && app.is_deployment && !app.deleting && app.replicas > 0
        });
        let Some(app) = app.filter(|app| !is_rolling_out(turn.fleet, app, pod)) else {
            return Next::Wait(starting());
        };

        let next = if record.holder != turn.holder
            || turn.reached(record.expires.checked_sub(LIFETIME / 2).unwrap_or_default())
        {
            Some(Next::Wait(
                turn.write_pod(pod, renewed(turn, pod, record))
                    .unwrap_or_else(starting),
            ))
        } else if record.detached {
            self.await_replacement(turn, app, pod, record)
        } else {
            self.detach(turn, app, pod, record)
        };
        next.inspect(|_| self.keep(pod)).unwrap_or_else(|| {
            Next::Wait(
                self.given_up
                    .get(&pod.uid)
                    .map_or_else(starting, |(_, cause)| cause.clone()),
            )
        })
    }

    fn begin(&mut self, turn: &mut Turn, pod: &Arc<Pod>) -> Next {
        let starting = Cause::ReplacementStarting {
            pod: pod.key.clone(),
        };
        let subject = Subject::Pod(&pod.uid);
        if turn.is_unconfirmed(subject, &pod.version) || withdrawal::restore(turn, pod) {
            return Next::Wait(starting);
        }
        let app = match (
            may_surge(turn.fleet, turn.policy, pod),
            turn.fleet.app_of(pod),
        ) {
            (Ok(app), _) => app,
            (Err(NoSurge::RollingOut), Some(app)) => {
                // The rollout will most likely replace the pod by itself, without a gap.
                let since = *self
                    .rollout_since
                    .entry(pod.uid.clone())
                    .or_insert(turn.now);
                let may_evict =
                    turn.elapsed(since, turn.policy.surge_timeout) && may_do_without(turn, app);
                let waiting = Next::Wait(Cause::RollingOut {
                    pod: pod.key.clone(),
                    app: app.key.clone(),
                });
                return if may_evict {
                    Next::EvictPlainly(NoSurge::RollingOut)
                } else {
                    waiting
                };
            }
            (Err(NoSurge::Spread), Some(app))
                if !may_do_without(turn, app)
                    && HardSpread::counting_when_detached(turn.fleet, pod)
                        .any(|spread| spread.is_unsettled(app)) =>
            {
                return Next::Wait(Cause::SpreadUnsettled {
                    pod: pod.key.clone(),
                });
            }
            (Err(why), _) => return Next::EvictPlainly(why),
        };
        if let Some((when, cause)) = self.given_up.get(&pod.uid) {
            if may_do_without(turn, app) {
                return Next::EvictPlainly(NoSurge::GivenUp);
            } else if !turn.elapsed(*when, RETRY) {
                return Next::Wait(cause.clone());
            }
            self.given_up.remove(&pod.uid);
            turn.requests.forget(subject);
            turn.censuses.remove(&app.uid);
        }
        if let Some(cause) = lasting_refusal(turn, pod) {
            self.given_up.insert(pod.uid.clone(), (turn.now, cause));
            return self.begin(turn, pod);
        }
        if let Some(other) = self.other_marks(turn, app).first() {
            return Next::Wait(Cause::SurgedByOther {
                app: app.key.clone(),
                holder: other.holder.clone(),
            });
        }
        let max_surge = max_surge(app);
        let census = Census::of(turn, app);
        if census.extra >= max_surge {
            return Next::Wait(Cause::SurgeLimit {
                app: app.key.clone(),
                max_surge,
            });
        }
        let has_own_mark = census.marked.iter().any(|other| {
            let is_own = other
                .surge_record()
                .is_some_and(|record| record.holder == turn.holder);
            is_own && !turn.is_leaving(other) && !is_being_given_back(turn, other)
        });
        if let Some(record) = new_record(turn, app, &census, pod) {
            if has_own_mark {
                turn.write_pod(pod, detached(pod, app, record));
            } else if !census.has_unseen_mark {
                turn.write_pod(pod, with_record(pod, record));
            }
        }
        Next::Wait(starting)
    }

    /// `None` withdraws the claim.
    fn detach(
        &mut self,
        turn: &mut Turn,
        app: &Workload,
        pod: &Arc<Pod>,
        record: &SurgeRecord,
    ) -> Option<Next> {
        may_surge(turn.fleet, turn.policy, pod).ok()?;
        let others = self.other_marks(turn, app);
        // When two claims cross, the holder that sorts first waits and the other withdraws.
        if others
            .iter()
            .any(|other| other.detached || other.holder < record.holder)
        {
            return None;
        }
        if others.is_empty() {
            // When the claim was made, the cache may have lacked the last marks of a run that has died.
            if Census::of(turn, app).extra > max_surge(app) {
                return None;
            }
            if let Some(cause) = lasting_refusal(turn, pod) {
                self.given_up.insert(pod.uid.clone(), (turn.now, cause));
                return None;
            }
            turn.write_pod(
                pod,
                detached(
                    pod,
                    app,
                    SurgeRecord {
                        since: turn.now,
                        ..record.clone()
                    },
                ),
            );
        }
        Some(Next::Wait(Cause::ReplacementStarting {
            pod: pod.key.clone(),
        }))
    }

    /// `None` gives the pod back.
    fn await_replacement(
        &mut self,
        turn: &mut Turn,
        app: &Workload,
        pod: &Arc<Pod>,
        record: &SurgeRecord,
    ) -> Option<Next> {
        let (fleet, census) = (turn.fleet, Census::of(turn, app));
        let (available, needed) = (
            available_without(turn, app, pod),
            record.serving.min(app.replicas) as usize,
        );
        let is_unhealthy = !pod.is_serving() && !pod.is_withdrawn;
        if is_unhealthy
            || (is_replaced(turn, app, pod, record) && !self.is_on_probation(turn, app, pod))
        {
            let starting = || {
                Next::Wait(Cause::ReplacementStarting {
                    pod: pod.key.clone(),
                })
            };
            return Some(if census.has_unseen_mark {
                starting()
            } else {
                Next::Evict
            });
        }

        let key = pod.key.clone();
        // While the server is away, the controllers and the scheduler can do nothing either.
        let deadline = after(
            record.since.max(turn.last_outage),
            turn.policy.surge_timeout,
        );
        let is_late = turn.reached(deadline);
        let mut waiting = Vec::from_iter(
            census
                .waiting
                .iter()
                .copied()
                .filter(|other| !other.is_detached()),
        );
        waiting.sort_by_key(|other| std::cmp::Reverse(other.created));
        // Pods that were unready before the surge are nobody's replacement.
        waiting.truncate(
            (needed + detached_pods(turn, &census))
                .saturating_sub(available + 1)
                .max(1),
        );
        let (placed, unplaced): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|other| other.node.is_some());
        if let Some(replacement) = placed
            .iter()
            .find(|other| other.trouble.is_some())
            .or(placed.first())
        {
            if is_late && turn.policy.allow_downtime {
                return Some(Next::EvictPlainly(NoSurge::GivenUp));
            }
            let is_failing =
                !replacement.is_serving() && (is_late || replacement.trouble.is_some());
            return Some(Next::Wait(match is_failing {
                true => Cause::ReplacementNeverReady {
                    pod: key,
                    replacement: Unready::of(replacement),
                },
                false => Cause::ReplacementStarting { pod: key },
            }));
        }

        let detail = match unplaced.first().map(|other| &other.trouble) {
            Some(Some(Trouble::Unschedulable(why))) => Some(why.clone()),
            Some(_) => None,
            None => fleet
                .workloads
                .get(&record.replica_set.uid)
                .and_then(|set| set.failure.clone()),
        };
        let no_room = |detail| Cause::NoRoom {
            pod: key.clone(),
            detail,
        };
        if is_late
            && !self.is_on_probation(turn, app, pod)
            && is_seen_up_to(turn, pod, record, deadline)
            && !unplaced
                .first()
                .is_some_and(|other| awaits_autoscaler(turn, other, record.since))
        {
            let detail =
                detail.unwrap_or_else(|| "it was not created and scheduled in time".into());
            self.given_up
                .insert(pod.uid.clone(), (turn.now, no_room(detail)));
            return None;
        }
        Some(Next::Wait(detail.map_or(
            Cause::ReplacementStarting { pod: key.clone() },
            no_room,
        )))
    }

    /// A crash-looping replacement is ready for a moment after each restart.
    fn is_on_probation(&self, turn: &mut Turn, app: &Workload, pod: &Pod) -> bool {
        let has_failed = |other: &Pod| other.restarts > 0 || self.restored.contains(&pod.uid);
        let suspects = turn
            .fleet
            .pods_of(app)
            .filter(|other| other.is_live() && !other.is_detached() && has_failed(other));
        suspects
            .filter_map(|other| other.ready_since)
            .max()
            .is_some_and(|since| !turn.elapsed(since, PROBATION))
    }

    /// Gives back our pods that are no longer wanted, and those of expired holders. True if there are none of either.
    pub(super) fn settle_the_rest(
        &mut self,
        turn: &mut Turn,
        withdrawals: &mut Withdrawals,
    ) -> bool {
        let (fleet, wanted) = (turn.fleet, std::mem::take(&mut self.wanted));
        let mut is_settled = true;
        for (pod, record) in fleet
            .surged_pods()
            .filter_map(|pod| Some((pod, pod.surge_record()?)))
        {
            if record.holder != turn.holder
                && (!turn.policy.may_patch_pods || self.is_held(turn, record))
            {
                continue;
            }
            let is_wanted = wanted.contains(&pod.uid);
            if record.detached
                && self
                    .announced
                    .insert(pod.uid.clone(), pod.key.clone())
                    .is_none()
                && is_wanted
            {
                turn.note(Note::Detached {
                    pod: pod.key.clone(),
                });
            }
            // Were it both given back and evicted, its ReplicaSet might drop the replacement too.
            if turn.is_leaving(pod) {
                look_up_if_in_doubt(turn, pod);
                turn.holds.extend((!is_wanted).then(|| Cause::Stopping {
                    pod: pod.key.clone(),
                }));
                is_settled = false;
                continue;
            }
            let is_needed = pod.is_withdrawn
                && !fleet
                    .app_of(pod)
                    .is_some_and(|app| is_replaced(turn, app, pod, record));
            if is_needed && withdrawal::restore(turn, pod) {
                self.restored.insert(pod.uid.clone());
                is_settled = false;
                continue;
            }
            // Its ReplicaSet will stop an unready pod as soon as it has it back.
            let is_due = !(is_wanted
                || is_too_early_to_return(turn, pod, record)
                || (record.detached && withdrawals.is_only_just_out(turn, pod)));
            let refusal = is_due.then(|| turn.write_pod(pod, pod.given_back()));
            // A webhook that keeps refusing must not keep every run from ending.
            match refusal.flatten() {
                Some(cause) if turn.keeps_refusing(Subject::Pod(&pod.uid)) => {
                    if self.stranded.insert(pod.uid.clone()) {
                        turn.note(Note::Stranded {
                            pod: pod.key.clone(),
                            cause,
                        });
                    }
                }
                refusal => {
                    is_settled = false;
                    turn.holds.extend(refusal);
                }
            }
        }
        self.announced.retain(|uid, key| {
            let pod = fleet
                .pods
                .get(key)
                .filter(|pod| pod.uid == *uid && pod.deletion.is_none());
            if pod.is_some_and(|pod| !pod.is_detached()) {
                turn.note(Note::GivenBack { pod: key.clone() });
            }
            pod.is_some_and(|pod| pod.is_detached())
        });
        is_settled
    }

    /// Whether a record's holder may still be at work. Settling its pod would take the app down.
    fn is_held(&self, turn: &mut Turn, record: &SurgeRecord) -> bool {
        let is_dead = turn.fleet.dead_holders.contains(&record.holder)
            || self.predecessor.as_ref() == Some(&record.holder);
        !is_dead && !turn.reached(record.expires)
    }

    /// The marks that other live runs have on this app.
    fn other_marks<'a>(&self, turn: &mut Turn<'a>, app: &Workload) -> Vec<&'a SurgeRecord> {
        let census = Census::of(turn, app);
        let marks = census.marked.iter().filter_map(|pod| pod.surge_record());
        marks
            .filter(|record| record.holder != turn.holder && self.is_held(turn, record))
            .collect()
    }
}

fn max_surge(app: &Workload) -> u32 {
    app.max_surge
        .as_ref()
        .map_or(0, |share| share.of(app.replicas))
}

fn lasting_refusal(turn: &Turn, pod: &Pod) -> Option<Cause> {
    let subject = Subject::Pod(&pod.uid);
    turn.refusal(subject, || format!("pod {}", pod.key))
        .filter(|_| turn.keeps_refusing(subject))
}

/// Whether the app stays above zero without one of its pods, or need not.
fn may_do_without(turn: &Turn, app: &Workload) -> bool {
    turn.policy.allow_downtime || serving(turn, app) > 1
}

/// Also true while the question is being asked.
fn awaits_autoscaler(turn: &mut Turn, replacement: &Arc<Pod>, since: Timestamp) -> bool {
    match turn.requests.outcome(Subject::Autoscaler(&replacement.uid)) {
        Some(Outcome::Answer(true)) => !turn.elapsed(since, AUTOSCALER_PATIENCE),
        Some(Outcome::Answer(false) | Outcome::Failed(_) | Outcome::Stale) => false,
        _ => {
            turn.send(Step::AskAutoscaler(Arc::clone(replacement)), "");
            true
        }
    }
}
