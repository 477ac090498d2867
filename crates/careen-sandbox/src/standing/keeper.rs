//! Runs what a standing cluster's folder describes, until that description is gone.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::Child,
    time::Duration,
};

use careen_kube::Client;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{KUBECONFIG, Member, Settings, StandingCluster, balancer::Backends};
use crate::{
    Delays, Result,
    components::{API_SERVER, ETCD, MANAGER, SCHEDULER},
    enclosure::last_words,
    error::Doing,
    kept::{LOCK, try_lock},
    simulator::Simulator,
};

const TICK: Duration = Duration::from_millis(100);
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// For an API server to finish its requests. Left alone, it would wait a minute for its watches.
const GRACE: Duration = Duration::from_secs(1);
const DELAYS: Delays = Delays {
    pod_start: Duration::from_secs(1),
    pod_stop: Duration::from_millis(500),
    attach: Duration::from_millis(500),
    detach: Duration::from_millis(500),
};

pub(crate) async fn keep(folder: PathBuf) -> Result<()> {
    let cluster = StandingCluster::at(folder);
    let Some(settings) = cluster.settings()? else {
        return Ok(());
    };
    let listener = TcpListener::bind(("127.0.0.1", settings.port))
        .await
        .doing(format_args!("listen on port {}", settings.port))?;
    let (backends, mut tasks) = (Backends::default(), JoinSet::new());
    tasks.spawn(backends.clone().serve(listener));
    tasks.spawn(simulate(
        crate::connect(&cluster.folder.join(KUBECONFIG), None).await?,
    ));

    let mut running = BTreeMap::<String, watch::Sender<Member>>::new();
    while cluster.exists() {
        // A file that cannot be read just now is no reason to stop a member.
        if let Ok(members) = cluster.members() {
            running.retain(|name, _| members.iter().any(|member| member.name == *name));
            for member in members {
                if let Some(wishes) = running.get(&member.name) {
                    wishes.send_replace(member);
                } else if let Some(lock) = try_lock(&cluster.folder_of(&member.name).join(LOCK)) {
                    let api =
                        crate::connect(&cluster.folder.join(KUBECONFIG), Some(member.api_url()))
                            .await?;
                    let (cluster, settings, backends) =
                        (cluster.clone(), settings.clone(), backends.clone());
                    let wishes = running
                        .entry(member.name.clone())
                        .or_insert(watch::Sender::new(member))
                        .subscribe();
                    tasks.spawn(
                        Host {
                            cluster,
                            settings,
                            backends,
                            api,
                            lock,
                            programs: BTreeMap::new(),
                        }
                        .run(wishes),
                    );
                }
            }
        }
        while tasks.try_join_next().is_some() {}
        sleep(TICK).await;
    }
    tasks.shutdown().await;
    Ok(())
}

async fn simulate(client: Client) {
    loop {
        if client.is_ready().await
            && let Ok(_simulator) = Simulator::start(client.clone(), DELAYS).await
        {
            std::future::pending::<()>().await;
        }
        sleep(TICK).await;
    }
}

/// What stands in for one member's machine.
struct Host {
    cluster: StandingCluster,
    settings: Settings,
    backends: Backends,
    api: Client,
    lock: File,
    programs: BTreeMap<&'static str, (Option<Process>, Instant)>,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only for a process that is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Host {
    async fn run(mut self, wishes: watch::Receiver<Member>) {
        let mut is_ready = false;
        while wishes.has_changed().is_ok() {
            let member = wishes.borrow().clone();
            if !member.etcd_peers.is_empty() {
                self.keep_running(&member, ETCD);
            }
            // Each backs off for seconds if it starts before the one that it needs.
            let has_etcd = self.is_running(API_SERVER)
                || TcpStream::connect(("127.0.0.1", member.etcd_port))
                    .await
                    .is_ok();
            if member.serves && has_etcd {
                self.keep_running(&member, API_SERVER);
                // A slow answer from a busy server changes nothing.
                is_ready = timeout(GRACE * 2, self.api.is_ready())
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
        self.backends.set(&wishes.borrow(), false);
    }

    fn is_running(&self, program: &str) -> bool {
        self.programs
            .get(program)
            .is_some_and(|(process, _)| process.is_some())
    }

    fn keep_running(&mut self, member: &Member, program: &'static str) {
        let folder = self.cluster.folder_of(&member.name);
        let (process, due) = self
            .programs
            .entry(program)
            .or_insert((None, Instant::now()));
        let failure = match process.as_mut().map(|process| process.0.try_wait()) {
            Some(Ok(Some(_))) => last_words(&folder, program),
            None if *due <= Instant::now() => {
                let mut command = member.command(program, &self.settings);
                let started = File::create(folder.join(format!("{program}.log"))).and_then(|log| {
                    command
                        .stdin(self.lock.try_clone()?)
                        .stdout(log.try_clone()?)
                        .stderr(log);
                    command.current_dir(&self.cluster.folder).spawn()
                });
                match started.doing(format_args!("start {}", command.get_program().display())) {
                    Ok(child) => return *process = Some(Process(child)),
                    Err(error) => error,
                }
            }
            _ => return,
        };
        (*process, *due) = (None, Instant::now() + RESTART_PAUSE);
        let _ = fs::write(folder.join("failure"), failure.to_string());
    }

    async fn stop_serving(&mut self) {
        let processes =
            [MANAGER, SCHEDULER, API_SERVER].map(|program| self.programs.remove(program)?.0);
        for Process(child) in processes.iter().flatten() {
            let _ = kill_process(Pid::from_child(child), Signal::TERM);
        }
        if processes.iter().any(Option::is_some) {
            sleep(GRACE).await;
        }
    }
}
