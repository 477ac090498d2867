//! `MaintenancePolicy`: a roll over the nodes that need a reboot or a successor, whenever there are some and a window is open.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use careen_executor::{PreparedRoll, Session};
use careen_forecast::{Assumptions, forecast};
use careen_model::{Action, Ending, Halt, Phase, Provisioner, RollSpec, Window, between};
use careen_planner::{Cause, NodeResult, Operation, Report, some_of};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    controller::Controller,
    policy_decision::{Decision, RollState, Situation, decide},
    supervision::RunState,
};
use crate::{
    Error, Result,
    caches::Node,
    resources::{Kind, Object, PolicySpec, Reason, Rebooted, duration},
    schedule::Schedule,
};

const DEFAULT_REBOOT_TIME: Duration = Duration::from_secs(5 * 60);
const DEFAULT_COOLDOWN: Duration = Duration::from_secs(60 * 60);
const AFTER_BLOCKERS: Duration = Duration::from_secs(10 * 60);
/// This keeps a roll that finds nothing to do from running at every tick.
const AFTER_IDLE_ROLL: Duration = Duration::from_secs(10);
/// An aborted roll waits for the next window, or this long if the window never closes.
const AFTER_ABORT: Duration = Duration::from_secs(24 * 60 * 60);

/// An outdated successor would only be followed by more, so the policy waits for a change to its spec.
const AFTER_OUTDATED_SUCCESSOR: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
/// How often the groups are asked which nodes are outdated.
const OUTDATED_INTERVAL: Duration = Duration::from_secs(5 * 60);

