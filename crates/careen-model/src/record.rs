//! What careen writes into the cluster. Each record is JSON with a format version, in one annotation.
//! It is data only: nothing in it is ever run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::Limit;

const FORMAT_VERSION: u64 = 1;

/// A record as it was found. One that this careen cannot read is left alone, and so is its object.
#[derive(Debug, Clone, PartialEq, Default)]
pub enum Stored<T> {
    #[default]
    Absent,
    Valid(T),
    Unreadable(String),
}

impl<T> Stored<T> {
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Valid(record) => Some(record),
            _ => None,
        }
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Valid(record) => Some(record),
            _ => None,
        }
    }
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    pub(crate) fn read(annotation: Option<&String>) -> Self {
        let Some(text) = annotation else {
            return Self::Absent;
        };
        let read = serde_json::from_str::<Value>(text)
            .map_err(|error| error.to_string())
            .and_then(|value| match value["version"].as_u64() {
                Some(FORMAT_VERSION) => {
                    serde_json::from_value(value).map_err(|error| error.to_string())
                }
                Some(version) => Err(format!(
                    "it has format version {version}, from a newer careen"
                )),
                None => Err("it has no format version".to_owned()),
            });
        read.map_or_else(Self::Unreadable, Self::Valid)
    }

    /// The annotation's value, or `None` to remove it.
    pub fn write(&self) -> Option<String> {
        let mut value = serde_json::to_value(self.get()?).ok()?;
        value["version"] = FORMAT_VERSION.into();
        Some(value.to_string())
    }
}

/// A roll: its name, and the namespace of its Lease.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RollRef {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for RollRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// On a node, from its cordon until it is given back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    pub roll: RollRef,
    /// Rises with each process that takes the roll over.
    pub(crate) epoch: u64,
    pub phase: Phase,
    pub since: Timestamp,
    pub(crate) undo: Undo,
    /// The action has begun at least once, so the node opens again only after one that succeeds.
    pub(crate) touched: bool,
    /// The boot ID just before the action.
    pub(crate) boot_id: String,
    /// The action is through, and what is left is a reboot from that boot ID. A pod for it may exist.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) reboots: bool,
    /// The DaemonSet and static pods that were ready when the node was closed.
    pub(crate) daemons: BTreeSet<Daemon>,
    /// What those pods showed just before the reboot. The same readiness afterwards is left over from that boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ready_before: Vec<Readiness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Closed,
    /// Empty, and out of the load balancers.
    Emptied,
    Acting,
    Acted,
    /// Open again, until the gate agrees.
    Opened,
    Failed,
    /// Failed, and its roll was aborted. Any roll may take the node up.
    Abandoned,
}

/// What careen changed on a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Undo {
    pub(crate) cordon: bool,
    /// Each mark that careen set, with the value that it had before.
    pub(crate) marks: BTreeMap<Mark, Option<String>>,
}

/// Labels and annotations that other tools read. The record can name these and no others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Mark {
    ClusterAutoscaler,
    Karpenter,
    LoadBalancers,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Daemon {
    DaemonSet(crate::Key),
    StaticPod(crate::Key),
}

/// Tells one time that a pod was ready from another, without comparing the node's clock to any other.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Readiness {
    pub(crate) uid: String,
    pub(crate) since: Timestamp,
    /// When its newest container started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) started: Option<Timestamp>,
    pub(crate) restarts: u32,
}

/// On a node that a NodeMaintenance holds. It is written in the same request as the cordon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MaintenanceRecord {
    pub name: String,
    /// The cordon is careen's to undo.
    pub cordon: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// On a node that a roll has finished, until that roll ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DoneRecord {
    /// That of the roll's Lease. The roll's name is in the annotation's key.
    pub(crate) namespace: String,
    /// Tells this roll from an earlier one of the same name.
    pub(crate) roll_id: String,
    /// On a successor: the node that it replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replaces: Option<String>,
}

