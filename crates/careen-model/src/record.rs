//! What careen writes into the cluster. Each record is JSON with a format version, in one annotation.
//! It is data only: nothing in it is ever run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{ChangedGroup, Limit, NodeProfile, Successor};

const FORMAT_VERSION: u64 = 1;
/// Of a slot table while it has extra machines. A careen that knows nothing of those would drop
/// them at its next write, and leaves a newer version alone.
const VERSION_WITH_SUCCESSORS: u64 = 2;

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

    pub fn get_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Valid(record) => Some(record),
            _ => None,
        }
    }
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    pub fn read(annotation: Option<&String>) -> Self {
        Self::read_up_to(FORMAT_VERSION, annotation)
    }

    fn read_up_to(newest: u64, annotation: Option<&String>) -> Self {
        let Some(text) = annotation else {
            return Self::Absent;
        };
        let read = serde_json::from_str::<Value>(text)
            .map_err(|error| error.to_string())
            .and_then(|value| match value["version"].as_u64() {
                Some(version) if (1..=newest).contains(&version) => {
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
        self.write_as(FORMAT_VERSION)
    }

    fn write_as(&self, version: u64) -> Option<String> {
        let mut value = serde_json::to_value(self.get()?).ok()?;
        value["version"] = version.into();
        Some(value.to_string())
    }
}

impl Stored<SlotTable> {
    pub(crate) fn read_table(annotation: Option<&String>) -> Self {
        Self::read_up_to(VERSION_WITH_SUCCESSORS, annotation)
    }

    pub(crate) fn write_table(&self) -> Option<String> {
        let table = self.get()?;
        if table.successors.is_empty() && table.groups.is_empty() {
            self.write()
        } else {
            self.write_as(VERSION_WITH_SUCCESSORS)
        }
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

/// A node has this from its cordon until its roll releases it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    pub roll: RollRef,
    /// Rises with each process that takes the roll over.
    pub epoch: u64,
    pub phase: Phase,
    pub since: Timestamp,
    pub undo: Undo,
    /// The action has begun at least once, so the node is uncordoned only after one that succeeds.
    pub touched: bool,
    /// The boot ID just before the action.
    pub boot_id: String,
    /// The action is through, and what is left is a reboot from that boot ID. A pod for it may exist.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboots: bool,
    /// The DaemonSet and static pods that were ready when the node was cordoned.
    pub daemons: BTreeSet<Daemon>,
    /// What those pods showed just before the reboot. The same readiness afterwards is left over from that boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ready_before: Vec<Readiness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    #[serde(rename = "closed")]
    Cordoned,
    /// The node has no pods left, and is being taken out of the load balancers.
    #[serde(rename = "emptied")]
    Drained,
    /// The action may have begun.
    Acting,
    /// The action has succeeded, and the node is to become healthy.
    Acted,
    /// The node is back in service, and the gate has yet to agree.
    #[serde(rename = "opened")]
    Uncordoned,
    Failed,
    /// Failed, and its roll was aborted. Any roll may take the node up.
    Abandoned,
}

/// What careen changed on a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    pub cordon: bool,
    /// Each mark that careen set, with the value that it had before.
    pub marks: BTreeMap<Mark, Option<String>>,
}

/// Labels and annotations that other tools read. The record can name these and no others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    ClusterAutoscaler,
    Karpenter,
    LoadBalancers,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Daemon {
    DaemonSet(crate::Key),
    StaticPod(crate::Key),
}

/// Tells one time that a pod was ready from another, without comparing the node's clock to any other.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Readiness {
    pub uid: crate::Uid,
    pub since: Timestamp,
    /// When its newest container started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    pub restarts: u32,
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

/// On a node that `careen drain` has cordoned. Only `careen status` reads it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DrainRecord {
    /// Such as `alice@laptop`.
    pub host: String,
    /// The cluster's name for the user, if it tells.
    pub user: Option<String>,
    pub reason: Option<String>,
    pub since: Timestamp,
}

/// A node has this from when a roll has finished it until that roll ends. It is not part of the
/// [`NodeRecord`], because two rolls over one node would then overwrite each other's progress.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DoneRecord {
    /// The namespace of the roll's Lease. The roll's name is in the annotation's key.
    pub namespace: String,
    /// Tells this roll from an earlier one of the same name.
    pub roll_id: String,
    /// On a successor: the node that it replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

/// On a roll's Lease.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollRecord {
    pub id: String,
    /// For people to read, and to tell whether a command selects the same nodes.
    pub selection: String,
    pub started: Timestamp,
    pub nodes: usize,
    /// When the youngest of its nodes was created, by the server's clock. Later ones are not covered.
    pub newest_node: Timestamp,
    pub down_at_start: BTreeSet<String>,
    #[serde(rename = "closedAtStart")]
    pub cordoned_at_start: BTreeSet<String>,
    pub max_unavailable: Limit,
    pub epoch: u64,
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

/// The nodes that are out of service, by name. It is on the one Lease that all rolls share, so that
/// their limits hold for them together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SlotTable {
    pub out: BTreeMap<String, Slot>,
    /// The extra machines, by the name of the node that each is to replace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub successors: BTreeMap<String, Successor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<ChangedGroup>,
}

