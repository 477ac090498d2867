//! Collects what one reconcile pass has decided: steps, notes, blockers, and when to wake.
//!
//! Every effect goes through a `&mut Outbox`. A function that has none only reads.

use std::sync::Arc;

use careen_model::{ClusterState, Node};
use jiff::Timestamp;

use crate::{
    Cached, Cause, NodeResult, Note, Stage, Step,
    board::{Announcements, Board},
    inputs::{Inputs, NextTime},
    requests::{Requests, Subject},
};

pub(crate) struct Outbox<'a> {
    now: Timestamp,
    max_in_flight: usize,
    requests: &'a mut Requests,
    board: &'a mut Board,
    steps: Vec<Step>,
    notes: Vec<Note>,
    run_blockers: Vec<Cause>,
    wake_at: NextTime,
}

/// What became of a step that was given to [`Outbox::send`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dispatch {
    Sent,
    /// An earlier request has yet to be answered.
    Busy,
    BackingOff {
        until: Timestamp,
    },
}

impl<'a> Outbox<'a> {
    pub(crate) fn new(inputs: &Inputs, requests: &'a mut Requests, board: &'a mut Board) -> Self {
        board.now = inputs.now;
        Self {
            now: inputs.now,
            max_in_flight: inputs.tuning.max_in_flight,
            requests,
            board,
            steps: Vec::new(),
            notes: Vec::new(),
            run_blockers: Vec::new(),
            wake_at: NextTime::after(inputs.now),
        }
    }

    /// Returns the steps, the notes, and when to wake.
    pub(crate) fn finish(mut self) -> (Vec<Step>, Vec<Note>, Option<Timestamp>) {
        let announcements = self
            .board
            .set_run_blockers(std::mem::take(&mut self.run_blockers));
        self.announce(None, announcements);
        // Writes to pods come in bursts, and must not queue ahead of what ends a node's wait.
        self.steps
            .sort_by_key(|step| matches!(step, Step::WritePod { .. }));
        (self.steps, self.notes, self.wake_at.get())
    }

    /// It includes the steps of this pass so far.
    pub(crate) fn requests(&self) -> &Requests {
        self.requests
    }

    pub(crate) fn requests_mut(&mut self) -> &mut Requests {
        self.requests
    }

    pub(crate) fn board(&self) -> &Board {
        self.board
    }

    pub(crate) fn board_mut(&mut self) -> &mut Board {
        self.board
    }

    /// Asks for another pass at this time, unless it is past.
    pub(crate) fn wake_at(&mut self, time: impl Into<Option<Timestamp>>) {
        self.wake_at.add(time);
    }

    /// Sends a step, unless a request about the same subject is unanswered or backing off. So a
    /// caller can simply ask for the same step in every pass.
    ///
    /// `decided_on` is the resource version that the step was decided on. A new version ends the
    /// backoff after a conflict. With `None`, only time does.
    pub(crate) fn send(&mut self, step: Step, decided_on: Option<&str>) -> Dispatch {
        let writes_a_node = matches!(step, Step::WriteNode { .. });
        if writes_a_node && self.requests.in_flight_to_nodes() >= self.max_in_flight {
            return Dispatch::Busy;
        }
        if let Some(last) = self.requests.get(Subject::of(&step)) {
            if last.is_in_flight() {
                return Dispatch::Busy;
            }
            if let Some(until) = last.next_try(decided_on).filter(|time| *time > self.now) {
                self.wake_at(until);
                return Dispatch::BackingOff { until };
            }
        }
        self.dispatch(step, decided_on);
        Dispatch::Sent
    }

    fn dispatch(&mut self, step: Step, decided_on: Option<&str>) {
        self.requests.note_sent(step.clone(), decided_on, self.now);
        self.steps.push(step);
    }

    pub(crate) fn write_node(&mut self, before: &Arc<Node>, after: Node) {
        let step = Step::WriteNode {
            before: Arc::clone(before),
            after: Box::new(after),
        };
        self.send(step, Some(&before.version));
    }

    /// If a write to this version of an object has been unconfirmed for a while, asks the server
    /// whether the version is still current.
    pub(crate) fn check_unconfirmed_write(&mut self, subject: Subject, version: &str) {
        let Some(request) = self.requests.get(subject) else {
            return;
        };
        let Some(unconfirmed) = request.unconfirmed_at(version) else {
            return;
        };
        if !request.is_in_flight()
            && let Some(cached) = Cached::behind(&request.step)
        {
            if unconfirmed.ask_at <= self.now {
                self.dispatch(Step::IsCurrent(cached), Some(version));
            } else {
                self.wake_at(unconfirmed.ask_at);
            }
        }
        if unconfirmed.is_watch_behind {
            self.block_run(Cause::watch_is_behind());
        }
    }

    /// Does the same for every write to a node or a pod.
    pub(crate) fn check_unconfirmed_writes(&mut self, cluster: &ClusterState) {
        for (subject, version) in self.requests.unconfirmed_writes(cluster) {
            self.check_unconfirmed_write(subject, version);
        }
    }

    pub(crate) fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    /// Adds something that the run as a whole waits for.
    pub(crate) fn block_run(&mut self, cause: Cause) {
        self.run_blockers.push(cause);
    }

    pub(crate) fn block_run_on(&mut self, causes: impl IntoIterator<Item = Cause>) {
        self.run_blockers.extend(causes);
    }

    /// Shows a node as being in this stage, and returns since when it has been.
    pub(crate) fn enter(&mut self, node: &str, stage: Stage) -> Timestamp {
        if let Some(since) = self.board.in_stage_since(node, stage) {
            return since;
        }
        self.board.enter(node, stage);
        self.note(Note::Entered {
            node: node.to_owned(),
            stage,
        });
        self.now
    }

    /// Shows what a node waits for, in place of what was shown before.
    pub(crate) fn block_node(&mut self, node: &str, causes: impl IntoIterator<Item = Cause>) {
        self.block_draining_node(node, 0, causes.into_iter().collect());
    }

    pub(crate) fn block_draining_node(&mut self, node: &str, pods_left: usize, causes: Vec<Cause>) {
        let announcements = self.board.set_node_blockers(node, pods_left, causes);
        self.announce(Some(node), announcements);
    }

    fn announce(&mut self, node: Option<&str>, announcements: Announcements) {
        self.wake_at(announcements.next_at);
        for blocker in announcements.due {
            self.note(Note::Blocked {
                node: node.map(String::from),
                blocker,
            });
        }
    }

    /// Gives a node its result in this run.
    pub(crate) fn end_node(&mut self, node: &str, result: NodeResult, cause: Option<Cause>) {
        let report = self.board.end(node, result, cause);
        self.note(Note::Ended(report));
    }

    /// Fails a node for something about its successor, whatever result it has had so far.
    pub(crate) fn fail_node(&mut self, node: &str, cause: Cause) {
        let report = self.board.fail(node, cause);
        self.note(Note::Ended(report));
    }
}

/// Whether a part of the run has put back all that it must before the run may end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum CleanUp {
    Done,
    UnderWay,
}

impl CleanUp {
    pub(crate) fn done_if(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::UnderWay }
    }

    pub(crate) fn is_done(self) -> bool {
        self == Self::Done
    }
}
