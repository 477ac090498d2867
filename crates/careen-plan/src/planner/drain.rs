//! `drain`: empties nodes that are cordoned already, and leaves them so.

use std::time::Duration;

use super::{
    emptying::{Emptier, State},
    turn::Turn,
};
use crate::{Cause, Ending, NodeResult, Report, Stage};

pub(super) struct Drain {
    nodes: Vec<String>,
    timeout: Option<Duration>,
}

impl Drain {
    pub(super) fn new(nodes: Vec<String>, timeout: Option<Duration>) -> Self {
        Self { nodes, timeout }
    }

    pub(super) fn advance(&self, turn: &mut Turn, emptier: &mut Emptier) -> Option<Report> {
        let fleet = turn.fleet;
        turn.board.total = self.nodes.len();
        let open: Vec<&String> = self.nodes.iter().filter(|name| turn.board.result(name).is_none()).collect();
        emptier.begin_turn(turn, &open);
        for name in open {
            let since = turn.enter(name, Stage::Emptying);
            match fleet.node(name) {
                None => turn.end_node(name, NodeResult::Gone, None),
                Some(node) if !node.cordoned => {
                    turn.end_node(name, NodeResult::LeftOver, Some(Cause::Uncordoned { node: name.clone() }));
                }
                Some(_) if turn.stopping || turn.timed_out(since, self.timeout) => {
                    turn.end_node(name, NodeResult::LeftOver, None);
                }
                Some(node) => match emptier.empty(turn, node) {
                    State::Empty => turn.end_node(name, NodeResult::Done, None),
                    State::Hopeless => turn.end_node(name, NodeResult::LeftOver, None),
                    State::Emptying => {}
                },
            }
        }
        let is_settled = emptier.end_turn(turn);
        let has_ended = self.nodes.iter().all(|name| turn.board.result(name).is_some());
        let outcome = match turn.board.count(NodeResult::LeftOver) {
            0 => Ending::Finished,
            _ if turn.stopping => Ending::Interrupted,
            _ => Ending::Incomplete,
        };
        (has_ended && is_settled).then(|| turn.board.report(outcome))
    }
}