impl SlotTable {
    pub const fn empty() -> Self {
        Self {
            out: BTreeMap::new(),
            successors: BTreeMap::new(),
            groups: Vec::new(),
        }
    }

    /// The rolls that have anything in it, perhaps more than once.
    pub fn rolls(&self) -> impl Iterator<Item = &str> {
        let of_slots = self.out.values().map(|it| it.roll.as_str());
        let of_successors = self.successors.values().map(|it| it.roll.as_str());
        let of_groups = self.groups.iter().map(|it| it.roll.as_str());
        of_slots.chain(of_successors).chain(of_groups)
    }

    pub fn successors_of(&self, roll: &str) -> impl Iterator<Item = (&String, &Successor)> {
        self.successors
            .iter()
            .filter(move |(_, it)| it.roll == roll)
    }
}

/// A roll's right to take one node out of service. It is written before anything else happens to
/// the node, and outlives the Node if that is deleted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub roll: String,
    pub uid: String,
    pub since: Timestamp,
    /// The limit that this node was admitted under. Other rolls keep to it too.
    pub limit: usize,
    pub domain: Option<String>,
    /// When the cluster's youngest node was created. A successor is no older.
    pub newest_node: Timestamp,
    /// A successor must be in the control plane if and only if this node is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_control_plane: bool,
    /// With `--replace`, the MachineSet or control plane that will make the successor's Machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_owner: Option<String>,
    /// The node's Cluster API Machine, which may outlive the Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<crate::Key>,
    /// Only a node that is to be replaced has a profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<NodeProfile>,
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
    pub holder: CompactString,
    pub expires: Timestamp,
    pub since: Timestamp,
    /// False while the pod is only claimed, and still its ReplicaSet's.
    pub detached: bool,
    /// The app's serving pods when this one was claimed.
    pub serving: u32,
    pub hash: CompactString,
    pub replica_set: crate::Owner,
    /// When a guard other than the holder was last asked for the pod's eviction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<Timestamp>,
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
        survives::<SlotTable>(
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
        survives::<SlotTable>(
            r#"{"version":1,"out":{"n1":{"roll":"r","uid":"u","since":"2026-01-01T00:00:00Z","limit":2,"domain":"a",
                "newestNode":"2025-01-01T00:00:00Z"}}}"#,
        );
        survives::<SlotTable>(
            r#"{"version":1,"out":{"n1":{"roll":"r","uid":"u","since":"2026-01-01T00:00:00Z","limit":2,"domain":null,
                "newestNode":"2025-01-01T00:00:00Z","isControlPlane":true,"machineOwner":"o","machine":"n/m"}}}"#,
        );
        survives::<crate::PendingPostDrains>(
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
        let stored = Stored::read_table(Some(&r#"{"version":3,"out":{}}"#.to_owned()));
        assert_eq!(
            stored,
            Stored::Unreadable("it has format version 3, from a newer careen".into())
        );
    }

    #[test]
    fn a_slot_table_has_version_2_only_while_it_has_extra_machines() {
        let extras = r#"{"version":2,"out":{},
            "successors":{"old":{"roll":"r","since":"2026-01-01T00:00:00Z","token":"t","phase":"starting",
                "replaces":"u","isControlPlane":false,"profile":{"labels":{},"taints":[],"daemons":[],"zone":"a"},
                "newestNode":"2025-01-01T00:00:00Z","group":{"kind":"autoScalingGroup","region":"eu-west-1","name":"g"},
                "otherMachines":["i-1"],"isLaunched":true,"machine":"i-2","node":null,"disablesScaleDown":false,
                "deleteEmptydirData":false,"emptydirOk":[]}},
            "groups":[{"roll":"r","before":{"group":{"kind":"machineSet","key":"ns/set"},
                "size":3,"maxSize":{"own":3,"raisedTo":4},"rebalances":true}}]}"#;
        for text in [extras, r#"{"version":1,"out":{}}"#] {
            let stored = Stored::read_table(Some(&text.to_owned()));
            let written = stored.write_table().unwrap_or_else(|| panic!("{stored:?}"));
            let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
            assert_eq!(parse(&written), parse(text));
        }
    }
}
