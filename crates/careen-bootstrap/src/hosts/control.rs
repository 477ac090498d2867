//! Adds, enters and removes hosts.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::layout::{
    BOOT_LOG, HOST_SPEC, HOSTS, HostSpec, NETWORK_LINK, NETWORK_LOCK, Network, OFF, PATH, SETTINGS,
    Settings, host_folder,
};
use crate::{
    error::{Doing, Error, Result},
    files::{self, ignore_missing},
    lock,
    ports::free_ports,
    supervisor::{self, Supervisor},
};

const TIME_TO_BOOT: Duration = Duration::from_secs(120);

/// Hosts on one network, described by a folder that a [`Supervisor`] follows.
#[derive(Debug, Clone)]
pub struct NamespaceHosts {
    folder: PathBuf,
}

impl NamespaceHosts {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn exists(&self) -> bool {
        self.folder.join(SETTINGS).exists()
    }

    /// Makes the folder unless it exists, and starts its supervisor unless that runs.
    pub async fn open(&self, network: Network, supervisor: &Supervisor) -> Result<()> {
        if !self.exists() {
            files::make_private_folder(&self.folder.join(HOSTS))?;
            let [port] = free_ports()?;
            let id = fastrand::u16(..);
            files::write(&self.folder.join(SETTINGS), &Settings { id, port, network })?;
        }
        supervisor.ensure_running(&self.folder, self.port()?).await
    }

    /// Returns the port on loopback that leads to [`Network::target`].
    pub fn port(&self) -> Result<u16> {
        Ok(Settings::read(&self.folder)?.port)
    }

    /// Returns the namespace that the bridge is in, as `nsenter --net` takes it.
    pub fn network_namespace(&self) -> PathBuf {
        self.folder.join(NETWORK_LINK)
    }

    /// Boots a host unless it is up. Its root is an overlay on `tree`, and `shared` is its
    /// `/var/cache/careen`.
    pub async fn boot(&self, host: &HostSpec, tree: &Path, shared: &Path) -> Result<()> {
        let folder = host_folder(&self.folder, &host.name);
        if !folder.join(HOST_SPEC).exists() {
            files::make_private_folder(&folder)?;
            files::make_private_folder(shared)?;
            for (name, target) in [("base", tree), ("shared", shared)] {
                ignore_missing(fs::remove_file(folder.join(name)))
                    .and_then(|()| symlink(target, folder.join(name)))
                    .doing("link a machine's tree")?;
            }
            files::write(&folder.join(HOST_SPEC), host)?;
        }
        ignore_missing(fs::remove_file(folder.join(OFF))).doing("power a machine on")?;
        let start = Instant::now();
        while !self.has_booted(&host.name).await {
            if self.is_powered_off(&host.name)
                || !supervisor::is_running(&self.folder)
                || start.elapsed() > TIME_TO_BOOT
            {
                return Err(Error::from_log("boot", &folder.join(BOOT_LOG)));
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn has_booted(&self, host: &str) -> bool {
        let Ok(mut shell) = self.shell(host) else {
            return false;
        };
        let Ok(output) = shell.arg("systemctl is-system-running").output().await else {
            return false;
        };
        matches!(output.stdout.trim_ascii(), b"running" | b"degraded")
    }

    pub fn is_powered_off(&self, host: &str) -> bool {
        host_folder(&self.folder, host).join(OFF).exists()
    }

    /// Returns `sh -c` on a host, as root. The caller adds the script, and its arguments from `$0`
    /// on.
    pub fn shell(&self, host: &str) -> Result<Command> {
        // The process ID could be another process's by now, and then nothing must run.
        const IF_IT_IS_THE_HOST: &str =
            r#"[ "$(cat /run/careen-machine 2>/dev/null)" = "$0" ] && exec sh -c "$@"; exit 255"#;
        let pid = fs::read_to_string(host_folder(&self.folder, host).join("pid"))
            .map_err(|_| Error::HostDown)?;
        if !supervisor::is_running(&self.folder) {
            return Err(Error::HostDown);
        }
        let cgroup = Settings::read(&self.folder)?.cgroup_of(host);
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .env("PATH", PATH)
            .args(["--target", pid.trim()])
            .args(["--mount", "--uts", "--ipc", "--net", "--pid"])
            .args(["sh", "-c", IF_IT_IS_THE_HOST, &cgroup]);
        Ok(command)
    }

    /// Cuts a host's power, and deletes its disk.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let folder = host_folder(&self.folder, name);
        // The supervisor stops a host that has no spec, but the clean-up still needs that.
        let renamed = folder.join("removed.json");
        ignore_missing(fs::rename(folder.join(HOST_SPEC), &renamed)).doing("remove a machine")?;
        lock::wait_until_free(&folder.join(lock::FILE)).await?;
        if let Some(host) = files::read::<HostSpec>(&renamed)? {
            let mut clean = Settings::read(&self.folder)?.script(&self.folder, &host, "clean");
            let output = clean.output().await.doing("start sh")?;
            if !output.status.success() {
                let cause = String::from_utf8_lossy(&output.stderr);
                return Err(io::Error::other(cause.trim()))
                    .doing(format_args!("clean up after {name}"));
            }
        }
        files::remove_folder(&folder)
    }

    /// Deletes the folder, and leaves no process, mount, network link or control group behind.
    pub async fn delete(&self) -> Result<()> {
        for folder in files::entries_of(&self.folder.join(HOSTS)) {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            self.remove(&name).await?;
        }
        ignore_missing(fs::remove_file(self.folder.join(SETTINGS))).doing("stop the supervisor")?;
        for file in [lock::FILE, NETWORK_LOCK] {
            lock::wait_until_free(&self.folder.join(file)).await?;
        }
        files::remove_folder(&self.folder)
    }
}
