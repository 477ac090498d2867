//! Collects what the nodes want of the plugins in a pass, and chooses the one call to make next.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use careen_model::{HookStage, Lease, PendingPostDrain, after};
use jiff::Timestamp;

use super::{
    lock::{self, LockState, PluginLock},
    post_drains::{PostDrains, Updated, deliverable},
    refusals::Refusals,
    retry::Retry,
    round::{Candidate, Round},
};
use crate::{
    Blocker, Call, Cause, PluginCall, Step,
    inputs::Inputs,
    outbox::{CleanUp, Outbox},
    requests::{Requests, Subject},
};

/// How long a run that must end goes on repeating a PostDrain that fails.
const RETRIES_WHEN_ENDING: Duration = Duration::from_secs(5);
/// How long it waits for the plugin lock. A holder that has died expires within this.
const LOCK_WAIT_WHEN_ENDING: Duration = Duration::from_secs(20);

/// In each pass, call [`Self::begin_pass`], then [`Self::ask_consent`] for each node, and then
/// [`Self::finish_pass`].
#[derive(Default)]
pub(crate) struct Plugins {
    lock: PluginLock,
    post_drains: PostDrains,
    refusals: Refusals,
    round: Option<Round>,
    /// The nodes that have asked for a round in this pass.
    candidates: Vec<Candidate>,
    /// The nodes that have asked for their PostDrains in this pass, though they keep their slot.
    released: Vec<String>,
    /// The nodes that `careen drain` has finished.
    drained: BTreeSet<String>,
    /// For each node under way, the plugins that said that this cluster is no concern of theirs.
    unsupported: BTreeMap<String, BTreeSet<String>>,
    /// What kept the last pass from making a call.
    obstacle: Option<Cause>,
    in_a_hurry_since: Option<Timestamp>,
}

pub(crate) enum Consent {
    /// The node may be cordoned or, if it is already, drained.
    Given,
    Pending(Vec<Cause>),
    Refused(Vec<Cause>),
}

/// The run starts no more nodes.
#[derive(Clone, Copy)]
pub(crate) struct RunEnd<'a> {
    /// Picks the entries of the nodes that it has given up on. A failed node gets its PostDrain only
    /// now, so that until now a plugin that allows one node out has gone on refusing a second.
    pub(crate) is_given_up: &'a dyn Fn(&PendingPostDrain) -> bool,
    /// It does not wait for ever for PostDrains that fail.
    pub(crate) is_in_a_hurry: bool,
}

/// What a run is still willing to do for its PostDrains.
struct Patience {
    may_retry: bool,
    may_wait_for_lock: bool,
}

impl Plugins {
    /// Takes in the answer to the last call.
    pub(crate) fn begin_pass(&mut self, inputs: &Inputs, out: &mut Outbox) {
        if !lock::is_held(inputs) {
            self.round = None;
        }
        if let Some((Step::CallPlugin(call), outcome)) =
            out.requests_mut().take_answer(Subject::PLUGINS)
        {
            if call.call == Call::PostDrain {
                self.post_drains.note_answer(call, outcome, inputs.now);
            } else if let Some(round) = &mut self.round {
                round.note_answer(call, outcome, inputs.now);
            }
        }
        self.post_drains.survey(inputs, out);
        self.refusals
            .lapse_if_changed(inputs.cluster.pending_post_drains());
        self.end_round_if_over(inputs);
    }

    fn end_round_if_over(&mut self, inputs: &Inputs) {
        let Some(round) = &self.round else { return };
        if let Some(causes) = round.refusal() {
            self.refusals.add(round.node(), causes, inputs.now);
            self.round = None;
            return;
        }
        if round.is_agreed() {
            let unsupported = self.unsupported.entry(round.node().to_owned()).or_default();
            unsupported.extend(round.unsupported().cloned());
        }
        let stored = inputs.cluster.pending_post_drains();
        if round.is_over()
            && round
                .pending_post_drains()
                .iter()
                .all(|entry| stored.contains(entry))
        {
            self.refusals = Refusals::default();
            self.round = None;
        }
    }

