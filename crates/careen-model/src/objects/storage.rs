//! Claims, volumes and their attachments to nodes.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    node::HOSTNAME_LABEL,
    placement::{NodeSelector, Required},
};
use crate::{
    Key,
    meta::{Condition, Unread, Wire},
};

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<ClaimSpec, Unread>")]
pub struct Claim {
    pub key: Key,
    pub volume: Option<String>,
    /// Pods on two nodes can mount it at once.
    pub shareable: bool,
    /// It belongs to a pod, and is deleted with it.
    pub is_ephemeral: bool,
    /// The node that its volume was provisioned for.
    pub selected_node: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: Option<String>,
    access_modes: Vec<String>,
}

impl From<Wire<ClaimSpec, Unread>> for Claim {
    fn from(Wire { metadata, spec, .. }: Wire<ClaimSpec, Unread>) -> Self {
        let has = |wanted: &str| spec.access_modes.iter().any(|mode| mode == wanted);
        let shareable =
            has("ReadWriteMany") || (has("ReadOnlyMany") && spec.access_modes.len() == 1);
        Self {
            key: metadata.key(),
            volume: spec.volume_name,
            shareable,
            is_ephemeral: metadata
                .owner_references
                .iter()
                .any(|owner| owner.controller && owner.kind == "Pod"),
            selected_node: metadata
                .annotations
                .get("volume.kubernetes.io/selected-node")
                .cloned(),
        }
    }
}

/// A PersistentVolume.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<VolumeSpec, Unread>")]
pub struct Volume {
    pub name: String,
    /// The nodes that can reach it.
    pub topology: Option<NodeSelector>,
    /// It is a `local` or `hostPath` volume.
    pub is_on_host: bool,
}

impl Volume {
    /// The values that its node affinity requires. Where one is a node's name, the volume is of that node alone,
    /// whatever the label: drivers of local storage each have their own.
    pub(crate) fn required_values(&self) -> impl Iterator<Item = &String> {
        self.topology
            .iter()
            .flat_map(NodeSelector::required_values)
            .map(|(_, value)| value)
    }

    /// It is on some node's disk, and does not name that node.
    pub(crate) fn is_on_unnamed_host(&self) -> bool {
        let mut keys = self
            .topology
            .iter()
            .flat_map(NodeSelector::required_values)
            .map(|(key, _)| key);
        self.is_on_host && !keys.any(|key| key == HOSTNAME_LABEL)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    node_affinity: Required<Option<NodeSelector>>,
    local: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
}

impl From<Wire<VolumeSpec, Unread>> for Volume {
    fn from(Wire { metadata, spec, .. }: Wire<VolumeSpec, Unread>) -> Self {
        Self {
            name: metadata.name,
            topology: spec.node_affinity.required,
            is_on_host: spec.local.is_some() || spec.host_path.is_some(),
        }
    }
}

/// A VolumeAttachment. It is deleted only once the volume has detached.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<AttachmentSpec, AttachmentStatus>")]
pub struct Attachment {
    pub name: String,
    pub node: String,
    /// `None` for an inline volume.
    pub volume: Option<String>,
    pub driver: String,
    pub detach_error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    attacher: String,
    node_name: String,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentStatus {
    detach_error: Option<Condition>,
}

impl From<Wire<AttachmentSpec, AttachmentStatus>> for Attachment {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire<AttachmentSpec, AttachmentStatus>,
    ) -> Self {
        Self {
            name: metadata.name,
            node: spec.node_name,
            volume: spec.source.persistent_volume_name,
            driver: spec.attacher,
            detach_error: status.detach_error.map(|error| error.message),
        }
    }
}
