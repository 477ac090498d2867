//! The engine's one decision loop.
//!
//! Each turn decides afresh from the fleet, so a crash loses nothing that matters: what must
//! survive is in the cluster. The planner's own memory holds only requests under way, timers, and
//! what it has told the user.

mod board;
mod drain;
mod emptying;
mod plugins;
mod requests;
mod roll;
mod turn;

use jiff::Timestamp;

use self::{
    board::Board, drain::Drain, emptying::Emptier, plugins::Plugins, requests::Requests,
    roll::Roll, turn::Turn,
};
use crate::{Cause, Fleet, Halt, Job, Note, Outcome, PodPolicy, Progress, Report, Step};

/// Of writes to nodes, and again to pods. The rate limit is a queue: in a longer one a surge would time out before its requests were sent.
const MOST_IN_FLIGHT: usize = 64;

#[derive(Debug)]
pub struct Decision {
    pub steps: Vec<Step>,
    pub notes: Vec<Note>,
    /// When to ask again even if nothing has changed.
    pub wake: Option<Timestamp>,
    pub end: Option<Result<Report, Halt>>,
    pub lease: LeaseState,
}

/// Whether this process still holds its roll. A drain has none to lose, and counts as held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    /// It was not renewed in time, so another process may have taken over.
    Unconfirmed,
    /// Another process has taken over, or the run halts for another reason.
    Lost,
}

pub struct Planner {
    work: Work,
    policy: PodPolicy,
    holder: String,
    emptier: Emptier,
    plugins: Plugins,
    requests: Requests,
    board: Board,
    stopping: bool,
    pub(crate) most_in_flight: usize,
    outage: Option<String>,
    last_outage: Timestamp,
    /// The run ends with this, once its pods are given back.
    halt: Option<Halt>,
}

enum Work {
    Drain(Drain),
    Roll(Box<Roll>),
}

impl Planner {
    /// `holder` names this process, and must never have named another.
    pub fn new(job: Job, policy: PodPolicy, holder: String, now: Timestamp) -> Self {
        let work = match job {
            Job::Drain { nodes, timeout } => Work::Drain(Drain::new(nodes, timeout, now)),
            Job::Roll(spec) => Work::Roll(Box::new(Roll::new(*spec, now))),
            Job::Abort(roll) => Work::Roll(Box::new(Roll::abort(roll, now))),
        };
        Self {
            work,
            policy,
            holder,
            emptier: Emptier::new(now),
            plugins: Plugins::default(),
            requests: Requests::default(),
            board: Board::default(),
            stopping: false,
            most_in_flight: MOST_IN_FLIGHT,
            outage: None,
            last_outage: Timestamp::MIN,
            halt: None,
        }
    }

    /// Call it after every change to the fleet, after every outcome, and at [`Decision::wake`].
    pub fn step(&mut self, fleet: &Fleet, now: Timestamp) -> Decision {
        self.requests.forget_what_is_over(fleet);
        self.board.now = now;
        let mut turn = Turn {
            fleet,
            policy: &self.policy,
            holder: &self.holder,
            now,
            stopping: self.stopping,
            last_outage: self.last_outage,
            most_in_flight: self.most_in_flight,
            requests: &mut self.requests,
            board: &mut self.board,
            censuses: Default::default(),
            holds: self
                .outage
                .iter()
                .map(|detail| Cause::ApiServer {
                    detail: detail.clone(),
                })
                .collect(),
            decision: Decision {
                steps: Vec::new(),
                notes: Vec::new(),
                wake: None,
                end: None,
                lease: LeaseState::Held,
            },
        };
        let mut end = match &mut self.work {
            _ if self.halt.is_some() => None,
            Work::Drain(drain) => drain
                .advance(&mut turn, &mut self.emptier, &mut self.plugins)
                .map(Ok),
            Work::Roll(roll) => {
                let advanced = roll.advance(&mut turn, &mut self.emptier, &mut self.plugins);
                advanced
                    .map_err(|halt| self.halt = Some(halt))
                    .ok()
                    .flatten()
                    .map(Ok)
            }
        };
        if self.halt.is_some() {
            turn.decision.lease = LeaseState::Lost;
        }
        if self.halt.is_some() && self.emptier.end_turn(&mut turn) {
            end = self.halt.take().map(Err);
        }
        // Surge's patches come in bursts, and must not queue ahead of what ends a node's wait.
        turn.decision
            .steps
            .sort_by_key(|step| matches!(step, Step::WritePod { .. }));
        let holds = std::mem::take(&mut turn.holds);
        turn.show_run(holds);
        Decision {
            end,
            ..turn.decision
        }
    }

    pub fn feed(&mut self, step: &Step, outcome: Outcome, now: Timestamp) {
        match (&outcome, step) {
            (Outcome::Unavailable { detail, .. }, _) => {
                (self.outage, self.last_outage) = (Some(detail.clone()), now)
            }
            // The write that follows may fail as the last one did.
            (Outcome::Answer(true), Step::Find(_) | Step::IsCurrent(_)) => {}
            (_, Step::Run { .. } | Step::CallPlugin(_)) => {}
            _ => self.outage = None,
        }
        self.requests.answer(step, outcome, now);
    }

    /// Starts nothing more, gives detached pods back, and opens the nodes that were not acted on.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub(crate) fn pods_left(&self) -> usize {
        self.board.pods_left()
    }

    pub fn progress(&self) -> Progress {
        self.board.progress()
    }
}