    /// The plugins that have yet to agree to this node, and to prepare for it.
    fn unprepared(&self, inputs: &Inputs, node: &str) -> Vec<String> {
        let is_prepared = |entry: &PendingPostDrain| match entry.stage {
            _ if self.post_drains.may_be_back(entry) => false,
            HookStage::Prepared => true,
            HookStage::Drained => !inputs.has_pods_to_move(node),
            HookStage::Preparing | HookStage::Releasing => false,
        };
        let mut plugins = inputs.policy.plugins.clone();
        for entry in deliverable(inputs).filter(|entry| entry.node == node && is_prepared(entry)) {
            plugins.retain(|id| *id != entry.plugin);
        }
        if let Some(unsupported) = self.unsupported.get(node) {
            plugins.retain(|id| !unsupported.contains(id));
        }
        plugins
    }

    pub(crate) fn are_prepared_for(&self, inputs: &Inputs, node: &str) -> bool {
        self.unprepared(inputs, node).is_empty()
    }

    /// Call it in each pass, from a node's admission until it is drained.
    pub(crate) fn ask_consent(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        candidate: Candidate,
    ) -> Consent {
        let node = &candidate.node;
        if self.are_prepared_for(inputs, node) {
            return Consent::Given;
        }
        let mut causes = self.refusals.against(node);
        if let Some(round) = self.round.as_mut().filter(|round| round.node() == node) {
            if round.is_agreed() && !candidate.is_cordoned {
                return Consent::Given;
            }
            round.candidate.is_cordoned = candidate.is_cordoned;
            causes.extend(round.failed_pre_drain().map(|retry| retry.cause.clone()));
        } else if let Some(time) = self
            .next_question_at(node)
            .filter(|time| !inputs.is_past(*time))
        {
            out.wake_at(time);
            if !causes.is_empty() {
                return Consent::Refused(causes);
            }
        } else {
            self.candidates.push(candidate);
        }
        causes.extend(self.obstacle.clone());
        Consent::Pending(causes)
    }

    pub(crate) fn note_drained(&mut self, node: &str) {
        self.drained.insert(node.to_owned());
    }

    /// Has a roll's PostDrains for this node sent now. Returns what they wait for, or `None` once
    /// they are through.
    pub(crate) fn request_post_drains(
        &mut self,
        inputs: &Inputs,
        node: &str,
    ) -> Option<Vec<Cause>> {
        self.released.push(node.to_owned());
        let any_is_pending =
            deliverable(inputs).any(|entry| entry.node == node && entry.slot.is_some());
        any_is_pending.then(|| Vec::from_iter(self.obstacle.clone()))
    }

    /// Whether this node would get its round now, if it had a slot.
    pub(crate) fn are_ready_for(&self, inputs: &Inputs, node: &str) -> bool {
        !self.post_drains.any_may_be_back()
            && self
                .next_question_at(node)
                .is_none_or(|time| inputs.is_past(time))
    }

    /// When the pause after the plugins' last refusal ends for this node.
    pub(crate) fn next_question_at(&self, node: &str) -> Option<Timestamp> {
        self.refusals.next_question_at(node)
    }

    pub(crate) fn last_refusal_of(&self, node: &str) -> Option<Timestamp> {
        self.refusals.time_of(node)
    }

    /// All that the plugins hold against nodes that have not started.
    pub(crate) fn objections(&self) -> impl Iterator<Item = &Cause> {
        self.post_drains.failures().chain(self.refusals.all())
    }

    /// A node that they were never asked about is held by the first objection there is.
    pub(crate) fn objections_to(&self, node: &str) -> Vec<Cause> {
        let own = self.refusals.against(node);
        if own.is_empty() {
            return self.objections().take(1).cloned().collect();
        }
        own
    }

