//! One node's way: admitted, closed, emptied, acted on, healthy again, open.

use std::sync::Arc;

use super::{
    Context,
    admission::Admission,
    health::{self, Recoveries},
    objections, reboot, successor,
};
use crate::{
    Cause, Command, Expect, Key, Node, NodeRecord, NodeResult, Outcome, Phase, Place, Stage, Step,
    Stored,
    debt::StayInRoll,
    planner::{
        emptying::{Emptier, State},
        plugins::{Applicant, Consent, Plugins},
        requests::Subject,
        turn::Turn,
    },
    record::{DoneRecord, Mark},
};

/// What a node does with its place.
pub(super) enum Hold {
    Active,
    /// It has failed, and stays out.
    Parked,
    Released,
}

pub(super) struct Way<'w, 'f> {
    pub(super) turn: &'w mut Turn<'f>,
    pub(super) context: &'w Context<'w>,
    pub(super) emptier: &'w mut Emptier,
    pub(super) plugins: &'w mut Plugins,
    pub(super) recoveries: &'w mut Recoveries,
}

impl Way<'_, '_> {
    pub(super) fn advance(&mut self, name: &str, place: Option<&Place>) -> Hold {
        let node = self
            .turn
            .fleet
            .node(name)
            .filter(|node| place.is_none_or(|place| place.uid == node.uid));
        match (node, place) {
            (Some(node), _) => match self.context.own_record(node) {
                Some(record) => self.go_on(node, record),
                None => self.start(node),
            },
            (None, Some(place)) => self.vanished(name, place),
            (None, None) => Hold::Released,
        }
    }

    /// A node with a place and no record: about to be closed, or open again.
    fn start(&mut self, node: &Arc<Node>) -> Hold {
        let (name, context) = (&node.name, self.context);
        if self.turn.is_unconfirmed(Subject::Node(name), &node.version) {
            return Hold::Active;
        }
        if self.turn.board.result(name).is_some() {
            return Hold::Released;
        }
        // It may have been rebooted by other means while it waited, or come under maintenance.
        if context.spec.spares(node) {
            self.turn.end_node(name, NodeResult::NotNeeded, None);
            return Hold::Released;
        }
        // The run ends, and its report must say what this node was waiting for.
        if context.retreating
            && self
                .turn
                .requests
                .get(Subject::Command(name, Command::GateBefore))
                .is_some()
        {
            self.turn.end_node(name, NodeResult::LeftOver, None);
            return Hold::Released;
        }
        // A gate or a crash can put much time between the admission and the cordon.
        let is_crowded = Admission::new(self.turn, context, context.ledger.clone())
            .crowding(self.turn, node)
            .is_some();
        if context.closed
            || context.record.paused
            || is_crowded
            || !objections::to_starting(self.turn, node, context.spec, context.ledger).is_empty()
        {
            return self.put_back(name);
        }
        let since = self.turn.enter(name, Stage::Admitted);
        if self.turn.timed_out(since, context.spec.node_timeout) {
            self.turn.end_node(name, NodeResult::LeftOver, None);
            return Hold::Released;
        }
        let is_provisioned = !context.spec.action.provisions_first()
            || self.passes_gate(name, name, Command::Provision);
        if is_provisioned && self.passes_gate(name, name, Command::GateBefore) {
            match self.consent(node, false) {
                // The write that the cache does not show may be one that gave up this place.
                Consent::Given
                    if self.turn.is_unconfirmed(
                        Subject::Lease(crate::Lease::LEDGER),
                        super::ledger_version(self.turn.fleet),
                    ) => {}
                Consent::Given => self.write(node, self.closed(node)),
                Consent::Pending(causes) => self.turn.show(name, 0, causes),
                // Its place is of more use to a node that the plugins may let go.
                Consent::Refused(_) => return self.put_back(name),
            }
        }
        Hold::Active
    }

    fn put_back(&mut self, name: &str) -> Hold {
        self.turn.board.put_back(name);
        self.turn
            .requests
            .forget(Subject::Command(name, Command::GateBefore));
        Hold::Released
    }

    fn consent(&mut self, node: &Node, is_closed: bool) -> Consent {
        let admitted = self
            .context
            .ledger
            .out
            .get(&node.name)
            .map(|place| place.since)
            .unwrap_or_default();
        let stay = Some(StayInRoll {
            roll: self.context.spec.roll.name.clone(),
            admitted,
        });
        let is_touched = node.cordoned && node.record.get().is_some_and(|record| record.touched);
        let is_out = is_touched && !self.turn.has_pods_to_move(&node.name);
        self.plugins.consent(
            self.turn,
            Applicant {
                node: node.name.clone(),
                stay,
                is_closed,
                is_out,
            },
        )
    }

