//! A node's states from its slot until its action may start.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use careen_model::{Mark, Node, Phase, SlotRef, after};
use jiff::Timestamp;

use super::{
    admission::Admission,
    feasibility::{Feasible, will_return},
    node_driver::{CommandState, NodeDriver, SlotUse},
    node_state::Taken,
    objections, slots,
    successors::request_of_slot,
};
use crate::{
    Cause, Command, GroupCall, NodeResult, Outcome, Stage, Step,
    draining::DrainState,
    inputs::deadline,
    plugins::{Candidate, Consent},
    requests::Subject,
};

impl NodeDriver<'_, '_> {
    pub(super) fn provision_and_cordon(&mut self, node: &Arc<Node>) -> SlotUse {
        let view = self.view;
        let name = &node.name;
        // It may no longer need the action, as when it was rebooted by other means while it waited.
        if view.spec.spares(node) {
            return self.end_before_cordon(name, NodeResult::NotNeeded);
        }
        // The run ends, and its report must say what this node was waiting for.
        let was_sent = |subject| self.out.requests().get(subject).is_some();
        if view.is_retreating && self.subjects_before_cordon(name).any(was_sent) {
            return self.end_before_cordon(name, NodeResult::LeftOver);
        }
        // A gate or a crash can put much time between the admission and the cordon.
        if !self.would_still_be_admitted(node) {
            return self.put_back(name);
        }
        let since = self.out.enter(name, Stage::Admitted);
        let give_up_at = deadline(since, view.spec.node_timeout);
        self.out.wake_at(give_up_at);
        if view.inputs.is_past(give_up_at) {
            return self.end_before_cordon(name, NodeResult::LeftOver);
        }

        if self.provision(name) == CommandState::Pending {
            return SlotUse::Active;
        }
        if self.run_gate(name, name, Command::GateBefore) == CommandState::Pending {
            return SlotUse::Active;
        }
        // The gate may have made room, so with one the drain is judged only now.
        if view.spec.has_gate {
            match self
                .feasibility
                .of(view, self.out, node, self.other_cordoned_nodes(name))
            {
                Feasible::Yes => {}
                Feasible::No(refusal) => {
                    self.out.block_node(name, refusal.causes);
                    if refusal.is_final {
                        return self.end_before_cordon(name, NodeResult::LeftOver);
                    }
                    return SlotUse::Active;
                }
                Feasible::NotKnownYet => return SlotUse::Active,
            }
        }
        match self.ask_plugins(node, false) {
            // The write that the cache does not show may be one that gave up this slot.
            Consent::Given
                if slots::has_unconfirmed_write(view.inputs.cluster, self.out.requests()) => {}
            Consent::Given => self.write(node, view.cordoned(node)),
            Consent::Pending(causes) => self.out.block_node(name, causes),
            // The one node that must go last would otherwise hold up all the others.
            Consent::Refused(_) => return self.put_back(name),
        }
        SlotUse::Active
    }