/// On a roll's Lease.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollRecord {
    pub(crate) id: String,
    /// For people to read, and to tell whether a command selects the same nodes.
    pub selection: String,
    pub started: Timestamp,
    pub nodes: usize,
    /// When the youngest of its nodes was created, by the server's clock. Later ones are not covered.
    pub(crate) newest_node: Timestamp,
    pub(crate) down_at_start: BTreeSet<String>,
    pub(crate) closed_at_start: BTreeSet<String>,
    pub max_unavailable: Limit,
    pub(crate) epoch: u64,
    pub paused: bool,
    pub abort: bool,
    pub outcome: Option<Ending>,
    /// What the holder last waited for.
    pub waiting: Vec<Waiting>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub node: Option<String>,
    pub message: String,
    pub remedy: String,
}

/// How a run ended, from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    #[default]
    Finished,
    /// Nodes are left over.
    Incomplete,
    /// Too many nodes failed.
    Halted,
    Interrupted,
    Aborted,
}

/// On the one Lease that all rolls share: the nodes that are out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub out: BTreeMap<String, Place>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub roll: String,
    pub(crate) uid: String,
    pub(crate) since: Timestamp,
    /// The limit that this node was admitted under. Other rolls keep to it too.
    pub(crate) limit: usize,
    pub(crate) domain: Option<String>,
    /// When the cluster's youngest node was created. A successor is no older.
    pub(crate) newest_node: Timestamp,
    /// A successor is of the same kind.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_control_plane: bool,
    /// For `--replace`: what makes the successor's Machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) machine_owner: Option<String>,
    /// It may outlive the Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) machine: Option<crate::Key>,
    /// For a node that is to be replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) profile: Option<NodeProfile>,
}

/// What a successor has in common with the node that it replaces. It outlives that Node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeProfile {
    /// Those that name its pool and its roles.
    pub(crate) labels: BTreeMap<String, String>,
    /// Those that keep pods off it, as kubectl writes them.
    pub(crate) taints: BTreeSet<String>,
    /// The DaemonSets that had a ready pod on it.
    pub(crate) daemons: BTreeSet<crate::Key>,
}

/// On a node, from the operator's agent there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RebootReport {
    /// It counts for this boot only.
    pub boot_id: String,
    pub required: bool,
}