    fn closed(&self, node: &Node) -> Node {
        // A node that an aborted roll left closed is opened by the roll that succeeds on it.
        let abandoned = node.record.get().filter(|_| node.cordoned);
        let mut undo = node
            .record
            .get()
            .map(|record| record.undo.clone())
            .unwrap_or_default();
        undo.cordon |= !node.cordoned;
        let record = NodeRecord {
            roll: self.context.spec.roll.clone(),
            epoch: self.context.record.epoch,
            phase: Phase::Closed,
            since: self.turn.now,
            undo,
            touched: abandoned.is_some(),
            boot_id: String::new(),
            reboots: false,
            daemons: health::ready_daemons(self.turn.fleet, node),
            ready_before: Vec::new(),
            failure: None,
        };
        let mut closed = Node {
            cordoned: true,
            record: Stored::Valid(record),
            ..node.clone()
        };
        closed.mark(Mark::ClusterAutoscaler);
        closed.mark(Mark::Karpenter);
        closed
    }

    fn go_on(&mut self, node: &Arc<Node>, record: &NodeRecord) -> Hold {
        let (name, context) = (&node.name, self.context);
        let action = self
            .turn
            .requests
            .get(Subject::Command(name, Command::Action));
        let has_acted = matches!(record.phase, Phase::Acted | Phase::Opened) || action.is_some();
        let is_fenced = record.phase == Phase::Acting && record.epoch == context.record.epoch;
        let is_rebooting = node.is_rebooting();
        let has_refilled =
            is_rebooting && record.epoch < context.record.epoch && self.turn.has_pods_to_move(name);
        let needs_pod = is_rebooting
            && !has_refilled
            && record.phase == Phase::Acted
            && self.turn.board.result(name).is_none();
        if matches!(record.phase, Phase::Acting | Phase::Acted) {
            self.recoveries
                .follow_daemons(self.turn.fleet, node, record);
        }
        // Whichever way the node goes on, the pod goes first.
        if record.reboots && !needs_pod && !reboot::remove_pod(self.turn, node, record) {
            return Hold::Active;
        }
        match self.turn.board.result(name) {
            Some(NodeResult::Failed) => return self.stay_closed(node, record),
            Some(_) => self.write(node, node.released()),
            None if !node.cordoned && (!has_acted || is_rebooting) => self.end(
                node,
                record,
                NodeResult::LeftOver,
                Some(Cause::Uncordoned { node: name.clone() }),
            ),
            None if context.retreating && !has_acted && !is_fenced => self.give_up(node, record),
            // Someone may be repairing it.
            None if record.phase == Phase::Failed
                && let Some(cause) = objections::maintenance(node, context.spec) =>
            {
                self.end(node, record, NodeResult::Failed, Some(cause));
            }
            None if record.epoch < context.record.epoch => {
                // Whatever an earlier process had not finished starts over from the check that the node is empty.
                let phase = match record.phase {
                    _ if has_refilled => Phase::Closed,
                    // A node that came back too late is not rebooted again.
                    Phase::Failed
                        if record.reboots && context.spec.action.reboot_pod().is_some() =>
                    {
                        Phase::Acted
                    }
                    phase if has_acted => phase,
                    _ => Phase::Closed,
                };
                self.emptier.keep_surges_on(self.turn, name);
                self.write(node, self.in_phase(node, phase));
            }
            None => match record.phase {
                Phase::Closed | Phase::Emptied => self.empty(node, record),
                Phase::Acting => self.act(node, record),
                Phase::Acted if is_rebooting => self.reboot(node, record),
                Phase::Acted => self.recover(node, record),
                Phase::Opened => self.verify(node, record),
                Phase::Failed | Phase::Abandoned => self.give_up(node, record),
            },
        }
        Hold::Active
    }

