//! The drain plugins' say in a node's way. `drain` and `roll` both come here.
//!
//! Calls go one at a time, and only from the process that has the [floor]. It first sends the
//! PostDrains that are due, and then takes one node through a [round]. So whatever a plugin is
//! asked, it has been told of every node that has gone or come back.

mod deliveries;
mod floor;
mod refusals;
mod round;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use self::{
    deliveries::{Deliveries, payable},
    floor::{Floor, Progress},
    refusals::Refusals,
    round::Round,
};
use super::{requests::Subject, turn::Turn};
use crate::{
    Cause, Debt, PluginCall, Step,
    debt::{DebtStage, StayInRoll},
};

/// How long a run that must end goes on repeating a PostDrain that fails.
const RETRIES_WHEN_LEAVING: Duration = Duration::from_secs(5);
/// How long it waits for the floor. A holder that has died expires within this.
const WAIT_WHEN_LEAVING: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Plugins {
    floor: Floor,
    deliveries: Deliveries,
    refusals: Refusals,
    round: Option<Round>,
    /// The nodes that have asked for a round in this turn.
    applicants: Vec<Applicant>,
    /// The nodes that a roll is through with in this turn, though they keep their place.
    released: Vec<String>,
    drained: BTreeSet<String>,
    /// For each node under way, the plugins that said that this cluster is no concern of theirs.
    unconcerned: BTreeMap<String, BTreeSet<String>>,
    /// What kept the last turn from making a call.
    obstacle: Option<Cause>,
    hurried_since: Option<Timestamp>,
}

#[derive(Clone)]
pub(super) struct Applicant {
    pub(super) node: String,
    pub(super) stay: Option<StayInRoll>,
    pub(super) is_closed: bool,
    /// An earlier action has failed on it or was cut off, and it has no pods to lose.
    pub(super) is_out: bool,
}

pub(super) enum Consent {
    /// An open node may be closed, and a closed one emptied.
    Given,
    Pending(Vec<Cause>),
    Refused(Vec<Cause>),
}

/// A run that starts no more nodes.
pub(super) struct Leaving<'a> {
    /// Picks the debts for the nodes that it has given up on.
    pub(super) gives_up: &'a dyn Fn(&Debt) -> bool,
    pub(super) is_in_a_hurry: bool,
}

impl Plugins {
    pub(super) fn begin_turn(&mut self, turn: &mut Turn) {
        if !floor::is_ours(turn) {
            self.round = None;
        }
        if let Some((Step::CallPlugin(call), outcome)) = turn.requests.take_answer(Subject::Plugins)
        {
            match &mut self.round {
                _ if call.call == crate::Call::PostDrain => {
                    self.deliveries.hear(turn, call, outcome)
                }
                Some(round) => round.hear(call, outcome, turn.now),
                None => {}
            }
        }
        self.deliveries.survey(turn);
        self.refusals.lapse_if_changed(turn.fleet.debts());
        let Some(round) = self.round.take() else {
            return;
        };
        if let Some(causes) = round.refusal() {
            return self.refusals.add(round.node(), causes, turn.now);
        }
        if round.is_agreed() {
            self.unconcerned
                .entry(round.node().to_owned())
                .or_default()
                .extend(round.unconcerned().cloned());
        }
        if round.is_over()
            && round
                .debts()
                .iter()
                .all(|debt| turn.fleet.debts().contains(debt))
        {
            self.refusals = Refusals::default();
        } else {
            self.round = Some(round);
        }
    }

    /// The plugins that have yet to agree to this node, and to prepare for it.
    fn unprepared(&self, turn: &Turn, node: &str) -> Vec<String> {
        let is_prepared = |debt: &&Debt| match debt.stage {
            _ if self.deliveries.is_back(debt) => false,
            DebtStage::Drained => !turn.has_pods_to_move(node),
            stage => stage == DebtStage::Prepared,
        };
        let prepared = payable(turn)
            .filter(|debt| debt.node == node)
            .filter(is_prepared)
            .map(|debt| &debt.plugin);
        let settled: Vec<_> = prepared
            .chain(self.unconcerned.get(node).into_iter().flatten())
            .collect();
        turn.policy
            .plugins
            .iter()
            .filter(|id| !settled.contains(id))
            .cloned()
            .collect()
    }

    pub(super) fn are_prepared_for(&self, turn: &Turn, node: &str) -> bool {
        self.unprepared(turn, node).is_empty()
    }

