//! Nodes, and the changes that careen makes to them.

use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resources::Resources;
use crate::{
    DoneRecord, DrainRecord, Key, Labels, MaintenanceRecord, Mark, NodeRecord, Phase, RebootReport,
    RollRef, Stored,
    meta::{Condition, Wire, changes, condition},
};

pub(crate) const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const RECORD: &str = "careen.dev/node";
/// Followed by the roll's name, so that rolls over the same nodes do not forget each other's progress.
const DONE_PREFIX: &str = "careen.dev/done.";
const DRAIN: &str = "careen.dev/drain";
/// The node controller taints a cordoned node within this.
const TIME_TO_TAINT: Duration = Duration::from_secs(60);
const REPORT: &str = "careen.dev/reboot-required";
const MACHINE: [&str; 2] = [
    "cluster.x-k8s.io/cluster-namespace",
    "cluster.x-k8s.io/machine",
];
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const STEERING_TAINT: &str = "careen.dev/pending";

impl Mark {
    const ALL: [Self; 3] = [
        Self::ClusterAutoscaler,
        Self::Karpenter,
        Self::LoadBalancers,
    ];

    fn key(self) -> &'static str {
        match self {
            Self::ClusterAutoscaler => "cluster-autoscaler.kubernetes.io/scale-down-disabled",
            Self::Karpenter => "karpenter.sh/do-not-disrupt",
            Self::LoadBalancers => "node.kubernetes.io/exclude-from-external-load-balancers",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Timestamp,
    pub labels: Labels,
    /// Only the annotations that are a [`Mark`] are kept.
    pub annotations: Labels,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub ready: bool,
    /// Its Node is being deleted, and a finalizer keeps it.
    pub deleting: bool,
    pub boot_id: String,
    pub os_image: String,
    pub kubelet_version: String,
    pub kernel_version: String,
    /// The cloud's name for its machine, such as `aws:///eu-west-1a/i-0abc`.
    pub provider_id: String,
    pub allocatable: Resources,
    pub record: Stored<NodeRecord>,
    pub report: Stored<RebootReport>,
    /// The Cluster API Machine that it says it belongs to.
    pub machine: Option<Key>,
    pub machine_owner: Option<String>,
    pub maintenance: Stored<MaintenanceRecord>,
    pub drain: Stored<DrainRecord>,
    pub done: BTreeMap<String, Stored<DoneRecord>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_added: Option<Timestamp>,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.key, self.value, self.effect)
    }
}

impl Taint {
    pub fn cordon() -> Self {
        Self {
            key: CORDON_TAINT.into(),
            effect: "NoSchedule".into(),
            ..Self::default()
        }
    }

    pub fn steering(roll: &str) -> Self {
        Self {
            key: STEERING_TAINT.into(),
            value: roll.into(),
            effect: "PreferNoSchedule".into(),
            time_added: None,
        }
    }
}

impl Node {
    /// The annotation on a node that a NodeMaintenance has cordoned.
    pub const MAINTENANCE: &str = "careen.dev/maintenance";

