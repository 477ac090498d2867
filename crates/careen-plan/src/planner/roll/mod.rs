//! `roll`: takes nodes out a few at a time, has them acted on, and puts them back.

mod admission;
mod ending;
mod health;
mod heartbeat;
mod objections;
mod reboot;
mod roster;
mod steering;
mod successor;
mod tenure;
mod way;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::{
    admission::Admission,
    health::Recoveries,
    roster::Roster,
    tenure::{Standing, Tenure},
    way::{Hold, Way},
};
use super::{
    emptying::Emptier,
    plugins::{Leaving, Plugins},
    requests::Subject,
    turn::Turn,
};
use crate::{
    Blocker, Debt, Fleet, Halt, Lease, Ledger, Node, NodeRecord, NodeResult, Phase, Report,
    RollRecord, RollRef, RollSpec, Selection, Step, Stored,
};

pub(super) struct Roll {
    spec: RollSpec,
    started: Timestamp,
    tenure: Tenure,
    /// Fixed when this process first holds the roll.
    roster: Option<Roster>,
    recoveries: Recoveries,
    last_done: Option<Timestamp>,
    /// While no node is under way and none can start: the nodes that are out, and since when.
    stalled: Option<(BTreeSet<String>, Timestamp)>,
    /// Since when plugins have been against every node that was tried, with none under way.
    refused_since: Option<Timestamp>,
}

/// What every part of a roll's turn reads.
struct Context<'a> {
    spec: &'a RollSpec,
    record: &'a RollRecord,
    /// As it is stored.
    ledger: &'a Ledger,
    roster: &'a Roster,
    /// Nodes that were not acted on yet are opened again.
    retreating: bool,
    /// No new node starts.
    closed: bool,
}

impl Context<'_> {
    fn own_record<'n>(&self, node: &'n Node) -> Option<&'n NodeRecord> {
        record_of(self.spec, node)
    }

    fn is_done(&self, node: &Node) -> bool {
        node.is_done_in(&self.spec.roll.name, self.record)
    }

    /// How many more nodes may start before the canaries are through. `None` once they are.
    fn canaries_left(&self) -> Option<usize> {
        self.spec
            .canaries
            .checked_sub(self.roster.done.len())
            .filter(|left| *left > 0)
    }

    fn has_halted(&self, turn: &Turn) -> bool {
        let failures = turn.board.failures;
        failures > self.spec.max_failures || (failures > 0 && self.canaries_left().is_some())
    }
}

impl Roll {
    pub(super) fn new(spec: RollSpec, now: Timestamp) -> Self {
        Self {
            spec,
            started: now,
            tenure: Tenure::default(),
            roster: None,
            recoveries: Recoveries::default(),
            last_done: None,
            stalled: None,
            refused_since: None,
        }
    }

    pub(super) fn abort(roll: RollRef, now: Timestamp) -> Self {
        let mut this = Self::new(RollSpec::new(roll, Selection::Names(BTreeSet::new())), now);
        this.tenure.aborts = true;
        this
    }

