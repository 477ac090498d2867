//! Starts etcd, the API server, the controller manager and the scheduler.

use std::{
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use careen_kube::{Client, Resource};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use crate::{Error, Programs, Result, audit, enclosure::Enclosure, error::Doing, pki::Authority};

pub(crate) const ADMIN: &str = "admin";
pub(crate) const SIMULATOR: &str = "simulator";
const CONTROLLERS: &str = "controllers";
const API_SERVER: &str = "kube-apiserver";

/// Starting takes seconds; this is for a machine that is busy with much else.
const START_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct ControlPlane {
    enclosure: Enclosure,
    api_server: Command,
}

impl ControlPlane {
    pub(crate) async fn start(programs: &Programs) -> Result<(Self, Client)> {
        let mut tries = 0;
        loop {
            tries += 1;
            match Self::start_once(programs).await {
                // Another process can take a port between our choosing it and its use.
                Err(Error::Program { log, .. }) if log.contains("address already in use") && tries < 3 => {}
                result => return result,
            }
        }
    }

    async fn start_once(programs: &Programs) -> Result<(Self, Client)> {
        let mut enclosure = Enclosure::new(&std::env::temp_dir())?;
        let [etcd_port, peer_port, port] = free_ports()?;
        let authority = Authority::create(&enclosure)?;
        for user in [ADMIN, SIMULATOR, CONTROLLERS] {
            enclosure.write(&format!("{user}.kubeconfig"), authority.kubeconfig(user, port)?)?;
        }
        enclosure.write("audit-policy.json", audit::policy())?;
        enclosure.write("audit.log", "")?;

        enclosure.spawn("etcd", &mut etcd(programs, etcd_port, peer_port))?;
        let mut this = Self { enclosure, api_server: api_server(programs, etcd_port, port) };
        let client = crate::connect(&this.kubeconfig(SIMULATOR)).await?;
        // An API server that finds no etcd backs off for seconds.
        this.wait_for("etcd", async || tokio::net::TcpStream::connect(("127.0.0.1", etcd_port)).await.is_ok()).await?;
        this.start_api_server(&client).await?;

        let manager = "kube-controller-manager";
        // Simulated nodes send no heartbeats: one is down when its Ready condition says so.
        this.enclosure.spawn(manager, controller(programs, manager).arg("--node-monitor-grace-period=8760h"))?;
        this.enclosure.spawn("kube-scheduler", &mut controller(programs, "kube-scheduler"))?;
        let accounts = Resource::SERVICE_ACCOUNTS.in_namespace("default");
        this.wait_for(manager, async || client.get::<IgnoredAny>(&accounts, "default").await.is_ok()).await?;
        Ok((this, client))
    }

    pub(crate) fn kubeconfig(&self, user: &str) -> PathBuf {
        self.enclosure.path(&format!("{user}.kubeconfig"))
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.enclosure.path("audit.log")
    }

    pub(crate) async fn restart_api_server(&mut self, client: &Client, outage: impl Future<Output = ()>) -> Result<()> {
        self.enclosure.kill(API_SERVER);
        outage.await;
        self.start_api_server(client).await
    }

    async fn start_api_server(&mut self, client: &Client) -> Result<()> {
        self.enclosure.spawn(API_SERVER, &mut self.api_server)?;
        self.wait_for(API_SERVER, async || client.is_ready().await).await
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

/// Ports below Linux's ephemeral range, so that no outgoing connection takes one during a restart.
fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000)));
    let held = [(); 3].map(|()| (0..100).find_map(|_| bind().ok()).map_or_else(bind, Ok));
    let mut ports = [0; 3];
    for (port, listener) in ports.iter_mut().zip(held) {
        *port = listener.and_then(|listener| listener.local_addr()).doing("find a free port on loopback")?.port();
    }
    Ok(ports)
}

/// The environment is cleared because it could configure etcd, or send loopback traffic to a proxy.
fn program(programs: &Programs, name: &str) -> Command {
    let mut command = Command::new(programs.path(name));
    // Trades some memory for markedly less time in the garbage collector.
    command.env_clear().env("GOGC", "300");
    command
}

fn etcd(programs: &Programs, port: u16, peer_port: u16) -> Command {
    let (url, peer_url) = (format!("https://127.0.0.1:{port}"), format!("https://127.0.0.1:{peer_port}"));
    let mut command = program(programs, "etcd");
    command
        .args(["--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=warn"])
        .args(["--listen-client-urls", &url, "--advertise-client-urls", &url])
        .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
        .arg(format!("--initial-cluster=default={peer_url}"));
    for side in ["", "peer-"] {
        let tls = ["cert-file=server.crt", "key-file=server.key", "trusted-ca-file=ca.crt", "client-cert-auth"];
        command.args(tls.map(|flag| format!("--{side}{flag}")));
    }
    if std::env::consts::ARCH == "aarch64" {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
}

fn api_server(programs: &Programs, etcd_port: u16, port: u16) -> Command {
    let mut command = program(programs, API_SERVER);
    command
        .arg(format!("--etcd-servers=https://127.0.0.1:{etcd_port}"))
        .args(["--etcd-cafile=ca.crt", "--etcd-certfile=server.crt", "--etcd-keyfile=server.key"])
        .arg(format!("--secure-port={port}"))
        .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
        .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt"])
        .args(["--service-account-key-file=accounts.pub", "--service-account-signing-key-file=accounts.key"])
        .args(["--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.96.0.0/16"])
        .args(["--authorization-mode=RBAC", "--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"])
        // Simulated pods need no token, so they need not wait for their namespace's account.
        .arg("--disable-admission-plugins=ServiceAccount");
    command
}

fn controller(programs: &Programs, name: &str) -> Command {
    let mut command = program(programs, name);
    command.arg(format!("--kubeconfig={CONTROLLERS}.kubeconfig"));
    command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"]);
    if programs.minor() < 22 {
        // These still serve plain HTTP on a fixed port of every address.
        command.arg("--port=0");
    }
    command
}
