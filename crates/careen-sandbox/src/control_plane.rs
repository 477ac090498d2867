//! Starts etcd, the API server, the controller manager and the scheduler.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use careen_bootstrap::{Authority, Binaries, ProcessGroup, free_ports};
use careen_kube::{Client, Resource};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use crate::{
    audit,
    client::connect,
    components::{self, API_SERVER, ETCD, MANAGER, SCHEDULER},
    error::{Error, Result},
};

pub(crate) const ADMIN: &str = "admin";
pub(crate) const SIMULATOR: &str = "simulator";
const CONTROLLERS: &str = "controllers";

/// Starting takes seconds; this is for the largest cluster, or a machine that is busy with much
/// else.
const START_LIMIT: Duration = Duration::from_secs(300);

pub(crate) type Fill<'a> = &'a (dyn Fn(&str, &Path) -> Result<()> + Sync);

pub(crate) struct ControlPlane {
    processes: ProcessGroup,
    api_server: Command,
}

impl ControlPlane {
    /// Starts etcd, calls `fill`, and then starts the API server.
    pub(crate) async fn start(binaries: &Binaries, fill: Fill<'_>) -> Result<(Self, Client)> {
        let mut tries = 0;
        loop {
            tries += 1;
            match Self::start_once(binaries, fill).await {
                // Another process can take a port between our choosing it and its use.
                Err(Error::Bootstrap(careen_bootstrap::Error::Process { log, .. }))
                    if log.contains("address already in use") && tries < 3 => {}
                result => return result,
            }
        }
    }

    async fn start_once(binaries: &Binaries, fill: Fill<'_>) -> Result<(Self, Client)> {
        let mut processes = ProcessGroup::new(&std::env::temp_dir())?;
        let [etcd_port, peer_port, port] = free_ports()?;
        let authority = Authority::new("careen sandbox")?;
        components::write_keys(&authority, &processes.path(""))?;
        for user in [ADMIN, SIMULATOR, CONTROLLERS] {
            let kubeconfig =
                authority.loopback_kubeconfig("sandbox", user, &components::url(port))?;
            processes.write(&format!("{user}.kubeconfig"), kubeconfig)?;
        }
        processes.write("audit-policy.json", audit::policy(ADMIN))?;
        processes.write("audit.log", "")?;

        let mut etcd = components::etcd(binaries, etcd_port, peer_port);
        etcd.args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8000000000",
        ]);
        etcd.arg(format!(
            "--initial-cluster=default={}",
            components::url(peer_port)
        ));
        processes.spawn(ETCD, &mut etcd)?;
        let mut api_server = components::api_server(binaries, etcd_port, port, "10.96.0.0/16");
        api_server.args([
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
        ]);
        let mut this = Self {
            processes,
            api_server,
        };
        let client = connect(&this.kubeconfig(SIMULATOR), None).await?;
        // An API server that finds no etcd backs off for seconds.
        this.wait_for(ETCD, async || {
            tokio::net::TcpStream::connect(("127.0.0.1", etcd_port))
                .await
                .is_ok()
        })
        .await?;
        fill(&components::url(etcd_port), &this.processes.path(""))?;
        this.start_api_server(&client).await?;
        Ok((this, client))
    }

    pub(crate) async fn start_controllers(
        &mut self,
        binaries: &Binaries,
        client: &Client,
    ) -> Result<()> {
        for name in [MANAGER, SCHEDULER] {
            let mut controller =
                components::controller(binaries, name, &format!("{CONTROLLERS}.kubeconfig"));
            self.processes
                .spawn(name, controller.arg("--leader-elect=false"))?;
        }
        let accounts = Resource::SERVICE_ACCOUNTS.in_namespace("default");
        self.wait_for(MANAGER, async || {
            client.get::<IgnoredAny>(&accounts, "default").await.is_ok()
        })
        .await
    }

    pub(crate) fn kubeconfig(&self, user: &str) -> PathBuf {
        self.processes.path(&format!("{user}.kubeconfig"))
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.processes.path("audit.log")
    }

    pub(crate) async fn restart_api_server(
        &mut self,
        client: &Client,
        outage: impl Future<Output = ()>,
    ) -> Result<()> {
        self.processes.kill(API_SERVER);
        outage.await;
        self.start_api_server(client).await
    }

    async fn start_api_server(&mut self, client: &Client) -> Result<()> {
        self.processes.spawn(API_SERVER, &mut self.api_server)?;
        self.wait_for(API_SERVER, async || client.is_ready().await)
            .await
    }

    async fn wait_for(&mut self, name: &str, ready: impl AsyncFn() -> bool) -> Result<()> {
        let start = Instant::now();
        while !ready().await {
            if !self.processes.any_running()? || start.elapsed() > START_LIMIT {
                return Err(self.processes.failure(name).into());
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
