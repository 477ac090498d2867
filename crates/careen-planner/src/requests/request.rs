//! The last request about one subject: its answer, its backoff, and whether it may have landed.

use std::{mem::discriminant, time::Duration};

use careen_model::after;
use compact_str::CompactString;
use jiff::Timestamp;

use crate::{Outcome, Step};

/// How often a refused request is repeated before careen does without it. One refusal may be no
/// more than a webhook that restarts, or a server that has yet to load its roles.
const MOST_REPEATS: u32 = 2;

pub(crate) struct Request {
    pub(crate) step: Step,
    /// The resource version that the step was decided on, if it has one.
    pub(crate) decided_on: Option<CompactString>,
    pub(crate) sent: Timestamp,
    /// The step is unanswered, or the question whether it has landed is.
    in_flight: bool,
    /// It is kept while the next try is in flight, so that its blocker does not flicker.
    answer: Option<(Outcome, Timestamp)>,
    /// How many answers of the same kind came in a row before this one.
    repeats: u32,
    unconfirmed: Option<UnconfirmedWrite>,
}

/// Some try has changed its object, or may have, and the cache does not show that yet.
///
/// No timer ends this state, because a watch can stall for any length of time. The cache must show
/// another version, or the server must say that there is none.
#[derive(Clone, Copy, Default)]
pub(crate) struct UnconfirmedWrite {
    /// When to ask the server whether the cached version is still current.
    pub(crate) ask_at: Timestamp,
    /// The server has another version, so it is the watch that is behind.
    pub(crate) is_watch_behind: bool,
    /// The server has said that the write happened, so only its word to the contrary counts.
    was_acknowledged: bool,
    times_asked: u32,
    refusals_in_a_row: u32,
}

impl Request {
    /// A step that has just been sent. `last` is the request before it about the same subject.
    pub(super) fn sent(
        step: Step,
        decided_on: Option<&str>,
        now: Timestamp,
        last: Option<Self>,
    ) -> Self {
        let mut request = Self {
            step,
            decided_on: decided_on.map(Into::into),
            sent: now,
            in_flight: true,
            answer: None,
            repeats: 0,
            unconfirmed: None,
        };
        let Some(last) = last else { return request };
        // This only asks about the last write, which stays on record.
        if matches!(request.step, Step::IsCurrent(_)) {
            return Self {
                in_flight: true,
                ..last
            };
        }
        if last.decided_on == request.decided_on {
            request.unconfirmed = last.unconfirmed;
        }
        request.answer = last.answer;
        request.repeats = last.repeats;
        request
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.in_flight
    }

    /// The latest answer, which may be to an earlier try.
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        self.answer.as_ref().map(|(outcome, _)| outcome)
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Done))
    }

    /// Why the server or a webhook has refused it.
    pub(crate) fn refusal(&self) -> Option<&String> {
        match self.outcome()? {
            Outcome::Failed(detail) | Outcome::Webhook(detail) => Some(detail),
            _ => None,
        }
    }

    pub(crate) fn keeps_being_refused(&self) -> bool {
        self.refusal().is_some() && self.repeats >= MOST_REPEATS
    }

    pub(crate) fn was_decided_on(&self, version: &str) -> bool {
        self.decided_on.as_deref() == Some(version)
    }

    /// `version` is the one that the cache has.
    pub(crate) fn unconfirmed_at(&self, version: &str) -> Option<UnconfirmedWrite> {
        if self.was_decided_on(version) {
            self.unconfirmed
        } else {
            None
        }
    }

    /// Whether an object that the cache has at `version` may have been changed by this request.
    pub(crate) fn is_unconfirmed(&self, version: &str) -> bool {
        self.in_flight || self.unconfirmed_at(version).is_some()
    }

    pub(super) fn may_be_unconfirmed(&self) -> bool {
        self.in_flight || self.unconfirmed.is_some()
    }

    pub(super) fn was_acknowledged(&self) -> bool {
        self.unconfirmed.is_some_and(|write| write.was_acknowledged)
    }

    /// When it may be sent again, now that its object has this version. `None` is at once.
    pub(crate) fn next_try(&self, version: Option<&str>) -> Option<Timestamp> {
        let (outcome, answered) = self.answer.as_ref()?;
        let awaits_a_new_version =
            matches!(outcome, Outcome::Done | Outcome::Stale | Outcome::Pdb(_));
        if awaits_a_new_version && self.decided_on.as_deref() != version {
            return None;
        }
        Some(after(*answered, backoff(outcome, self.repeats)))
    }

    pub(super) fn note_cached_version(&mut self, version: &str) {
        if !self.was_decided_on(version) {
            self.unconfirmed = None;
        }
    }

    pub(super) fn note_answer(&mut self, outcome: Outcome, now: Timestamp) {
        self.in_flight = false;
        let is_done = matches!(outcome, Outcome::Done);
        let is_repeat = self.outcome().map(discriminant) == Some(discriminant(&outcome));
        self.repeats = if is_repeat && !is_done {
            self.repeats + 1
        } else {
            0
        };
        match outcome {
            Outcome::Done | Outcome::Unavailable { .. } => {
                self.unconfirmed = Some(UnconfirmedWrite {
                    ask_at: after(now, backoff(&outcome, self.repeats)),
                    was_acknowledged: is_done || self.was_acknowledged(),
                    ..UnconfirmedWrite::default()
                });
            }
            // The pod was looked up after its eviction, and still runs.
            Outcome::Answer(true) => self.unconfirmed = None,
            // A conflict may be with an earlier try, and a refusal says nothing about one.
            _ => {}
        }
        self.answer = Some((outcome, now));
    }

    /// Takes the answer to [`Step::IsCurrent`].
    pub(super) fn note_whether_current(&mut self, outcome: &Outcome, now: Timestamp) {
        self.in_flight = false;
        let Some(write) = &mut self.unconfirmed else {
            return;
        };
        write.ask_at = after(now, backoff(outcome, write.times_asked));
        write.times_asked += 1;
        match outcome {
            Outcome::Answer(true) => self.unconfirmed = None,
            Outcome::Answer(false) => {
                write.is_watch_behind = true;
                write.was_acknowledged = true;
                write.refusals_in_a_row = 0;
            }
            Outcome::Unavailable { .. } => write.refusals_in_a_row = 0,
            _ if write.was_acknowledged => write.is_watch_behind = true,
            _ => {
                write.refusals_in_a_row += 1;
                // A write that may never have happened must not keep the run from ending for good.
                if write.refusals_in_a_row > MOST_REPEATS {
                    self.unconfirmed = None;
                }
            }
        }
    }
}

fn backoff(outcome: &Outcome, repeats: u32) -> Duration {
    let doubling = |first_millis: u64, most_seconds: u64| {
        Duration::from_millis(first_millis << repeats.min(10))
            .min(Duration::from_secs(most_seconds))
    };
    match outcome {
        // Both mean that a new version is on its way to the cache. The timer is for a stalled watch.
        Outcome::Done | Outcome::Stale => doubling(5_000, 30),
        Outcome::Pods(_) | Outcome::Answer(_) => doubling(1_000, 10),
        Outcome::Group(_) | Outcome::Machine(_) => doubling(500, 10),
        Outcome::Unavailable { retry_after, .. } => {
            doubling(250, 5).max(retry_after.unwrap_or_default())
        }
        Outcome::Heartbeat(_) => Duration::from_secs(1),
        Outcome::Pdb(_) => doubling(10_000, 120),
        Outcome::Webhook(_)
        | Outcome::Veto(_)
        | Outcome::GateFailed { .. }
        | Outcome::Failed(_) => doubling(2_000, 20),
    }
}
