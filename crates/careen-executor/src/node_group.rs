//! What careen asks of each kind of node group.

use std::collections::BTreeMap;

use async_trait::async_trait;
use careen_model::{GroupSettings, Node};
use careen_planner::{GroupReport, MachineReport, MachineRequest};

/// Its message goes into Events and records, so it holds no credential.
#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    #[error("cannot replace node {node}: {why}")]
    Unsuitable { node: String, why: String },
    #[error("{0}")]
    Failed(String),
    #[error("this kind of node group cannot be asked that")]
    Unsupported,
    /// The same request may succeed later.
    #[error("the group is busy with another change")]
    Busy,
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
}

impl GroupError {
    pub(crate) fn unsuitable(node: &Node, why: impl Into<String>) -> Self {
        Self::Unsuitable {
            node: node.name.clone(),
            why: why.into(),
        }
    }
}

pub(crate) type Result<T, E = GroupError> = std::result::Result<T, E>;

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// Someone else may run the roll, so only the rights to read are needed.
    Plan,
    Roll,
}

/// The nodes that a run may come to replace.
pub struct Proposal<'a> {
    pub nodes: Vec<&'a Node>,
    pub intent: Intent,
    /// Each successor is to come first.
    pub surges: bool,
    pub control_plane_size: usize,
    /// An earlier run has begun on them.
    pub is_continued: bool,
}

/// Any call may be cut off at any instant and made again, and must then change nothing more.
#[async_trait(?Send)]
pub trait NodeGroup {
    /// `node` is the name of the one that the machine is to replace.
    async fn provision(&self, node: &str, request: &MachineRequest) -> Result<MachineReport>;

    async fn end_machine(&self, request: &MachineRequest, node: &Node) -> Result<()>;

    /// Finds out, before anything changes, whether each node could be replaced.
    async fn check(&self, _: &Proposal) -> Result<()> {
        Ok(())
    }

    /// Whether each node differs from what its group would start now, by the node's name. It leaves
    /// out those for which the group cannot say.
    async fn outdated(&self, _: &[&Node]) -> Result<BTreeMap<String, bool>> {
        Ok(BTreeMap::new())
    }

    /// The node is the successor's, if it has joined. It is drained then.
    async fn take_back(&self, _: &MachineRequest, _: Option<&Node>) -> Result<()> {
        Err(GroupError::Unsupported)
    }

    // Only a group that has a size and a list of its machines is asked these three.

    async fn inspect(&self, _: &Node) -> Result<GroupReport> {
        Err(GroupError::Unsupported)
    }

    async fn find(&self, _: &MachineRequest) -> Result<MachineReport> {
        Err(GroupError::Unsupported)
    }

    /// Returns the group's size.
    async fn restore(&self, _before: &GroupSettings) -> Result<i32> {
        Err(GroupError::Unsupported)
    }
}