impl Controller<'_> {
    pub(super) async fn reconcile_policy(&self, object: &Object) -> Result<()> {
        let wanted: PolicySpec = object.spec()?;
        let schedule = self.validate_policy(&wanted)?;
        let now = self.operator.now();
        let opening = schedule.around(now);
        let closes = opening.and_then(|it| it.closes);
        let cooling = self.update_times(&wanted, &schedule, now);
        let mut spec = self.policy_roll(&wanted);
        let roll = self.roll_state(&spec.roll.name);
        // The operator changes the condition before it removes a roll, so someone else ended this one.
        if roll.is_none() && self.reports_a_roll() {
            self.set_unblocked(
                Reason::Aborted,
                "its roll ended while the operator was not at it",
            );
            self.status.borrow_mut().not_before = closes.or(now.checked_add(AFTER_ABORT).ok());
        }
        let all = self.operator.caches.nodes.list();
        let selected: Vec<&Node> = all
            .iter()
            .map(Arc::as_ref)
            .filter(|node| spec.covers(&node.core))
            .collect();
        let names = |test: &dyn Fn(&Node) -> bool| -> Vec<&String> {
            let matching = selected.iter().filter(|node| test(node));
            matching.map(|node| &node.core.name).collect()
        };
        let has_failed = |node: &Node| {
            node.core.record.get().is_some_and(|record| {
                record.roll == spec.roll && matches!(record.phase, Phase::Failed | Phase::Abandoned)
            })
        };
        let replaces = wanted.replace.is_some();
        let outdated = match self.outdated_nodes(&spec, &selected).await {
            // A roll that exists must be finished or removed even so.
            Err(_) if roll.is_some() => BTreeSet::new(),
            result => result?,
        };
        let is_pending = |node: &Node| {
            if replaces {
                spec.replace
                    .is_due(&node.core, &outdated, self.operator.client.now())
            } else {
                node.core.needs_reboot() == Some(true)
            }
        };
        let is_due = |node: &Node| {
            let is_exempt =
                node.core.maintenance.get().is_some() || cooling.contains(&node.core.name);
            is_pending(node) && node.core.ready && !is_exempt
        };
        let situation = Situation {
            now,
            opening,
            not_before: self.status.borrow().not_before,
            is_suspended: wanted.suspend,
            conflict: self.conflict(object, &selected),
            selected: selected.len(),
            unreported: names(&|node| !replaces && node.core.report.get().is_none()),
            replaces,
            pending: names(&is_pending),
            due: names(&is_due).len(),
            failed: names(&has_failed),
            roll,
        };

        self.status.borrow_mut().pending = Some(situation.pending.len());
        self.update_activity(|activity| {
            activity.message = self.title();
            activity.planned.clear();
            if situation.conflict.is_none() {
                activity
                    .planned
                    .extend(situation.pending.iter().copied().cloned());
            }
        });
        spec.exempt = Some(cooling);
        spec.continues_only = roll.is_some();
        match decide(&situation) {
            Decision::Roll => return self.run_policy(&wanted, &schedule, spec, closes).await,
            Decision::FinishNodesUnderWay => {
                return self.run_policy(&wanted, &schedule, spec, Some(now)).await;
            }
            Decision::RemoveRoll => {
                if self.reports_a_roll() {
                    self.set_condition(Reason::CoolingDown, "it is between two rolls");
                    self.store_status().await?;
                }
                return self.abort_roll().await;
            }
            // What stopped the last roll is still worth knowing.
            Decision::Wait(reason @ (Reason::Halted | Reason::WaitingForWindow), message) => {
                self.set_condition(reason, &message);
                let is_current = |node: &String| {
                    situation.pending.contains(&node) || situation.failed.contains(&node)
                };
                self.status
                    .borrow_mut()
                    .blockers
                    .retain(|it| it.node.as_ref().is_some_and(is_current));
            }
            Decision::Wait(reason, message) => self.set_unblocked(reason, &message),
            Decision::BackOff => {
                let says_why = matches!(
                    self.reason(),
                    Some(
                        Reason::Blocked
                            | Reason::Aborted
                            | Reason::Halted
                            | Reason::WaitingForWindow
                    )
                );
                if !says_why {
                    self.set_unblocked(Reason::CoolingDown, "it is between two rolls");
                }
            }
        }
        Ok(())
    }

    async fn outdated_nodes(
        &self,
        spec: &RollSpec,
        selected: &[&Node],
    ) -> Result<BTreeSet<String>> {
        if !spec.replace.outdated {
            return Ok(BTreeSet::new());
        }
        let is_current = self.status.borrow().observed_generation == self.generation();
        if let Some((asked, names)) = &*self.outdated.borrow()
            && asked.elapsed() < OUTDATED_INTERVAL
            && is_current
        {
            return Ok(names.clone());
        }
        let nodes: Vec<_> = selected.iter().map(|node| &node.core).collect();
        let names = self.operator.session().outdated_nodes(&nodes).await?;
        self.outdated.replace(Some((Instant::now(), names.clone())));
        Ok(names)
    }

    fn reports_a_roll(&self) -> bool {
        matches!(self.reason(), Some(Reason::InProgress | Reason::Paused))
    }

    fn roll_state(&self, roll: &str) -> Option<RollState> {
        let caches = &self.operator.caches;
        let record = caches.roll(roll)?;
        if caches.has_nodes_under_way(roll) {
            Some(RollState::NodesUnderWay)
        } else if record.paused {
            Some(RollState::Paused)
        } else if caches.has_successors_under_way(roll) {
            Some(RollState::SuccessorsUnderWay)
        } else {
            Some(RollState::Idle)
        }
    }

    fn validate_policy(&self, wanted: &PolicySpec) -> Result<Schedule> {
        wanted.options.policy()?;
        self.gate(wanted.options.gate.as_ref())?;
        Schedule::of(wanted)
    }

    fn policy_roll(&self, wanted: &PolicySpec) -> RollSpec {
        let selection = wanted.node_selector.selection();
        let mut options = wanted.options.to_options();
        let action = match &wanted.replace {
            Some(fields) => {
                options.replace = fields.to_options();
                Action::Replace(Provisioner::NodeGroup)
            }
            None => self.reboot_action(),
        };
        RollSpec {
            keeps_failures: true,
            ..self.roll_spec(selection, action, options)
        }
    }

    /// Brings the status's times up to date, and returns the nodes that are in their cooldown.
    fn update_times(
        &self,
        wanted: &PolicySpec,
        schedule: &Schedule,
        now: Timestamp,
    ) -> BTreeSet<String> {
        let mut status = self.status.borrow_mut();
        let (window_closes, next_window) = match schedule.around(now) {
            Some(open) if open.opens <= now => (
                open.closes,
                open.closes.and_then(|closes| schedule.around(closes)),
            ),
            next => (None, next),
        };
        status.window_closes = window_closes;
        status.next_window = next_window.map(|next| next.opens);
        let is_current = status.observed_generation == self.generation();
        status.not_before = status.not_before.filter(|time| is_current && now < *time);
        let cooldown = duration(wanted.cooldown).unwrap_or(DEFAULT_COOLDOWN);
        let rebooted = status.rebooted.get_or_insert_default();
        rebooted.retain(|it| between(it.time, now) < cooldown);
        rebooted.iter().map(|it| it.node.clone()).collect()
    }

    /// Says which older policy has some of the selected nodes, if one does.
    fn conflict(&self, object: &Object, selected: &[&Node]) -> Option<String> {
        for other in self.operator.caches.all(Kind::MaintenancePolicy) {
            if other.is_older_than(object)
                && let Ok(spec) = other.spec()
                && self.validate_policy(&spec).is_ok()
            {
                let theirs = self.policy_roll(&spec);
                let shared: Vec<_> = selected
                    .iter()
                    .filter(|node| theirs.covers(&node.core))
                    .map(|node| &node.core.name)
                    .collect();
                if !shared.is_empty() {
                    let name = &other.metadata.name;
                    return Some(format!(
                        "MaintenancePolicy {name} has {} already",
                        some_of(shared)
                    ));
                }
            }
        }
        None
    }

    fn start_cooldown(&self, node: &str) {
        let mut status = self.status.borrow_mut();
        let rebooted = status.rebooted.get_or_insert_default();
        if rebooted.iter().all(|it| it.node != node) {
            rebooted.push(Rebooted {
                node: node.to_owned(),
                time: self.operator.now(),
            });
        }
    }

    async fn run_policy(
        &self,
        wanted: &PolicySpec,
        schedule: &Schedule,
        mut spec: RollSpec,
        closes: Option<Timestamp>,
    ) -> Result<()> {
        let operator = self.operator;
        let policy = wanted.options.policy()?;
        let gate = self.gate(wanted.options.gate.as_ref())?;
        let reboot_time = duration(wanted.reboot_time).unwrap_or(DEFAULT_REBOOT_TIME);
        let pause = spec.pause_between;
        let time_left = closes.map(|closes| between(operator.now(), closes));

        // Nodes that have not been acted on when the window closes are uncordoned.
        spec.timeout = time_left;
        self.status.borrow_mut().roll = Some(spec.roll.name.clone());
        let work = async |session: &Session| {
            // The roll goes by the API server's clock, which a test's clock file does not move.
            let closes = time_left.and_then(|left| session.client.now().checked_add(left).ok());
            let mut prepared = session.prepare_roll(spec, policy).await?;
            if let Some(closes) = closes {
                let now = session.client.now();
                let without_timeout = RollSpec {
                    timeout: None,
                    ..prepared.spec().clone()
                };
                let durations =
                    forecast_durations(&prepared, without_timeout, reboot_time, now).await;
                prepared.keep_within(Window {
                    closes,
                    durations,
                    usual: reboot_time,
                });
            }
            prepared.keep_history(self.history_options());
            Ok(prepared.run(gate).await?)
        };
        let is_open = |now| {
            schedule
                .around(now)
                .is_some_and(|opening| opening.opens <= now)
        };
        let on_tick = async |state: RunState| {
            self.update_activity(|activity| {
                activity.planned.retain(|node| !state.done.contains(node))
            });
            for node in &state.done {
                self.start_cooldown(node);
            }
            self.update_times(wanted, schedule, operator.now());
            let only_finishes = time_left == Some(Duration::ZERO);
            self.is_unchanged() && (is_open(operator.now()) || only_finishes)
        };
        let report = match self.supervise(work, on_tick).await {
            Err(Error::Roll(careen_executor::Error::Halt(Halt::OtherSelection { .. }))) => {
                self.set_condition(Reason::CoolingDown, "its nodes have changed");
                return self.abort_roll().await;
            }
            report => report?,
        };
        for node in &report.nodes {
            if node.result == NodeResult::Done {
                self.start_cooldown(&node.name);
            }
        }
        self.outdated.take();
        self.schedule_next_roll(&report, closes, pause);
        Ok(())
    }

    fn schedule_next_roll(&self, report: &Report, closes: Option<Timestamp>, pause: Duration) {
        let after = |wait| self.operator.now().checked_add(wait).ok();
        let has_left_over = report.count(NodeResult::LeftOver) > 0;
        let causes = || {
            report
                .nodes
                .iter()
                .flat_map(|node| &node.blockers)
                .map(|it| &it.cause)
        };
        let outdated = causes().find(|it| matches!(it, Cause::OutdatedSuccessor { .. }));
        // Such a node was never cordoned, so nothing on it halts the policy.
        let has_failed_successor = causes()
            .any(|it| matches!(it, Cause::NoSuccessor { .. } | Cause::SuccessorLeft { .. }));
        let not_before = match report.outcome {
            _ if let Some(cause) = outdated => {
                let message = format!("{cause}; the policy goes on once its spec is changed");
                self.set_condition(Reason::Halted, &message);
                after(AFTER_OUTDATED_SUCCESSOR)
            }
            _ if has_failed_successor => closes.or(after(AFTER_ABORT)),
            Ending::Aborted => closes.or(after(AFTER_ABORT)),
            Ending::Incomplete if has_left_over && is_only_blocked_by_window(report) => {
                self.set_condition(
                    Reason::WaitingForWindow,
                    "the nodes that are left would not be done before the window closes",
                );
                closes
            }
            Ending::Incomplete if has_left_over => after(AFTER_BLOCKERS.max(pause)),
            _ if report.count(NodeResult::Done) > 0 => after(pause),
            Ending::Finished => after(AFTER_IDLE_ROLL),
            _ => None,
        };
        self.status.borrow_mut().not_before = not_before;
    }
}

fn is_only_blocked_by_window(report: &Report) -> bool {
    report
        .nodes
        .iter()
        .filter(|node| node.result == NodeResult::LeftOver)
        .flat_map(|node| &node.blockers)
        .all(|blocker| matches!(blocker.cause, Cause::Window { .. }))
}

/// Returns how long each node is expected to be out.
async fn forecast_durations(
    prepared: &PreparedRoll,
    spec: RollSpec,
    reboot_time: Duration,
    now: Timestamp,
) -> BTreeMap<String, Duration> {
    let cluster = prepared.cluster().clone();
    let policy = prepared.policy().clone();
    let assumptions = Assumptions {
        action: reboot_time,
        ..Assumptions::default()
    };
    let job = Operation::Roll(Box::new(spec));
    let planning = move || forecast(&cluster, job, &policy, &assumptions, now);
    let Ok(plan) = tokio::task::spawn_blocking(planning).await else {
        return BTreeMap::new();
    };
    plan.nodes
        .into_iter()
        .filter(|node| node.result == NodeResult::Done)
        .filter_map(|node| Some((node.name, node.end?.checked_sub(node.start?)?)))
        .collect()
}