    fn empty(&mut self, node: &Arc<Node>, record: &NodeRecord) {
        let (name, spec) = (&node.name, self.context.spec);
        if spec.spares(node) && !record.touched {
            return self.end(node, record, NodeResult::NotNeeded, None);
        }
        let lb_wait = spec.lb_wait.filter(|_| record.phase == Phase::Emptied);
        let since = self.turn.enter(
            name,
            if lb_wait.is_some() {
                Stage::LeavingLoadBalancers
            } else {
                Stage::Emptying
            },
        );
        let objections = objections::to_the_action(self.turn.fleet, node, spec);
        if !objections.is_empty() {
            self.turn.show(name, 0, objections);
            return self.give_up(node, record);
        }
        if lb_wait.is_some_and(|wait| !self.turn.elapsed(since, wait)) {
            return self.turn.requests.forget(Subject::Recount(name));
        }
        if self.turn.timed_out(
            since,
            spec.node_timeout
                .map(|limit| limit + lb_wait.unwrap_or_default()),
        ) {
            return self.give_up(node, record);
        }
        // The plugins may change their minds, but the node may be open by now.
        if self.is_being_opened(node) {
            return self.write(node, node.released());
        }
        match self.consent(node, true) {
            Consent::Given => {}
            // An earlier process had closed it. Now it goes back to wait with the others.
            Consent::Refused(_) if !record.touched => return self.write(node, node.released()),
            Consent::Pending(causes) | Consent::Refused(causes) => {
                return self.turn.show(name, 0, causes);
            }
        }
        match self.emptier.empty(self.turn, node) {
            State::Emptying => {}
            State::Hopeless => self.give_up(node, record),
            State::Empty if spec.lb_wait.is_some() && record.phase == Phase::Closed => {
                let mut emptied = self.in_phase(node, Phase::Emptied);
                emptied.mark(Mark::LoadBalancers);
                self.write(node, emptied);
            }
            State::Empty => {
                match objections::control_plane_trouble(self.turn.fleet, node, self.context.ledger)
                {
                    Some(cause) => self.turn.show(name, 0, [cause]),
                    // This conditional write is the fence: the action starts only once the cache shows it.
                    None => self.write(node, self.in_phase(node, Phase::Acting)),
                }
            }
        }
    }

    fn is_being_opened(&mut self, node: &Node) -> bool {
        let subject = Subject::Node(&node.name);
        let step = self.turn.requests.get(subject).map(|request| &request.step);
        matches!(step, Some(Step::WriteNode { after, .. }) if after.record.get().is_none())
            && self.turn.is_unconfirmed(subject, &node.version)
    }

    fn act(&mut self, node: &Arc<Node>, record: &NodeRecord) {
        self.turn.enter(&node.name, Stage::Acting);
        let subject = Subject::Command(&node.name, Command::Action);
        match self
            .turn
            .requests
            .get(subject)
            .map(|request| request.outcome())
        {
            None if self.context.spec.action.runs_command() => {
                self.turn.send(
                    Step::Run {
                        node: node.name.clone(),
                        command: Command::Action,
                    },
                    "",
                );
            }
            Some(None) => {}
            Some(Some(Outcome::Failed(detail))) => {
                let cause = action_failed(&node.name, detail);
                self.end(node, record, NodeResult::Failed, Some(cause));
            }
            _ => self.write(node, self.in_phase(node, Phase::Acted)),
        }
    }

    fn reboot(&mut self, node: &Arc<Node>, record: &NodeRecord) {
        let (name, spec) = (&node.name, self.context.spec);
        let since = self.turn.enter(name, Stage::Rebooting);
        // It may be going down at this moment, so an abort leaves it closed.
        let Some(reboot) = spec
            .action
            .reboot_pod()
            .filter(|_| !self.context.record.abort)
        else {
            return self.give_up(node, record);
        };
        match reboot::pursue(self.turn, node, record, reboot) {
            Err(detail) => self.end(
                node,
                record,
                NodeResult::Failed,
                Some(Cause::ActionFailed {
                    node: name.clone(),
                    detail,
                }),
            ),
            Ok(cause) => {
                self.turn.show(name, 0, [cause]);
                if self.turn.timed_out(since, spec.health_timeout) {
                    self.end(node, record, NodeResult::Failed, None);
                }
            }
        }
    }

