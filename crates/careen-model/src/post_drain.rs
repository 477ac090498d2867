//! The PostDrain calls that are owed. They are on a Lease, because the Node may be gone by the time they are due.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Blocker, Cause, Fleet, Phase};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Debts {
    pub owed: Vec<Debt>,
}

/// Written before a plugin's PreDrain is sent, and removed once its PostDrain has succeeded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Debt {
    pub node: String,
    pub plugin: String,
    pub since: Timestamp,
    pub(crate) stage: DebtStage,
    /// `None` for a drain, whose node is out for as long as it is cordoned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stay: Option<StayInRoll>,
    /// Why the last PostDrain failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum DebtStage {
    /// PreDrain may have been sent.
    Preparing,
    Prepared,
    /// A drain has emptied the node. Pods on it now mean that it has been back in service since.
    Drained,
    /// PostDrain may have been sent.
    Releasing,
}

/// One place in the ledger. A node that is admitted again has another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StayInRoll {
    pub(crate) roll: String,
    pub(crate) admitted: Timestamp,
}

pub(crate) type DebtId = (String, String, Timestamp);

#[derive(PartialEq)]
pub(crate) enum Whereabouts {
    Out,
    /// The node seems to be open, but the cache of nodes may lag behind that of Leases.
    SeemsBack,
    Back,
}

impl Debt {
    pub(crate) fn id(&self) -> DebtId {
        (self.node.clone(), self.plugin.clone(), self.since)
    }

    pub fn roll(&self) -> Option<&str> {
        self.stay.as_ref().map(|stay| stay.roll.as_str())
    }

    /// Whether PostDrain should have been sent by now.
    pub fn is_due(&self, fleet: &Fleet) -> bool {
        self.stage == DebtStage::Releasing || self.whereabouts(fleet) != Whereabouts::Out
    }

    pub(crate) fn whereabouts(&self, fleet: &Fleet) -> Whereabouts {
        let node = fleet.node(&self.node);
        let Some(stay) = &self.stay else {
            return if node.is_some_and(|node| node.cordoned) {
                Whereabouts::Out
            } else {
                Whereabouts::SeemsBack
            };
        };
        let place = fleet
            .ledger()
            .get()
            .and_then(|ledger| ledger.out.get(&self.node));
        let place = place.filter(|place| place.roll == stay.roll && place.since == stay.admitted);
        // A successor of the same name is open from the start, and the place says when it is healthy.
        let node = node.filter(|node| place.is_none_or(|place| place.uid == node.uid));
        let record = node
            .and_then(|node| node.record.get())
            .filter(|record| record.roll.name == stay.roll);
        match (record.map(|record| record.phase), place) {
            (Some(Phase::Opened), _) | (None | Some(Phase::Failed | Phase::Abandoned), None) => {
                Whereabouts::Back
            }
            _ if node.is_some_and(|node| !node.cordoned) => Whereabouts::SeemsBack,
            _ => Whereabouts::Out,
        }
    }

    pub fn blocker(&self) -> Blocker {
        let (plugin, node, detail) = (self.plugin.clone(), self.node.clone(), self.failure.clone());
        Blocker {
            cause: Cause::PostDrainOwed {
                plugin,
                node,
                detail,
            },
            since: self.since,
        }
    }
}
