//! What the reconciler asks of a provider.

use std::path::Path;

use async_trait::async_trait;
use careen_kube::Client;
use jiff::Timestamp;

use super::context::ClusterContext;
use crate::{
    error::{Error, Result},
    event::Observer,
    machine::{Machine, Placement},
    nodes::Nodes,
    spec::{Problem, Secret, Spec, Version},
};

/// What is known of a member of the control plane once it serves.
#[derive(Default)]
pub(crate) struct Provisioned {
    /// The URL of its own API server.
    pub(crate) api: Option<String>,
    pub(crate) certificates_expire: Option<Timestamp>,
}

pub(crate) struct EtcdMember {
    /// Its machine's name, or its address if it has none.
    pub(crate) name: String,
    pub(crate) trouble: Option<String>,
}

/// What a restore means for the programs that watch the API, whose caches are ahead of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watchers {
    /// They find their revision compacted, and list again by themselves.
    Relist,
    /// This etcd cannot raise its revision.
    NeedRestart,
}

/// Any call may be cut off at any instant and made again, so each continues from whatever it finds.
#[async_trait(?Send)]
pub(crate) trait Provider: Send + Sync {
    /// Returns the fields below `spec` that are set, but have no effect with this provider.
    fn only_records(&self, spec: &Spec) -> Vec<String>;

    /// Finds what it cannot do as asked, such as a version that is not available. This changes and
    /// downloads nothing.
    async fn review(&self, spec: &Spec) -> Vec<Problem>;

    /// Finds what is wrong with the hosts that a change would take.
    async fn check_hosts(&self, _: &ClusterContext) -> Vec<Problem> {
        Vec::new()
    }

    /// Names the machines whose hosts are gone for good.
    async fn lost(&self, _: &ClusterContext, _: &Nodes) -> Vec<String> {
        Vec::new()
    }

    async fn reaches(&self, _: &ClusterContext, _: &Machine) -> bool {
        true
    }

    /// Gets a version's binaries, and says which patch release they are.
    async fn fetch_binaries(
        &self,
        spec: &Spec,
        version: Version,
        observer: &Observer,
    ) -> Result<Version>;

    /// Makes or restarts what the machines share: keys, a network, and one address for the API.
    /// Returns an administrator's kubeconfig.
    async fn open(&self, context: &ClusterContext) -> Result<Secret>;

    /// Chooses a host that none of the cluster's other machines has.
    async fn place(&self, _: &ClusterContext, _: &Machine) -> Result<Option<Placement>> {
        Ok(None)
    }

    /// Makes a machine, and has it register its Node with [`Machine::node_settings`]. The first
    /// member of the control plane starts etcd, and later ones join it one at a time.
    async fn create(
        &self,
        context: &ClusterContext,
        api: &Client,
        machine: &Machine,
    ) -> Result<Provisioned>;

    /// Brings a machine whose node has drained to this version, and renews its certificates if it
    /// asks for that.
    async fn renew(&self, _: &ClusterContext, _: &Machine, _: Version) -> Result<Provisioned> {
        Err(needs_real_machines("an upgrade in place"))
    }

    /// Rewrites the running machines' configuration from the spec and the list of machines. Returns
    /// an error for each one that could not be reached.
    async fn refresh(&self, _: &ClusterContext) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// Installs the spec's network and storage drivers.
    async fn install_addons(&self, _: &ClusterContext) -> Result<()> {
        Ok(())
    }

    /// Brings etcd to the release that comes with this version, one member at a time.
    async fn upgrade_etcd(
        &self,
        _: &ClusterContext,
        _: &Client,
        _: Version,
        _say: &dyn Fn(String),
    ) -> Result<()> {
        Ok(())
    }

    /// Gives the nodes any binaries and images that they have lost, and proves that the pod network
    /// works.
    async fn check_nodes(&self, _: &ClusterContext, _: &Client) -> Result<()> {
        Ok(())
    }

    /// Ends a machine whose node has drained. A member leaves etcd first.
    async fn destroy(&self, context: &ClusterContext, machine: &Machine) -> Result<()>;

    /// Gets a path from a member's own API server. A load balancer only answers whether it serves.
    async fn ask(&self, context: &ClusterContext, machine: &Machine, path: &str) -> Result<String>;

    /// Lists the members that vote.
    async fn etcd_members(&self, context: &ClusterContext) -> Result<Vec<EtcdMember>>;

    async fn snapshot_etcd(&self, context: &ClusterContext, file: &Path) -> Result<()>;

    /// Has every member build a new data folder from this snapshot. The cluster does not change
    /// yet.
    async fn stage_restore(&self, _: &ClusterContext, _: &Path) -> Result<Watchers> {
        Err(needs_real_machines("a restore"))
    }

    /// Gives every member the cluster's keys, and the staged data in place of its own.
    async fn finish_restore(&self, _: &ClusterContext, _: Watchers) -> Result<()> {
        Err(needs_real_machines("a restore"))
    }

    /// Brings kube-proxy and CoreDNS to the version that the members run.
    async fn align_addons(&self, _: &ClusterContext, _: &Client) -> Result<()> {
        Ok(())
    }

    async fn load_images(&self, _: &ClusterContext, _: &Path) -> Result<()> {
        Err(needs_real_machines("loading images"))
    }

    /// Ends all machines without draining them, and removes what [`Self::open`] made.
    async fn close(&self, context: &ClusterContext) -> Result<()>;
}

pub(crate) fn needs_real_machines(what: &str) -> Error {
    Error::Unsupported(format!(
        "{what} needs real machines: a cluster of the provider local or ssh"
    ))
}
