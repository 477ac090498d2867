//! When a hook that has failed is called again.

use std::time::Duration;

use careen_model::after;
use jiff::Timestamp;

use crate::Cause;

pub(super) struct Retry {
    pub(super) cause: Cause,
    pub(super) failed_at: Timestamp,
    repeats: u32,
}

impl Retry {
    /// `last` is the hook's failure before this one.
    pub(super) fn after(last: Option<&Self>, cause: Cause, now: Timestamp) -> Self {
        Self {
            cause,
            failed_at: now,
            repeats: last.map_or(0, |last| last.repeats + 1),
        }
    }

    pub(super) fn due_at(&self) -> Timestamp {
        after(self.failed_at, backoff(self.repeats))
    }
}

/// It doubles from one second to at most ten.
pub(super) fn backoff(repeats: u32) -> Duration {
    Duration::from_secs((1 << repeats.min(4)).min(10))
}