    pub(super) fn advance(
        &mut self,
        turn: &mut Turn,
        emptier: &mut Emptier,
        plugins: &mut Plugins,
    ) -> Result<Option<Report>, Halt> {
        let (lease, record) = match self.tenure.standing(turn, &self.spec)? {
            Standing::Holding(lease, record) => (lease, record),
            Standing::Waiting => return Ok(None),
            Standing::Ended(ending) => {
                return Ok(Some(ending::report(turn, &self.spec.roll, ending)));
            }
        };
        let fleet = turn.fleet;
        let ledger = fleet.readable_ledger()?;
        let roster = self.roster.get_or_insert_with(|| {
            if let Some(holder) = self.tenure.inherited.take() {
                emptier.inherit(turn, record.started, holder);
            }
            Roster::enlist(turn, &self.spec, record)
        });
        if let Some(ending) = record.outcome {
            if ending::clean_up(turn, &self.spec.roll)
                && give_up_unused_places(turn, &self.spec, &ledger)
            {
                self.tenure.delete(turn, lease, ending);
            }
            return Ok(None);
        }

        let own = own_nodes(turn, &self.spec, record, &ledger)?;
        if roster.note_departures(turn, &self.spec, record, &own) {
            self.last_done = Some(turn.now);
        }
        let retreating =
            turn.stopping || record.abort || turn.timed_out(self.started, self.spec.timeout);
        let mut context = Context {
            spec: &self.spec,
            record,
            ledger: &ledger,
            roster,
            retreating,
            closed: retreating,
        };
        let is_worn_out = self
            .refused_since
            .is_some_and(|since| turn.timed_out(since, self.spec.node_timeout));
        context.closed |= is_worn_out || context.has_halted(turn);
        plugins.begin_turn(turn);

        // Nodes go on their way, and give up the places that they no longer need.
        let is_emptying = |name: &&String| {
            let record = turn
                .fleet
                .node(name)
                .and_then(|node| context.own_record(node));
            turn.board.result(name).is_none()
                && record.is_some_and(|r| matches!(r.phase, Phase::Closed | Phase::Emptied))
                && plugins.are_prepared_for(turn, name)
        };
        let emptying: Vec<_> = own.iter().filter(is_emptying).collect();
        emptier.begin_turn(turn, &emptying);
        let (mut next, mut active) = (ledger.clone(), Vec::new());
        for name in &own {
            let place = ledger
                .out
                .get(name)
                .filter(|place| place.roll == self.spec.roll.name);
            let mut way = Way {
                turn,
                context: &context,
                emptier,
                plugins,
                recoveries: &mut self.recoveries,
            };
            match way.advance(name, place) {
                Hold::Active => active.push(name),
                Hold::Parked => {}
                Hold::Released => drop(place.and_then(|_| next.out.remove(name))),
            }
        }
        let is_settled = emptier.end_turn(turn);
        context.closed |= context.has_halted(turn);

        // The places that are free go to the next nodes, in the same write.
        let is_resting = self
            .last_done
            .is_some_and(|time| !turn.elapsed(time, self.spec.pause_between));
        // Plugins hear of a node that is back before the next is chosen: their answers bear on the choice.
        let is_owing = next != ledger && !turn.policy.plugins.is_empty();
        let mut admission = Admission::new(turn, &context, next);
        if !context.closed && !is_resting && !is_owing {
            admission.admit(turn, emptier, plugins, &active);
        }
        let is_idle = !write_ledger(turn, &ledger, &admission.ledger) && active.is_empty();
        turn.holds.extend(
            admission
                .waiting
                .values()
                .flatten()
                .filter(|_| is_idle)
                .take(50)
                .cloned(),
        );

        turn.holds.extend(plugins.objections().take(10).cloned());
        let is_begun = |name: &&String| {
            fleet
                .node(name)
                .is_none_or(|node| context.own_record(node).is_some())
        };
        let is_refused = plugins.objections().next().is_some()
            && !is_resting
            && !record.paused
            && !active.iter().any(is_begun);
        self.refused_since =
            (is_refused || is_worn_out).then(|| self.refused_since.unwrap_or(turn.now));

        let is_stuck = is_idle && !is_resting && !record.paused && {
            let since = self
                .stalled
                .take()
                .filter(|(out, _)| *out == admission.out)
                .map_or(turn.now, |(_, since)| since);
            self.stalled = Some((admission.out.clone(), since));
            admission.is_hopeless(turn) || turn.timed_out(since, self.spec.node_timeout)
        };
        if !is_idle || record.paused {
            self.stalled = None;
        }
        let has_pending = admission.pending(turn).next().is_some();
        let is_ending = is_idle && (context.closed || is_stuck || !has_pending);
        let is_unsteered = steering::steer(turn, &context, &admission, context.closed || is_ending);
        let gives_up = |debt: &Debt| debt.roll() == Some(&self.spec.roll.name);
        let leaving = is_ending.then_some(Leaving {
            gives_up: &gives_up,
            is_in_a_hurry: context.closed || is_stuck && has_pending,
        });
        active.retain(|name| turn.board.result(name).is_none());
        let is_settled = is_settled & plugins.end_turn(turn, &active, leaving);
        if is_ending {
            for node in Vec::from_iter(admission.pending(turn)) {
                let causes = admission
                    .waiting
                    .remove(&node.name)
                    .filter(|causes| !causes.is_empty());
                let causes = causes.unwrap_or_else(|| plugins.objections_to(&node.name));
                let since = self.stalled.as_ref().map_or(turn.now, |(_, since)| *since);
                let blockers = causes
                    .into_iter()
                    .map(|cause| Blocker { cause, since })
                    .collect();
                let result = if node.is_being_removed() {
                    NodeResult::Skipped
                } else {
                    NodeResult::LeftOver
                };
                turn.board.record(&node.name, result, blockers);
            }
            if is_settled && is_unsteered && ending::drop_empty_ledger(turn) {
                self.tenure
                    .conclude(turn, lease, record, ending::outcome(turn, &context));
            }
        }
        Ok(None)
    }
}

