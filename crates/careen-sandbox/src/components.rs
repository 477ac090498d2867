//! The command lines of a control plane on loopback. Each is run in the folder that has the keys.

use std::{fs, path::Path, process::Command};

use careen_bootstrap::{Authority, Binaries, Doing, signing_keys};

use crate::error::Result;

pub(crate) const ETCD: &str = "etcd";
pub(crate) const API_SERVER: &str = "kube-apiserver";
pub(crate) const MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";

pub(crate) fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// Writes the certificates and keys that the command lines below name.
pub(crate) fn write_keys(authority: &Authority, folder: &Path) -> Result<()> {
    let server = authority.issue_for_loopback("localhost")?;
    let [private, public] = signing_keys()?;
    for (name, text) in [
        ("ca.crt", authority.certificate().to_owned()),
        ("server.crt", server.certificate),
        ("server.key", server.key),
        ("accounts.key", private),
        ("accounts.pub", public),
    ] {
        fs::write(folder.join(name), text).doing(format_args!("write {name}"))?;
    }
    Ok(())
}

/// The environment is cleared because it could configure etcd, or send loopback traffic to a proxy.
fn command_for(binaries: &Binaries, name: &str) -> Command {
    let mut command = Command::new(binaries.path(name));
    // Trades some memory for markedly less time in the garbage collector.
    command
        .env_clear()
        .env("GOGC", "300")
        .env("GOMEMLIMIT", "11GiB");
    command
}

pub(crate) fn etcd(binaries: &Binaries, port: u16, peer_port: u16) -> Command {
    let peer_url = url(peer_port);
    let url = url(port);
    let mut command = command_for(binaries, ETCD);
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
    binaries: &Binaries,
    etcd_port: u16,
    port: u16,
    service_cidr: &str,
) -> Command {
    let mut command = command_for(binaries, API_SERVER);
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
        // kubeadm allows these too. The pods that reboot a node or run a Job on it are privileged.
        .arg("--allow-privileged=true")
        // Simulated pods need no token, so they need not wait for their namespace's account.
        .arg("--disable-admission-plugins=ServiceAccount");
    command
}

/// The controller manager or the scheduler.
pub(crate) fn controller(binaries: &Binaries, name: &str, kubeconfig: &str) -> Command {
    let mut command = command_for(binaries, name);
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
    if binaries.minor() < 22 {
        // Before 1.22, both also serve plain HTTP on a fixed port of every address.
        command.arg("--port=0");
    }
    command
}
