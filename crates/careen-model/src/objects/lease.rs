use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::meta::{Unread, Wire};
use crate::{
    Debts, Halt,
    record::{Ledger, RollRecord, Stored},
    units::after,
};

/// One of careen's own Leases: a roll, the ledger that all rolls share, or the debts to drain plugins.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Unread>")]
pub struct Lease {
    pub name: String,
    /// Empty for one that does not exist yet.
    pub version: String,
    pub holder: Option<String>,
    pub renewed: Timestamp,
    pub roll: Stored<RollRecord>,
    pub ledger: Stored<Ledger>,
    pub debts: Stored<Debts>,
}

const ROLL_PREFIX: &str = "careen-roll-";
const ROLL_RECORD: &str = "careen.dev/roll";
const LEDGER_RECORD: &str = "careen.dev/admission";
const DEBTS_RECORD: &str = "careen.dev/plugins";

impl Lease {
    /// Every Lease of careen's has this label.
    pub const LABEL: &str = "careen.dev/record";
    pub const LEDGER: &str = "careen-admission";
    pub const PLUGINS: &str = "careen-plugins";
    pub(crate) const RENEWAL: Duration = Duration::from_secs(5);
    /// A holder that has not renewed for this long sends nothing more, and may be replaced.
    pub(crate) const DURATION: Duration = Duration::from_secs(15);
    /// A Lease this old by the clock has expired whatever the skew. A younger one is watched instead.
    pub(crate) const BEYOND_SKEW: Duration = Duration::from_secs(5 * 60);

    pub fn name_for(roll: &str) -> String {
        format!("{ROLL_PREFIX}{roll}")
    }

    pub fn roll_name(&self) -> Option<&str> {
        self.name.strip_prefix(ROLL_PREFIX)
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        self.holder.is_some() && now < after(self.renewed, Self::DURATION)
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

    /// The ledger with a roll's place for this node given up, if it has one.
    pub fn without_place(mut self, roll: &str, node: &str) -> Option<Self> {
        self.ledger
            .get_mut()?
            .out
            .remove(node)
            .filter(|place| place.roll == roll)
            .map(|_| self)
    }

    /// The object to create, or a merge patch that applies only to this version.
    pub fn manifest(&self) -> Value {
        let (key, record) = match (self.roll.write(), self.debts.write()) {
            (Some(record), _) => (ROLL_RECORD, Some(record)),
            (_, Some(record)) => (DEBTS_RECORD, Some(record)),
            _ => (LEDGER_RECORD, self.ledger.write()),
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
            ledger: Stored::read(metadata.annotations.get(LEDGER_RECORD)),
            debts: Stored::read(metadata.annotations.get(DEBTS_RECORD)),
            name: metadata.name,
            version: metadata.resource_version,
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            renewed: spec.renew_time.unwrap_or_default(),
        }
    }
}
