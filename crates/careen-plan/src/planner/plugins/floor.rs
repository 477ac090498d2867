//! The floor: the right to call plugins. One process has it at a time, by holding the Lease that lists the debts.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    Cause, Debt, Debts, Lease, Step, Stored,
    planner::{requests::Subject, turn::Turn},
};

#[derive(Default)]
pub(super) struct Floor {
    /// Another holder's renewal time, and when we first saw it.
    watched: Option<(Timestamp, Timestamp)>,
}

pub(super) enum Progress {
    /// The cache shows it.
    Arranged,
    Writing,
    Held(Box<Cause>),
}

fn lease<'f>(turn: &Turn<'f>) -> Option<&'f Arc<Lease>> {
    turn.fleet.leases.get(Lease::PLUGINS)
}

pub(super) fn is_ours(turn: &Turn) -> bool {
    lease(turn).is_some_and(|lease| lease.holder.as_deref() == Some(turn.holder))
}

fn rival<'f>(turn: &Turn<'f>) -> Option<(&'f Lease, &'f String)> {
    let lease = lease(turn)?;
    let holder = lease
        .holder
        .as_ref()
        .filter(|name| *name != turn.holder && !turn.fleet.dead_holders.contains(*name));
    Some((lease, holder?))
}

/// By the clock alone, which is enough to leave that process's unfinished business to it.
pub(super) fn is_in_use_elsewhere(turn: &mut Turn) -> bool {
    rival(turn).is_some_and(|(lease, _)| !turn.elapsed(lease.renewed, Lease::DURATION))
}

impl Floor {
    /// Has the Lease list `owed`, with this process as its holder or not.
    pub(super) fn arrange(&mut self, turn: &mut Turn, owed: Vec<Debt>, hold: bool) -> Progress {
        let (lease, subject) = (lease(turn), Subject::Lease(Lease::PLUGINS));
        let version = lease.map_or("", |lease| &lease.version);
        let is_as_wanted = turn.fleet.debts() == owed && is_ours(turn) == hold;
        if let Some(holder) = self.live_rival(turn) {
            return if is_as_wanted {
                Progress::Arranged
            } else {
                Progress::Held(Box::new(Cause::PluginsBusy { holder }))
            };
        }
        // A version that we have tried to replace no longer says who has the floor.
        let is_spent = turn
            .requests
            .get(subject)
            .is_some_and(|request| request.basis == version);
        let step = match lease {
            Some(lease) if !hold && owed.is_empty() => Step::DeleteLease(Arc::clone(lease)),
            _ if is_as_wanted && !hold => {
                return if is_spent && turn.is_unseen(subject, version) {
                    Progress::Writing
                } else {
                    Progress::Arranged
                };
            }
            Some(lease)
                if is_as_wanted && !is_spent && !turn.elapsed(lease.renewed, Lease::RENEWAL) =>
            {
                return Progress::Arranged;
            }
            _ => Step::WriteLease(Box::new(Lease {
                name: Lease::PLUGINS.into(),
                version: version.into(),
                holder: hold.then(|| turn.holder.to_owned()),
                renewed: turn.now,
                debts: Stored::Valid(Debts { owed }),
                ..Lease::default()
            })),
        };
        turn.send(step, version);
        turn.refusal(subject, || format!("Lease {}", Lease::PLUGINS))
            .map_or(Progress::Writing, |cause| Progress::Held(Box::new(cause)))
    }

    /// Clocks differ, so a holder has expired only once we have watched it fail to renew.
    fn live_rival(&mut self, turn: &mut Turn) -> Option<String> {
        let (lease, holder) = rival(turn)?;
        let since = self
            .watched
            .filter(|(renewed, _)| *renewed == lease.renewed)
            .map_or(turn.now, |(_, since)| since);
        self.watched = Some((lease.renewed, since));
        let has_expired =
            turn.elapsed(since, Lease::DURATION) || turn.elapsed(lease.renewed, Lease::BEYOND_SKEW);
        (!has_expired).then(|| holder.clone())
    }
}
