//! How the program ends.

use careen_model::Ending;
use careen_planner::NodeResult;

/// The exit statuses that scripts rely on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Error = 1,
    Usage = 2,
    Blocked = 3,
}

impl Exit {
    pub(crate) fn after(outcome: Ending, mut results: impl Iterator<Item = NodeResult>) -> Self {
        match outcome {
            _ if results.any(|result| result == NodeResult::Failed) => Self::Error,
            Ending::Finished => Self::Done,
            _ => Self::Blocked,
        }
    }
}

/// Wrong usage that the flag parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) &'static str);
