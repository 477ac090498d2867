//! How well a cluster is, in one word.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    /// It has no control plane yet.
    #[default]
    Unknown,
    Ok,
    /// A worker is not Ready, or `capiConfig` names no provider repository.
    Warning,
    /// A member of the control plane is unwell.
    Degraded,
    /// The API does not answer.
    Critical,
}