    fn recover(&mut self, node: &Arc<Node>, record: &NodeRecord) {
        let (name, spec) = (&node.name, self.context.spec);
        let since = self.turn.enter(name, Stage::Recovering);
        // A health check may be just what is to replace it.
        if spec.action.expect() == Some(Expect::Replacement)
            && spec.action != crate::Action::DeleteMachine
            && !self.unshield(name, node.machine.as_ref())
            && !self.turn.timed_out(since, spec.health_timeout)
        {
            return;
        }
        let health = health::check(self.turn, spec, node, record, since, self.recoveries);
        if self.context.record.abort || (health.is_ok() && !spec.has_gate) {
            self.write(node, self.done(&node.released(), None));
        } else if let Err(causes) = health {
            self.turn.show(name, 0, causes);
            if self.turn.timed_out(since, spec.health_timeout) {
                self.end(node, record, NodeResult::Failed, None);
            }
        } else {
            // The gate is asked with the node open: what it checks may need the node's pods back.
            let mut opened = self.in_phase(node, Phase::Opened);
            opened.reopen();
            self.write(node, opened);
        }
    }

    fn verify(&mut self, node: &Arc<Node>, record: &NodeRecord) {
        let since = self.turn.enter(&node.name, Stage::Verifying);
        if self.context.record.abort || self.passes_gate(&node.name, &node.name, Command::GateAfter)
        {
            self.write(node, self.done(&node.released(), None));
        } else if self.turn.timed_out(since, self.context.spec.health_timeout) {
            self.end(node, record, NodeResult::Failed, None);
        }
    }

    /// The Node object is gone. That frees its place, unless a successor is expected.
    fn vanished(&mut self, name: &str, place: &Place) -> Hold {
        let (spec, aborting) = (self.context.spec, self.context.record.abort);
        let action = Subject::Command(name, Command::Action);
        if self.turn.requests.is_in_flight(action) || !self.unshield(name, place.machine.as_ref()) {
            return Hold::Active;
        }
        match (
            self.turn.board.result(name),
            self.turn.requests.outcome(action),
        ) {
            (Some(NodeResult::Failed), _) if !aborting => return Hold::Parked,
            (Some(_), _) => return Hold::Released,
            (None, Some(Outcome::Failed(detail))) => {
                let cause = action_failed(name, detail);
                self.turn.end_node(name, NodeResult::Failed, Some(cause));
                return if aborting {
                    Hold::Released
                } else {
                    Hold::Parked
                };
            }
            _ if aborting || spec.action.expect() != Some(Expect::Replacement) => {
                self.turn.end_node(name, NodeResult::Gone, None);
                return Hold::Released;
            }
            _ => {}
        }
        let since = self.turn.enter(name, Stage::Recovering);
        match successor::find(
            self.turn,
            self.context,
            name,
            place,
            &mut self.recoveries.ready_since,
        ) {
            Some(successor) if self.context.is_done(successor) => {
                self.turn.end_node(name, NodeResult::Done, None);
                return Hold::Released;
            }
            Some(successor) => {
                if self.passes_gate(name, &successor.name, Command::GateAfter) {
                    self.turn
                        .write_node(successor, self.done(successor, Some(name)));
                }
            }
            None => self.turn.show(
                name,
                0,
                [Cause::NotReplaced {
                    node: name.to_owned(),
                }],
            ),
        }
        if self.turn.timed_out(since, spec.health_timeout) {
            self.turn.end_node(name, NodeResult::Failed, None);
            return Hold::Parked;
        }
        Hold::Active
    }

    /// True once that is done, or has been refused.
    fn unshield(&mut self, node: &str, machine: Option<&Key>) -> bool {
        let Some(machine) = machine else { return true };
        let outcome = self.turn.requests.outcome(Subject::Shield(node));
        let is_over = matches!(outcome, Some(Outcome::Done | Outcome::Failed(_)));
        if !is_over {
            self.turn.send(
                Step::Unshield {
                    node: node.to_owned(),
                    machine: machine.clone(),
                },
                "",
            );
        }
        is_over
    }

    /// Opens a node that was never acted on. Any other is in a state that nobody has checked.
    fn give_up(&mut self, node: &Arc<Node>, record: &NodeRecord) {
        let detail = record
            .failure
            .clone()
            .unwrap_or_else(|| "its action was cut off".into());
        match record.touched {
            true => self.end(
                node,
                record,
                NodeResult::Failed,
                Some(Cause::ActionFailed {
                    node: node.name.clone(),
                    detail,
                }),
            ),
            false => self.end(node, record, NodeResult::LeftOver, None),
        }
    }

    fn end(
        &mut self,
        node: &Arc<Node>,
        record: &NodeRecord,
        result: NodeResult,
        cause: Option<Cause>,
    ) {
        self.turn.end_node(&node.name, result, cause);
        self.go_on(node, record);
    }

