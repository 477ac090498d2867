//! `MaintenancePolicy`: a roll over the nodes that need a reboot, whenever there are some and a window is open.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use careen_plan::{
    Assumptions, Cause, Ending, Expect, Halt, Job, NodeResult, Phase, RollSpec, Window, between,
    forecast, some_of,
};
use careen_roll::Session;
use jiff::Timestamp;

use super::Controller;
use crate::{
    Error, Result,
    resources::{Kind, Object, PolicySpec, Reason, Rebooted, duration},
    schedule::{Opening, Schedule},
    world::Node,
};

const USUAL_REBOOT_TIME: Duration = Duration::from_secs(5 * 60);
const USUAL_COOLDOWN: Duration = Duration::from_secs(60 * 60);
const AFTER_BLOCKERS: Duration = Duration::from_secs(10 * 60);
/// For a window that never closes.
const AFTER_ABORT: Duration = Duration::from_secs(24 * 60 * 60);

/// What a policy goes by.
struct Situation<'s> {
    now: Timestamp,
    opening: Option<Opening>,
    not_before: Option<Timestamp>,
    is_suspended: bool,
    conflict: Option<String>,
    selected: usize,
    unreported: Vec<&'s String>,
    /// They need a reboot.
    pending: Vec<&'s String>,
    /// Of those, the ones that may have it.
    due: usize,
    failed: Vec<&'s String>,
    /// Its roll exists, and whether that has nodes under way or is paused.
    roll: Option<(bool, bool)>,
}

#[derive(Debug, PartialEq)]
enum Next {
    Roll,
    /// Sees the nodes under way through, and starts no other.
    WindUp,
    /// Removes a roll that has nothing out, so that the next starts afresh.
    Clear,
    Wait(Reason, String),
    /// Until `not_before`.
    Hold,
}

fn next(it: &Situation) -> Next {
    let is_open = it.opening.is_some_and(|opening| opening.opens <= it.now);
    let is_held = it.not_before.is_some_and(|time| it.now < time);
    let wait = |reason, message: String| Next::Wait(reason, message);
    match (it.roll, &it.conflict) {
        (Some((true, _)), None) if is_open && !it.is_suspended => Next::Roll,
        (Some((true, _)), _) => Next::WindUp,
        _ if !it.failed.is_empty() => wait(
            Reason::Halted,
            format!(
                "{} failed; `careen uncordon` gives it back, and the policy then goes on",
                some_of(&it.failed)
            ),
        ),
        (Some((_, true)), _) => wait(
            Reason::Paused,
            "its roll is paused; `careen resume` lets it go on".into(),
        ),
        (Some(_), _) => Next::Clear,
        _ if it.is_suspended => wait(Reason::Suspended, "it starts no node".into()),
        (_, Some(conflict)) => wait(Reason::Conflict, conflict.clone()),
        _ if it.selected == 0 => wait(Reason::UnknownNode, "no node matches the selector".into()),
        _ if it.unreported.len() == it.selected => wait(
            Reason::NoReport,
            "no agent has reported whether its nodes need a reboot".into(),
        ),
        _ if it.pending.is_empty() && it.unreported.is_empty() => {
            wait(Reason::UpToDate, "no node needs a reboot".into())
        }
        _ if it.pending.is_empty() => wait(
            Reason::UpToDate,
            format!(
                "no node needs a reboot, but {} has not reported",
                some_of(&it.unreported)
            ),
        ),
        _ if is_held => Next::Hold,
        _ if !is_open => wait(
            Reason::WaitingForWindow,
            format!("to be rebooted: {}", some_of(&it.pending)),
        ),
        _ if it.due == 0 => wait(
            Reason::CoolingDown,
            format!(
                "{} was rebooted a short while ago, is down, or is under maintenance",
                some_of(&it.pending)
            ),
        ),
        _ => Next::Roll,
    }
}