    /// Makes the next call. `under_way` are the nodes that may still want a round. It is done once
    /// nothing about the plugins keeps the run from ending.
    pub(crate) fn finish_pass(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        under_way: &[&String],
        run_end: Option<RunEnd>,
    ) -> CleanUp {
        let stored = inputs.cluster.pending_post_drains().iter();
        let given_up = stored.filter(|entry| is_given_up(run_end, entry));
        out.board_mut().pending_post_drains = given_up.map(Blocker::from).collect();

        let state = if inputs.policy.plugins.is_empty() {
            CleanUp::Done
        } else if let Err(halt) = inputs.cluster.check_pending_post_drains() {
            self.obstacle = Some(Cause::UnreadableRecord {
                object: "a Lease".into(),
                detail: halt.to_string(),
            });
            CleanUp::Done
        } else {
            self.lock_and_call(inputs, out, under_way, run_end)
        };
        self.candidates.clear();
        self.released.clear();
        state
    }

    fn lock_and_call(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        under_way: &[&String],
        run_end: Option<RunEnd>,
    ) -> CleanUp {
        let is_under_way = |node: &str| under_way.iter().any(|name| *name == node);
        self.unsupported.retain(|node, _| is_under_way(node));
        self.round.take_if(|round| !is_under_way(round.node()));

        // A PostDrain waits for evictions from its node, and the time for its retries begins only then.
        let mut eviction = None;
        if let Some(run_end) = run_end {
            eviction = deliverable(inputs)
                .find_map(|it| out.requests().eviction_in_flight(inputs.cluster, &it.node));
            if eviction.is_none() && run_end.is_in_a_hurry {
                self.in_a_hurry_since.get_or_insert(inputs.now);
            }
        }
        let patience = self.time_patience(inputs, out);

        // PostDrains that are due go first. A new round begins only when none is left.
        out.wake_at(lock::held_by_other_until(inputs));
        let Updated {
            entries,
            awaits_eviction,
        } = self.wanted_entries(inputs, out.requests(), run_end);
        let due = self.post_drains.due(inputs, &entries, patience.may_retry);
        for entry in &due {
            out.wake_at(self.post_drains.retry_at(entry));
        }
        let next_post_drain = self.post_drains.next(&due, inputs.now).cloned();
        let any_is_due = !due.is_empty() || eviction.is_some();
        let may_begin_round =
            due.is_empty() && !awaits_eviction && !self.post_drains.any_awaits_the_server();
        let mut next_candidate = None;
        if may_begin_round {
            let candidates = self.candidates.iter().filter(|it| is_under_way(&it.node));
            next_candidate = candidates
                .min_by_key(|it| self.refusals.time_of(&it.node))
                .cloned();
        }

        let running = call_under_way(out.requests()).map(|running| running.call);
        let is_in_hook = running.is_some_and(Call::is_hook);
        let is_in_round = self.round.as_ref().is_some_and(|round| !round.is_over());
        let wants_lock =
            is_in_hook || is_in_round || next_post_drain.is_some() || next_candidate.is_some();
        let lock = self.lock.reconcile(inputs, out, entries, wants_lock);
        if matches!(lock, LockState::AsWanted) && wants_lock && running.is_none() {
            self.call(inputs, out, next_post_drain, next_candidate);
        }

        self.note_obstacle(inputs, out, &lock);
        if run_end.is_some() {
            out.block_run_on(self.obstacle.clone().or(eviction));
        }
        CleanUp::done_if(match lock {
            LockState::AsWanted => {
                !wants_lock && !any_is_due && (may_begin_round || !patience.may_wait_for_lock)
            }
            LockState::Writing => false,
            LockState::Blocked(_) => !patience.may_wait_for_lock && !is_in_hook,
        })
    }

