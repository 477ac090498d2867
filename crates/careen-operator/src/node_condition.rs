//! The conditions that the operator sets on Nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The `reason` that tells the operator's conditions from those of other tools.
pub(crate) const REASON: &str = "Careen";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum NodeCondition {
    MaintenancePlanned,
    DrainInProgress,
    Drained,
    MaintenanceInProgress,
}

impl NodeCondition {
    pub(crate) const ALL: [Self; 4] = [
        Self::MaintenancePlanned,
        Self::DrainInProgress,
        Self::Drained,
        Self::MaintenanceInProgress,
    ];
}

/// The conditions that are True, with their messages.
pub(crate) type NodeConditions = BTreeMap<NodeCondition, String>;