impl Controller<'_> {
    pub(super) async fn reconcile_policy(&self, object: &Object) -> Result<()> {
        let (wanted, world, now): (PolicySpec, _, _) =
            (object.spec()?, &self.operator.world, self.operator.now());
        let (schedule, all) = (self.checked(&wanted)?, world.nodes.list());
        let opening = schedule.around(now);
        let cooling = self.keep_time(&wanted, &schedule, now);
        let mut spec = self.policy_roll(&wanted);
        let record = world.roll(&spec.roll.name);
        // The operator says something else before it lets a roll go.
        if record.is_none() && matches!(self.reason(), Some(Reason::InProgress | Reason::Paused)) {
            self.rest(
                Reason::Aborted,
                "its roll ended while the operator was not at it",
            );
            self.status.borrow_mut().not_before = opening
                .and_then(|it| it.closes)
                .or(now.checked_add(AFTER_ABORT).ok());
        }
        let selected: Vec<&Node> = all
            .iter()
            .map(Arc::as_ref)
            .filter(|node| spec.covers(&node.core))
            .collect();
        let names = |test: &dyn Fn(&Node) -> bool| {
            Vec::from_iter(
                selected
                    .iter()
                    .filter(|node| test(node))
                    .map(|node| &node.core.name),
            )
        };
        let phase = |node: &Node| {
            node.core
                .record
                .get()
                .filter(|record| record.roll == spec.roll)
                .map(|record| record.phase)
        };
        let is_exempt = |node: &Node| {
            node.core.maintenance.get().is_some() || cooling.contains(&node.core.name)
        };
        let situation = Situation {
            now,
            opening,
            not_before: self.status.borrow().not_before,
            is_suspended: wanted.suspend,
            conflict: self.conflict(object, &selected),
            selected: selected.len(),
            unreported: names(&|node| node.core.report.get().is_none()),
            pending: names(&|node| node.core.needs_reboot() == Some(true)),
            due: names(&|node| {
                node.core.needs_reboot() == Some(true) && node.core.ready && !is_exempt(node)
            })
            .len(),
            failed: names(&|node| matches!(phase(node), Some(Phase::Failed | Phase::Abandoned))),
            roll: record.map(|record| (world.has_nodes_under_way(&spec.roll.name), record.paused)),
        };

        self.status.borrow_mut().pending = Some(situation.pending.len());
        let planned = situation
            .pending
            .iter()
            .filter(|_| situation.conflict.is_none())
            .map(|name| (*name).clone());
        self.stand(|standing| (standing.why, standing.planned) = (self.title(), planned.collect()));
        let step = next(&situation);
        (spec.exempt, spec.continues_only) = (Some(cooling), situation.roll.is_some());
        match step {
            Next::Roll => {
                return self
                    .run_policy(&wanted, &schedule, spec, opening.and_then(|it| it.closes))
                    .await;
            }
            Next::WindUp => return self.run_policy(&wanted, &schedule, spec, Some(now)).await,
            Next::Clear => {
                if matches!(self.reason(), Some(Reason::InProgress | Reason::Paused)) {
                    self.say(Reason::CoolingDown, "it is between two rolls");
                    self.store_status().await?;
                }
                return self.abort_roll().await;
            }
            // What stopped the last roll is still worth knowing.
            Next::Wait(reason @ (Reason::Halted | Reason::WaitingForWindow), message) => {
                self.say(reason, &message);
                let is_current = |node: &String| {
                    situation.pending.contains(&node) || situation.failed.contains(&node)
                };
                self.status
                    .borrow_mut()
                    .blockers
                    .retain(|it| it.node.as_ref().is_some_and(is_current));
            }
            Next::Wait(reason, message) => self.rest(reason, &message),
            Next::Hold
                if matches!(
                    self.reason(),
                    Some(Reason::Blocked | Reason::Aborted | Reason::WaitingForWindow)
                ) => {}
            Next::Hold => self.rest(Reason::CoolingDown, "it is between two rolls"),
        }
        Ok(())
    }

    fn checked(&self, wanted: &PolicySpec) -> Result<Schedule> {
        wanted
            .options
            .pods
            .policy()
            .and(self.gate(wanted.options.gate.as_ref()))?;
        Schedule::of(wanted)
    }

    fn policy_roll(&self, wanted: &PolicySpec) -> RollSpec {
        RollSpec {
            reboot: Some(self.operator.settings.reboot.clone()),
            expect: Some(Expect::Reboot),
            if_required: true,
            keeps_failures: true,
            ..wanted
                .options
                .apply_to(self.roll_spec(wanted.node_selector.selection()))
        }
    }

    /// Brings the status's times up to date, and returns the nodes that are in their cooldown.
    fn keep_time(
        &self,
        wanted: &PolicySpec,
        schedule: &Schedule,
        now: Timestamp,
    ) -> BTreeSet<String> {
        let (mut status, opening) = (self.status.borrow_mut(), schedule.around(now));
        let open = opening.filter(|opening| opening.opens <= now);
        status.window_closes = open.and_then(|open| open.closes);
        status.next_window = open
            .map_or(opening, |open| schedule.around(open.closes?))
            .map(|next| next.opens);
        let is_current = status.observed_generation == self.generation();
        status.not_before = status.not_before.filter(|time| is_current && now < *time);
        let (cooldown, rebooted) = (
            duration(wanted.cooldown).unwrap_or(USUAL_COOLDOWN),
            status.rebooted.get_or_insert_default(),
        );
        rebooted.retain(|it| between(it.time, now) < cooldown);
        rebooted.iter().map(|it| it.node.clone()).collect()
    }

    fn conflict(&self, object: &Object, selected: &[&Node]) -> Option<String> {
        let policies = self.operator.world.all(Kind::MaintenancePolicy);
        policies
            .iter()
            .filter(|other| other.is_senior_to(object))
            .find_map(|senior| {
                let theirs =
                    self.policy_roll(&senior.spec().ok().filter(|it| self.checked(it).is_ok())?);
                let shared: Vec<_> = selected
                    .iter()
                    .filter(|node| theirs.covers(&node.core))
                    .map(|node| &node.core.name)
                    .collect();
                (!shared.is_empty()).then(|| {
                    format!(
                        "MaintenancePolicy {} has {} already",
                        senior.metadata.name,
                        some_of(shared)
                    )
                })
            })
    }

    fn note_reboots(&self, nodes: impl Iterator<Item = String>) {
        let (mut status, time) = (self.status.borrow_mut(), self.operator.now());
        let rebooted = status.rebooted.get_or_insert_default();
        let new: Vec<_> = nodes
            .filter(|node| rebooted.iter().all(|it| it.node != *node))
            .collect();
        rebooted.extend(new.into_iter().map(|node| Rebooted { node, time }));
    }

    async fn run_policy(
        &self,
        wanted: &PolicySpec,
        schedule: &Schedule,
        mut spec: RollSpec,
        closes: Option<Timestamp>,
    ) -> Result<()> {
        let (operator, began) = (self.operator, self.operator.now());
        let (policy, gate) = (
            wanted.options.pods.policy()?,
            self.gate(wanted.options.gate.as_ref())?,
        );
        let assumptions = Assumptions {
            action: duration(wanted.reboot_time).unwrap_or(USUAL_REBOOT_TIME),
            ..Assumptions::default()
        };
        let pause = spec.pause_between;
        let (unbounded, left) = (spec.clone(), closes.map(|closes| between(began, closes)));
        // Nodes that have not been acted on when the window closes are opened again.
        spec.timeout = left;
        self.status.borrow_mut().roll = Some(spec.roll.name.clone());
        let work = async |session: &Session| {
            let closes = left.and_then(|left| session.client.now().checked_add(left).ok());
            let mut prepared = session.prepare_roll(spec, policy).await?;
            if let Some(closes) = closes {
                let (fleet, policy, usual) = (
                    prepared.fleet().clone(),
                    prepared.policy().clone(),
                    assumptions.action,
                );
                let now = session.client.now();
                let plan = move || {
                    forecast(
                        &fleet,
                        Job::Roll(Box::new(unbounded)),
                        &policy,
                        &assumptions,
                        now,
                    )
                };
                let nodes = tokio::task::spawn_blocking(plan)
                    .await
                    .map(|plan| plan.nodes)
                    .unwrap_or_default();
                let done = nodes
                    .into_iter()
                    .filter(|node| node.result == NodeResult::Done);
                let durations = done
                    .filter_map(|node| Some((node.name, node.end?.checked_sub(node.start?)?)))
                    .collect();
                prepared.keep_within(Window {
                    closes,
                    durations,
                    usual,
                });
            }
            Ok(prepared.run(gate).await?)
        };
        let is_open = |now| {
            schedule
                .around(now)
                .is_some_and(|opening| opening.opens <= now)
        };
        let follow = async |this: &Self, _, done: Vec<String>| {
            this.stand(|standing| standing.planned.retain(|node| !done.contains(node)));
            this.note_reboots(done.into_iter());
            this.keep_time(wanted, schedule, operator.now());
            this.is_unchanged() && (is_open(operator.now()) || left == Some(Duration::ZERO))
        };
        let report = match self.supervise(work, follow).await {
            Err(Error::Roll(careen_roll::Error::Halt(Halt::OtherSelection { .. }))) => {
                self.say(Reason::CoolingDown, "its nodes have changed");
                return self.abort_roll().await;
            }
            report => report?,
        };
        self.note_reboots(
            report
                .nodes
                .iter()
                .filter(|node| node.result == NodeResult::Done)
                .map(|node| node.name.clone()),
        );
        let mut left_over = report
            .nodes
            .iter()
            .filter(|node| node.result == NodeResult::LeftOver);
        let is_too_late = report.count(NodeResult::LeftOver) > 0
            && left_over.all(|node| {
                node.blockers
                    .iter()
                    .all(|it| matches!(it.cause, Cause::Window { .. }))
            });
        let after = |wait| operator.now().checked_add(wait).ok();
        let not_before = match report.outcome {
            Ending::Aborted => closes.or(after(AFTER_ABORT)),
            Ending::Incomplete if is_too_late => {
                self.say(
                    Reason::WaitingForWindow,
                    "the nodes that are left would not be done before the window closes",
                );
                closes
            }
            Ending::Incomplete if report.count(NodeResult::LeftOver) > 0 => {
                after(AFTER_BLOCKERS.max(pause))
            }
            Ending::Finished if report.count(NodeResult::Done) == 0 => {
                after(Duration::from_secs(10))
            }
            _ => after(pause).filter(|_| report.count(NodeResult::Done) > 0),
        };
        self.status.borrow_mut().not_before = not_before;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_comes_next() {
        let (node, now) = ("n".to_owned(), Timestamp::from_second(100).unwrap());
        let (open, later) = (
            Opening {
                opens: now,
                closes: None,
            },
            Timestamp::from_second(200).unwrap(),
        );
        let shut = Some(Opening {
            opens: later,
            closes: None,
        });
        let due = || Situation {
            now,
            opening: Some(open),
            not_before: None,
            is_suspended: false,
            conflict: None,
            selected: 2,
            unreported: vec![],
            pending: vec![&node],
            due: 1,
            failed: vec![],
            roll: None,
        };
        for (situation, expected) in [
            (due(), "Roll"),
            (
                Situation {
                    opening: shut,
                    ..due()
                },
                "Wait(WaitingForWindow",
            ),
            (
                Situation {
                    opening: None,
                    ..due()
                },
                "Wait(WaitingForWindow",
            ),
            (
                Situation {
                    not_before: Some(later),
                    ..due()
                },
                "Hold",
            ),
            (
                Situation {
                    is_suspended: true,
                    ..due()
                },
                "Wait(Suspended",
            ),
            (Situation { due: 0, ..due() }, "Wait(CoolingDown"),
            (
                Situation {
                    pending: vec![],
                    ..due()
                },
                "Wait(UpToDate",
            ),
            (
                Situation {
                    pending: vec![],
                    unreported: vec![&node; 2],
                    ..due()
                },
                "Wait(NoReport",
            ),
            (
                Situation {
                    failed: vec![&node],
                    roll: Some((false, false)),
                    ..due()
                },
                "Wait(Halted",
            ),
            (
                Situation {
                    conflict: Some(String::new()),
                    ..due()
                },
                "Wait(Conflict",
            ),
            // A node that the last leader left out is seen through, whatever else holds.
            (
                Situation {
                    roll: Some((true, false)),
                    pending: vec![],
                    ..due()
                },
                "Roll",
            ),
            (
                Situation {
                    roll: Some((true, false)),
                    opening: shut,
                    failed: vec![&node],
                    ..due()
                },
                "WindUp",
            ),
            // A pause outlasts the window.
            (
                Situation {
                    roll: Some((false, true)),
                    opening: shut,
                    ..due()
                },
                "Wait(Paused",
            ),
            (
                Situation {
                    roll: Some((false, false)),
                    ..due()
                },
                "Clear",
            ),
        ] {
            let next = format!("{:?}", next(&situation));
            assert!(next.starts_with(expected), "{next}, not {expected}");
        }
    }
}
