//! The PostDrain calls that drain plugins have yet to get. They are recorded on a Lease, because
//! the Node may be gone by the time they are due.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingPostDrains {
    #[serde(rename = "owed")]
    pub entries: Vec<PendingPostDrain>,
}

/// It is written before a plugin's PreDrain is sent, and removed once its PostDrain has succeeded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingPostDrain {
    pub node: String,
    pub plugin: String,
    pub since: Timestamp,
    pub stage: HookStage,
    /// A drain takes no slot, and so has `None` here.
    #[serde(rename = "stay", default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<SlotRef>,
    /// Why the last PostDrain failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HookStage {
    /// PreDrain may have been sent.
    Preparing,
    /// PreDrain has succeeded.
    Prepared,
    /// `careen drain` has finished. Pods on the node now mean that it was back in service since.
    Drained,
    /// PostDrain may have been sent.
    Releasing,
}

/// Identifies one slot of a node. A node that is admitted a second time gets another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SlotRef {
    pub roll: String,
    pub admitted: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PostDrainId {
    pub node: String,
    pub plugin: String,
    pub since: Timestamp,
}

impl PendingPostDrain {
    pub fn id(&self) -> PostDrainId {
        PostDrainId {
            node: self.node.clone(),
            plugin: self.plugin.clone(),
            since: self.since,
        }
    }

    pub fn roll(&self) -> Option<&str> {
        self.slot.as_ref().map(|slot| slot.roll.as_str())
    }
}
