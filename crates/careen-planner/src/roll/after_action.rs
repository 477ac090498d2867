//! A node's states from its action until it, or its successor, is back in service.

use std::sync::Arc;

use careen_model::{Action, Expect, Key, Node, Phase, Provisioner, Slot};
use jiff::Timestamp;

use super::{
    health::Health,
    node_driver::{CommandState, NodeDriver, SlotUse},
    node_state::Taken,
    reboot::{self, RebootState},
    successors::{self, Check, check_if_outdated, request_of_slot, request_to_end},
};
use crate::{
    Cause, Command, GroupCall, NodeResult, Outcome, Stage, Step, inputs::deadline,
    requests::Subject,
};

impl NodeDriver<'_, '_> {
    pub(super) fn act(&mut self, taken: Taken) {
        let node = taken.node;
        let name = &taken.node.name;
        self.out.enter(name, Stage::Acting);
        let Some(request) = self
            .out
            .requests()
            .get(Subject::command(name, Command::Action))
        else {
            if let Action::Replace(_) | Action::Retire = self.view.spec.action {
                self.end_machine(node);
            } else if self.view.spec.action.runs_command() {
                self.out.send(
                    Step::Run {
                        node: name.clone(),
                        command: Command::Action,
                    },
                    None,
                );
            } else {
                self.write(node, self.view.in_phase(node, Phase::Acted));
            }
            return;
        };
        match request.outcome() {
            None => {}
            Some(Outcome::Failed(detail)) => {
                let cause = action_failed(name, detail);
                self.end(taken, NodeResult::Failed, Some(cause));
            }
            Some(_) => self.write(node, self.view.in_phase(node, Phase::Acted)),
        }
    }

    fn end_machine(&mut self, node: &Arc<Node>) {
        let call = GroupCall::EndMachine {
            request: request_to_end(self.view, node),
            node: Arc::clone(node),
        };
        self.ask_group(&node.name, call);
    }

    pub(super) fn reboot(&mut self, taken: Taken) {
        let view = self.view;
        let name = &taken.node.name;
        let give_up_at = self.enter_with_health_timeout(name, Stage::Rebooting).1;
        let Some(pod) = view.spec.action.reboot_pod() else {
            return self.give_up(taken);
        };
        // The node may be going down at this moment, so an abort leaves it cordoned.
        if view.record.abort {
            return self.give_up(taken);
        }
        match reboot::pursue(view.inputs, self.out, taken.node, taken.record, pod) {
            RebootState::Waiting(cause) => {
                self.out.block_node(name, [cause]);
                self.fail_if_past(taken, give_up_at);
            }
            RebootState::Failed(detail) => {
                let cause = Cause::ActionFailed {
                    node: name.clone(),
                    detail: detail.into(),
                };
                self.end(taken, NodeResult::Failed, Some(cause));
            }
        }
    }

    pub(super) fn recover(&mut self, taken: Taken) {
        let view = self.view;
        let node = taken.node;
        let (since, give_up_at) = self.enter_with_health_timeout(&node.name, Stage::Recovering);
        // A MachineHealthCheck may be just what is to replace the node.
        let action = &view.spec.action;
        if action.expect() == Some(Expect::Replacement)
            && *action != Action::Replace(Provisioner::NodeGroup)
        {
            let state = self.allow_remediation(&node.name, node.machine.as_ref());
            if state == CommandState::Pending && !view.inputs.is_past(give_up_at) {
                return;
            }
        }
        let health = self
            .recoveries
            .check(view, self.out, node, taken.record, since);
        match health {
            _ if view.record.abort => self.finish(taken),
            Health::Unhealthy(causes) => {
                self.out.block_node(&node.name, causes);
                self.fail_if_past(taken, give_up_at);
            }
            // Only a Node that has outlived its machine comes this far.
            Health::Healthy if *action == Action::Retire => {
                let cause = Cause::ActionFailed {
                    node: node.name.clone(),
                    detail: "its Node is still there, and may have a finalizer".into(),
                };
                self.out.block_node(&node.name, [cause]);
                self.fail_if_past(taken, give_up_at);
            }
            // The gate runs with the node uncordoned, because what it checks, such as a storage
            // cluster, may need the node's pods back.
            Health::Healthy if view.spec.has_gate => {
                let mut uncordoned = view.in_phase(node, Phase::Uncordoned);
                uncordoned.undo_changes();
                self.write(node, uncordoned);
            }
            Health::Healthy => self.finish(taken),
        }
    }

    pub(super) fn verify(&mut self, taken: Taken) {
        let name = &taken.node.name;
        let give_up_at = self.enter_with_health_timeout(name, Stage::Verifying).1;
        if self.view.record.abort {
            return self.finish(taken);
        }
        match self.run_gate(name, name, Command::GateAfter) {
            CommandState::Succeeded => self.finish(taken),
            CommandState::Pending => self.fail_if_past(taken, give_up_at),
        }
    }

