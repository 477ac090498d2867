//! One member of a standing control plane: etcd, an API server, a controller manager and a scheduler.

use std::process::Command;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{KUBECONFIG, Settings};
use crate::{
    Programs, Result,
    components::{self, API_SERVER, ETCD, MANAGER, free_ports, url},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub(super) created: Timestamp,
    programs: Programs,
    pub(super) api_port: u16,
    pub(super) etcd_port: u16,
    peer_port: u16,
    /// `NAME=URL` for each member of etcd when this one joined, itself included. Nothing runs while there is none.
    pub etcd_peers: Vec<String>,
    /// Whether the Kubernetes programs run too.
    pub serves: bool,
}

impl Member {
    pub fn new(name: &str, programs: Programs) -> Result<Self> {
        let [api_port, etcd_port, peer_port] = free_ports()?;
        let (name, created) = (name.to_owned(), Timestamp::now());
        Ok(Self {
            name,
            created,
            programs,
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

    pub(super) fn command(&self, program: &str, settings: &Settings) -> Command {
        let (name, programs) = (&self.name, &self.programs);
        let mut command = match program {
            ETCD => components::etcd(programs, self.etcd_port, self.peer_port),
            API_SERVER => {
                return components::api_server(
                    programs,
                    self.etcd_port,
                    self.api_port,
                    &settings.service_cidr,
                );
            }
            _ => components::controller(programs, program, KUBECONFIG),
        };
        if program == ETCD {
            let state = if self.etcd_peers.len() > 1 {
                "existing"
            } else {
                "new"
            };
            command.args([
                format!("--name={name}"),
                format!("--data-dir=members/{name}/etcd"),
            ]);
            command.args([
                "--initial-cluster",
                &self.etcd_peers.join(","),
                "--initial-cluster-state",
                state,
            ]);
            // A member that comes back must not unseat the leader.
            command.arg("--pre-vote");
        } else {
            // Its own API server, which is never older than it is.
            command.arg(format!("--master={}", self.api_url()));
            command.args(
                ["lease-duration=8s", "renew-deadline=6s", "retry-period=1s"]
                    .map(|flag| format!("--leader-elect-{flag}")),
            );
        }
        if program == MANAGER {
            command.args([
                "--allocate-node-cidrs",
                "--cluster-cidr",
                &settings.pod_cidr,
            ]);
            command.args([
                "--root-ca-file=ca.crt",
                "--service-account-private-key-file=accounts.key",
            ]);
        }
        command
    }
}
