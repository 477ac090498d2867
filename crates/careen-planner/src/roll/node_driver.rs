//! What to do in each state of a node.

use std::sync::Arc;

use careen_model::{Node, Phase, Slot};

use super::{
    feasibility::Feasibility,
    health::Recoveries,
    node_state::{NodeState, Taken},
    reboot,
    view::RollView,
};
use crate::{
    Cause, Command, GroupCall, NodeResult, Outcome, Step, draining::Drainer, outbox::Outbox,
    plugins::Plugins, requests::Subject,
};

/// What a node does with its slot.
pub(super) enum SlotUse {
    Active,
    /// It has failed and stays out, but is no longer under way.
    Parked,
    Released,
}

#[derive(PartialEq)]
pub(super) enum CommandState {
    Succeeded,
    Pending,
}

pub(super) struct NodeDriver<'a, 'out> {
    pub(super) view: &'a RollView<'a>,
    pub(super) out: &'a mut Outbox<'out>,
    pub(super) drainer: &'a mut Drainer,
    pub(super) plugins: &'a mut Plugins,
    pub(super) feasibility: &'a mut Feasibility,
    pub(super) recoveries: &'a mut Recoveries,
}

impl<'a> NodeDriver<'a, '_> {
    pub(super) fn advance(&mut self, name: &str, slot: Option<&'a Slot>) -> SlotUse {
        self.recoveries.follow_daemons(self.view, name);
        let state = NodeState::of(self.view, self.out.requests(), self.out.board(), name, slot);
        self.advance_from(name, state)
    }

    fn advance_from(&mut self, name: &str, state: NodeState) -> SlotUse {
        match state {
            NodeState::Provisioning(node) => return self.provision_and_cordon(node),
            NodeState::Draining(taken) => self.drain(taken),
            NodeState::Drained(taken, wait) => self.leave_load_balancers(taken, wait),
            NodeState::Acting(taken) => self.act(taken),
            NodeState::Rebooting(taken) => self.reboot(taken),
            NodeState::Recovering(taken) => self.recover(taken),
            NodeState::Verifying(taken) => self.verify(taken),
            NodeState::Done => return SlotUse::Released,

            NodeState::Unconfirmed => {}
            NodeState::Deleted(slot) => return self.await_successor(name, slot),
            NodeState::RemovingRebootPod(Taken { node, record }) => {
                reboot::remove_pod(self.out, node, record)
            }
            NodeState::Inherited(Taken { node, .. }, phase) => {
                self.drainer.keep_surges_on(self.view.inputs, name);
                self.write(node, self.view.in_phase(node, phase));
            }
            NodeState::UncordonedByOther(taken) => {
                self.end(
                    taken,
                    NodeResult::LeftOver,
                    Some(Cause::Uncordoned {
                        node: name.to_owned(),
                    }),
                );
            }
            NodeState::UnderRepair(taken, cause) => {
                self.end(taken, NodeResult::Failed, Some(cause))
            }
            NodeState::GivingUp(taken) => self.give_up(taken),
            NodeState::Releasing(Taken { node, .. }) => self.write(node, node.released()),
            NodeState::Failed(taken) => return self.keep_cordoned(taken),
        }
        SlotUse::Active
    }

    /// Gives the node its result, and takes the first step that follows from that.
    pub(super) fn end(&mut self, taken: Taken, result: NodeResult, cause: Option<Cause>) {
        let name = &taken.node.name;
        self.out.end_node(name, result, cause);
        let state = NodeState::of_taken(self.view, self.out.requests(), self.out.board(), taken);
        self.advance_from(name, state);
    }

    /// A node that was never acted on is put back. Any other is in a state that nobody has checked.
    pub(super) fn give_up(&mut self, taken: Taken) {
        if !taken.record.touched {
            return self.end(taken, NodeResult::LeftOver, None);
        }
        let failure = taken.record.failure.clone();
        let cause = Cause::ActionFailed {
            node: taken.node.name.clone(),
            detail: failure.unwrap_or_else(|| "its action was cut off".into()),
        };
        self.end(taken, NodeResult::Failed, Some(cause));
    }

    fn keep_cordoned(&mut self, Taken { node, record }: Taken) -> SlotUse {
        let is_uncordoned_by_other = !node.cordoned && record.phase != Phase::Uncordoned;
        if is_uncordoned_by_other {
            self.write(node, node.released());
        } else if record.phase == Phase::Failed && !self.view.record.abort {
            return SlotUse::Parked;
        } else {
            let failure = self.out.board().reason(&node.name).map(Cause::to_string);
            self.write(node, self.view.failed(node, failure));
        }
        SlotUse::Active
    }

    /// Runs the gate about `node` until it succeeds. `shown_on` is the node whose slot this is.
    pub(super) fn run_gate(
        &mut self,
        shown_on: &str,
        node: &str,
        command: Command,
    ) -> CommandState {
        let spec = self.view.spec;
        if !spec.has_gate {
            return CommandState::Succeeded;
        }
        // What the gate checks may be what PostDrain brings about.
        if command == Command::GateAfter
            && let Some(causes) = self.plugins.request_post_drains(self.view.inputs, shown_on)
        {
            self.out.block_node(shown_on, causes);
            return CommandState::Pending;
        }
        let (detail, last_line) = match self.out.requests().outcome(Subject::command(node, command))
        {
            Some(Outcome::Done) => return CommandState::Succeeded,
            Some(Outcome::GateFailed { detail, last_line }) => {
                (Some(detail.clone()), last_line.clone())
            }
            Some(Outcome::Failed(detail)) => (Some(detail.clone()), None),
            _ => (None, None),
        };
        let is_news = detail.is_some() || !spec.gate_reports_progress;
        let cause = Cause::Gate {
            node: node.to_owned(),
            detail,
            last_line,
        };
        self.out.block_node(shown_on, is_news.then_some(cause));
        self.out.send(
            Step::Run {
                node: node.to_owned(),
                command,
            },
            None,
        );
        CommandState::Pending
    }

    pub(super) fn ask_group(&mut self, node: &str, call: GroupCall) {
        let step = Step::AskGroup {
            node: node.to_owned(),
            call: Box::new(call),
        };
        self.out.send(step, None);
    }

    pub(super) fn write(&mut self, node: &Arc<Node>, after: Node) {
        let name = &node.name;
        // An eviction that this write overtook would take a pod from a node that is back in service.
        if let Some(cause) = self
            .out
            .requests()
            .eviction_in_flight(self.view.inputs.cluster, name)
        {
            return self.out.block_run(cause);
        }
        // The executor sets the skip-remediation annotation on the node's Machine with each write.
        self.out.requests_mut().forget(Subject::remediation(name));
        self.out.write_node(node, after);
        if let Some(refusal) = self.out.requests().refusal_of_node(name) {
            self.out.block_node(name, [refusal.clone()]);
            if self.out.board().has_ended(name) {
                self.out.block_run(refusal);
            }
        }
    }
}