/// On a pod that is being surged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SurgeRecord {
    pub holder: String,
    pub expires: Timestamp,
    pub since: Timestamp,
    /// False while the pod is only claimed, and still its ReplicaSet's.
    pub detached: bool,
    /// The app's serving pods when this one was claimed.
    pub(crate) serving: u32,
    pub(crate) hash: String,
    pub(crate) replica_set: crate::fleet::Owner,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survives<T: Serialize + DeserializeOwned + fmt::Debug>(text: &str) {
        let stored = Stored::<T>::read(Some(&text.to_owned()));
        let written = stored.write().unwrap_or_else(|| panic!("{stored:?}"));
        assert_eq!(
            serde_json::from_str::<Value>(&written).unwrap(),
            serde_json::from_str::<Value>(text).unwrap()
        );
    }

    /// Clusters hold these. They must open in every later release, so add cases but edit none.
    #[test]
    fn format_1_opens_whole() {
        survives::<NodeRecord>(
            r#"{"version":1,"roll":{"namespace":"kube-system","name":"r"},"epoch":2,"phase":"failed",
                "since":"2026-01-01T00:00:00Z","touched":true,"bootId":"b","failure":"exit status 1",
                "undo":{"cordon":true,"marks":{"clusterAutoscaler":null,"karpenter":"false","loadBalancers":null}},
                "daemons":[{"daemonSet":"kube-system/cni"},{"staticPod":"kube-system/etcd-n1"}]}"#,
        );
        survives::<NodeRecord>(
            r#"{"version":1,"roll":{"namespace":"kube-system","name":"r"},"epoch":1,"phase":"acted","reboots":true,
                "since":"2026-01-01T00:00:00Z","touched":true,"bootId":"b","undo":{"cordon":true,"marks":{}},"daemons":[]}"#,
        );
        survives::<NodeRecord>(
            r#"{"version":1,"roll":{"namespace":"kube-system","name":"r"},"epoch":1,"phase":"acting",
            "since":"2026-01-01T00:00:00Z","touched":true,"bootId":"b","undo":{"cordon":true,"marks":{}},"daemons":[],
            "readyBefore":[{"uid":"u","since":"2025-01-01T00:00:00Z","started":"2025-01-01T00:00:00Z","restarts":2}]}"#,
        );
        survives::<MaintenanceRecord>(r#"{"version":1,"name":"fan","cordon":true}"#);
        survives::<MaintenanceRecord>(
            r#"{"version":1,"name":"fan","cordon":false,"reason":"it is loud"}"#,
        );
        survives::<Ledger>(
            r#"{"version":1,"out":{"n1":{"roll":"r","uid":"u","since":"2026-01-01T00:00:00Z","limit":2,"domain":null,
            "newestNode":"2025-01-01T00:00:00Z","profile":{"labels":{"agentpool":"a"},"taints":["k=v:NoSchedule"],
            "daemons":["kube-system/cni"]}}}}"#,
        );
        survives::<RebootReport>(r#"{"version":1,"bootId":"b","required":true}"#);
        survives::<DoneRecord>(
            r#"{"version":1,"namespace":"kube-system","rollId":"i","replaces":"n1"}"#,
        );
        survives::<RollRecord>(
            r#"{"version":1,"id":"i","selection":"--all","started":"2026-01-01T00:00:00Z","nodes":3,
                "newestNode":"2025-01-01T00:00:00Z","downAtStart":["n2"],"closedAtStart":["n3"],"maxUnavailable":"25%",
                "epoch":2,"paused":true,"abort":false,"outcome":"halted",
                "waiting":[{"node":"n1","message":"m","remedy":"r"}]}"#,
        );
        survives::<Ledger>(
            r#"{"version":1,"out":{"n1":{"roll":"r","uid":"u","since":"2026-01-01T00:00:00Z","limit":2,"domain":"a",
                "newestNode":"2025-01-01T00:00:00Z"}}}"#,
        );
        survives::<Ledger>(
            r#"{"version":1,"out":{"n1":{"roll":"r","uid":"u","since":"2026-01-01T00:00:00Z","limit":2,"domain":null,
                "newestNode":"2025-01-01T00:00:00Z","isControlPlane":true,"machineOwner":"o","machine":"n/m"}}}"#,
        );
        survives::<crate::Debts>(
            r#"{"version":1,"owed":[{"node":"n1","plugin":"p","since":"2026-01-01T00:00:01Z","stage":"releasing",
                "stay":{"roll":"r","admitted":"2026-01-01T00:00:00Z"},"failure":"f"},
                {"node":"n2","plugin":"p","since":"2026-01-01T00:00:01Z","stage":"prepared"},
                {"node":"n4","plugin":"p","since":"2026-01-01T00:00:01Z","stage":"drained"},
                {"node":"n3","plugin":"p","since":"2026-01-01T00:00:01Z","stage":"preparing"}]}"#,
        );
        survives::<SurgeRecord>(
            r#"{"version":1,"holder":"h","expires":"2026-01-01T00:01:00Z","since":"2026-01-01T00:00:00Z",
                "detached":true,"serving":3,"hash":"abc",
                "replicaSet":{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"web-abc","uid":"u",
                              "controller":true,"blockOwnerDeletion":true}}"#,
        );
    }

    #[test]
    fn a_newer_format_is_not_guessed_at() {
        let stored = Stored::<Ledger>::read(Some(&r#"{"version":2,"out":{}}"#.to_owned()));
        assert_eq!(
            stored,
            Stored::Unreadable("it has format version 2, from a newer careen".into())
        );
    }
}
