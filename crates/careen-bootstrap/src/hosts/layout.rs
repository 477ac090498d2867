//! The files in a folder of namespace hosts, and the script that works on them.

use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    process::Stdio,
};

use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::{
    error::{Doing, Result},
    files,
};

// These are in the top folder. The supervisor ends when the settings are removed.
pub(super) const SETTINGS: &str = "yard.json";
pub(super) const HOSTS: &str = "machines";
pub(super) const NETWORK_LINK: &str = "net";
pub(super) const NETWORK_LOCK: &str = "network.lock";

// These are in each host's folder.
pub(super) const HOST_SPEC: &str = "machine.json";
pub(super) const BOOT_LOG: &str = "boot.log";
/// A host that has this file was powered off, and stays so until the file is removed.
pub(super) const OFF: &str = "off";

pub(super) const SCRIPT: &str = include_str!("machine.sh");
pub(super) const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub bridge: String,
    /// Whether the bridge is made in a network namespace of its own, with no route out. Otherwise
    /// it is one of the user's.
    pub is_private: bool,
    pub gateway: Ipv4Addr,
    pub prefix: u8,
    /// The supervisor relays connections from a port on loopback to this address.
    pub target: SocketAddrV4,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostSpec {
    pub name: String,
    pub address: Ipv4Addr,
    pub cpus: u32,
    pub gibibytes: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    /// This tells the folder's network links and control groups from those of other folders.
    pub(super) id: u16,
    pub(super) port: u16,
    pub(super) network: Network,
}

pub(super) fn host_folder(folder: &Path, host: &str) -> PathBuf {
    folder.join(HOSTS).join(host)
}

impl Settings {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        files::read(&folder.join(SETTINGS))?
            .ok_or(io::ErrorKind::NotFound.into())
            .doing(format_args!("read {SETTINGS}"))
    }

    pub(super) fn cgroup_of(&self, host: &str) -> String {
        format!("careen-{:04x}-{host}", self.id)
    }

    /// Returns a command that runs one function of `machine.sh` for a host.
    pub(super) fn script(&self, folder: &Path, host: &HostSpec, function: &str) -> Command {
        let network = &self.network;
        let [.., third, fourth] = host.address.octets();
        let [high, low] = self.id.to_be_bytes();
        let link = format!("careen{:04x}{third:02x}{fourth:02x}", self.id);
        // The address is the same at each boot, so that the neighbours' ARP caches stay right.
        let mac = format!("02:ca:{high:02x}:{low:02x}:{third:02x}:{fourth:02x}");
        let variables = [
            ("NAME", host.name.clone()),
            ("GROUP", self.cgroup_of(&host.name)),
            ("ADDRESS", format!("{}/{}", host.address, network.prefix)),
            ("GATEWAY", network.gateway.to_string()),
            ("BRIDGE", network.bridge.clone()),
            ("LINK", link),
            ("MAC", mac),
            ("CPUS", host.cpus.to_string()),
            ("GIBIBYTES", host.gibibytes.to_string()),
        ];
        let mut command = Command::new("sh");
        command
            .args(["../../machine.sh", function])
            .env_clear()
            .env("PATH", PATH)
            .envs(variables)
            .current_dir(host_folder(folder, &host.name))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }
}