    fn time_patience(&self, inputs: &Inputs, out: &mut Outbox) -> Patience {
        let retries_end = self
            .in_a_hurry_since
            .map(|since| after(since, RETRIES_WHEN_ENDING));
        let lock_wait_end = self
            .in_a_hurry_since
            .map(|since| after(since, LOCK_WAIT_WHEN_ENDING));
        out.wake_at(retries_end);
        out.wake_at(lock_wait_end);
        Patience {
            may_retry: !inputs.is_past(retries_end),
            may_wait_for_lock: !inputs.is_past(lock_wait_end),
        }
    }

    /// The pending PostDrains as they must be on record before the next call.
    fn wanted_entries(
        &self,
        inputs: &Inputs,
        requests: &Requests,
        run_end: Option<RunEnd>,
    ) -> Updated {
        let is_other_at_work = lock::held_by_other_until(inputs).is_some();
        let is_due_anyway = |entry: &PendingPostDrain| {
            let is_in_round = self
                .round
                .as_ref()
                .is_some_and(|round| round.node() == entry.node);
            let is_candidate = self.candidates.iter().any(|it| it.node == entry.node);
            // A PreDrain that a crash has cut off may or may not have arrived, and another node may
            // have gone since. So PostDrain makes a clean start, and the questions are put again.
            let is_cut_off =
                entry.stage == HookStage::Preparing && !is_other_at_work && !is_in_round;
            let was_back_since = entry.stage == HookStage::Drained
                && is_candidate
                && inputs.has_pods_to_move(&entry.node);
            let is_released = entry.slot.is_some() && self.released.contains(&entry.node);
            is_given_up(run_end, entry) || is_cut_off || was_back_since || is_released
        };
        let mut updated = self.post_drains.updated(inputs, requests, is_due_anyway);
        for entry in &mut updated.entries {
            if entry.stage == HookStage::Prepared
                && entry.slot.is_none()
                && self.drained.contains(&entry.node)
            {
                entry.stage = HookStage::Drained;
            }
        }
        for entry in self.round.iter().flat_map(Round::pending_post_drains) {
            updated.entries.retain(|other| other.id() != entry.id());
            updated.entries.push(entry);
        }
        updated
    }

    fn call(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        post_drain: Option<PendingPostDrain>,
        candidate: Option<Candidate>,
    ) {
        if let Some(entry) = post_drain {
            return self.post_drains.send(out, &entry);
        }
        if self.round.is_none()
            && let Some(candidate) = candidate
        {
            let plugins = self.unprepared(inputs, &candidate.node);
            self.round = Some(Round::new(candidate, plugins, inputs.now));
        }
        let Some(round) = &self.round else { return };
        out.wake_at(round.failed_pre_drain().map(Retry::due_at));
        if let Some(call) = round.next_call(inputs.now) {
            out.send(Step::CallPlugin(call), None);
        }
    }

    fn note_obstacle(&mut self, inputs: &Inputs, out: &mut Outbox, lock: &LockState) {
        let LockState::Blocked(cause) = lock else {
            let working = call_under_way(out.requests())
                .cloned()
                .map(Cause::PluginWorking);
            self.obstacle = self.post_drains.failures().next().cloned().or(working);
            return;
        };
        // If it is the round's entries that make the Lease too large, they must not keep the other
        // PostDrains from being delivered.
        if matches!(**cause, Cause::WriteRefused { .. })
            && let Some(round) = self.round.take()
        {
            self.refusals
                .add(round.node(), vec![Cause::clone(cause)], inputs.now);
            out.requests_mut().forget(Subject::lease(Lease::PLUGINS));
        }
        self.obstacle = Some(Cause::clone(cause));
    }
}

fn is_given_up(run_end: Option<RunEnd>, entry: &PendingPostDrain) -> bool {
    run_end.is_some_and(|end| (end.is_given_up)(entry))
}

fn call_under_way(requests: &Requests) -> Option<&PluginCall> {
    match &requests.get(Subject::PLUGINS)?.step {
        Step::CallPlugin(call) => Some(call),
        _ => None,
    }
}
