//! The few fields that the simulator and the referee read. They share nothing with careen's own
//! model.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub(crate) struct Object<Spec, Status> {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    pub(crate) status: Option<Status>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    pub(crate) owner_references: Vec<Owner>,
    pub(crate) finalizers: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Owner {
    pub(crate) kind: String,
}

pub(crate) type Node = Object<NodeSpec, Conditions>;
pub(crate) type Pod = Object<PodSpec, Conditions>;
pub(crate) type Claim = Object<ClaimSpec, Conditions>;
pub(crate) type Volume = Object<VolumeSpec, Conditions>;
pub(crate) type Attachment = Object<AttachmentSpec, AttachmentStatus>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Conditions {
    pub(crate) phase: String,
    conditions: Vec<Condition>,
    /// Only a Node has this field.
    node_info: NodeInfo,
    /// Only a Pod has this field.
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: u32,
}

impl Node {
    pub(crate) fn boot_id(&self) -> Option<&str> {
        self.status
            .as_ref()
            .map(|status| status.node_info.boot_id.as_str())
    }
}

impl Pod {
    pub(crate) fn restarts(&self) -> u32 {
        self.status
            .iter()
            .flat_map(|status| &status.container_statuses)
            .map(|it| it.restart_count)
            .max()
            .unwrap_or(0)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Timestamp>,
    reason: Option<String>,
}

impl<Spec> Object<Spec, Conditions> {
    pub(crate) fn is_ready(&self) -> bool {
        self.holding("Ready").is_some()
    }

    pub(crate) fn is_marked_unready(&self) -> bool {
        self.status
            .iter()
            .flat_map(|status| &status.conditions)
            .any(|condition| condition.reason.as_deref() == Some("Draining"))
    }

    pub(crate) fn scheduled(&self) -> Option<Timestamp> {
        self.holding("PodScheduled")?.last_transition_time
    }

    fn holding(&self, kind: &str) -> Option<&Condition> {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.find(|condition| condition.r#type == kind && condition.status == "True")
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct NodeSpec {
    #[serde(default)]
    pub(crate) unschedulable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub(crate) node_name: String,
    pub(crate) containers: Vec<Container>,
    volumes: Vec<PodVolume>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Container {
    pub(crate) name: String,
}

impl PodSpec {
    pub(crate) fn claims(&self) -> impl Iterator<Item = &str> {
        self.volumes
            .iter()
            .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    #[serde(default)]
    pub(crate) volume_name: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct VolumeSpec {
    pub(crate) csi: Option<serde::de::IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AttachmentSpec {
    pub(crate) node_name: String,
    pub(crate) source: AttachmentSource,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AttachmentSource {
    #[serde(default)]
    pub(crate) persistent_volume_name: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct AttachmentStatus {
    attached: bool,
}

impl Attachment {
    pub(crate) fn is_attached(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.attached)
    }
}
