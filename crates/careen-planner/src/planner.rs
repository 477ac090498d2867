//! The engine's one decision loop.
//!
//! Each reconcile pass decides afresh from the cluster's state, so a crash loses nothing that
//! matters. The planner's own memory holds only requests under way, timers, and what it has told
//! the user.

use std::time::Duration;

use careen_model::{ClusterState, Halt, PodPolicy, RollRef, RollSpec};
use jiff::Timestamp;

use crate::{
    Cause, EvictionRequest, GuardSpec, LeaseState, Note, Outcome, Progress, Report, Step, Tuning,
    Verdict, board::Board, drain::Drain, draining::Drainer, guard::Guard, inputs::Inputs,
    outbox::Outbox, plugins::Plugins, requests::Requests, roll::Roll,
};

/// What a [`Planner`] is to do.
#[derive(Debug, Clone)]
pub enum Operation {
    /// Drains nodes that are cordoned already, side by side.
    Drain {
        nodes: Vec<String>,
        timeout: Option<Duration>,
    },
    Roll(Box<RollSpec>),
    /// Ends a roll and puts everything back, or waits for its holder to do so.
    Abort(RollRef),
    /// Surges the pods that [`Planner::review`] holds, until it is stopped.
    Guard(GuardSpec),
}

/// What one reconcile pass asks for. The blockers are in [`Planner::progress`].
#[derive(Debug)]
pub struct Effects {
    pub steps: Vec<Step>,
    pub notes: Vec<Note>,
    /// When to reconcile again even if nothing has changed.
    pub wake_at: Option<Timestamp>,
    /// Set when the run is over.
    pub end: Option<Result<Report, Halt>>,
    pub lease: LeaseState,
}

pub struct Planner {
    pub tuning: Tuning,
    work: Work,
    judges_room: bool,
    policy: PodPolicy,
    holder: String,
    drainer: Drainer,
    plugins: Plugins,
    requests: Requests,
    board: Board,
    is_stopping: bool,
    /// Why the last request could not reach the API server.
    outage: Option<String>,
    last_outage: Timestamp,
}

enum Work {
    Drain(Drain),
    Roll(Box<Roll>),
    Guard(Guard),
    /// The run ends with this error, once its pods are reattached.
    Halting(Halt),
}

impl Planner {
    /// `holder` names this process, and must never have named another.
    pub fn new(operation: Operation, policy: PodPolicy, holder: String, now: Timestamp) -> Self {
        let judges_room = match &operation {
            Operation::Roll(spec) => !spec.ignores_forecast,
            Operation::Guard(_) => true,
            Operation::Drain { .. } | Operation::Abort(_) => false,
        };
        let work = match operation {
            Operation::Drain { nodes, timeout } => Work::Drain(Drain::new(nodes, timeout, now)),
            Operation::Roll(spec) => Work::Roll(Box::new(Roll::new(*spec, now))),
            Operation::Abort(roll) => Work::Roll(Box::new(Roll::abort(roll, now))),
            Operation::Guard(spec) => Work::Guard(Guard::new(spec)),
        };
        Self {
            tuning: Tuning::default(),
            work,
            judges_room,
            policy,
            holder,
            drainer: Drainer::new(now),
            plugins: Plugins::default(),
            requests: Requests::default(),
            board: Board::default(),
            is_stopping: false,
            outage: None,
            last_outage: Timestamp::MIN,
        }
    }

    /// Call it after every change to the cluster, after every outcome, and at [`Effects::wake_at`].
    /// Give it the same [`ClusterState`] each time, updated in place: it goes by the revisions.
    pub fn reconcile(&mut self, cluster: &ClusterState, now: Timestamp) -> Effects {
        let inputs = &Inputs {
            cluster,
            policy: &self.policy,
            holder: &self.holder,
            now,
            is_stopping: self.is_stopping,
            last_outage: self.last_outage,
            judges_room: self.judges_room,
            tuning: self.tuning,
        };
        self.requests.forget_what_is_over(cluster);
        self.drainer.begin_pass(inputs, &self.requests);
        let mut out = Outbox::new(inputs, &mut self.requests, &mut self.board);
        if let Some(detail) = self.outage.clone() {
            out.block_run(Cause::ApiServer { detail });
        }

        let drainer = &mut self.drainer;
        let plugins = &mut self.plugins;
        let mut lease = LeaseState::Held;
        let mut end = None;
        match &mut self.work {
            Work::Drain(drain) => end = drain.reconcile(inputs, &mut out, drainer, plugins).map(Ok),
            Work::Roll(roll) => {
                lease = roll.lease_state(inputs);
                match roll.reconcile(inputs, &mut out, drainer, plugins) {
                    Ok(report) => end = report.map(Ok),
                    Err(halt) => self.work = Work::Halting(halt),
                }
            }
            Work::Guard(guard) => end = guard.reconcile(inputs, &mut out, drainer).map(Ok),
            Work::Halting(_) => {}
        }
        if let Work::Halting(halt) = &self.work {
            lease = LeaseState::Lost;
            if drainer.clean_up(inputs, &mut out).is_done() {
                end = Some(Err(halt.clone()));
            }
        }

        let (steps, notes, wake_at) = out.finish();
        Effects {
            steps,
            notes,
            wake_at,
            end,
            lease,
        }
    }

    /// Answers someone else's eviction, between two passes. Only a guard holds any.
    pub fn review(
        &mut self,
        cluster: &ClusterState,
        request: &EvictionRequest,
        now: Timestamp,
    ) -> Verdict {
        match &mut self.work {
            Work::Guard(guard) => guard.review(cluster, &self.policy, request, now),
            _ => Verdict::Pass,
        }
    }

    /// For an eviction that a guard makes on someone's behalf: the seconds that they have asked for.
    pub fn grace_period_for(&self, step: &Step) -> Option<u32> {
        match (&self.work, step) {
            (Work::Guard(guard), Step::Evict(pod)) => guard.grace_period_of(pod),
            _ => None,
        }
    }

    /// Tells the planner what has come of a step.
    pub fn feed(&mut self, step: &Step, outcome: Outcome, now: Timestamp) {
        match (&outcome, step) {
            (Outcome::Unavailable { detail, .. }, _) => {
                self.outage = Some(detail.clone());
                self.last_outage = now;
            }
            // This read is followed by the same write again, which may fail as the last one did.
            (Outcome::Answer(true), Step::GetPod(_) | Step::IsCurrent(_)) => {}
            _ if !step.goes_to_the_api_server() => {}
            _ => self.outage = None,
        }
        self.requests.note_answer(step, outcome, now);
    }

    /// From now on the planner starts nothing more, reattaches detached pods, and uncordons the
    /// nodes that were not acted on.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// How many pods are still to leave the nodes that are being drained.
    pub fn pods_left(&self) -> usize {
        self.board.pods_left()
    }

    pub fn progress(&self) -> Progress {
        self.board.progress()
    }
}
