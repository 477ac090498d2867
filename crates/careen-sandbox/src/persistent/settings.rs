//! What all members of a persistent cluster share.

use serde::{Deserialize, Serialize};

/// The administrator's kubeconfig, in the cluster's folder.
pub(super) const KUBECONFIG: &str = "admin.kubeconfig";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Settings {
    /// The supervisor relays connections from this port to a member that is ready.
    pub(super) port: u16,
    pub(super) pod_cidr: String,
    pub(super) service_cidr: String,
}
