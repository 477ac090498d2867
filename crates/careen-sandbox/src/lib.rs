//! A real Kubernetes control plane on loopback, with simulated nodes.
//!
//! etcd, `kube-apiserver`, `kube-controller-manager` and `kube-scheduler` run as plain processes:
//! no root and no container engine. Only what would need a machine is simulated: the kubelets and
//! a CSI attacher. A [`Sandbox`] leaves nothing behind, however the program that started it ends.
//! A [`StandingCluster`] has several members, and stays until it is dissolved. A [`Yard`] has real machines
//! instead, in namespaces, and needs root.
//!
//! This crate serves careen's demo, its `sim` provider, tests and benchmarks. Its Rust interface is not stable.

mod audit;
mod components;
mod control_plane;
mod enclosure;
mod error;
mod fleet;
mod kept;
mod machines;
mod pki;
mod programs;
mod referee;
pub mod rehearsal;
mod simulator;
mod standing;
mod web;

use std::path::{Path, PathBuf};

pub use audit::AuditEntry;
use careen_kube::{Client, ConnectOptions, RateLimit};
pub use error::{Error, Result};
pub use fleet::{
    App, NodeSpec, POOL_LABEL, apply, create_namespace, local_volume, resource_of, set_node_ready,
    wait_until_ready,
};
pub use kept::{Keeper, keep};
pub use machines::{Machine, Network, Yard, base_tree};
pub use pki::{Authority, Identity, signing_keys};
pub use programs::{Etcd, Lookup, Programs, Progress, architecture};
pub use referee::{AppVerdict, Referee, Verdict};
pub use simulator::{DRIVER, Delays, START_ANNOTATION, STOP_ANNOTATION};
pub use standing::{Member, StandingCluster};
pub use web::download;

use crate::{control_plane::ControlPlane, simulator::Simulator};

/// A running cluster. Dropping it ends its processes and removes its folder.
pub struct Sandbox {
    _simulator: Simulator,
    client: Client,
    programs: Programs,
    control_plane: ControlPlane,
}

/// etcd and an API server. Objects stay as they are put in, until [`animate`](Self::animate).
pub struct Foundation {
    client: Client,
    programs: Programs,
    control_plane: ControlPlane,
}

impl Foundation {
    pub async fn start(programs: Programs) -> Result<Self> {
        Self::start_after(programs, &|_, _| Ok(())).await
    }

    /// `fill` may write to etcd first. It gets the URL, and the folder that has `ca.crt`, `server.crt` and `server.key`.
    pub async fn start_after(programs: Programs, fill: control_plane::Fill<'_>) -> Result<Self> {
        let (control_plane, client) = ControlPlane::start(&programs, fill).await?;
        Ok(Self {
            client,
            programs,
            control_plane,
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// An administrator's, whose requests are not logged.
    pub fn kubeconfig(&self) -> PathBuf {
        self.control_plane.kubeconfig(control_plane::SIMULATOR)
    }

    /// Starts the controllers, the scheduler and the simulator.
    pub async fn animate(self, delays: Delays) -> Result<Sandbox> {
        let Self {
            client,
            programs,
            mut control_plane,
        } = self;
        control_plane.start_controllers(&programs, &client).await?;
        Ok(Sandbox {
            _simulator: Simulator::start(client.clone(), delays).await?,
            client,
            programs,
            control_plane,
        })
    }
}

impl Sandbox {
    /// Starts a cluster with no nodes. The simulator runs on the caller's Tokio runtime.
    pub async fn start(programs: Programs, delays: Delays) -> Result<Self> {
        Foundation::start(programs).await?.animate(delays).await
    }

    /// An administrator's kubeconfig. Requests made with it appear in [`audit_log`](Self::audit_log).
    pub fn kubeconfig(&self) -> PathBuf {
        self.control_plane.kubeconfig(control_plane::ADMIN)
    }

    /// The sandbox's own client: an administrator whose requests are not logged.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Another client like [`client`](Self::client), for use on another runtime.
    pub async fn new_client(&self) -> Result<Client> {
        connect(
            &self.control_plane.kubeconfig(control_plane::SIMULATOR),
            None,
        )
        .await
    }

    pub fn programs(&self) -> &Programs {
        &self.programs
    }

    /// Every request made with [`kubeconfig`](Self::kubeconfig) so far.
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        audit::read(&self.control_plane.audit_log())
    }

    /// Kills the API server, and starts it again on the same address once `outage` has run.
    pub async fn restart_api_server(&mut self, outage: impl Future<Output = ()>) -> Result<()> {
        self.control_plane
            .restart_api_server(&self.client, outage)
            .await
    }
}

async fn connect(kubeconfig: &Path, server: Option<String>) -> Result<Client> {
    let mut options = ConnectOptions::default();
    options.kubeconfig = Some(kubeconfig.to_owned());
    options.rate_limit = Some(RateLimit::parse(Some("1000"), Some("1000")));
    options.server = server;
    options.disable_compression = true;
    Ok(Client::connect(&options).await?)
}
