//! What is on record about a machine that is asked for before the old one goes, and about its group.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{EmptyDirConsent, Key};

/// It is written before the machine is asked for, and stays until the old node is gone or the
/// machine has been taken back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Successor {
    pub roll: String,
    pub since: Timestamp,
    /// It goes with each request for the machine, so that a repeated one makes no second machine.
    pub token: String,
    pub phase: SuccessorPhase,

    /// The UID of the node that it is to replace.
    pub replaces: String,
    pub is_control_plane: bool,
    pub profile: NodeProfile,
    /// When the cluster's youngest node was created. The successor is no older.
    pub newest_node: Timestamp,

    /// `None` if the user's commands make and end the machines.
    pub group: Option<GroupRef>,
    /// The machines that were there before, and that their age would not give away: those that had
    /// no Node yet, and those whose Node is from the same second as the youngest.
    pub other_machines: BTreeSet<String>,
    /// The request for the machine has succeeded.
    pub is_launched: bool,
    /// What its group calls it. See [`Node::is_machine`](crate::Node::is_machine).
    pub machine: Option<String>,
    /// Its Node's name, once it has joined.
    pub node: Option<String>,
    /// The annotation that keeps cluster-autoscaler from removing that node is careen's to undo.
    pub disables_scale_down: bool,

    /// The roll's consent to lose `emptyDir` data. An abort needs it to drain the successor.
    pub delete_emptydir_data: bool,
    pub emptydir_ok: Vec<EmptyDirConsent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SuccessorPhase {
    Starting,
    /// The old node may be cordoned.
    Ready,
    /// It is no longer wanted. If it has joined, it is drained.
    Cancelled,
    /// It has no pods, and its machine is being ended.
    Ending,
}

/// What a successor has in common with the node that it replaces. It outlives that Node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeProfile {
    /// The labels that name its pool and its roles.
    pub labels: crate::Labels,
    /// The taints that keep pods off it, as kubectl writes them.
    pub taints: BTreeSet<String>,
    /// The DaemonSets that had a ready pod on it.
    pub daemons: BTreeSet<Key>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The old node's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
}

/// A set of like machines that careen can grow by one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum GroupRef {
    AutoScalingGroup { region: String, name: String },
    MachineDeployment { key: Key },
    MachineSet { key: Key },
}

impl fmt::Display for GroupRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AutoScalingGroup { name, .. } => write!(f, "Auto Scaling group {name}"),
            Self::MachineDeployment { key } => write!(f, "MachineDeployment {key}"),
            Self::MachineSet { key } => write!(f, "MachineSet {key}"),
        }
    }
}

/// A group's settings from before careen asked it for a machine. They are put back at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupSettings {
    pub group: GroupRef,
    /// How many machines it is to have. An autoscaler may change this, so it is only compared.
    pub size: i32,
    pub max_size: Option<MaxSize>,
    /// It moves instances between zones to even them out.
    pub rebalances: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MaxSize {
    pub own: i32,
    /// The most that careen may have made of it. A higher maximum is someone else's.
    pub raised_to: i32,
}

impl GroupSettings {
    /// Takes in a later look at the group, before one more machine is asked for.
    pub fn update(&mut self, later: &Self) {
        self.rebalances |= later.rebalances;
        if let Some((before, later)) = self.max_size.as_mut().zip(later.max_size) {
            if !(before.own..=before.raised_to).contains(&later.own) {
                before.own = later.own;
            }
            before.raised_to = later.raised_to;
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangedGroup {
    /// The last roll to ask it for a machine.
    pub roll: String,
    pub before: GroupSettings,
}