    /// As much as is known of a node whose Node object is gone.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            labels: [(HOSTNAME_LABEL.to_owned(), name.to_owned())].into(),
            ..Self::default()
        }
    }

    pub fn zone(&self) -> Option<&String> {
        self.labels.get(ZONE_LABEL)
    }

    /// What its node group calls it: the name of its Cluster API Machine, or its instance's ID.
    pub fn machine_name(&self) -> &str {
        match &self.machine {
            Some(machine) => &machine.name,
            None => self.provider_id.rsplit('/').next().unwrap_or_default(),
        }
    }

    /// The user's commands know a machine by its node's name instead.
    pub fn is_machine(&self, machine: &str) -> bool {
        self.machine_name() == machine || self.name == machine
    }

    /// The node's record, if this roll has the node.
    pub fn record_of(&self, roll: &RollRef) -> Option<&NodeRecord> {
        let record = self.record.get()?;
        (record.roll == *roll && record.phase != Phase::Abandoned).then_some(record)
    }

    /// The drain that keeps it cordoned. `kubectl uncordon` leaves the record behind, and a later
    /// cordon must not be put down to it.
    pub fn current_drain(&self) -> Option<&DrainRecord> {
        let record = self.drain.get().filter(|_| self.cordoned)?;
        let taint = self.taints.iter().find(|it| it.key == CORDON_TAINT);
        let is_later_cordon = taint
            .and_then(|it| it.time_added)
            .is_some_and(|time| time > crate::after(record.since, TIME_TO_TAINT));
        (!is_later_cordon).then_some(record)
    }

    /// A roll has asked it to reboot, and it still has the old boot ID.
    pub fn is_rebooting(&self) -> bool {
        self.record
            .get()
            .is_some_and(|record| record.reboots && record.boot_id == self.boot_id)
    }

    /// Whether its Machine is to have Cluster API's skip-remediation annotation. While a roll has
    /// the node, no MachineHealthCheck is to replace it.
    pub fn skips_remediation(&self) -> bool {
        self.record
            .get()
            .is_some_and(|record| !matches!(record.phase, Phase::Uncordoned | Phase::Abandoned))
    }

    /// The taints that keep pods off the node, except the one that stands for its cordon.
    pub fn hard_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints
            .iter()
            .filter(|taint| taint.effect != "PreferNoSchedule" && taint.key != CORDON_TAINT)
    }

    /// `None` if the operator's agent has never reported on this node.
    pub fn needs_reboot(&self) -> Option<bool> {
        self.report
            .get()
            .map(|report| report.required && report.boot_id == self.boot_id)
    }

    /// The merge patch by which an agent reports.
    pub fn patch_with(report: RebootReport) -> Value {
        json!({ "metadata": { "annotations": { REPORT: Stored::Valid(report).write() } } })
    }

    /// The roll that steers pods away from this node.
    pub fn steered_by(&self) -> Option<&str> {
        self.taints
            .iter()
            .find(|taint| taint.key == STEERING_TAINT)
            .map(|taint| taint.value.as_str())
    }

    /// Until the cloud's controller has seen a new node, it lacks labels such as its zone.
    pub fn awaits_cloud_provider(&self) -> bool {
        self.taints.iter().any(|it| it.key == UNINITIALIZED_TAINT)
    }

    pub fn stop_steering(&mut self, roll: &str) {
        self.taints
            .retain(|taint| taint.key != STEERING_TAINT || taint.value != roll);
    }

    pub fn done_in(&self, roll: &str, id: &str) -> Option<&DoneRecord> {
        self.done.get(roll)?.get().filter(|done| done.roll_id == id)
    }

    /// The names of the rolls that have left anything on this node.
    pub fn rolls(&self) -> impl Iterator<Item = &str> {
        let owner = self
            .record
            .get()
            .filter(|record| record.phase != Phase::Abandoned);
        self.done
            .keys()
            .chain(owner.map(|record| &record.roll.name))
            .map(String::as_str)
            .chain(self.steered_by())
    }

    pub fn is_done_in(&self, name: &str, roll: &crate::RollRecord) -> bool {
        self.done_in(name, &roll.id).is_some()
    }

    fn map_for(&mut self, mark: Mark) -> &mut Labels {
        if mark == Mark::LoadBalancers {
            &mut self.labels
        } else {
            &mut self.annotations
        }
    }

    /// Sets a mark and records how to undo that, unless someone else has set it.
    pub fn mark(&mut self, mark: Mark) {
        let before = self.map_for(mark).get(mark.key()).cloned();
        // Load balancers go by the label's presence, whatever its value.
        let is_set = before
            .as_ref()
            .is_some_and(|value| value == "true" || mark == Mark::LoadBalancers);
        if let (false, Some(record)) = (is_set, self.record.get_mut()) {
            record.undo.marks.entry(mark).or_insert(before);
            self.map_for(mark).insert(mark.key().into(), "true".into());
        }
    }

    pub fn has_mark(&self, mark: Mark) -> bool {
        let key = mark.key();
        self.annotations.contains_key(key) || self.labels.contains_key(key)
    }

    /// For a node that has no record. The caller must know how to undo it.
    pub fn with_mark(&self, mark: Mark, is_set: bool) -> Self {
        let mut node = self.clone();
        if is_set {
            node.map_for(mark).insert(mark.key().into(), "true".into());
        } else {
            node.map_for(mark).remove(mark.key());
        }
        node
    }

    pub fn unmark(&mut self, mark: Mark) {
        let Some(before) = self
            .record
            .get_mut()
            .and_then(|record| record.undo.marks.remove(&mark))
        else {
            return;
        };
        let map = self.map_for(mark);
        // Someone else may have changed the value since, and then it is theirs.
        if map.get(mark.key()).is_some_and(|value| value == "true") {
            match before {
                Some(value) => map.insert(mark.key().to_owned(), value),
                None => map.remove(mark.key()),
            };
        }
    }

    /// Undoes what the record lists, and keeps the record.
    pub fn undo_changes(&mut self) {
        Mark::ALL.into_iter().for_each(|mark| self.unmark(mark));
        if let Some(record) = self.record.get_mut() {
            self.cordoned &= !std::mem::take(&mut record.undo.cordon);
            let roll = record.roll.name.clone();
            self.stop_steering(&roll);
        }
    }

    /// The node as it was before careen took it.
    pub fn released(&self) -> Self {
        let mut node = self.clone();
        node.undo_changes();
        node.record = Stored::Absent;
        node
    }

    /// The node after a person's own cordon or uncordon. A roll will not undo that cordon, and
    /// the uncordon of a failed node also removes what its roll left on it.
    pub fn set_by_hand(&self, cordoned: bool) -> Self {
        let has_failed = self
            .record
            .get()
            .is_some_and(|r| matches!(r.phase, Phase::Failed | Phase::Abandoned));
        let mut node = if has_failed && !cordoned {
            self.released()
        } else {
            self.clone()
        };
        if let (true, Some(record)) = (cordoned, node.record.get_mut()) {
            record.undo.cordon = false;
        }
        if !cordoned || !self.cordoned {
            node.drain = Stored::Absent;
        }
        Self { cordoned, ..node }
    }

    fn written_annotations(&self) -> Labels {
        let done = self.done.iter().map(|(roll, done)| {
            (
                format!("{DONE_PREFIX}{roll}"),
                done.write().unwrap_or_default(),
            )
        });
        let record = self
            .record
            .write()
            .map(|record| (RECORD.to_owned(), record));
        self.annotations
            .clone()
            .into_iter()
            .chain(done)
            .chain(record)
            .chain(self.drain.write().map(|drain| (DRAIN.to_owned(), drain)))
            .collect()
    }

    /// The merge patch that makes this node into `after`, if nobody has changed it meanwhile.
    pub fn patch_to(&self, after: &Self) -> Value {
        let mut patch = json!({ "metadata": {
            "resourceVersion": self.version,
            "labels": changes(&self.labels, &after.labels),
            "annotations": changes(&self.written_annotations(), &after.written_annotations()),
        }});
        if self.cordoned != after.cordoned {
            patch["spec"]["unschedulable"] = after.cordoned.then_some(true).into();
        }
        if self.taints != after.taints {
            patch["spec"]["taints"] = json!(after.taints);
        }
        patch
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    allocatable: Resources,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "kubeletVersion")]
    kubelet_version: String,
    #[serde(rename = "kernelVersion")]
    kernel_version: String,
    #[serde(rename = "osImage")]
    os_image: String,
}

