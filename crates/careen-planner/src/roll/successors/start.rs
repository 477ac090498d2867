//! A successor's states from the request for its machine until it is ready.

use std::sync::Arc;

use careen_model::{Mark, Node, Successor, SuccessorPhase};

use super::{
    driver::SuccessorDriver,
    matching::{Unfit, check_fitness, find_joined, is_like_predecessor, was_there_before},
    requests::{Check, answered, ask, check_if_outdated, request_to_start},
};
use crate::{
    Cause, GroupCall, MachineReport, Outcome, Stage,
    inputs::deadline,
    requests::{Request, Subject},
};

/// How far a successor has come.
enum Start {
    Ready,
    /// With what it waits for, where that is known.
    Pending(Option<String>),
    Failed(Cause),
}

impl SuccessorDriver<'_, '_> {
    pub(super) fn request(&mut self, name: &str, successor: &Successor) {
        if !self.out.board().has_ended(name) {
            self.out.enter(name, Stage::Provisioning);
        }
        // The next successor of this node must not go by this one's look at the group.
        self.out.requests_mut().forget(Subject::group(name));
        let subject = Subject::provision(name);
        if self.out.requests().is_in_flight(subject) {
            return self.out.block_node(name, [starting(name, None)]);
        }
        let Some(report) = self.answer_to_request(name, successor) else {
            self.memory.unrequested.remove(&successor.token);
            let call = GroupCall::Provision(request_to_start(self.view, successor));
            return ask(self.out, name, call, &successor.token);
        };
        self.note_machine(name, &report);
        match report.failure {
            Some(detail) => self.out.fail_node(name, no_successor(name, detail)),
            None => self.edit(name, |it| it.is_launched = true),
        }
    }

    pub(super) fn answer_to_request(
        &self,
        name: &str,
        successor: &Successor,
    ) -> Option<MachineReport> {
        let subject = Subject::provision(name);
        let failed = |why| MachineReport {
            failure: Some(why),
            ..MachineReport::default()
        };
        let report = match answered(self.out, subject, &successor.token)?.outcome()? {
            Outcome::Machine(report) => report,
            other => return Some(failed(other.to_string())),
        };
        // A command's mistake must not get a node in service ended as a failed successor.
        if let Some(machine) = &report.machine
            && let Some(node) = self.view.inputs.cluster.node(machine)
            && was_there_before(successor, node)
        {
            return Some(failed(format!("{machine} is no new node")));
        }
        Some(report.clone())
    }

    /// A group's lists may lag, so a report without a machine does not mean that there is none.
    pub(super) fn note_machine(&mut self, name: &str, report: &MachineReport) {
        let mut all = self.next.successors.values();
        if report.machine.is_some() && !all.any(|it| it.machine == report.machine) {
            self.edit(name, |it| it.machine.clone_from(&report.machine));
        }
    }

    /// Returns whether there is a node to put on record.
    pub(super) fn note_joined_node(&mut self, name: &str, successor: &Successor) -> bool {
        let Some(node) = find_joined(self.view, successor) else {
            return false;
        };
        let mut all = self.next.successors.values();
        if !all.any(|it| it.node.as_ref() == Some(&node.name)) {
            self.edit(name, |it| {
                it.node = Some(node.name.clone());
                it.disables_scale_down = !node.has_mark(Mark::ClusterAutoscaler);
            });
        }
        true
    }

    pub(super) fn await_start(&mut self, name: &str, successor: &Successor) {
        let inputs = self.view.inputs;
        self.out.enter(name, Stage::Provisioning);
        let awaited = self.memory.awaited_since.entry(successor.token.clone());
        let give_up_at = deadline(
            *awaited.or_insert(inputs.now),
            self.view.spec.health_timeout,
        );
        self.out.wake_at(give_up_at);

        let start = match self.view.successor_node(name) {
            Some(node) => self.await_fitness(name, successor, node),
            None => self.await_node(name, successor),
        };
        match start {
            Start::Ready => self.edit(name, |it| it.phase = SuccessorPhase::Ready),
            Start::Pending(detail) if inputs.is_past(give_up_at) => {
                let detail = detail.unwrap_or_else(|| "no node has joined".into());
                let cause = no_successor(name, format!("it was not ready in time; {detail}"));
                self.out.block_node(name, None);
                self.out.fail_node(name, cause);
            }
            Start::Pending(detail) => {
                self.edit(name, |it| it.phase = SuccessorPhase::Starting);
                self.out.block_node(name, [starting(name, detail)]);
            }
            Start::Failed(cause) => {
                self.out.block_node(name, None);
                self.out.fail_node(name, cause);
            }
        }
    }

    fn await_node(&mut self, name: &str, successor: &Successor) -> Start {
        if self.note_joined_node(name, successor) {
            return Start::Pending(None);
        }
        let has_not_joined = |machine| format!("{machine} has not joined");
        if successor.group.is_none() {
            return Start::Pending(successor.machine.as_ref().map(has_not_joined));
        }
        // The last answer stays while the next question is in flight.
        let last = self.out.requests().get(Subject::successor(name));
        let last = last.filter(|it| it.was_decided_on(&successor.token));
        let answer = last.and_then(Request::outcome).cloned();
        if last.is_none() {
            self.out.requests_mut().forget(Subject::successor(name));
        }
        let call = GroupCall::Find(request_to_start(self.view, successor));
        ask(self.out, name, call, &successor.token);

        let Some(Outcome::Machine(report)) = answer else {
            return Start::Pending(answer.map(|it| format!("its group cannot be asked: {it}")));
        };
        self.note_machine(name, &report);
        match report.failure {
            Some(detail) => Start::Failed(no_successor(name, detail)),
            None => Start::Pending(
                report
                    .status
                    .or(report.machine.as_ref().map(has_not_joined)),
            ),
        }
    }

    fn await_fitness(&mut self, name: &str, successor: &Successor, node: &Arc<Node>) -> Start {
        let view = self.view;
        // An empty node is the first that cluster-autoscaler removes.
        if successor.disables_scale_down && !node.has_mark(Mark::ClusterAutoscaler) {
            self.write_node(node, node.with_mark(Mark::ClusterAutoscaler, true));
            return Start::Pending(None);
        }
        let mut fitness = check_fitness(
            view,
            self.out,
            Some(&successor.profile),
            node,
            self.recoveries,
        );
        if fitness.is_ok() && !is_like_predecessor(view.spec, successor, node) {
            fitness = Err(Unfit::Unlike);
        }
        if let Err(unfit) = fitness {
            return Start::Pending(Some(format!("{} {unfit}", node.name)));
        }
        match check_if_outdated(view, self.out, name, node) {
            Check::Passed => Start::Ready,
            Check::Pending(detail) => Start::Pending(detail),
            Check::Failed(cause) => Start::Failed(cause),
        }
    }
}

fn starting(node: &str, detail: Option<String>) -> Cause {
    Cause::SuccessorStarting {
        node: node.to_owned(),
        detail,
    }
}

fn no_successor(node: &str, detail: String) -> Cause {
    Cause::NoSuccessor {
        node: node.to_owned(),
        detail,
    }
}
