//! Starts etcd, the API server, the controller manager and the scheduler.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use careen_kube::{Client, Resource};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use crate::{
    Authority, Error, Programs, Result, audit,
    components::{self, API_SERVER, ETCD, MANAGER, SCHEDULER, free_ports},
    enclosure::Enclosure,
};

pub(crate) const ADMIN: &str = "admin";
pub(crate) const SIMULATOR: &str = "simulator";
const CONTROLLERS: &str = "controllers";

/// Starting takes seconds; this is for the largest cluster, or a machine that is busy with much else.
const START_LIMIT: Duration = Duration::from_secs(300);

pub(crate) type Fill<'a> = &'a (dyn Fn(&str, &Path) -> Result<()> + Sync);

pub(crate) struct ControlPlane {
    enclosure: Enclosure,
    api_server: Command,
}

impl ControlPlane {
    /// etcd, and after `fill` the API server.
    pub(crate) async fn start(programs: &Programs, fill: Fill<'_>) -> Result<(Self, Client)> {
        let mut tries = 0;
        loop {
            tries += 1;
            match Self::start_once(programs, fill).await {
                // Another process can take a port between our choosing it and its use.
                Err(Error::Program { log, .. })
                    if log.contains("address already in use") && tries < 3 => {}
                result => return result,
            }
        }
    }

    async fn start_once(programs: &Programs, fill: Fill<'_>) -> Result<(Self, Client)> {
        let mut enclosure = Enclosure::new(&std::env::temp_dir())?;
        let [etcd_port, peer_port, port] = free_ports()?;
        let authority = Authority::new("careen sandbox")?;
        authority.equip(&enclosure.path(""))?;
        for user in [ADMIN, SIMULATOR, CONTROLLERS] {
            enclosure.write(
                &format!("{user}.kubeconfig"),
                authority.kubeconfig("sandbox", user, &components::url(port))?,
            )?;
        }
        enclosure.write("audit-policy.json", audit::policy())?;
        enclosure.write("audit.log", "")?;

        let mut etcd = components::etcd(programs, etcd_port, peer_port);
        etcd.args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8000000000",
        ]);
        enclosure.spawn(
            ETCD,
            etcd.arg(format!(
                "--initial-cluster=default={}",
                components::url(peer_port)
            )),
        )?;
        let mut api_server = components::api_server(programs, etcd_port, port, "10.96.0.0/16");
        api_server.args([
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
        ]);
        let mut this = Self {
            enclosure,
            api_server,
        };
        let client = crate::connect(&this.kubeconfig(SIMULATOR), None).await?;
        // An API server that finds no etcd backs off for seconds.
        this.wait_for(ETCD, async || {
            tokio::net::TcpStream::connect(("127.0.0.1", etcd_port))
                .await
                .is_ok()
        })
        .await?;
        fill(&components::url(etcd_port), &this.enclosure.path(""))?;
        this.start_api_server(&client).await?;
        Ok((this, client))
    }

    pub(crate) async fn start_controllers(
        &mut self,
        programs: &Programs,
        client: &Client,
    ) -> Result<()> {
        for name in [MANAGER, SCHEDULER] {
            let mut controller =
                components::controller(programs, name, &format!("{CONTROLLERS}.kubeconfig"));
            self.enclosure
                .spawn(name, controller.arg("--leader-elect=false"))?;
        }
        let accounts = Resource::SERVICE_ACCOUNTS.in_namespace("default");
        self.wait_for(MANAGER, async || {
            client.get::<IgnoredAny>(&accounts, "default").await.is_ok()
        })
        .await
    }

    pub(crate) fn kubeconfig(&self, user: &str) -> PathBuf {
        self.enclosure.path(&format!("{user}.kubeconfig"))
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.enclosure.path("audit.log")
    }

    pub(crate) async fn restart_api_server(
        &mut self,
        client: &Client,
        outage: impl Future<Output = ()>,
    ) -> Result<()> {
        self.enclosure.kill(API_SERVER);
        outage.await;
        self.start_api_server(client).await
    }

    async fn start_api_server(&mut self, client: &Client) -> Result<()> {
        self.enclosure.spawn(API_SERVER, &mut self.api_server)?;
        self.wait_for(API_SERVER, async || client.is_ready().await)
            .await
    }

    async fn wait_for(&mut self, program: &str, ready: impl AsyncFn() -> bool) -> Result<()> {
        let start = Instant::now();
        while !ready().await {
            if !self.enclosure.any_running()? || start.elapsed() > START_LIMIT {
                return Err(self.enclosure.failure(program));
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