impl From<Wire<Spec, Status>> for Node {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire<Spec, Status>,
    ) -> Self {
        let mut annotations = metadata.annotations;
        let record = Stored::read(annotations.get(RECORD));
        let report = Stored::read(annotations.get(REPORT));
        let [namespace, machine] = MACHINE.map(|key| annotations.get(key));
        let machine = namespace
            .zip(machine)
            .map(|(namespace, name)| Key::new(namespace, name));
        let machine_owner = annotations.get("cluster.x-k8s.io/owner-name").cloned();
        let maintenance = Stored::read(annotations.get(Self::MAINTENANCE));
        let drain = Stored::read(annotations.get(DRAIN));
        let done = annotations
            .iter()
            .filter_map(|(key, text)| {
                Some((
                    key.strip_prefix(DONE_PREFIX)?.to_owned(),
                    Stored::read(Some(text)),
                ))
            })
            .collect();
        annotations.retain(|key, _| Mark::ALL.iter().any(|mark| mark.key() == key));
        Self {
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            labels: metadata.labels,
            annotations,
            cordoned: spec.unschedulable,
            taints: spec.taints,
            ready: condition(&status.conditions, "Ready", "True").is_some(),
            deleting: metadata.deletion_timestamp.is_some(),
            boot_id: status.node_info.boot_id,
            os_image: status.node_info.os_image,
            kubelet_version: status.node_info.kubelet_version,
            kernel_version: status.node_info.kernel_version,
            provider_id: spec.provider_id,
            allocatable: status.allocatable,
            record,
            report,
            machine,
            machine_owner,
            maintenance,
            drain,
            done,
        }
    }
}
