//! What the guard is asked, and what it answers and reports.

use std::{fmt, time::Duration};

use careen_model::{Key, format_duration};

use crate::Cause;

#[derive(Debug, Clone, Copy)]
pub struct GuardSpec {
    pub max_hold: Duration,
    /// It holds nothing, and only reports.
    pub observes: bool,
}

/// An eviction that is neither a dry run nor careen's own.
#[derive(Debug, Clone, Default)]
pub struct EvictionRequest {
    pub pod: Key,
    /// The precondition, if the drainer has set one.
    pub uid: Option<String>,
    /// The guard's own eviction keeps to it.
    pub grace_period_seconds: Option<u32>,
    pub username: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Hold,
}

#[derive(Debug, Clone, PartialEq)]
pub enum GuardNote {
    Held {
        limit: Duration,
    },
    Ended {
        held_for: Duration,
        end: HoldEnd,
    },
    WouldHold,
    /// The pod's app was down for this long after an eviction that would have been held.
    WouldHaveSaved {
        downtime: Duration,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum HoldEnd {
    /// The pod is terminating or gone.
    Moved,
    /// Its node is no longer being drained, or nobody asks for the eviction any more.
    Withdrawn,
    TimedOut,
    /// With what is in the way, if the pod could be surged at all.
    CannotSurge(Option<Box<Cause>>),
}

impl HoldEnd {
    pub fn is_given_up(&self) -> bool {
        matches!(self, Self::TimedOut | Self::CannotSurge(_))
    }
}

impl fmt::Display for GuardNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held { limit } => write!(
                f,
                "its eviction is held until a replacement is ready, for at most {}",
                format_duration(*limit)
            ),
            Self::Ended { held_for, end } => {
                write!(f, "after {}, ", format_duration(*held_for))?;
                match end {
                    HoldEnd::Moved => f.write_str("it has left"),
                    HoldEnd::Withdrawn => f.write_str("its eviction is no longer wanted"),
                    HoldEnd::TimedOut => f.write_str("its eviction passes, because time is up"),
                    HoldEnd::CannotSurge(None) => {
                        f.write_str("its eviction passes, because it cannot be surged")
                    }
                    HoldEnd::CannotSurge(Some(cause)) => write!(f, "its eviction passes: {cause}"),
                }
            }
            Self::WouldHold => {
                f.write_str("its eviction would have been held until a replacement was ready")
            }
            Self::WouldHaveSaved { downtime } => write!(
                f,
                "its app was down for {:.1}s, which a hold would have saved",
                downtime.as_secs_f64()
            ),
        }
    }
}