fn record_of<'n>(spec: &RollSpec, node: &'n Node) -> Option<&'n NodeRecord> {
    node.record
        .get()
        .filter(|record| record.roll == spec.roll && record.phase != Phase::Abandoned)
}

/// The nodes that have a place or a record of this roll, the longest out first.
fn own_nodes(
    turn: &Turn,
    spec: &RollSpec,
    held: &RollRecord,
    ledger: &Ledger,
) -> Result<Vec<String>, Halt> {
    let roll = &spec.roll.name;
    let places = ledger.out.iter().filter(|(_, place)| place.roll == *roll);
    let mut own: BTreeMap<&String, Timestamp> =
        places.map(|(name, place)| (name, place.since)).collect();
    for (node, record) in turn
        .fleet
        .unusual_nodes()
        .filter_map(|node| Some((node, record_of(spec, node)?)))
    {
        if record.epoch > held.epoch {
            return Err(Halt::Superseded { roll: roll.clone() });
        }
        own.entry(&node.name).or_insert(record.since);
    }
    let mut own = Vec::from_iter(own);
    own.sort_by_key(|(_, since)| *since);
    Ok(own.into_iter().map(|(name, _)| name.clone()).collect())
}

/// A place that the server has written late may show only once the roll is over. True if none is left.
fn give_up_unused_places(turn: &mut Turn, spec: &RollSpec, ledger: &Ledger) -> bool {
    let mut next = ledger.clone();
    let is_used = |name: &str| {
        turn.fleet
            .node(name)
            .is_some_and(|node| record_of(spec, node).is_some())
    };
    next.out
        .retain(|name, place| place.roll != spec.roll.name || is_used(name));
    !write_ledger(turn, ledger, &next) && ending::drop_empty_ledger(turn)
}

/// A compare-and-swap on the Lease that all rolls share. True while the cache does not show the result.
fn write_ledger(turn: &mut Turn, before: &Ledger, after: &Ledger) -> bool {
    if before == after {
        return is_ledger_unseen(turn);
    }
    let (subject, version) = (Subject::Lease(Lease::LEDGER), ledger_version(turn.fleet));
    let ledger = Stored::Valid(after.clone());
    let written = Lease {
        name: Lease::LEDGER.into(),
        version: version.into(),
        ledger,
        ..Lease::default()
    };
    turn.send(Step::WriteLease(Box::new(written)), version);
    let refusal = turn.refusal(subject, || format!("Lease {}", Lease::LEDGER));
    turn.holds.extend(refusal);
    true
}

fn is_ledger_unseen(turn: &mut Turn) -> bool {
    turn.is_unseen(Subject::Lease(Lease::LEDGER), ledger_version(turn.fleet))
}

fn ledger_version(fleet: &Fleet) -> &str {
    fleet
        .leases
        .get(Lease::LEDGER)
        .map_or("", |lease| &lease.version)
}
