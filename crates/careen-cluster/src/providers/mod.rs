//! Providers supply machines. What to make, in which order, and when a node may go is the reconciler's business.

mod kubeadm;
mod local;
mod sim;
mod site;
mod ssh;

use std::path::Path;

use async_trait::async_trait;
use careen_kube::Client;
use careen_sandbox::{Keeper, Lookup, Programs};
use jiff::Timestamp;

use self::{kubeadm::Kubeadm, local::Local, sim::Sim, ssh::Ssh};
pub(crate) use self::{kubeadm::keys, site::Site};
use crate::{
    Draft, Error, Event, Problem, ProviderName, Result, Secret, Spec,
    clusters::Observer,
    error::Doing,
    nodes::Nodes,
    record::{Machine, Place},
    spec::Version,
};

/// What is known of a member of the control plane once it serves.
#[derive(Default)]
pub(crate) struct Made {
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

/// Any call may be cut off at any instant and made again, so each goes on from whatever it finds.
#[async_trait(?Send)]
pub(crate) trait Provider: Send + Sync {
    /// The fields below `spec` that are set but have no effect here.
    fn only_records(&self, spec: &Spec) -> Vec<String>;

    /// What it cannot do as asked, such as a version that is not to be had. This changes and downloads nothing.
    async fn review(&self, spec: &Spec) -> Vec<Problem>;

    /// What is wrong with the hosts that a change would take.
    async fn survey(&self, _: &Site) -> Vec<Problem> {
        Vec::new()
    }

    /// The machines whose hosts are gone for good.
    async fn lost(&self, _: &Site, _: &Nodes) -> Vec<String> {
        Vec::new()
    }

    async fn reaches(&self, _: &Site, _: &Machine) -> bool {
        true
    }

    /// Gets a version's programs, and says which patch release they are.
    async fn obtain(&self, spec: &Spec, version: Version, observer: &Observer) -> Result<Version>;

    /// Makes or wakes what the machines share: keys, a network, one address for the API. Returns an administrator's kubeconfig.
    async fn open(&self, site: &Site) -> Result<Secret>;

    /// Chooses a host for a machine, which none of the site's others has.
    async fn place(&self, _: &Site, _: &Machine) -> Result<Option<Place>> {
        Ok(None)
    }

    /// Makes a machine and has it register its Node with [`Machine::marks`]. The first member of the control plane
    /// founds etcd, and later ones join it, one at a time.
    async fn create(&self, site: &Site, api: &Client, machine: &Machine) -> Result<Made>;

    /// Brings a machine whose node has drained to this version, and renews its certificates if it asks for that.
    async fn renew(&self, _: &Site, _: &Machine, _: Version) -> Result<Made> {
        Err(only_real("an upgrade in place"))
    }

    /// Tells the running machines of the spec, and of each other. Returns why some could not be reached.
    async fn refresh(&self, _: &Site) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// Installs the spec's network and storage drivers.
    async fn furnish(&self, _: &Site) -> Result<()> {
        Ok(())
    }

    /// Brings etcd to the release that comes with this version, one member at a time.
    async fn upgrade_etcd(
        &self,
        _: &Site,
        _: &Client,
        _: Version,
        _say: &dyn Fn(String),
    ) -> Result<()> {
        Ok(())
    }

    /// Gives the nodes any programs and images that they have lost, and proves that the pod network works.
    async fn check_nodes(&self, _: &Site, _: &Client) -> Result<()> {
        Ok(())
    }

    /// Ends a machine whose node has drained. A member leaves etcd first.
    async fn destroy(&self, site: &Site, machine: &Machine) -> Result<()>;

    /// Gets a path from a member's own API server. A load balancer only answers whether it serves.
    async fn ask(&self, site: &Site, machine: &Machine, path: &str) -> Result<String>;

    /// The members that vote.
    async fn etcd_members(&self, site: &Site) -> Result<Vec<EtcdMember>>;

    async fn snapshot_etcd(&self, site: &Site, file: &Path) -> Result<()>;

    /// Has every member make new data of this snapshot. The cluster does not change.
    async fn stage_restore(&self, _: &Site, _: &Path) -> Result<Watchers> {
        Err(only_real("a restore"))
    }

    /// Gives every member the site's keys, and the staged data in place of its own.
    async fn finish_restore(&self, _: &Site, _: Watchers) -> Result<()> {
        Err(only_real("a restore"))
    }

    /// Brings kube-proxy and CoreDNS to the version that the members run.
    async fn align_addons(&self, _: &Site, _: &Client) -> Result<()> {
        Ok(())
    }

    async fn load_images(&self, _: &Site, _: &Path) -> Result<()> {
        Err(only_real("loading images"))
    }

    /// Ends all machines, with no regard for the cluster, and what [`Self::open`] made.
    async fn close(&self, site: &Site) -> Result<()>;
}

pub(crate) fn only_real(what: &str) -> Error {
    Error::Unsupported(format!(
        "{what} needs real machines: a cluster of the provider local or ssh"
    ))
}

async fn unobtainable(lookup: &Lookup) -> Option<Problem> {
    let error = lookup.check().await.err()?;
    Some(Problem::at(
        "spec.version",
        error
            .to_string()
            .replace(":\n  ", ": ")
            .replace("\n  ", "; "),
    ))
}

async fn fetch(lookup: &Lookup, observer: &Observer) -> Result<Version> {
    let observer = observer.clone();
    let reported = Programs::find(lookup, move |at| observer(Event::Fetching(at)))
        .await?
        .version()?;
    Version::reported(&reported)
        .ok_or(format!("it says {reported:?}"))
        .doing("tell kube-apiserver's version")
}

pub struct Providers {
    sim: Sim,
    local: Kubeadm<Local>,
    ssh: Kubeadm<Ssh>,
}

impl Providers {
    pub fn new(keeper: Keeper) -> Self {
        Self {
            sim: Sim {
                keeper: keeper.clone(),
            },
            local: Kubeadm(Local { keeper }),
            ssh: Kubeadm(Ssh),
        }
    }

    /// `None` for a cluster whose machines are not careen's.
    pub(crate) fn of(&self, spec: &Spec) -> Option<&dyn Provider> {
        match spec.provider {
            ProviderName::Sim => Some(&self.sim),
            ProviderName::Local => Some(&self.local),
            ProviderName::Ssh => Some(&self.ssh),
            ProviderName::Imported => None,
        }
    }

    /// Adds what the spec's provider has against it.
    pub async fn review(&self, draft: &mut Draft) {
        let spec = &draft.cluster.spec;
        if let Some(provider) = self
            .of(spec)
            .filter(|_| draft.is_sound("spec.provider") && !spec.version.is_missing())
        {
            let problems = provider.review(spec).await;
            draft.add(problems);
        }
    }
}
