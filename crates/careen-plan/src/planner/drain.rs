//! `drain`: empties nodes that are cordoned already, and leaves them so.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    emptying::{Emptier, State},
    plugins::{Applicant, Consent, Leaving, Plugins},
    turn::Turn,
};
use crate::{Cause, Debt, Ending, NodeResult, Report, Stage};

pub(super) struct Drain {
    nodes: Vec<String>,
    timeout: Option<Duration>,
    started: Timestamp,
}

impl Drain {
    pub(super) fn new(nodes: Vec<String>, timeout: Option<Duration>, now: Timestamp) -> Self {
        Self {
            nodes,
            timeout,
            started: now,
        }
    }

    pub(super) fn advance(
        &self,
        turn: &mut Turn,
        emptier: &mut Emptier,
        plugins: &mut Plugins,
    ) -> Option<Report> {
        let fleet = turn.fleet;
        turn.board.total = self.nodes.len();
        let open: Vec<&String> = self
            .nodes
            .iter()
            .filter(|name| turn.board.result(name).is_none())
            .collect();
        plugins.begin_turn(turn);
        let emptying: Vec<_> = open
            .iter()
            .copied()
            .filter(|name| plugins.are_prepared_for(turn, name))
            .collect();
        emptier.begin_turn(turn, &emptying);
        for name in open.iter().copied() {
            let applicant = Applicant {
                node: name.clone(),
                stay: None,
                is_closed: true,
                is_out: false,
            };
            let since = turn.enter(name, Stage::Emptying);
            match fleet.node(name) {
                None => turn.end_node(name, NodeResult::Gone, None),
                Some(node) if !node.cordoned => {
                    turn.end_node(
                        name,
                        NodeResult::LeftOver,
                        Some(Cause::Uncordoned { node: name.clone() }),
                    );
                }
                Some(_) if turn.stopping || turn.timed_out(since, self.timeout) => {
                    turn.end_node(name, NodeResult::LeftOver, None);
                }
                Some(_)
                    if let Consent::Pending(causes) | Consent::Refused(causes) =
                        plugins.consent(turn, applicant) =>
                {
                    turn.show(name, 0, causes);
                }
                Some(node) => match emptier.empty(turn, node) {
                    State::Empty => {
                        plugins.note_drained(name);
                        turn.end_node(name, NodeResult::Done, None);
                    }
                    State::Hopeless => turn.end_node(name, NodeResult::LeftOver, None),
                    State::Emptying => {}
                },
            }
        }
        let (under_way, ended): (Vec<_>, Vec<_>) = self
            .nodes
            .iter()
            .partition(|name| turn.board.result(name).is_none());
        let has_ended = under_way.is_empty();
        // A drained node keeps its debt until it is uncordoned, and so does one that an earlier run may have drained.
        let left: Vec<_> = ended
            .into_iter()
            .filter(|name| turn.board.result(name) != Some(NodeResult::Done))
            .collect();
        let gives_up = |debt: &Debt| {
            debt.stay.is_none() && debt.since >= self.started && left.contains(&&debt.node)
        };
        let leaving = has_ended.then_some(Leaving {
            gives_up: &gives_up,
            is_in_a_hurry: true,
        });
        let is_settled = emptier.end_turn(turn) & plugins.end_turn(turn, &under_way, leaving);
        let outcome = match turn.board.count(NodeResult::LeftOver) + turn.board.owed.len() {
            0 => Ending::Finished,
            _ if turn.stopping => Ending::Interrupted,
            _ => Ending::Incomplete,
        };
        (has_ended && is_settled).then(|| turn.board.report(outcome))
    }
}
