//! One pass over the nodes of a roll: those under way go on, the next ones start, or the run ends.

use std::{collections::BTreeSet, time::Duration};

use careen_model::{Ending, PendingPostDrain, Phase, RollSpec, SlotTable, after};
use jiff::Timestamp;

use super::{
    admission::Admission,
    ending,
    feasibility::Feasibility,
    health::Recoveries,
    node_driver::{NodeDriver, SlotUse},
    slots, steering,
    successors::{Activity, SuccessorDriver, SuccessorMemory, request_successors},
    view::RollView,
};
use crate::{
    Blocker, NodeResult,
    draining::Drainer,
    inputs::deadline,
    outbox::Outbox,
    plugins::{Plugins, RunEnd},
};

/// Only so many reasons are shown for the nodes that cannot start, however many nodes those are.
const MOST_REASONS: usize = 50;
const MOST_PLUGIN_REASONS: usize = 10;

#[derive(Default)]
pub(super) struct Timers {
    /// When a node was last done, for `--pause-between`.
    pub(super) last_done: Option<Timestamp>,
    /// Since when no node has been under way and none could start, with these nodes out.
    stalled: Option<(Timestamp, BTreeSet<String>)>,
    /// Since when plugins have refused every node that was tried, with none under way.
    refused_since: Option<Timestamp>,
}

impl Timers {
    pub(super) fn refusal_timeout(&self, spec: &RollSpec) -> Option<Timestamp> {
        deadline(self.refused_since?, spec.node_timeout)
    }
}

/// A pass of a roll that is held and not over.
pub(super) struct Pass<'a, 'out> {
    pub(super) view: RollView<'a>,
    pub(super) out: &'a mut Outbox<'out>,
    pub(super) drainer: &'a mut Drainer,
    pub(super) plugins: &'a mut Plugins,
    pub(super) feasibility: &'a mut Feasibility,
    pub(super) successors: &'a mut SuccessorMemory,
    pub(super) timers: &'a mut Timers,
}

