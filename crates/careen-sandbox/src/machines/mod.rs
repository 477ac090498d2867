//! Real machines on this one: each is systemd in namespaces of its own, with no container engine. It takes root.
//!
//! They share the kernel, and are no security boundary.

mod keeper;
mod tree;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddrV4},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

pub(crate) use self::keeper::keep;
pub use self::tree::base_tree;
use crate::{
    Error, Keeper, Result,
    components::free_ports,
    enclosure::last_words,
    error::Doing,
    kept::{self, LOCK, make_folder, read, unless_missing, until_free, write},
};

pub(crate) const SETTINGS: &str = "yard.json";
const MACHINE: &str = "machine.json";
/// A machine that has this file was powered off, and stays so until the file is removed.
const OFF: &str = "off";
const SCRIPT: &str = include_str!("machine.sh");
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const TIME_TO_BOOT: Duration = Duration::from_secs(120);

/// Machines on one network, in a folder that a [`Keeper`] follows.
#[derive(Debug, Clone)]
pub struct Yard {
    folder: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub bridge: String,
    /// The bridge is made in a network namespace of its own, with no route out. Otherwise it is one of the user's.
    pub is_private: bool,
    pub gateway: Ipv4Addr,
    pub prefix: u8,
    /// Connections to [`Yard::port`] on loopback are passed on to this.
    pub target: SocketAddrV4,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Settings {
    /// Tells its links and control groups from another yard's.
    id: u16,
    port: u16,
    network: Network,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub address: Ipv4Addr,
    pub cpus: u32,
    pub gibibytes: u32,
}

impl Yard {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn settings(&self) -> Result<Settings> {
        read(&self.folder.join(SETTINGS))?
            .ok_or(std::io::ErrorKind::NotFound.into())
            .doing(format_args!("read {SETTINGS}"))
    }

    /// Makes it, unless it exists, and starts its keeper, unless that runs.
    pub async fn open(&self, network: Network, keeper: &Keeper) -> Result<()> {
        if !self.folder.join(SETTINGS).exists() {
            make_folder(&self.folder.join("machines"))?;
            let [port] = free_ports()?;
            write(
                &self.folder.join(SETTINGS),
                &Settings {
                    id: fastrand::u16(..),
                    port,
                    network,
                },
            )?;
        }
        keeper.wake(&self.folder, self.port()?).await
    }

    pub fn port(&self) -> Result<u16> {
        Ok(self.settings()?.port)
    }

    /// For `nsenter --net`: the namespace that the bridge is in.
    pub fn network_namespace(&self) -> PathBuf {
        self.folder.join("net")
    }

    fn folder_of(&self, machine: &str) -> PathBuf {
        self.folder.join("machines").join(machine)
    }