    fn subjects_before_cordon<'n>(
        &self,
        name: &'n str,
    ) -> impl Iterator<Item = Subject<'n>> + use<'n> {
        let provisions = self.view.spec.action.provisions_first();
        let provision = provisions.then_some(Subject::provision(name));
        provision
            .into_iter()
            .chain([Subject::command(name, Command::GateBefore)])
    }

    /// The other nodes that a roll has cordoned, or is cordoning.
    fn other_cordoned_nodes(&self, name: &str) -> BTreeSet<String> {
        let is_taken = |other: &str| match self.view.inputs.cluster.node(other) {
            Some(node) => {
                node.record.get().is_some()
                    || self
                        .out
                        .requests()
                        .is_unconfirmed(Subject::node(other), &node.version)
            }
            None => true,
        };
        let others = self.view.slots.out.keys().filter(|other| *other != name);
        others.filter(|other| is_taken(other)).cloned().collect()
    }

    fn would_still_be_admitted(&self, node: &Node) -> bool {
        let view = self.view;
        !view.is_winding_down
            && !view.record.paused
            && !view.awaits_successor(node)
            && Admission::new(*view, view.slots.clone())
                .limit_blocker(node)
                .is_none()
            && objections::against_starting(view, node, view.slots)
                .causes
                .is_empty()
    }

    fn provision(&mut self, name: &str) -> CommandState {
        let view = self.view;
        if !view.spec.action.provisions_first() {
            return CommandState::Succeeded;
        }
        // The group reports its own progress, so only a failure is a blocker.
        let failure = match self.out.requests().outcome(Subject::provision(name)) {
            Some(Outcome::Machine(_)) => return CommandState::Succeeded,
            other => other.map(|failure| Cause::Provisioning {
                node: name.to_owned(),
                detail: failure.to_string(),
            }),
        };
        self.out.block_node(name, failure);
        if let Some(slot) = view.own_slot(view.slots, name) {
            self.ask_group(name, GroupCall::Provision(request_of_slot(slot)));
        }
        CommandState::Pending
    }

    fn end_before_cordon(&mut self, name: &str, result: NodeResult) -> SlotUse {
        self.out.end_node(name, result, None);
        SlotUse::Released
    }

    /// The node is pending again.
    fn put_back(&mut self, name: &str) -> SlotUse {
        self.out.board_mut().put_back(name);
        for subject in self.subjects_before_cordon(name) {
            self.out.requests_mut().forget(subject);
        }
        SlotUse::Released
    }

    fn ask_plugins(&mut self, node: &Node, is_cordoned: bool) -> Consent {
        let view = self.view;
        let admitted = view.slots.out.get(&node.name).map(|slot| slot.since);
        let was_acted_on = node.cordoned && node.record.get().is_some_and(|record| record.touched);
        let candidate = Candidate {
            node: node.name.clone(),
            slot: Some(SlotRef {
                roll: view.name().clone(),
                admitted: admitted.unwrap_or_default(),
            }),
            is_cordoned,
            is_out_of_service: was_acted_on && !view.inputs.has_pods_to_move(&node.name),
        };
        self.plugins.ask_consent(view.inputs, self.out, candidate)
    }

    pub(super) fn drain(&mut self, taken: Taken) {
        let Some(since) = self.enter_unless_called_off(taken, Stage::Draining) else {
            return;
        };
        let give_up_at = deadline(since, self.view.spec.node_timeout);
        let DrainState::Drained = self.move_pods_off(taken, give_up_at) else {
            return;
        };
        if self.view.spec.lb_wait.is_none() {
            return self.begin_action(taken.node);
        }
        let mut drained = self.view.in_phase(taken.node, Phase::Drained);
        drained.mark(Mark::LoadBalancers);
        self.write(taken.node, drained);
    }

    pub(super) fn leave_load_balancers(&mut self, taken: Taken, wait: Duration) {
        let Some(since) = self.enter_unless_called_off(taken, Stage::LeavingLoadBalancers) else {
            return;
        };
        let wait_end = after(since, wait);
        if !self.view.inputs.is_past(wait_end) {
            // A pod may arrive meanwhile, so the node's pods are listed again after the wait.
            self.out
                .requests_mut()
                .forget(Subject::pod_list(&taken.node.name));
            return self.out.wake_at(wait_end);
        }
        let give_up_at = deadline(wait_end, self.view.spec.node_timeout);
        if let DrainState::Drained = self.move_pods_off(taken, give_up_at) {
            self.begin_action(taken.node);
        }
    }

    /// Ends the node if its action is no longer needed or allowed. Otherwise returns since when it
    /// has been in the stage.
    fn enter_unless_called_off(&mut self, taken: Taken, stage: Stage) -> Option<Timestamp> {
        let node = taken.node;
        let spec = self.view.spec;
        if spec.spares(node) && !taken.record.touched {
            self.end(taken, NodeResult::NotNeeded, None);
            return None;
        }
        let since = self.out.enter(&node.name, stage);
        let causes = objections::against_the_action(self.view.inputs.cluster, node, spec);
        if !causes.is_empty() {
            self.out.block_node(&node.name, causes);
            self.give_up(taken);
            return None;
        }
        Some(since)
    }

    /// Gives the node up if its drain is stuck or has timed out.
    fn move_pods_off(&mut self, taken: Taken, give_up_at: Option<Timestamp>) -> DrainState {
        let node = taken.node;
        let inputs = self.view.inputs;
        self.out.wake_at(give_up_at);
        if inputs.is_past(give_up_at) {
            self.give_up(taken);
            return DrainState::Stuck;
        }
        // The plugins may change their minds, but the node may be uncordoned by now.
        if self.is_being_released(node) {
            self.write(node, node.released());
            return DrainState::Draining;
        }
        match self.ask_plugins(node, true) {
            Consent::Given => {}
            // An earlier process had cordoned it. Now it goes back to wait with the others.
            Consent::Refused(_) if !taken.record.touched => {
                self.write(node, node.released());
                return DrainState::Draining;
            }
            Consent::Pending(causes) | Consent::Refused(causes) => {
                self.out.block_node(&node.name, causes);
                return DrainState::Draining;
            }
        }
        let state = self.drainer.drain(inputs, self.out, node);
        if self.drainer.lacks_room(&node.name) && !self.will_room_return(&node.name) {
            self.feasibility.note_failed_probe(node);
            self.give_up(taken);
            return DrainState::Stuck;
        }
        if let DrainState::Stuck = state {
            self.give_up(taken);
        }
        state
    }

    /// Whether another node is on its way back into service, and does not wait for room itself.
    fn will_room_return(&self, name: &str) -> bool {
        let others = self.other_cordoned_nodes(name);
        others
            .iter()
            .any(|other| will_return(self.view, other) && !self.drainer.lacks_room(other))
    }

    fn is_being_released(&self, node: &Node) -> bool {
        let Some(request) = self.out.requests().get(Subject::node(&node.name)) else {
            return false;
        };
        let removes_record =
            matches!(&request.step, Step::WriteNode { after, .. } if after.record.get().is_none());
        removes_record && request.is_unconfirmed(&node.version)
    }

    fn begin_action(&mut self, node: &Arc<Node>) {
        let view = self.view;
        let unready_successor = view
            .awaits_successor(node)
            .then(|| Cause::SuccessorStarting {
                node: node.name.clone(),
                detail: Some("it was, and is no longer".into()),
            });
        let trouble = objections::control_plane_trouble(view.inputs.cluster, node, view.slots);
        match unready_successor.or(trouble) {
            Some(cause) => self.out.block_node(&node.name, [cause]),
            // This conditional write is the fence: the action starts only once the cache shows it.
            // So a process that was frozen cannot act on a node that is back in service.
            None => self.write(node, view.in_phase(node, Phase::Acting)),
        }
    }
}
