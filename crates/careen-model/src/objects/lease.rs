//! careen's own Leases.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pod::Pod;
use crate::{
    Halt, PendingPostDrains, RollRecord, SlotTable, Stored, after,
    meta::{Unread, Wire},
};

/// It holds one of three records: a roll, the slot table that all rolls share, or the PostDrain
/// calls that are pending.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Unread>")]
pub struct Lease {
    pub name: String,
    /// Empty for one that does not exist yet.
    pub version: String,
    pub holder: Option<String>,
    pub renewed: Timestamp,
    pub roll: Stored<RollRecord>,
    pub slot_table: Stored<SlotTable>,
    pub pending_post_drains: Stored<PendingPostDrains>,
}

const ROLL_PREFIX: &str = "careen-roll-";
const ROLL_RECORD: &str = "careen.dev/roll";
const SLOT_TABLE_RECORD: &str = "careen.dev/admission";
const POST_DRAINS_RECORD: &str = "careen.dev/plugins";

impl Lease {
    /// Every Lease of careen's has this label.
    pub const LABEL: &str = "careen.dev/record";
    pub const SLOT_TABLE: &str = "careen-admission";
    pub const PLUGINS: &str = "careen-plugins";
    pub const RENEWAL: Duration = Duration::from_secs(5);
    /// A holder that has not renewed for this long sends nothing more, and may be replaced.
    pub const DURATION: Duration = Duration::from_secs(15);
    /// A Lease that is this old by our clock has expired, however far the holder's clock is off.
    /// For a younger one, we wait and see whether it is renewed.
    pub const BEYOND_SKEW: Duration = Duration::from_secs(5 * 60);

    pub fn name_for(roll: &str) -> String {
        format!("{ROLL_PREFIX}{roll}")
    }

    pub fn roll_name(&self) -> Option<&str> {
        self.name.strip_prefix(ROLL_PREFIX)
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        self.holder.is_some() && now < after(self.renewed, Self::DURATION)
    }

    /// For an app's own Lease. Leader election goes by the host name, which is the pod's name, and
    /// often adds a suffix, as in `web-7f5df8d4f8-ww2pd_5e1c…`.
    pub fn is_held_by(&self, pod: &Pod) -> bool {
        let holder = self.holder.as_deref().unwrap_or_default();
        let suffix = holder.strip_prefix(pod.key.name.as_str());
        suffix.is_some_and(|suffix| !suffix.starts_with(|c: char| c.is_ascii_alphanumeric()))
    }

    pub fn readable_roll(&self) -> Result<&RollRecord, Halt> {
        let unreadable = |detail: &str| {
            Err(Halt::Unreadable {
                lease: self.name.clone(),
                detail: detail.to_owned(),
            })
        };
        match &self.roll {
            Stored::Valid(record) => Ok(record),
            Stored::Unreadable(detail) => unreadable(detail),
            Stored::Absent => unreadable("it holds no record"),
        }
    }

    /// The slot table without this roll's slot for the node. `None` if there is no such slot.
    pub fn without_slot(mut self, roll: &str, node: &str) -> Option<Self> {
        let removed = self.slot_table.get_mut()?.out.remove(node)?;
        (removed.roll == roll).then_some(self)
    }

    /// The object to create, or a merge patch that applies only to this version.
    pub fn manifest(&self) -> Value {
        let (key, record) = match (self.roll.write(), self.pending_post_drains.write()) {
            (Some(record), _) => (ROLL_RECORD, Some(record)),
            (_, Some(record)) => (POST_DRAINS_RECORD, Some(record)),
            _ => (SLOT_TABLE_RECORD, self.slot_table.write_table()),
        };
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.name,
                "resourceVersion": self.version,
                "labels": { Self::LABEL: "true" },
                "annotations": { key: record },
            },
            "spec": {
                "holderIdentity": self.holder,
                "leaseDurationSeconds": Self::DURATION.as_secs(),
                "renewTime": self.holder.as_ref().map(|_| format!("{:.6}", self.renewed)),
            },
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: Option<String>,
    renew_time: Option<Timestamp>,
}

impl From<Wire<Spec, Unread>> for Lease {
    fn from(Wire { metadata, spec, .. }: Wire<Spec, Unread>) -> Self {
        Self {
            roll: Stored::read(metadata.annotations.get(ROLL_RECORD)),
            slot_table: Stored::read_table(metadata.annotations.get(SLOT_TABLE_RECORD)),
            pending_post_drains: Stored::read(metadata.annotations.get(POST_DRAINS_RECORD)),
            name: metadata.name,
            version: metadata.resource_version,
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            renewed: spec.renew_time.unwrap_or_default(),
        }
    }
}
