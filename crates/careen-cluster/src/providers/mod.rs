//! Providers supply machines. What to make, in which order, and when a node may go is the reconciler's business.

mod sim;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use careen_kube::Client;

use self::sim::Sim;
use crate::{
    Cluster, Draft, Problem, ProviderName, Result, Secret, Spec, clusters::Observer, record::Machine, spec::Version,
};

/// One cluster, as a provider sees it.
pub(crate) struct Site {
    pub(crate) cluster: Cluster,
    /// For whatever the provider keeps on this machine. It is deleted with the cluster.
    pub(crate) folder: PathBuf,
}

pub(crate) struct EtcdMember {
    /// Its machine's name, or its address if it has none.
    pub(crate) name: String,
    pub(crate) trouble: Option<String>,
}

/// Any call may be cut off at any instant and made again, so each goes on from whatever it finds.
#[async_trait(?Send)]
pub(crate) trait Provider: Send + Sync {
    /// The fields below `spec` that are set but have no effect here.
    fn only_records(&self, spec: &Spec) -> Vec<String>;

    /// What it cannot do as asked, such as a version that is not to be had. This changes and downloads nothing.
    async fn review(&self, spec: &Spec) -> Vec<Problem>;

    /// Gets a version's programs, and says which patch release they are.
    async fn obtain(&self, version: Version, observer: &Observer) -> Result<Version>;

    /// Makes or wakes what the machines share: keys, a network, one address for the API. Returns an administrator's kubeconfig.
    async fn open(&self, site: &Site) -> Result<Secret>;

    /// Makes a machine and has it register its Node with [`Machine::marks`]. The first member of the control plane
    /// founds etcd, and later ones join it, one at a time. For a member, it returns the URL of its own API server.
    async fn create(&self, site: &Site, api: &Client, machine: &Machine) -> Result<Option<String>>;

    /// Ends a machine whose node has drained. A member leaves etcd first.
    async fn destroy(&self, site: &Site, machine: &Machine) -> Result<()>;

    /// The members that vote.
    async fn etcd_members(&self, site: &Site) -> Result<Vec<EtcdMember>>;

    async fn snapshot_etcd(&self, site: &Site, file: &Path) -> Result<()>;

    /// Ends all machines, with no regard for the cluster, and what [`Self::open`] made.
    async fn close(&self, site: &Site, machines: &[Machine]) -> Result<()>;
}

pub struct Providers {
    sim: Sim,
}

impl Providers {
    /// `keeper` with its `arguments` must call [`careen_sandbox::keep`] on the folder that follows them.
    pub fn new(keeper: PathBuf, arguments: Vec<OsString>) -> Self {
        Self { sim: Sim { keeper, arguments } }
    }

    /// `None` for a cluster whose machines are not careen's.
    pub(crate) fn of(&self, spec: &Spec) -> Option<&dyn Provider> {
        match spec.provider {
            ProviderName::Sim => Some(&self.sim),
            ProviderName::Imported => None,
        }
    }

    /// Adds what the spec's provider has against it.
    pub async fn review(&self, draft: &mut Draft) {
        let spec = &draft.cluster.spec;
        if let Some(provider) = self.of(spec).filter(|_| draft.is_sound("spec.provider") && !spec.version.is_missing())
        {
            let problems = provider.review(spec).await;
            draft.add(problems);
        }
    }
}