impl<'a> Pass<'a, '_> {
    /// Returns how the run ends, once it has put everything back.
    pub(super) fn run(mut self, taken: &[String], recoveries: &mut Recoveries) -> Option<Ending> {
        let inputs = self.view.inputs;
        self.plugins.begin_pass(inputs, self.out);

        // First the nodes that have a slot go on, and give up the slots that they no longer need.
        self.wind_down_after_failures();
        let (mut next_slots, mut active) = self.advance_nodes(taken, recoveries);
        let mut successors = self.advance_successors(&mut next_slots, recoveries);
        let pods = self.drainer.clean_up(inputs, self.out);
        self.wind_down_after_failures();

        // Then the free slots go to the next nodes, in the same write.
        let is_resting = self.rest_between_nodes();
        let mut admission = self.admit(next_slots, &active, is_resting);
        if !self.view.is_winding_down && !self.view.record.paused {
            let requests = request_successors(
                &self.view,
                self.out,
                &mut admission,
                self.feasibility,
                self.successors,
            );
            successors = successors.max(requests);
        }
        let slots_written = slots::write(inputs, self.out, self.view.slots, admission.slots());
        let is_idle =
            slots_written.is_done() && active.is_empty() && successors != Activity::UnderWay;
        if is_idle {
            self.out
                .block_run_on(admission.all_reasons().take(MOST_REASONS).cloned());
        }
        self.out
            .block_run_on(self.plugins.objections().take(MOST_PLUGIN_REASONS).cloned());

        // Last, the run ends if nothing is under way and nothing more will start.
        self.time_plugin_refusals(&active, is_resting);
        let is_stuck = self.time_stall(&admission, is_idle, is_resting);
        let has_pending = admission.pending(self.out.board()).next().is_some();
        let is_winding_down = self.view.is_winding_down;
        let is_ending = is_idle && (is_winding_down || is_stuck || !has_pending);
        let taints = steering::steer(
            &self.view,
            self.out,
            &admission,
            is_winding_down || is_ending,
        );

        let roll = self.view.spec.roll.name.as_str();
        let is_given_up = |pending: &PendingPostDrain| pending.roll() == Some(roll);
        let run_end = is_ending.then_some(RunEnd {
            is_given_up: &is_given_up,
            is_in_a_hurry: is_winding_down || (is_stuck && has_pending),
        });
        active.retain(|name| !self.out.board().has_ended(name));
        let hooks = self.plugins.finish_pass(inputs, self.out, &active, run_end);
        if !is_ending {
            return None;
        }
        self.leave_pending_nodes_over(&mut admission);
        if successors == Activity::Waiting {
            // The next pass finds that no node needs them any more.
            self.out
                .wake_at(after(inputs.now, Duration::from_millis(1)));
            return None;
        }
        let is_put_back = pods.is_done() && hooks.is_done() && taints.is_done();
        if is_put_back && slots::delete_if_empty(inputs, self.out).is_done() {
            return Some(ending::outcome(&self.view, self.out.board()));
        }
        None
    }

    fn wind_down_after_failures(&mut self) {
        self.view.is_winding_down |= self.view.has_too_many_failures(self.out.board());
    }

    /// Returns the slot table without the slots that were given up, and the nodes still under way.
    fn advance_nodes<'n>(
        &mut self,
        taken: &'n [String],
        recoveries: &mut Recoveries,
    ) -> (SlotTable, Vec<&'n String>) {
        let mut draining: Vec<_> = taken.iter().filter(|name| self.may_drain(name)).collect();
        let cancelled = self.successors.next_to_drain(&self.view);
        draining.extend(cancelled.map(|(_, node)| &node.name));
        self.drainer
            .set_draining_nodes(self.view.inputs, self.out, &draining);

        let mut next_slots = self.view.slots.clone();
        let mut active = Vec::new();
        for name in taken {
            let slot = self.view.own_slot(self.view.slots, name);
            let mut driver = NodeDriver {
                view: &self.view,
                out: self.out,
                drainer: self.drainer,
                plugins: self.plugins,
                feasibility: self.feasibility,
                recoveries,
            };
            match driver.advance(name, slot) {
                SlotUse::Active => active.push(name),
                SlotUse::Parked => {}
                SlotUse::Released if slot.is_some() => {
                    next_slots.out.remove(name);
                }
                SlotUse::Released => {}
            }
        }
        (next_slots, active)
    }

    fn advance_successors(
        &mut self,
        next: &mut SlotTable,
        recoveries: &mut Recoveries,
    ) -> Activity {
        let driver = SuccessorDriver {
            view: &self.view,
            out: self.out,
            drainer: self.drainer,
            recoveries,
            memory: self.successors,
            next,
        };
        driver.advance_all()
    }

    fn may_drain(&self, name: &str) -> bool {
        let inputs = self.view.inputs;
        let record = inputs
            .cluster
            .node(name)
            .and_then(|node| node.record_of(&self.view.spec.roll));
        record.is_some_and(|it| matches!(it.phase, Phase::Cordoned | Phase::Drained))
            && !self.out.board().has_ended(name)
            && self.plugins.are_prepared_for(inputs, name)
    }

    /// Sets the timer for `--pause-between`, and returns whether it is running.
    fn rest_between_nodes(&mut self) -> bool {
        let Some(last_done) = self.timers.last_done else {
            return false;
        };
        let end = after(last_done, self.view.spec.pause_between);
        self.out.wake_at(end);
        !self.view.inputs.is_past(end)
    }

    fn admit(
        &mut self,
        next_slots: SlotTable,
        active: &[&String],
        is_resting: bool,
    ) -> Admission<'a> {
        // Plugins hear of a node that is back before the next one is chosen, because their answers
        // bear on the choice.
        let has_plugins = !self.view.inputs.policy.plugins.is_empty();
        let awaits_post_drain = has_plugins && next_slots.out != self.view.slots.out;
        let mut admission = Admission::new(self.view, next_slots);
        if !self.view.is_winding_down && !is_resting && !awaits_post_drain {
            admission.admit(
                self.out,
                self.drainer,
                self.plugins,
                self.feasibility,
                active,
            );
        }
        admission
    }

    /// Starts or stops the timer after which a roll gives up on plugins that refuse every node.
    fn time_plugin_refusals(&mut self, active: &[&String], is_resting: bool) {
        let RollView {
            inputs,
            spec,
            record,
            ..
        } = self.view;
        let has_begun = |name: &&String| {
            inputs
                .cluster
                .node(name)
                .is_none_or(|node| node.record_of(&spec.roll).is_some())
        };
        let is_refused = self.plugins.objections().next().is_some()
            && !is_resting
            && !record.paused
            && !active.iter().any(has_begun);
        if is_refused || inputs.is_past(self.timers.refusal_timeout(spec)) {
            self.timers.refused_since.get_or_insert(inputs.now);
        } else {
            self.timers.refused_since = None;
        }
    }

    /// Starts or stops the timer for a roll in which no node can start. Returns whether the roll
    /// is to give up.
    fn time_stall(&mut self, admission: &Admission, is_idle: bool, is_resting: bool) -> bool {
        let RollView {
            inputs,
            spec,
            record,
            ..
        } = self.view;
        if !is_idle || record.paused {
            self.timers.stalled = None;
            return false;
        }
        if is_resting {
            return false;
        }
        // A node that goes out or comes back may change things, so the timer then starts over.
        let since = match &self.timers.stalled {
            Some((since, nodes_out)) if nodes_out == admission.nodes_out() => *since,
            _ => inputs.now,
        };
        self.timers.stalled = Some((since, admission.nodes_out().clone()));
        let give_up_at = deadline(since, spec.node_timeout);
        self.out.wake_at(give_up_at);
        inputs.is_past(give_up_at) || admission.is_hopeless(self.out.board())
    }

    fn leave_pending_nodes_over(&mut self, admission: &mut Admission) {
        let since = self
            .timers
            .stalled
            .as_ref()
            .map_or(self.view.inputs.now, |(since, _)| *since);
        let pending: Vec<_> = admission.pending(self.out.board()).collect();
        for node in pending {
            let mut causes = admission.take_reasons(&node.name);
            if causes.is_empty() {
                causes = self.plugins.objections_to(&node.name);
            }
            let blockers = causes
                .into_iter()
                .map(|cause| Blocker { cause, since })
                .collect();
            let result = if node.is_being_removed() {
                NodeResult::Skipped
            } else {
                NodeResult::LeftOver
            };
            self.out.board_mut().put_back(&node.name);
            self.out.board_mut().record(&node.name, result, blockers);
        }
    }
}
