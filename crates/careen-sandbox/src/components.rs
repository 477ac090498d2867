//! The command lines of a control plane on loopback. Each is run in the folder that has the keys.

use std::{
    net::{Ipv4Addr, TcpListener},
    process::Command,
};

use crate::{Programs, Result, error::Doing};

pub(crate) const ETCD: &str = "etcd";
pub(crate) const API_SERVER: &str = "kube-apiserver";
pub(crate) const MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";

pub(crate) fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// Ports below Linux's ephemeral range, so that no outgoing connection takes one during a restart.
pub(crate) fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000)));
    let held = [(); N].map(|()| (0..100).find_map(|_| bind().ok()).map_or_else(bind, Ok));
    let mut ports = [0; N];
    for (port, listener) in ports.iter_mut().zip(held) {
        *port = listener
            .and_then(|listener| listener.local_addr())
            .doing("find a free port on loopback")?
            .port();
    }
    Ok(ports)
}

/// The environment is cleared because it could configure etcd, or send loopback traffic to a proxy.
fn program(programs: &Programs, name: &str) -> Command {
    let mut command = Command::new(programs.path(name));
    // Trades some memory for markedly less time in the garbage collector.
    command
        .env_clear()
        .env("GOGC", "300")
        .env("GOMEMLIMIT", "11GiB");
    command
}

pub(crate) fn etcd(programs: &Programs, port: u16, peer_port: u16) -> Command {
    let (url, peer_url) = (url(port), url(peer_port));
    let mut command = program(programs, ETCD);
    command
        .args(["--logger=zap", "--log-level=warn"])
        .args([
            "--listen-client-urls",
            &url,
            "--advertise-client-urls",
            &url,
        ])
        .args([
            "--listen-peer-urls",
            &peer_url,
            "--initial-advertise-peer-urls",
            &peer_url,
        ]);
    for side in ["", "peer-"] {
        let tls = [
            "cert-file=server.crt",
            "key-file=server.key",
            "trusted-ca-file=ca.crt",
            "client-cert-auth",
        ];
        command.args(tls.map(|flag| format!("--{side}{flag}")));
    }
    if std::env::consts::ARCH == "aarch64" {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
}

pub(crate) fn api_server(
    programs: &Programs,
    etcd_port: u16,
    port: u16,
    service_cidr: &str,
) -> Command {
    let mut command = program(programs, API_SERVER);
    command
        .arg(format!("--etcd-servers={}", url(etcd_port)))
        .args([
            "--etcd-cafile=ca.crt",
            "--etcd-certfile=server.crt",
            "--etcd-keyfile=server.key",
        ])
        .arg(format!("--secure-port={port}"))
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ])
        .args([
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
        ])
        .args([
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
        ])
        .args([
            "--service-account-issuer=https://127.0.0.1",
            "--authorization-mode=RBAC",
        ])
        .arg(format!("--service-cluster-ip-range={service_cidr}"))
        // As kubeadm does. The pods that reboot a node or run a Job on it need that.
        .arg("--allow-privileged=true")
        // Simulated pods need no token, so they need not wait for their namespace's account.
        .arg("--disable-admission-plugins=ServiceAccount");
    command
}

/// The controller manager or the scheduler.
pub(crate) fn controller(programs: &Programs, name: &str, kubeconfig: &str) -> Command {
    let mut command = program(programs, name);
    command.arg(format!("--kubeconfig={kubeconfig}"));
    command.args([
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=500",
    ]);
    if name == MANAGER {
        // Simulated nodes send no heartbeats: one is down when its Ready condition says so.
        command.arg("--node-monitor-grace-period=8760h");
    }
    if programs.minor() < 22 {
        // These still serve plain HTTP on a fixed port of every address.
        command.arg("--port=0");
    }
    command
}
