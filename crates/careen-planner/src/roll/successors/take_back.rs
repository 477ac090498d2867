//! A successor's states from when it is no longer wanted until its machine is ended.

use std::sync::Arc;

use careen_model::{Node, Successor, SuccessorPhase};

use super::{
    driver::{Activity, SuccessorDriver},
    matching::find_joined,
    requests::{answered, ask, request_to_start, request_to_take_back},
};
use crate::{
    Cause, GroupCall, Outcome, Stage,
    draining::DrainState,
    inputs::deadline,
    requests::{Request, Subject},
};

/// An answer from before the successor was cancelled is too old to go by.
fn key_to_find(successor: &Successor) -> String {
    format!("{} to take back", successor.token)
}

impl SuccessorDriver<'_, '_> {
    pub(super) fn cancel(&mut self, name: &str, successor: &Successor) {
        self.out.board_mut().put_back(name);
        self.memory.awaited_since.remove(&successor.token);
        if self.memory.unrequested.contains(&successor.token) {
            self.next.successors.remove(name);
        }
        if let Some(report) = self.answer_to_request(name, successor) {
            // A command that has failed without naming a node is taken to have made none.
            if successor.group.is_none() && report.failure.is_some() && report.machine.is_none() {
                self.next.successors.remove(name);
            }
            self.note_machine(name, &report);
            self.edit(name, |it| it.is_launched = report.failure.is_none());
        }
        self.edit(name, |it| it.phase = SuccessorPhase::Cancelled);
    }

    pub(super) fn drain(&mut self, name: &str, successor: &Successor) {
        if let Some(node) = self.view.successor_node(name) {
            return self.drain_node(name, successor, node);
        }
        if self.note_joined_node(name, successor) {
            return;
        }
        if successor.group.is_some() {
            self.find_machine(name, successor);
        } else if successor.machine.is_some() && successor.node.is_none() {
            self.edit(name, |it| it.phase = SuccessorPhase::Ending);
        } else {
            self.await_unnamed_machine(name, successor);
        }
    }

    /// After a crash, the machine may be running pods though it is not on record.
    fn find_machine(&mut self, name: &str, successor: &Successor) {
        let key = key_to_find(successor);
        let answer = answered(self.out, Subject::successor(name), &key);
        match (answer, answer.and_then(Request::outcome).cloned()) {
            (_, Some(Outcome::Machine(report))) => {
                self.note_machine(name, &report);
                if self.next.successors.get(name) == Some(successor) {
                    self.edit(name, |it| it.phase = SuccessorPhase::Ending);
                }
            }
            (Some(request), Some(refusal)) if request.keeps_being_refused() => {
                self.give_up(name, successor, refusal.to_string());
            }
            _ => {
                let call = GroupCall::Find(request_to_start(self.view, successor));
                ask(self.out, name, call, &key);
            }
        }
    }

    /// `--provision` has not named its node, so that can be ended only once it has joined.
    fn await_unnamed_machine(&mut self, name: &str, successor: &Successor) {
        let give_up_at = deadline(successor.since, self.view.spec.health_timeout);
        let has_left = successor.node.is_some();
        if !has_left && !self.view.inputs.is_past(give_up_at) {
            self.out.wake_at(give_up_at);
            return self.out.block_run(Cause::SuccessorStarting {
                node: name.to_owned(),
                detail: Some("it is to be taken back once it has joined".into()),
            });
        }
        if !has_left && self.memory.reported.insert(successor.token.clone()) {
            let cause = Cause::UnknownMachine {
                node: name.to_owned(),
                token: successor.token.clone(),
            };
            self.out.fail_node(name, cause);
        }
        self.next.successors.remove(name);
    }

