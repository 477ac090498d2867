//! How often a PDB that allows no disruption is asked again.
//!
//! Each of its pods is asked about once, because an operator may be waiting to see that. From then on
//! the PDB backs off as one, and its pods take turns.

use std::time::Duration;

use careen_model::after;
use jiff::Timestamp;

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// A pod that was asked about in this round waits this much longer, to let the others go before it.
const YIELD: Duration = Duration::from_secs(1);

pub(super) struct PdbBackoff {
    next: Timestamp,
    pause: Duration,
    round_began: Timestamp,
}

impl PdbBackoff {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            next: now,
            pause: FIRST_PAUSE,
            round_began: now,
        }
    }

    /// When a pod that was last asked about at this time may be asked about again.
    pub(super) fn next_for(&self, last_asked: Timestamp) -> Timestamp {
        if last_asked < self.round_began {
            self.next
        } else {
            after(self.next, YIELD)
        }
    }

    pub(super) fn note_probe(&mut self, last_asked: Timestamp, now: Timestamp) {
        if last_asked >= self.round_began {
            self.round_began = now;
        }
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.next = after(now, self.pause);
    }
}
