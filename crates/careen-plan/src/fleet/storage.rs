use serde::Deserialize;

use super::{
    meta::{Condition, Key, Unread, Wire},
    placement::{NodeSelector, Required},
};

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<ClaimSpec, Unread>")]
pub struct Claim {
    pub(crate) key: Key,
    pub(crate) volume: Option<String>,
    /// Pods on two nodes can mount it at once.
    pub(crate) shareable: bool,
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
        let shareable = has("ReadWriteMany") || (has("ReadOnlyMany") && spec.access_modes.len() == 1);
        Self { key: metadata.key(), volume: spec.volume_name, shareable }
    }
}

/// A PersistentVolume.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<VolumeSpec, Unread>")]
pub struct Volume {
    pub(crate) name: String,
    /// The nodes that can reach it.
    pub(crate) topology: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    node_affinity: Required<Option<NodeSelector>>,
}

impl From<Wire<VolumeSpec, Unread>> for Volume {
    fn from(Wire { metadata, spec, .. }: Wire<VolumeSpec, Unread>) -> Self {
        Self { name: metadata.name, topology: spec.node_affinity.required }
    }
}

/// A VolumeAttachment. It is deleted only once the volume has detached.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<AttachmentSpec, AttachmentStatus>")]
pub struct Attachment {
    pub(crate) name: String,
    pub(crate) node: String,
    /// `None` for an inline volume.
    pub(crate) volume: Option<String>,
    pub(crate) driver: String,
    pub(crate) detach_error: Option<String>,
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
    fn from(Wire { metadata, spec, status }: Wire<AttachmentSpec, AttachmentStatus>) -> Self {
        Self {
            name: metadata.name,
            node: spec.node_name,
            volume: spec.source.persistent_volume_name,
            driver: spec.attacher,
            detach_error: status.detach_error.map(|error| error.message),
        }
    }
}
