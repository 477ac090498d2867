use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use careen_cluster::Clusters;
use careen_executor::{PluginSetup, Webhook};
use careen_kube::Client;
use careen_model::Reboot;

/// How often controllers look at the caches and the clock. That sends no request.
pub(crate) const TICK: Duration = Duration::from_millis(250);

pub struct Settings {
    /// The namespace of Jobs, Clusters and their Secrets.
    pub namespace: String,
    pub state_namespace: String,
    pub listen: SocketAddr,
    /// The node that this process runs on, if it is a pod.
    pub node: Option<String>,
    pub plugins: PluginSetup,
    /// The cluster that has Cluster API's Machines.
    pub management: Client,
    /// Shell commands, by the name that a spec gives. A spec cannot hold a command itself, because
    /// that would run with the operator's rights.
    pub gates: BTreeMap<String, String>,
    pub reboot: Reboot,
    pub allows_jobs: bool,
    /// `None` leaves Cluster objects alone.
    pub clusters: Option<Clusters>,
    pub webhook: Option<Webhook>,
    /// The name by which notifications call this cluster.
    pub cluster_name: String,
    /// How long a blocker lasts before a notification is sent about it.
    pub notify_after: Duration,
    /// For tests: a file with the time that policies go by.
    pub clock: Option<PathBuf>,
}
