//! What the planner tells people: as it happens, how things stand, and at the end.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use careen_model::{Ending, Key, Uid};

use crate::{Blocker, Cause, GuardNote, NoSurge};

/// A node's state as users are shown it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Its successor is starting, or waits for it.
    Provisioning,
    Admitted,
    #[serde(rename = "emptying")]
    Draining,
    LeavingLoadBalancers,
    Acting,
    Rebooting,
    Recovering,
    Verifying,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Provisioning => "provisioning",
            Self::Admitted => "admitted",
            Self::Draining => "draining",
            Self::LeavingLoadBalancers => "leaving load balancers",
            Self::Acting => "acting",
            Self::Rebooting => "rebooting",
            Self::Recovering => "recovering",
            Self::Verifying => "at the gate",
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Note {
    Entered {
        node: String,
        stage: Stage,
    },
    Ended(NodeReport),
    /// A blocker has lasted long enough to be worth a word. Without a node, it holds the whole run.
    Blocked {
        node: Option<String>,
        blocker: Blocker,
    },
    Detached {
        pod: Key,
    },

    Reattached {
        pod: Key,
    },
    /// The run ends though this pod could not be reattached.
    Stranded {
        pod: Key,
        cause: Cause,
    },
    /// `plain` says why no replacement was started first.
    Evicting {
        node: String,
        pod: Key,
        plain: Option<NoSurge>,
    },
    PodGone {
        node: String,
        pod: Key,
    },
    /// A pod is evicted although it is marked, or has no controller.
    Overridden {
        pod: Key,
        what: &'static str,
    },
    Guard {
        pod: Key,
        uid: Uid,
        what: GuardNote,
    },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    /// When the planner last looked, by the clock that dates the stages and blockers.
    pub now: Timestamp,
    pub total: usize,
    /// Nodes that this run is through with, in whatever way.
    pub ended: usize,
    pub under_way: Vec<NodeProgress>,
    /// What holds the run as a whole.
    pub blockers: Vec<Blocker>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeProgress {
    pub node: String,
    pub stage: Stage,
    pub since: Timestamp,
    pub pods_left: usize,
    /// The routine ones come last.
    pub blockers: Vec<Blocker>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Report {
    pub outcome: Ending,
    pub nodes: Vec<NodeReport>,
    /// The PostDrain calls that this run could not deliver.
    #[serde(rename = "owed")]
    pub pending_post_drains: Vec<Blocker>,
}

impl Report {
    /// For nodes that a run was stopped before it came to.
    pub fn interrupted(nodes: Vec<String>) -> Self {
        let left = |name| NodeReport {
            name,
            result: NodeResult::LeftOver,
            blockers: Vec::new(),
        };
        Self {
            outcome: Ending::Interrupted,
            nodes: nodes.into_iter().map(left).collect(),
            pending_post_drains: Vec::new(),
        }
    }

    /// Adds the report of a run that followed this one.
    pub fn absorb(&mut self, next: Self) {
        self.outcome = self.outcome.max(next.outcome);
        self.nodes.extend(next.nodes);
        self.pending_post_drains.extend(next.pending_post_drains);
    }

    pub fn count(&self, result: NodeResult) -> usize {
        self.nodes
            .iter()
            .filter(|node| node.result == result)
            .count()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct NodeReport {
    pub name: String,
    pub result: NodeResult,
    pub blockers: Vec<Blocker>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeResult {
    Done,
    /// It was deleted meanwhile.
    Gone,
    /// It was down when the roll began, or something else is removing it.
    Skipped,
    /// It needs no reboot, or no replacing.
    NotNeeded,
    /// It was not acted on.
    LeftOver,
    /// It stays cordoned if its action has begun. Otherwise it is its successor that has failed.
    Failed,
}
