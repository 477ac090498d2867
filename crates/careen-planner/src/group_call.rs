//! What the planner asks of a node group, and what the group reports.

use std::{collections::BTreeSet, fmt, sync::Arc};

use careen_model::{GroupRef, GroupSettings, Node, NodeProfile};
use jiff::Timestamp;

/// Each may be made again after a crash, and must then change nothing more.
#[derive(Debug, Clone, PartialEq)]
pub enum GroupCall {
    /// Finds the node's group. Answered with [`Outcome::Group`](crate::Outcome::Group).
    Inspect(Arc<Node>),
    /// Asks for one more machine. Answered with [`Outcome::Machine`](crate::Outcome::Machine).
    Provision(MachineRequest),
    /// Finds out what has come of that, and changes nothing. It is answered in the same way.
    Find(MachineRequest),
    /// Ends that machine, or withdraws the request if there is none yet. A group that is too busy
    /// for that answers with [`Outcome::Answer`](crate::Outcome::Answer).
    TakeBack {
        request: MachineRequest,
        node: Option<Arc<Node>>,
    },
    /// Ends a drained node's machine. The group shrinks by one if the request names it, and
    /// otherwise makes another machine.
    EndMachine {
        request: MachineRequest,
        node: Arc<Node>,
    },
    /// Whether a node differs from what its group would start now. Answered with
    /// [`Outcome::Answer`](crate::Outcome::Answer).
    IsOutdated(Arc<Node>),
    Restore(GroupSettings),
}

/// The request for one node's successor.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MachineRequest {
    pub token: String,
    pub since: Timestamp,
    /// Of the node that is replaced.
    pub profile: NodeProfile,
    /// The group that has grown for it, or is to.
    pub group: Option<GroupRef>,
    /// The successor, as far as it is known.
    pub machine: Option<String>,
    /// The machines that are not the successor.
    pub other_machines: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GroupReport {
    pub settings: GroupSettings,
    pub machines: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct MachineReport {
    pub machine: Option<String>,
    /// What the group says about its start, if that is not over.
    pub status: Option<String>,
    /// Why it will not come.
    pub failure: Option<String>,
}

impl fmt::Display for GroupCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Inspect(_) => "look up the group",
            Self::Provision(_) => "ask for the successor",
            Self::Find(_) => "look for the successor",
            Self::TakeBack { .. } => "take back the successor",
            Self::EndMachine { .. } => "end the machine",
            Self::IsOutdated(_) => "check the successor",
            Self::Restore(_) => "restore the settings",
        })
    }
}
