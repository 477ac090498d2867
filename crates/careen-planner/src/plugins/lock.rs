//! The plugin lock, which is the right to call plugins.
//!
//! One process has it at a time, by holding the Lease that lists the pending PostDrains. So one
//! compare-and-swap covers both the lock and that list.

use std::sync::Arc;

use careen_model::{Lease, PendingPostDrain, PendingPostDrains, Stored, after};
use jiff::Timestamp;

use crate::{
    Cause, Step,
    inputs::Inputs,
    lease_holder::{HolderWatch, is_ours, other_holder},
    outbox::Outbox,
    requests::Subject,
};

#[derive(Default)]
pub(super) struct PluginLock {
    other_holder: HolderWatch,
}

pub(super) enum LockState {
    /// The cache shows the Lease as it should be.
    AsWanted,
    Writing,
    Blocked(Box<Cause>),
}

pub(super) fn is_held(inputs: &Inputs) -> bool {
    inputs
        .cluster
        .lease(Lease::PLUGINS)
        .is_some_and(|lease| is_ours(inputs, lease))
}

/// Until when another process has the lock, by the clock alone. That is too little to take the lock
/// from it, but enough to leave its unfinished business to it.
pub(super) fn held_by_other_until(inputs: &Inputs) -> Option<Timestamp> {
    let lease = inputs.cluster.lease(Lease::PLUGINS)?;
    other_holder(inputs, lease)?;
    Some(after(lease.renewed, Lease::DURATION)).filter(|end| !inputs.is_past(*end))
}

impl PluginLock {
    /// Makes the Lease list these PostDrains, with this process as its holder or with none.
    pub(super) fn reconcile(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        entries: Vec<PendingPostDrain>,
        wants_lock: bool,
    ) -> LockState {
        let lease = inputs.cluster.lease(Lease::PLUGINS);
        let version = inputs.cluster.lease_version(Lease::PLUGINS);
        let subject = Subject::lease(Lease::PLUGINS);
        let is_as_wanted =
            inputs.cluster.pending_post_drains() == entries && is_held(inputs) == wants_lock;

        if let Some(lease) = lease
            && let Some(holder) = other_holder(inputs, lease)
        {
            let expires = self.other_holder.observe(lease, inputs.now).expires;
            out.wake_at(expires);
            if !inputs.is_past(expires) && is_as_wanted {
                return LockState::AsWanted;
            } else if !inputs.is_past(expires) {
                return LockState::Blocked(Box::new(Cause::PluginsBusy {
                    holder: holder.clone(),
                }));
            }
        }

        // A version that we have tried to replace no longer says who has the lock.
        let is_outdated = out
            .requests()
            .get(subject)
            .is_some_and(|it| it.was_decided_on(version));
        let renew_at = lease.map(|lease| after(lease.renewed, Lease::RENEWAL));
        let step = if let Some(lease) = lease
            && !wants_lock
            && entries.is_empty()
        {
            Step::DeleteLease(Arc::clone(lease))
        } else if is_as_wanted && !wants_lock {
            if is_outdated && out.requests().is_unconfirmed(subject, version) {
                out.check_unconfirmed_write(subject, version);
                return LockState::Writing;
            }
            return LockState::AsWanted;
        } else if is_as_wanted && !is_outdated && !inputs.is_past(renew_at) {
            out.wake_at(renew_at);
            return LockState::AsWanted;
        } else {
            Step::WriteLease(Box::new(Lease {
                name: Lease::PLUGINS.into(),
                version: version.into(),
                holder: wants_lock.then(|| inputs.holder.to_owned()),
                renewed: inputs.now,
                pending_post_drains: Stored::Valid(PendingPostDrains { entries }),
                ..Lease::default()
            }))
        };
        out.send(step, Some(version));
        match out.requests().refusal_of_lease(Lease::PLUGINS) {
            Some(cause) => LockState::Blocked(Box::new(cause)),
            None => LockState::Writing,
        }
    }
}