    fn stay_closed(&mut self, node: &Arc<Node>, record: &NodeRecord) -> Hold {
        let aborting = self.context.record.abort;
        if !node.cordoned && record.phase != Phase::Opened {
            self.write(node, node.released());
            return Hold::Active;
        }
        if record.phase == Phase::Failed && !aborting {
            return Hold::Parked;
        }
        let mut failed = self.in_phase(
            node,
            if aborting {
                Phase::Abandoned
            } else {
                Phase::Failed
            },
        );
        if let Some(record) = failed.record.get_mut() {
            record.undo.cordon |= !node.cordoned;
            record.failure = self.turn.board.reason(&node.name).map(Cause::to_string);
        }
        failed.cordoned = true;
        for mark in [Mark::ClusterAutoscaler, Mark::Karpenter] {
            if aborting {
                failed.unmark(mark)
            } else {
                failed.mark(mark)
            }
        }
        self.write(node, failed);
        Hold::Active
    }

    /// Asks the gate about `node`, on behalf of the one whose `place` this is.
    fn passes_gate(&mut self, place: &str, node: &str, command: Command) -> bool {
        if !self.context.spec.has_gate && command != Command::Provision {
            return true;
        }
        // What the gate checks may be what PostDrain brings about.
        if let Some(causes) = (command == Command::GateAfter)
            .then(|| self.plugins.release(self.turn, place))
            .flatten()
        {
            self.turn.show(place, 0, causes);
            return false;
        }
        let detail = match self.turn.requests.outcome(Subject::Command(node, command)) {
            Some(Outcome::Done) => return true,
            Some(Outcome::Failed(detail)) => Some(detail.clone()),
            _ => None,
        };
        let is_news = detail.is_some() || !self.context.spec.gate_reports_progress;
        self.turn.show(
            place,
            0,
            is_news.then(|| Cause::Gate {
                node: node.to_owned(),
                detail,
            }),
        );
        self.turn.send(
            Step::Run {
                node: node.to_owned(),
                command,
            },
            "",
        );
        false
    }

    fn in_phase(&self, node: &Node, phase: Phase) -> Node {
        let mut after = node.clone();
        if let Some(record) = after.record.get_mut() {
            // The action may have restarted daemons, so their readiness is noted again just before careen's own reboot.
            let is_about_to_reboot = (record.phase, phase) == (Phase::Acting, Phase::Acted)
                && self.context.spec.action.reboot_pod().is_some()
                && node.boot_id == record.boot_id;
            if phase == Phase::Acting || is_about_to_reboot {
                record.ready_before = health::readiness_of_daemons(self.turn.fleet, node);
            }
            (record.phase, record.since, record.epoch) =
                (phase, self.turn.now, self.context.record.epoch);
            record.reboots = match phase {
                Phase::Closed | Phase::Acting => false,
                Phase::Acted => record.reboots || self.context.spec.action.reboot_pod().is_some(),
                _ => record.reboots,
            };
            if phase == Phase::Acting {
                (record.touched, record.boot_id, record.failure) =
                    (true, node.boot_id.clone(), None);
            }
        }
        after
    }

    fn done(&self, node: &Node, replaces: Option<&str>) -> Node {
        let mark = DoneRecord {
            namespace: self.context.spec.roll.namespace.clone(),
            roll_id: self.context.record.id.clone(),
            replaces: replaces.map(String::from),
        };
        let mut done = node.clone();
        done.done
            .insert(self.context.spec.roll.name.clone(), Stored::Valid(mark));
        done
    }

    fn write(&mut self, node: &Arc<Node>, after: Node) {
        // An eviction that this overtook would take a pod from a node that is back in service.
        if let Some(cause) = self.turn.eviction_under_way(&node.name) {
            return self.turn.holds.push(cause);
        }
        // The write shields its Machine anew.
        self.turn.requests.forget(Subject::Shield(&node.name));
        if let Some(refusal) = self.turn.write_node(node, after) {
            self.turn.show(&node.name, 0, [refusal.clone()]);
            self.turn
                .holds
                .extend(self.turn.board.result(&node.name).map(|_| refusal));
        }
    }
}

fn action_failed(node: &str, detail: &str) -> Cause {
    Cause::ActionFailed {
        node: node.to_owned(),
        detail: format!("its action failed: {detail}"),
    }
}
