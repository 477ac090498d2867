//! Tells whether another careen process still holds a Lease.

use careen_model::{Lease, LeaseExpiry, after};
use jiff::Timestamp;

use crate::inputs::Inputs;

/// Whether this process still holds its roll. A drain has no Lease to lose, and counts as held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    /// It was not renewed in time, so another process may have taken over.
    Unconfirmed,
    /// Another process has taken over, or the run halts for another reason.
    Lost,
}

pub(crate) fn is_ours(inputs: &Inputs, lease: &Lease) -> bool {
    lease.holder.as_deref() == Some(inputs.holder)
}

/// The Lease's holder, unless that is this process or one that is known to be dead.
pub(crate) fn other_holder<'a>(inputs: &Inputs, lease: &'a Lease) -> Option<&'a String> {
    let holder = lease.holder.as_ref()?;
    let is_other = holder != inputs.holder && !inputs.cluster.dead_holders.contains(holder);
    is_other.then_some(holder)
}

/// Follows the renewals of another process.
#[derive(Default)]
pub(crate) struct HolderWatch(LeaseExpiry<Timestamp, Timestamp>);

pub(crate) struct Sighting {
    /// When the Lease may be taken over, unless it is renewed first.
    pub(crate) expires: Timestamp,
    /// It was renewed since the last look, so its holder is alive.
    pub(crate) was_renewed: bool,
}

impl HolderWatch {
    pub(crate) fn observe(&mut self, lease: &Lease, now: Timestamp) -> Sighting {
        let seen = self.0.observe(lease.renewed, now);
        let by_watching = after(seen.since, Lease::DURATION);
        let by_the_clock = after(lease.renewed, Lease::BEYOND_SKEW);
        Sighting {
            expires: by_watching.min(by_the_clock),
            was_renewed: seen.was_renewed,
        }
    }
}