    /// Call it in each turn, from a node's admission until it is empty.
    pub(super) fn consent(&mut self, turn: &mut Turn, applicant: Applicant) -> Consent {
        if self.are_prepared_for(turn, &applicant.node) {
            return Consent::Given;
        }
        let mut causes = self.refusals.against(&applicant.node);
        match self
            .round
            .as_mut()
            .filter(|round| round.node() == applicant.node)
        {
            Some(round) if round.is_agreed() && !applicant.is_closed => return Consent::Given,
            Some(round) => {
                round.applicant.is_closed = applicant.is_closed;
                causes.extend(round.trouble().cloned());
            }
            None if self.refusals.may_ask(turn, &applicant.node) => self.applicants.push(applicant),
            None if !causes.is_empty() => return Consent::Refused(causes),
            None => {}
        }
        causes.extend(self.obstacle.clone());
        Consent::Pending(causes)
    }

    pub(super) fn note_drained(&mut self, node: &str) {
        self.drained.insert(node.to_owned());
    }

    /// Has a roll's PostDrains for this node sent now. `None` once they are through.
    pub(super) fn release(&mut self, turn: &Turn, node: &str) -> Option<Vec<Cause>> {
        self.released.push(node.to_owned());
        let is_owed = payable(turn).any(|debt| debt.node == node && debt.stay.is_some());
        is_owed.then(|| self.obstacle.iter().cloned().collect())
    }

    /// Whether this node would get its round now, if it had a place.
    pub(super) fn would_hear(&self, turn: &mut Turn, node: &str) -> bool {
        !self.deliveries.any_back() && self.refusals.may_ask(turn, node)
    }

    pub(super) fn last_refusal_of(&self, node: &str) -> Option<Timestamp> {
        self.refusals.time_of(node)
    }

    /// All that the plugins hold against nodes that have not started.
    pub(super) fn objections(&self) -> impl Iterator<Item = &Cause> {
        self.deliveries.troubles().chain(self.refusals.all())
    }

    pub(super) fn objections_to(&self, node: &str) -> Vec<Cause> {
        let own = self.refusals.against(node);
        if own.is_empty() {
            self.objections().take(1).cloned().collect()
        } else {
            own
        }
    }

