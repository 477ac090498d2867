//! What to do in each state of a successor.

use std::{collections::BTreeSet, sync::Arc};

use careen_model::{HashMap, HashSet, Mark, Node, SlotTable, Successor, SuccessorPhase};
use jiff::Timestamp;

use super::{
    requests::{answered, ask, request_to_end},
    state::SuccessorState,
};
use crate::{
    Cause, Command, GroupCall, NodeResult, Outcome, Stage,
    draining::Drainer,
    outbox::Outbox,
    requests::{Request, Subject},
    roll::{health::Recoveries, view::RollView},
};

/// Losing it in a crash only makes a wait or a try start over.
#[derive(Default)]
pub(in crate::roll) struct SuccessorMemory {
    /// Since when each successor has been awaited, by its token.
    pub(super) awaited_since: HashMap<String, Timestamp>,
    /// The tokens that this run has put on record, and has not sent a request with.
    pub(super) unrequested: HashSet<String>,
    /// The tokens of the successors that this run cannot take back.
    pub(super) given_up: HashSet<String>,
    /// The same for those that this run has said it knows nothing more about.
    pub(super) reported: HashSet<String>,
}

/// What the successors and their groups mean for the end of the run, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::roll) enum Activity {
    /// The run may end.
    None,
    /// Some successor waits for its old node, and must be taken back before the run ends.
    Waiting,
    UnderWay,
}

pub(in crate::roll) struct SuccessorDriver<'a, 'out> {
    pub(in crate::roll) view: &'a RollView<'a>,
    pub(in crate::roll) out: &'a mut Outbox<'out>,
    pub(in crate::roll) drainer: &'a mut Drainer,
    pub(in crate::roll) recoveries: &'a mut Recoveries,
    pub(in crate::roll) memory: &'a mut SuccessorMemory,
    /// The slot table as it is to be written.
    pub(in crate::roll) next: &'a mut SlotTable,
}

impl SuccessorMemory {
    /// The one cancelled successor that may be drained now, by its old node's name, and its own node.
    pub(in crate::roll) fn next_to_drain<'a>(
        &self,
        view: &RollView<'a>,
    ) -> Option<(&'a String, &'a Arc<Node>)> {
        let mut successors = view.slots.successors.iter();
        successors.find_map(|(name, successor)| {
            let is_due = successor.roll == *view.name()
                && successor.phase == SuccessorPhase::Cancelled
                && !self.given_up.contains(&successor.token);
            let node = view.successor_node(name).filter(|_| is_due)?;
            Some((name, node))
        })
    }
}

impl SuccessorDriver<'_, '_> {
    pub(in crate::roll) fn advance_all(mut self) -> Activity {
        let view = self.view;
        let mut activity = Activity::None;
        let mut tokens = BTreeSet::new();
        for (name, successor) in view.slots.successors_of(view.name()) {
            tokens.insert(&successor.token);
            activity = activity.max(self.advance(name, successor));
        }
        self.memory
            .awaited_since
            .retain(|token, _| tokens.contains(token));
        activity.max(self.restore_groups())
    }

    fn advance(&mut self, name: &str, successor: &Successor) -> Activity {
        if self.memory.given_up.contains(&successor.token) {
            return self.uncordon(name, successor);
        }
        let requests = self.out.requests();
        match SuccessorState::of(self.view, requests, self.out.board(), name, successor) {
            SuccessorState::Requesting => self.request(name, successor),
            SuccessorState::Starting => self.await_start(name, successor),
            SuccessorState::Ready => {
                self.memory.awaited_since.remove(&successor.token);
                self.out.enter(name, Stage::Provisioning);
                self.out.block_node(name, None);
                return Activity::Waiting;
            }
            SuccessorState::InUse | SuccessorState::LeftOnRecord => return Activity::None,
            SuccessorState::Staying => self.leave_in_service(name, successor),

            SuccessorState::Unwanted => self.cancel(name, successor),
            SuccessorState::Draining => self.drain(name, successor),
            SuccessorState::Ending => self.end_machine(name, successor),
            SuccessorState::CompletingAction(old) => self.complete_action(old, successor),
        }
        Activity::UnderWay
    }

    pub(super) fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Successor)) {
        if let Some(successor) = self.next.successors.get_mut(name) {
            edit(successor);
        }
    }

    pub(super) fn write_node(&mut self, node: &Arc<Node>, after: Node) {
        self.out.write_node(node, after);
        self.out
            .block_run_on(self.out.requests().refusal_of_node(&node.name));
    }

    /// The annotation goes first, because only the record says whose it is.
    fn leave_in_service(&mut self, name: &str, successor: &Successor) {
        if let Some(node) = self.view.successor_node(name) {
            if successor.disables_scale_down && node.has_mark(Mark::ClusterAutoscaler) {
                return self.write_node(node, node.with_mark(Mark::ClusterAutoscaler, false));
            }
            let subject = Subject::node(&node.name);
            if self.out.requests().is_unconfirmed(subject, &node.version) {
                return;
            }
        }
        self.next.successors.remove(name);
    }

    /// The user's own command is not run again, as for any action that an abort finds cut off.
    fn complete_action(&mut self, old: &Arc<Node>, successor: &Successor) {
        let name = &old.name;
        let is_drained = old.cordoned && !self.view.inputs.has_pods_to_move(name);
        if successor.group.is_none() {
            return self.leave_in_service(name, successor);
        }
        if !is_drained || !self.view.has_ready_successor(name) {
            return self.cancel(name, successor);
        }
        let key = format!("{} on abort", successor.token);
        let answer = answered(self.out, Subject::command(name, Command::Action), &key);
        match answer.and_then(Request::outcome) {
            Some(Outcome::Done) => {
                self.out
                    .board_mut()
                    .record(name, NodeResult::Gone, Vec::new());
                self.leave_in_service(name, successor);
            }
            Some(failure) => {
                let detail = format!("the old machine cannot be ended: {failure}");
                self.give_up(name, successor, detail);
            }
            None => {
                let request = request_to_end(self.view, old);
                let node = Arc::clone(old);
                ask(
                    self.out,
                    name,
                    GroupCall::EndMachine { request, node },
                    &key,
                );
            }
        }
    }

    /// The successor stays on record, and its old node counts as failed.
    pub(super) fn give_up(&mut self, name: &str, successor: &Successor, detail: String) {
        self.memory.given_up.insert(successor.token.clone());
        let cause = Cause::SuccessorLeft {
            node: name.to_owned(),
            detail,
        };
        self.out.fail_node(name, cause);
    }
}