    fn drain_node(&mut self, name: &str, successor: &Successor, node: &Arc<Node>) {
        let view = self.view;
        let is_next = self
            .memory
            .next_to_drain(view)
            .is_some_and(|(next, _)| next == name);
        // All are cordoned at once, so that pods do not move from one to the next.
        if !node.cordoned {
            let cordoned = Node {
                cordoned: true,
                ..Node::clone(node)
            };
            return self.write_node(node, cordoned);
        }
        if !is_next {
            return;
        }
        let claims = view.inputs.cluster.local_claims(node);
        if let Some(claim) = claims.first()
            && !view.spec.delete_local_volumes
        {
            let detail = format!("{} has the local volume of {claim}", node.name);
            return self.give_up(name, successor, detail);
        }

        let since = self.out.enter(&node.name, Stage::Draining);
        let give_up_at = deadline(since, view.spec.node_timeout);
        self.out.wake_at(give_up_at);
        match self.drainer.drain(view.inputs, self.out, node) {
            DrainState::Drained => self.edit(name, |it| it.phase = SuccessorPhase::Ending),
            DrainState::Draining if !view.inputs.is_past(give_up_at) => {}
            DrainState::Draining | DrainState::Stuck => {
                let blocker = self.out.board().first_blocker(&node.name);
                let why = blocker.map_or("it timed out".into(), ToString::to_string);
                let detail = format!("{} cannot be drained: {why}", node.name);
                self.give_up(name, successor, detail);
            }
        }
    }

    pub(super) fn end_machine(&mut self, name: &str, successor: &Successor) {
        if let Some(node) = &successor.node {
            self.out.board_mut().put_back(node);
        }
        let subject = Subject::take_back(name);
        if self.out.requests().is_in_flight(subject) {
            return;
        }
        let inputs = self.view.inputs;
        let awaited = self.memory.awaited_since.entry(successor.token.clone());
        let give_up_at = deadline(
            *awaited.or_insert(inputs.now),
            self.view.spec.health_timeout,
        );
        let answer = answered(self.out, subject, &successor.token);
        match (answer, answer.and_then(Request::outcome).cloned()) {
            (_, Some(Outcome::Done)) => {
                self.next.successors.remove(name);
            }
            _ if self.may_have_pods(name, successor) => {
                self.edit(name, |it| it.phase = SuccessorPhase::Cancelled);
            }
            (Some(request), Some(refusal)) if request.keeps_being_refused() => {
                self.give_up(name, successor, refusal.to_string());
            }
            (_, Some(Outcome::Answer(_))) if inputs.is_past(give_up_at) => {
                self.give_up(name, successor, "its group stays too busy to end it".into());
            }
            _ => {
                let mut request = request_to_take_back(self.view, successor);
                request.machine = request.machine.or(successor.node.clone());
                let node = self.view.successor_node(name).cloned();
                ask(
                    self.out,
                    name,
                    GroupCall::TakeBack { request, node },
                    &successor.token,
                );
            }
        }
    }

    /// Since the last try it may have joined, or been uncordoned.
    fn may_have_pods(&self, name: &str, successor: &Successor) -> bool {
        match (self.view.successor_node(name), &successor.machine) {
            (Some(node), _) => !node.cordoned || self.view.inputs.has_pods_to_move(&node.name),
            (None, Some(_)) => find_joined(self.view, successor).is_some(),
            (None, None) => {
                let search = answered(self.out, Subject::successor(name), &key_to_find(successor));
                successor.group.is_some() && search.is_none()
            }
        }
    }

    /// A successor that could not be drained may as well serve until it is taken back.
    pub(super) fn uncordon(&mut self, name: &str, successor: &Successor) -> Activity {
        let Some(node) = self.view.successor_node(name) else {
            return Activity::None;
        };
        self.out.board_mut().put_back(&node.name);
        if successor.phase != SuccessorPhase::Cancelled || !node.cordoned {
            return Activity::None;
        }
        let uncordoned = Node {
            cordoned: false,
            ..Node::clone(node)
        };
        self.write_node(node, uncordoned);
        Activity::UnderWay
    }
}