    /// One write puts the node back as it was, and records that it is done.
    fn finish(&mut self, Taken { node, .. }: Taken) {
        let mut done = self.view.done(&node.released(), None);
        // After an abort the Node of a machine that has been ended may still be there.
        done.cordoned |= self.view.successor_of(&node.name).is_some();
        self.write(node, done);
    }

    /// For a node whose Node object is gone. That frees its slot, unless a successor is expected.
    pub(super) fn await_successor(&mut self, name: &str, slot: &Slot) -> SlotUse {
        let view = self.view;
        let action = Subject::command(name, Command::Action);
        if self.out.requests().is_in_flight(action) {
            return SlotUse::Active;
        }
        if self.allow_remediation(name, slot.machine.as_ref()) == CommandState::Pending {
            return SlotUse::Active;
        }
        let after_failure = if view.record.abort {
            SlotUse::Released
        } else {
            SlotUse::Parked
        };
        match self.out.board().result(name) {
            Some(NodeResult::Failed) => return after_failure,
            Some(_) => return SlotUse::Released,
            None => {}
        }
        if let Some(Outcome::Failed(detail)) = self.out.requests().outcome(action) {
            let cause = action_failed(name, detail);
            self.out.end_node(name, NodeResult::Failed, Some(cause));
            return after_failure;
        }
        if view.record.abort || view.spec.action.expect() != Some(Expect::Replacement) {
            self.out.end_node(name, NodeResult::Gone, None);
            return SlotUse::Released;
        }

        let give_up_at = self.enter_with_health_timeout(name, Stage::Recovering).1;
        if let Some(cause) = self.provision_afterwards(name, slot) {
            self.out.fail_node(name, cause);
            return SlotUse::Parked;
        }
        match successors::find(view, self.out, name, slot, self.recoveries) {
            Some(successor) if view.is_done(successor) => {
                self.out.end_node(name, NodeResult::Done, None);
                return SlotUse::Released;
            }
            Some(successor) => match check_if_outdated(view, self.out, name, successor) {
                Check::Passed => self.accept_successor(name, successor),
                Check::Pending(_) => {}
                Check::Failed(cause) => {
                    self.out.fail_node(name, cause);
                    return SlotUse::Parked;
                }
            },
            None => self.out.block_node(
                name,
                [Cause::NotReplaced {
                    node: name.to_owned(),
                }],
            ),
        }
        if view.inputs.is_past(give_up_at) {
            self.out.end_node(name, NodeResult::Failed, None);
            return SlotUse::Parked;
        }
        SlotUse::Active
    }

    /// With `--max-surge 0`, the user's command asks for the successor once the old node is gone.
    /// Returns why that has failed, if it has.
    fn provision_afterwards(&mut self, name: &str, slot: &Slot) -> Option<Cause> {
        let is_due = self.view.spec.action == Action::Replace(Provisioner::Commands)
            && self.view.successor_of(name).is_none();
        if !is_due {
            return None;
        }
        let subject = Subject::provision(name);
        let Some(request) = self.out.requests().get(subject) else {
            self.ask_group(name, GroupCall::Provision(request_of_slot(slot)));
            return None;
        };
        let detail = match request.outcome()? {
            Outcome::Machine(report) => report.failure.clone()?,
            other => other.to_string(),
        };
        Some(Cause::NoSuccessor {
            node: name.to_owned(),
            detail,
        })
    }

    fn accept_successor(&mut self, name: &str, successor: &Arc<Node>) {
        let provision = Subject::provision(name);
        if !self.out.requests().is_in_flight(provision)
            && self.run_gate(name, &successor.name, Command::GateAfter) == CommandState::Succeeded
        {
            let done = self.view.done(successor, Some(name));
            self.out.write_node(successor, done);
        }
    }

    /// Removes the skip-remediation annotation from the node's Machine. A refusal counts as
    /// success, because nothing more can be done about it.
    fn allow_remediation(&mut self, node: &str, machine: Option<&Key>) -> CommandState {
        let Some(machine) = machine else {
            return CommandState::Succeeded;
        };
        if let Some(Outcome::Done | Outcome::Failed(_)) =
            self.out.requests().outcome(Subject::remediation(node))
        {
            return CommandState::Succeeded;
        }
        self.out.send(
            Step::AllowRemediation {
                node: node.to_owned(),
                machine: machine.clone(),
            },
            None,
        );
        CommandState::Pending
    }

    /// Returns since when the node has been in the stage, and when `--health-timeout` runs out.
    fn enter_with_health_timeout(
        &mut self,
        name: &str,
        stage: Stage,
    ) -> (Timestamp, Option<Timestamp>) {
        let since = self.out.enter(name, stage);
        let give_up_at = deadline(since, self.view.spec.health_timeout);
        self.out.wake_at(give_up_at);
        (since, give_up_at)
    }

    fn fail_if_past(&mut self, taken: Taken, give_up_at: Option<Timestamp>) {
        if self.view.inputs.is_past(give_up_at) {
            self.end(taken, NodeResult::Failed, None);
        }
    }
}

fn action_failed(node: &str, detail: &str) -> Cause {
    Cause::ActionFailed {
        node: node.to_owned(),
        detail: format!("its action failed: {detail}"),
    }
}
