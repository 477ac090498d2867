//! What a `MaintenancePolicy` does next. It is a pure function.

use careen_planner::some_of;
use jiff::Timestamp;

use crate::{resources::Reason, schedule::Opening};

/// What a policy goes by.
pub(super) struct Situation<'s> {
    pub(super) now: Timestamp,
    pub(super) opening: Option<Opening>,
    pub(super) not_before: Option<Timestamp>,
    pub(super) is_suspended: bool,
    pub(super) conflict: Option<String>,
    pub(super) selected: usize,
    pub(super) unreported: Vec<&'s String>,
    /// It replaces its nodes instead of rebooting them.
    pub(super) replaces: bool,
    /// The nodes that need a reboot, or a successor.
    pub(super) pending: Vec<&'s String>,
    /// How many of the pending nodes may be rebooted now.
    pub(super) due: usize,
    pub(super) failed: Vec<&'s String>,
    /// `None` if the policy has no roll.
    pub(super) roll: Option<RollState>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RollState {
    NodesUnderWay,
    /// It is paused, and no node is under way.
    Paused,
    /// No node is under way, but machines have been asked for.
    SuccessorsUnderWay,
    Idle,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Roll,
    /// Sees the nodes under way through, and starts no other.
    FinishNodesUnderWay,
    /// Removes an idle roll, so that the next starts afresh.
    RemoveRoll,
    Wait(Reason, String),
    /// Waits until `not_before`.
    BackOff,
}

impl Situation<'_> {
    fn is_window_open(&self) -> bool {
        self.opening.is_some_and(|it| it.opens <= self.now)
    }
}

pub(super) fn decide(situation: &Situation) -> Decision {
    let may_start_more =
        situation.is_window_open() && !situation.is_suspended && situation.conflict.is_none();
    if situation.roll == Some(RollState::NodesUnderWay) {
        return if may_start_more {
            Decision::Roll
        } else {
            Decision::FinishNodesUnderWay
        };
    }
    if !situation.failed.is_empty() {
        let failed = some_of(&situation.failed);
        return Decision::Wait(
            Reason::Halted,
            format!("{failed} failed; `careen uncordon` releases it, and the policy then goes on"),
        );
    }
    match situation.roll {
        Some(RollState::Paused) => wait(
            Reason::Paused,
            "its roll is paused; `careen resume` lets it go on",
        ),
        Some(RollState::SuccessorsUnderWay)
            if may_start_more && situation.not_before.is_none_or(|it| it <= situation.now) =>
        {
            Decision::Roll
        }
        Some(_) => Decision::RemoveRoll,
        None => decide_on_new_roll(situation),
    }
}

fn decide_on_new_roll(situation: &Situation) -> Decision {
    let Situation {
        pending,
        unreported,
        ..
    } = situation;
    if situation.is_suspended {
        return wait(Reason::Suspended, "it starts no node");
    }
    if let Some(conflict) = &situation.conflict {
        return wait(Reason::Conflict, conflict);
    }
    if situation.selected == 0 {
        return wait(Reason::UnknownNode, "no node matches the selector");
    }
    if unreported.len() == situation.selected {
        let message = "no agent has reported whether its nodes need a reboot";
        return wait(Reason::NoReport, message);
    }
    let (need, verb) = if situation.replaces {
        ("replacing", "replaced")
    } else {
        ("a reboot", "rebooted")
    };
    if pending.is_empty() {
        let mut message = format!("no node needs {need}");
        if !unreported.is_empty() {
            message += &format!(", but {} has not reported", some_of(unreported));
        }
        return wait(Reason::UpToDate, message);
    }
    if situation.not_before.is_some_and(|it| situation.now < it) {
        return Decision::BackOff;
    }
    if !situation.is_window_open() {
        let message = format!("to be {verb}: {}", some_of(pending));
        return wait(Reason::WaitingForWindow, message);
    }
    if situation.due == 0 {
        let message = format!(
            "{} was {verb} a short while ago, is down, or is under maintenance",
            some_of(pending)
        );
        return wait(Reason::CoolingDown, message);
    }
    Decision::Roll
}

fn wait(reason: Reason, message: impl Into<String>) -> Decision {
    Decision::Wait(reason, message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_comes_next() {
        let node = "n".to_owned();
        let now = Timestamp::from_second(100).unwrap();
        let open = Opening {
            opens: now,
            closes: None,
        };
        let later = Timestamp::from_second(200).unwrap();
        let closed = Some(Opening {
            opens: later,
            closes: None,
        });
        let due = || Situation {
            replaces: false,
            now,
            opening: Some(open),
            not_before: None,
            is_suspended: false,
            conflict: None,
            selected: 2,
            unreported: vec![],
            pending: vec![&node],
            due: 1,
            failed: vec![],
            roll: None,
        };
        for (situation, expected) in [
            (due(), "Roll"),
            (
                Situation {
                    roll: Some(RollState::SuccessorsUnderWay),
                    ..due()
                },
                "Roll",
            ),
            (
                Situation {
                    roll: Some(RollState::SuccessorsUnderWay),
                    opening: closed,
                    ..due()
                },
                "RemoveRoll",
            ),
            (
                Situation {
                    opening: closed,
                    ..due()
                },
                "Wait(WaitingForWindow",
            ),
            (
                Situation {
                    opening: None,
                    ..due()
                },
                "Wait(WaitingForWindow",
            ),
            (
                Situation {
                    not_before: Some(later),
                    ..due()
                },
                "BackOff",
            ),
            (
                Situation {
                    is_suspended: true,
                    ..due()
                },
                "Wait(Suspended",
            ),
            (Situation { due: 0, ..due() }, "Wait(CoolingDown"),
            (
                Situation {
                    pending: vec![],
                    ..due()
                },
                "Wait(UpToDate",
            ),
            (
                Situation {
                    pending: vec![],
                    unreported: vec![&node; 2],
                    ..due()
                },
                "Wait(NoReport",
            ),
            (
                Situation {
                    failed: vec![&node],
                    roll: Some(RollState::Idle),
                    ..due()
                },
                "Wait(Halted",
            ),
            (
                Situation {
                    conflict: Some(String::new()),
                    ..due()
                },
                "Wait(Conflict",
            ),
            // A node that the last leader left out is seen through, whatever else holds.
            (
                Situation {
                    roll: Some(RollState::NodesUnderWay),
                    pending: vec![],
                    ..due()
                },
                "Roll",
            ),
            (
                Situation {
                    roll: Some(RollState::NodesUnderWay),
                    opening: closed,
                    failed: vec![&node],
                    ..due()
                },
                "FinishNodesUnderWay",
            ),
            // A pause outlasts the window.
            (
                Situation {
                    roll: Some(RollState::Paused),
                    opening: closed,
                    ..due()
                },
                "Wait(Paused",
            ),
            (
                Situation {
                    roll: Some(RollState::Idle),
                    ..due()
                },
                "RemoveRoll",
            ),
        ] {
            let next = format!("{:?}", decide(&situation));
            assert!(next.starts_with(expected), "{next}, not {expected}");
        }
    }
}
