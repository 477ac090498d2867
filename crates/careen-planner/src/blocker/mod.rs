//! Why something waits, and what would clear it. Made once here, and rendered by every front end.

mod cause;
mod message;
mod remedy;

use careen_model::{NodeRecord, PendingPostDrain};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

pub use self::{
    cause::{Cause, PdbLimit, RoomForecast, RoomHint, Unready},
    message::some_of,
    remedy::{OptionName, Remedy},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Blocker {
    pub cause: Cause,
    pub since: Timestamp,
}

impl Blocker {
    /// For a node whose record says that it has failed.
    pub(crate) fn of_failure(node: &str, record: &NodeRecord) -> Self {
        let cause = Cause::ActionFailed {
            node: node.to_owned(),
            detail: record.failure.clone().unwrap_or_default(),
        };
        Self {
            cause,
            since: record.since,
        }
    }
}

impl From<&PendingPostDrain> for Blocker {
    fn from(pending: &PendingPostDrain) -> Self {
        let cause = Cause::PostDrainPending {
            plugin: pending.plugin.clone(),
            node: pending.node.clone(),
            detail: pending.failure.clone(),
        };
        Self {
            cause,
            since: pending.since,
        }
    }
}

impl Serialize for Blocker {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Rendered<'a> {
            #[serde(flatten)]
            cause: &'a Cause,
            message: String,
            remedy: String,
            since: Timestamp,
        }
        let Self { cause, since } = self;
        Rendered {
            cause,
            message: cause.to_string(),
            remedy: cause.remedy().to_string(),
            since: *since,
        }
        .serialize(serializer)
    }
}
