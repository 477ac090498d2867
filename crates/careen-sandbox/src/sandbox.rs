//! A cluster that lasts for as long as its owner keeps it.

use std::path::PathBuf;

use careen_bootstrap::Binaries;
use careen_kube::Client;

use crate::{
    audit::{self, AuditEntry},
    client::connect,
    control_plane::{self, ControlPlane},
    error::Result,
    simulator::{Delays, Simulator},
};

/// A running cluster. Dropping it ends its processes and removes its folder.
pub struct Sandbox {
    _simulator: Simulator,
    client: Client,
    binaries: Binaries,
    control_plane: ControlPlane,
}

/// etcd and an API server alone. Objects stay as they are put in, until
/// [`start_controllers`](Self::start_controllers).
pub struct ApiServer {
    client: Client,
    binaries: Binaries,
    control_plane: ControlPlane,
}

impl ApiServer {
    pub async fn start(binaries: Binaries) -> Result<Self> {
        Self::start_after(binaries, &|_, _| Ok(())).await
    }

    /// `fill` may write to etcd first. It gets the URL, and the folder that has `ca.crt`,
    /// `server.crt` and `server.key`.
    pub async fn start_after(binaries: Binaries, fill: control_plane::Fill<'_>) -> Result<Self> {
        let (control_plane, client) = ControlPlane::start(&binaries, fill).await?;
        Ok(Self {
            client,
            binaries,
            control_plane,
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Returns the kubeconfig of an administrator whose requests are not logged.
    pub fn kubeconfig(&self) -> PathBuf {
        self.control_plane.kubeconfig(control_plane::SIMULATOR)
    }

    /// Starts the controllers, the scheduler and the simulator.
    pub async fn start_controllers(self, delays: Delays) -> Result<Sandbox> {
        let Self {
            client,
            binaries,
            mut control_plane,
        } = self;
        control_plane.start_controllers(&binaries, &client).await?;
        Ok(Sandbox {
            _simulator: Simulator::start(client.clone(), delays).await?,
            client,
            binaries,
            control_plane,
        })
    }
}

impl Sandbox {
    /// Starts a cluster with no nodes. The simulator runs on the caller's Tokio runtime.
    pub async fn start(binaries: Binaries, delays: Delays) -> Result<Self> {
        ApiServer::start(binaries)
            .await?
            .start_controllers(delays)
            .await
    }

    /// An administrator's kubeconfig. Requests made with it appear in
    /// [`audit_log`](Self::audit_log).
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

    pub fn binaries(&self) -> &Binaries {
        &self.binaries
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
