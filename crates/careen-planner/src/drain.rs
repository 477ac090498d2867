//! `careen drain`: drains nodes that are cordoned already, and leaves them cordoned.

use std::time::Duration;

use careen_model::{Ending, PendingPostDrain};
use jiff::Timestamp;

use crate::{
    Cause, NodeResult, Report, Stage,
    board::Board,
    draining::{DrainState, Drainer},
    inputs::{Inputs, deadline},
    outbox::Outbox,
    plugins::{Candidate, Consent, Plugins, RunEnd},
};

pub(crate) struct Drain {
    nodes: Vec<String>,
    timeout: Option<Duration>,
    started: Timestamp,
}

impl Drain {
    pub(crate) fn new(nodes: Vec<String>, timeout: Option<Duration>, now: Timestamp) -> Self {
        Self {
            nodes,
            timeout,
            started: now,
        }
    }

    /// Returns the report once the drain is over.
    pub(crate) fn reconcile(
        &self,
        inputs: &Inputs,
        out: &mut Outbox,
        drainer: &mut Drainer,
        plugins: &mut Plugins,
    ) -> Option<Report> {
        out.board_mut().total = self.nodes.len();
        plugins.begin_pass(inputs, out);

        let under_way = self.under_way(out.board());
        let mut draining = under_way.clone();
        draining.retain(|name| plugins.are_prepared_for(inputs, name));
        drainer.set_draining_nodes(inputs, out, &draining);
        for name in under_way {
            self.advance_node(inputs, out, drainer, plugins, name);
        }
        let pods = drainer.clean_up(inputs, out);

        // A drained node gets its PostDrain when it is uncordoned. So does one that an earlier run
        // may have drained.
        let mut not_drained = Vec::from_iter(&self.nodes);
        not_drained.retain(|name| {
            out.board()
                .result(name)
                .is_some_and(|it| it != NodeResult::Done)
        });
        let is_given_up = |pending: &PendingPostDrain| {
            pending.slot.is_none()
                && pending.since >= self.started
                && not_drained.contains(&&pending.node)
        };
        let under_way = self.under_way(out.board());
        let run_end = under_way.is_empty().then_some(RunEnd {
            is_given_up: &is_given_up,
            is_in_a_hurry: true,
        });
        let hooks = plugins.finish_pass(inputs, out, &under_way, run_end);

        if !under_way.is_empty() || !pods.is_done() || !hooks.is_done() {
            return None;
        }
        Some(out.board().report(ending(inputs, out.board())))
    }

    fn under_way(&self, board: &Board) -> Vec<&String> {
        self.nodes
            .iter()
            .filter(|name| !board.has_ended(name))
            .collect()
    }

    fn advance_node(
        &self,
        inputs: &Inputs,
        out: &mut Outbox,
        drainer: &mut Drainer,
        plugins: &mut Plugins,
        name: &str,
    ) {
        let since = out.enter(name, Stage::Draining);
        let Some(node) = inputs.cluster.node(name) else {
            return out.end_node(name, NodeResult::Gone, None);
        };
        if !node.cordoned {
            let cause = Cause::Uncordoned {
                node: name.to_owned(),
            };
            return out.end_node(name, NodeResult::LeftOver, Some(cause));
        }
        let give_up_at = deadline(since, self.timeout);
        if inputs.is_stopping || inputs.is_past(give_up_at) {
            return out.end_node(name, NodeResult::LeftOver, None);
        }
        out.wake_at(give_up_at);

        let candidate = Candidate {
            node: name.to_owned(),
            slot: None,
            is_cordoned: true,
            is_out_of_service: false,
        };
        match plugins.ask_consent(inputs, out, candidate) {
            Consent::Given => {}
            Consent::Pending(causes) | Consent::Refused(causes) => {
                return out.block_node(name, causes);
            }
        }
        match drainer.drain(inputs, out, node) {
            DrainState::Draining => {}
            DrainState::Drained => {
                plugins.note_drained(name);
                out.end_node(name, NodeResult::Done, None);
            }
            DrainState::Stuck => out.end_node(name, NodeResult::LeftOver, None),
        }
    }
}

fn ending(inputs: &Inputs, board: &Board) -> Ending {
    if board.count(NodeResult::LeftOver) == 0 && board.pending_post_drains.is_empty() {
        Ending::Finished
    } else if inputs.is_stopping {
        Ending::Interrupted
    } else {
        Ending::Incomplete
    }
}
