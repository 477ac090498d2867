//! Starts, restarts and stops the processes of one member, as its machine's kubelet would.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::PathBuf,
    process::Child,
    time::Duration,
};

use careen_bootstrap::{Doing, Error};
use careen_kube::Client;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    balancer::Backends,
    cluster::{FAILURE, PersistentCluster},
    member::Member,
    settings::Settings,
};
use crate::components::{API_SERVER, ETCD, MANAGER, SCHEDULER};

pub(super) const TICK: Duration = Duration::from_millis(100);
const RESTART_PAUSE: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// An API server gets this long to finish its requests. Left alone, it would wait a minute for its
/// watches.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct MemberProcesses {
    cluster: PersistentCluster,
    settings: Settings,
    backends: Backends,
    api: Client,
    lock: File,
    components: BTreeMap<&'static str, Component>,
}

enum Component {
    Running(Process),
    Failed { retry_at: Instant },
}

/// Dropping it kills the process.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only for a process that is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl MemberProcesses {
    pub(super) fn new(
        cluster: PersistentCluster,
        settings: Settings,
        backends: Backends,
        api: Client,
        lock: File,
    ) -> Self {
        Self {
            cluster,
            settings,
            backends,
            api,
            lock,
            components: BTreeMap::new(),
        }
    }

    /// Follows `desired` until its sender is dropped.
    pub(super) async fn run(mut self, desired: watch::Receiver<Member>) {
        let mut is_ready = false;
        while desired.has_changed().is_ok() {
            let member = desired.borrow().clone();
            if !member.etcd_peers.is_empty() {
                self.keep_running(&member, ETCD);
            }
            // A component backs off for seconds if it starts before the one that it needs.
            let has_etcd = self.is_running(API_SERVER)
                || TcpStream::connect(("127.0.0.1", member.etcd_port))
                    .await
                    .is_ok();
            if member.serves && has_etcd {
                self.keep_running(&member, API_SERVER);
                // A slow answer from a busy server changes nothing.
                is_ready = timeout(PROBE_TIMEOUT, self.api.is_ready())
                    .await
                    .unwrap_or(is_ready);
            }
            is_ready &= member.serves;
            self.backends.set(&member, is_ready);
            if is_ready {
                self.keep_running(&member, MANAGER);
                self.keep_running(&member, SCHEDULER);
            } else if !member.serves {
                self.stop_serving().await;
            }
            sleep(if is_ready { TICK * 5 } else { TICK }).await;
        }
        self.backends.set(&desired.borrow(), false);
    }

    fn is_running(&self, name: &str) -> bool {
        matches!(self.components.get(name), Some(Component::Running(_)))
    }

    fn keep_running(&mut self, member: &Member, name: &'static str) {
        let outcome = match self.components.get_mut(name) {
            Some(Component::Running(Process(child))) => {
                let has_ended = matches!(child.try_wait(), Ok(Some(_)));
                if !has_ended {
                    return;
                }
                Err(Error::from_log(name, &self.log_file(member, name)))
            }
            Some(Component::Failed { retry_at }) if Instant::now() < *retry_at => return,
            Some(Component::Failed { .. }) | None => self.start(member, name),
        };
        let component = match outcome {
            Ok(process) => Component::Running(process),
            Err(error) => {
                let file = self.cluster.folder_of(&member.name).join(FAILURE);
                let _ = fs::write(file, error.to_string());
                Component::Failed {
                    retry_at: Instant::now() + RESTART_PAUSE,
                }
            }
        };
        self.components.insert(name, component);
    }

    fn log_file(&self, member: &Member, name: &str) -> PathBuf {
        self.cluster
            .folder_of(&member.name)
            .join(format!("{name}.log"))
    }

    fn start(&self, member: &Member, name: &str) -> Result<Process, Error> {
        let mut command = member.command(name, &self.settings);
        let doing = format!("start {}", command.get_program().display());
        let mut spawn = || -> io::Result<Child> {
            let log = File::create(self.log_file(member, name))?;
            command
                .stdin(self.lock.try_clone()?)
                .stdout(log.try_clone()?)
                .stderr(log)
                .current_dir(&self.cluster.folder)
                .spawn()
        };
        spawn().map(Process).doing(doing)
    }

    /// Stops all but etcd: by SIGTERM, and after the grace period by SIGKILL.
    async fn stop_serving(&mut self) {
        let mut stopping = Vec::new();
        for name in [MANAGER, SCHEDULER, API_SERVER] {
            if let Some(Component::Running(process)) = self.components.remove(name) {
                let _ = kill_process(Pid::from_child(&process.0), Signal::TERM);
                stopping.push(process);
            }
        }
        if !stopping.is_empty() {
            sleep(GRACE).await;
        }
    }
}
