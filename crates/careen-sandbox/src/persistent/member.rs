//! One member of a persistent control plane: etcd, an API server, a controller manager and a
//! scheduler.

use std::process::Command;

use careen_bootstrap::{Binaries, free_ports};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::settings::{KUBECONFIG, Settings};
use crate::{
    components::{self, API_SERVER, ETCD, MANAGER, url},
    error::Result,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub(super) created: Timestamp,
    #[serde(rename = "programs")]
    binaries: Binaries,
    pub(super) api_port: u16,
    pub(super) etcd_port: u16,
    peer_port: u16,
    /// `NAME=URL` for each member of etcd when this one joined, itself included. Nothing runs while
    /// there is none.
    pub etcd_peers: Vec<String>,
    /// Whether the Kubernetes components run too, and not only etcd.
    pub serves: bool,
}

impl Member {
    pub fn new(name: &str, binaries: Binaries) -> Result<Self> {
        let [api_port, etcd_port, peer_port] = free_ports()?;
        Ok(Self {
            name: name.to_owned(),
            created: Timestamp::now(),
            binaries,
            api_port,
            etcd_port,
            peer_port,
            etcd_peers: Vec::new(),
            serves: false,
        })
    }

    pub fn api_url(&self) -> String {
        url(self.api_port)
    }

    pub fn etcd_url(&self) -> String {
        url(self.etcd_port)
    }

    pub fn peer_url(&self) -> String {
        url(self.peer_port)
    }

    pub(super) fn command(&self, component: &str, settings: &Settings) -> Command {
        match component {
            ETCD => self.etcd_command(),
            API_SERVER => components::api_server(
                &self.binaries,
                self.etcd_port,
                self.api_port,
                &settings.service_cidr,
            ),
            _ => self.controller_command(component, settings),
        }
    }

    fn etcd_command(&self) -> Command {
        let state = if self.etcd_peers.len() > 1 {
            "existing"
        } else {
            "new"
        };
        let mut command = components::etcd(&self.binaries, self.etcd_port, self.peer_port);
        command
            .arg(format!("--name={}", self.name))
            .arg(format!("--data-dir=members/{}/etcd", self.name))
            .args(["--initial-cluster", &self.etcd_peers.join(",")])
            .args(["--initial-cluster-state", state])
            // A member that comes back must not unseat the leader.
            .arg("--pre-vote");
        command
    }

    fn controller_command(&self, component: &str, settings: &Settings) -> Command {
        let mut command = components::controller(&self.binaries, component, KUBECONFIG);
        command
            // It talks to the member's own API server, which is never older than it is.
            .arg(format!("--master={}", self.api_url()))
            .arg("--leader-elect-lease-duration=8s")
            .arg("--leader-elect-renew-deadline=6s")
            .arg("--leader-elect-retry-period=1s");
        if component == MANAGER {
            command
                .arg("--allocate-node-cidrs")
                .args(["--cluster-cidr", &settings.pod_cidr])
                .arg("--root-ca-file=ca.crt")
                .arg("--service-account-private-key-file=accounts.key");
        }
        command
    }
}