    /// Makes the next call. `under_way` are the nodes that still want a round. True if the run may end.
    pub(super) fn end_turn(
        &mut self,
        turn: &mut Turn,
        under_way: &[&String],
        leaving: Option<Leaving>,
    ) -> bool {
        let (applicants, released) = (
            std::mem::take(&mut self.applicants),
            std::mem::take(&mut self.released),
        );
        let gives_up = |debt: &Debt| {
            leaving
                .as_ref()
                .is_some_and(|leaving| (leaving.gives_up)(debt))
        };
        turn.board.owed = turn
            .fleet
            .debts()
            .iter()
            .filter(|debt| gives_up(debt))
            .map(Debt::blocker)
            .collect();
        if turn.policy.plugins.is_empty() {
            return true;
        }
        if let Err(halt) = turn.fleet.check_debts() {
            self.obstacle = Some(Cause::UnreadableRecord {
                object: "a Lease".into(),
                detail: halt.to_string(),
            });
            return true;
        }
        let is_under_way = |node: &str| under_way.iter().any(|name| *name == node);
        self.unconcerned.retain(|node, _| is_under_way(node));
        self.round = self.round.take().filter(|round| is_under_way(round.node()));
        // A PostDrain waits for this, and the time for its retries begins only then.
        let eviction = leaving
            .as_ref()
            .and_then(|_| payable(turn).find_map(|debt| turn.eviction_under_way(&debt.node)));
        if eviction.is_none()
            && leaving
                .as_ref()
                .is_some_and(|leaving| leaving.is_in_a_hurry)
        {
            self.hurried_since.get_or_insert(turn.now);
        }
        let mut is_past = |limit| {
            self.hurried_since
                .is_some_and(|since| turn.elapsed(since, limit))
        };
        let (retries, waits) = (!is_past(RETRIES_WHEN_LEAVING), !is_past(WAIT_WHEN_LEAVING));

        // A PreDrain that nobody is seeing through may or may not have arrived, so PostDrain makes a clean start.
        let is_attended = floor::is_in_use_elsewhere(turn);
        let in_round = |debt: &Debt| {
            self.round
                .as_ref()
                .is_some_and(|round| round.node() == debt.node)
        };
        let is_cut_off =
            |debt: &Debt| debt.stage == DebtStage::Preparing && !is_attended && !in_round(debt);
        let is_outdated = |debt: &Debt| {
            let is_wanted = || {
                applicants
                    .iter()
                    .any(|applicant| applicant.node == debt.node)
            };
            debt.stage == DebtStage::Drained && is_wanted() && turn.has_pods_to_move(&debt.node)
        };
        let is_released = |debt: &Debt| debt.stay.is_some() && released.contains(&debt.node);
        let is_over = |debt: &Debt| {
            gives_up(debt) || is_cut_off(debt) || is_outdated(debt) || is_released(debt)
        };
        let (mut debts, is_held_back) = self.deliveries.update(turn, is_over);
        for debt in debts
            .iter_mut()
            .filter(|debt| debt.stay.is_none() && self.drained.contains(&debt.node))
        {
            if debt.stage == DebtStage::Prepared {
                debt.stage = DebtStage::Drained;
            }
        }
        for debt in self.round.iter().flat_map(Round::debts) {
            debts.retain(|other| other.id() != debt.id());
            debts.push(debt);
        }
        let open = self.deliveries.open(turn, &debts, retries);
        let delivery = self.deliveries.next(turn, &open).cloned();
        let is_clear = open.is_empty() && !is_held_back && !self.deliveries.any_in_doubt();
        let next_up = applicants
            .into_iter()
            .filter(|applicant| is_clear && is_under_way(&applicant.node));
        let next_up = next_up.min_by_key(|applicant| self.refusals.time_of(&applicant.node));

        let running = call_under_way(turn).cloned();
        let is_in_hook = running
            .as_ref()
            .is_some_and(|running| running.call.is_hook());
        let is_in_round = self.round.as_ref().is_some_and(|round| !round.is_over());
        let has_open_debts = !open.is_empty() || eviction.is_some();
        let hold = is_in_hook || is_in_round || delivery.is_some() || next_up.is_some();
        let (is_arranged, refusal) = match self.floor.arrange(turn, debts, hold) {
            Progress::Arranged => (true, None),
            Progress::Writing => (false, None),
            Progress::Held(cause) => (false, Some(*cause)),
        };
        if is_arranged && hold && running.is_none() {
            self.call(turn, delivery, next_up);
        }

        // If it is the round's debts that do not fit, they must not keep the others from being paid.
        if let Some(cause @ Cause::WriteRefused { .. }) = &refusal
            && let Some(round) = self.round.take()
        {
            self.refusals
                .add(round.node(), vec![cause.clone()], turn.now);
            turn.requests.forget(Subject::Lease(crate::Lease::PLUGINS));
        }
        let working = call_under_way(turn).cloned().map(Cause::PluginWorking);
        self.obstacle = refusal
            .clone()
            .or(self.deliveries.troubles().next().cloned())
            .or(working);
        turn.holds.extend(
            self.obstacle
                .clone()
                .filter(|_| leaving.is_some())
                .or(eviction),
        );
        let is_settled = is_arranged && !hold && !has_open_debts && (is_clear || !waits);
        is_settled || (!waits && !is_in_hook && refusal.is_some())
    }

    fn call(&mut self, turn: &mut Turn, delivery: Option<Debt>, next_up: Option<Applicant>) {
        if let Some(debt) = delivery {
            return self.deliveries.send(turn, &debt);
        }
        if let (None, Some(applicant)) = (&self.round, next_up) {
            let plugins = self.unprepared(turn, &applicant.node);
            self.round = Some(Round::new(applicant, plugins, turn.now));
        }
        if let Some(call) = self.round.as_ref().and_then(|round| round.next_call(turn)) {
            turn.send(Step::CallPlugin(call), "");
        }
    }
}

fn call_under_way<'t>(turn: &'t Turn) -> Option<&'t PluginCall> {
    match &turn.requests.get(Subject::Plugins)?.step {
        Step::CallPlugin(call) => Some(call),
        _ => None,
    }
}

/// A hook that has failed, and is sent again.
struct Retry {
    cause: Cause,
    time: Timestamp,
    repeats: u32,
}

impl Retry {
    fn after(last: Option<&Self>, cause: Cause, now: Timestamp) -> Self {
        Self {
            cause,
            time: now,
            repeats: last.map_or(0, |last| last.repeats + 1),
        }
    }

    fn is_due(&self, turn: &mut Turn) -> bool {
        turn.elapsed(self.time, backoff(self.repeats))
    }
}

fn backoff(repeats: u32) -> Duration {
    Duration::from_secs((1 << repeats.min(4)).min(10))
}