    /// Boots a machine, unless it is up. Its root is an overlay on `tree`, and `shared` is its `/var/cache/careen`.
    pub async fn boot(&self, machine: &Machine, tree: &Path, shared: &Path) -> Result<()> {
        let folder = self.folder_of(&machine.name);
        if !folder.join(MACHINE).exists() {
            make_folder(&folder)?;
            make_folder(shared)?;
            for (name, target) in [("base", tree), ("shared", shared)] {
                unless_missing(fs::remove_file(folder.join(name)))
                    .and_then(|()| symlink(target, folder.join(name)))
                    .doing("link a machine's tree")?;
            }
            write(&folder.join(MACHINE), machine)?;
        }
        unless_missing(fs::remove_file(folder.join(OFF))).doing("power a machine on")?;
        let start = Instant::now();
        loop {
            let asked = self
                .shell(&machine.name)
                .map(|mut shell| shell.arg("systemctl is-system-running").output());
            if let Ok(asked) = asked
                && asked.await.is_ok_and(|output| {
                    matches!(output.stdout.trim_ascii(), b"running" | b"degraded")
                })
            {
                return Ok(());
            }
            if folder.join(OFF).exists()
                || !kept::is_kept(&self.folder)
                || start.elapsed() > TIME_TO_BOOT
            {
                return Err(last_words(&folder, "boot"));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn is_powered_off(&self, machine: &str) -> bool {
        self.folder_of(machine).join(OFF).exists()
    }

    /// `sh -c` in a machine, as root: add the script, and its arguments from `$0` on.
    pub fn shell(&self, machine: &str) -> Result<Command> {
        // The process ID could be another's by now, and then nothing must run.
        const IF_IT_IS_THE_MACHINE: &str =
            r#"[ "$(cat /run/careen-machine 2>/dev/null)" = "$0" ] && exec sh -c "$@"; exit 255"#;
        let pid = fs::read_to_string(self.folder_of(machine).join("pid"))
            .ok()
            .filter(|_| kept::is_kept(&self.folder));
        let pid = pid.ok_or(Error::MachineDown)?;
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", PATH).args([
            "--target",
            pid.trim(),
            "--mount",
            "--uts",
            "--ipc",
            "--net",
            "--pid",
        ]);
        command.args([
            "sh",
            "-c",
            IF_IT_IS_THE_MACHINE,
            &self.settings()?.group_of(machine),
        ]);
        Ok(command)
    }

    /// Cuts a machine's power, and deletes its disk.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let (folder, parked) = (
            self.folder_of(name),
            self.folder_of(name).join("removed.json"),
        );
        unless_missing(fs::rename(folder.join(MACHINE), &parked)).doing("remove a machine")?;
        until_free(&folder.join(LOCK)).await?;
        if let Some(machine) = read::<Machine>(&parked)? {
            let output = self
                .script(&self.settings()?, &machine, "clean")
                .output()
                .await
                .doing("start sh")?;
            let cause = String::from_utf8_lossy(&output.stderr);
            output
                .status
                .success()
                .then_some(())
                .ok_or(std::io::Error::other(cause.trim()))
                .doing(format_args!("clean up after {name}"))?;
        }
        unless_missing(fs::remove_dir_all(&folder))
            .doing(format_args!("remove {}", folder.display()))
    }

    /// Leaves no process, mount, link or control group, and deletes the folder.
    pub async fn dissolve(&self) -> Result<()> {
        for folder in kept::folders_in(&self.folder.join("machines")) {
            self.remove(&folder.file_name().unwrap_or_default().to_string_lossy())
                .await?;
        }
        unless_missing(fs::remove_file(self.folder.join(SETTINGS))).doing("stop the keeper")?;
        for lock in [LOCK, keeper::NETWORK_LOCK] {
            until_free(&self.folder.join(lock)).await?;
        }
        unless_missing(fs::remove_dir_all(&self.folder))
            .doing(format_args!("remove {}", self.folder.display()))
    }

    fn script(&self, settings: &Settings, machine: &Machine, verb: &str) -> Command {
        let (network, [.., third, fourth]) = (&settings.network, machine.address.octets());
        let [high, low] = settings.id.to_be_bytes();
        let variables = [
            ("NAME", machine.name.clone()),
            ("GROUP", settings.group_of(&machine.name)),
            ("ADDRESS", format!("{}/{}", machine.address, network.prefix)),
            ("GATEWAY", network.gateway.to_string()),
            ("BRIDGE", network.bridge.clone()),
            (
                "LINK",
                format!("careen{:04x}{third:02x}{fourth:02x}", settings.id),
            ),
            // The same at each boot, so that its neighbours' caches stay right.
            (
                "MAC",
                format!("02:ca:{high:02x}:{low:02x}:{third:02x}:{fourth:02x}"),
            ),
            ("CPUS", machine.cpus.to_string()),
            ("GIBIBYTES", machine.gibibytes.to_string()),
        ];
        let mut command = Command::new("sh");
        command
            .env_clear()
            .env("PATH", PATH)
            .envs(variables)
            .current_dir(self.folder_of(&machine.name));
        command
            .args(["../../machine.sh", verb])
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }
}

impl Settings {
    fn group_of(&self, machine: &str) -> String {
        format!("careen-{:04x}-{machine}", self.id)
    }
}
