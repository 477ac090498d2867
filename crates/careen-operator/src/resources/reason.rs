use careen_plan::{Ending, SelectionError};
use serde::{Deserialize, Serialize};

use crate::Error;

/// Why an object is Ready, or is not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reason {
    Reached,
    Finished,
    UpToDate,

    InProgress,
    Paused,
    Suspended,
    WaitingForWindow,
    CoolingDown,
    Blocked,
    Halted,
    Aborted,

    Invalid,
    UnknownNode,
    Conflict,
    NoReport,
    TurnedOff,
    #[serde(other)]
    Error,
}

impl From<Ending> for Reason {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Finished => Self::Finished,
            Ending::Incomplete | Ending::Interrupted => Self::Blocked,
            Ending::Halted => Self::Halted,
            Ending::Aborted => Self::Aborted,
        }
    }
}

impl From<&Error> for Reason {
    fn from(error: &Error) -> Self {
        use careen_cluster::Error as Cluster;
        use careen_roll::Error as Roll;
        match error {
            Error::Invalid(_) | Error::Cluster(Cluster::Invalid(_)) => Self::Invalid,
            Error::Blocked(_) => Self::Blocked,
            Error::TurnedOff(..) => Self::TurnedOff,
            Error::Roll(Roll::Selection(
                SelectionError::Unknown(_) | SelectionError::NoMatch(_),
            )) => Self::UnknownNode,
            Error::Roll(Roll::Selection(_)) => Self::Invalid,
            Error::Roll(Roll::NoReports) => Self::NoReport,
            Error::Cluster(Cluster::Checks(_) | Cluster::WouldBlock(_) | Cluster::Blocked(_)) => {
                Self::Blocked
            }
            _ => Self::Error,
        }
    }
}
