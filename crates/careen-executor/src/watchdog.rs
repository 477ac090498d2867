//! Stops a run's commands when careen is stopped, and continues them once it knows that it still holds the roll.
//!
//! A stopped process can do nothing, so a shell in a process group of its own does it: `watchdog.sh`.
//!
//! | what happens to careen | how the commands come to stop |
//! |---|---|
//! | Ctrl-Z | a second shell, in careen's process group, gets the signal too and tells the watchdog |
//! | SIGSTOP | no heartbeat comes |
//! | it is frozen with its children, as when a laptop sleeps | on waking, it sees that time has passed |
//!
//! The heartbeat does not depend on the API server, because an action may itself take that down.

use std::{
    io::{self, PipeWriter, Write},
    process::Stdio,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use careen_model::between;
use careen_planner::LeaseState;
use jiff::Timestamp;
use rustix::process::Pid;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

const SCRIPT: &str = include_str!("watchdog.sh");

/// careen has no handler of its own for Ctrl-Z, so that the kernel still ignores the key where no shell could
/// continue the job. A trap interrupts `read`, which otherwise returns only when careen ends.
const CTRL_Z_LISTENER: &str = r#"
trap '' HUP INT QUIT TERM
trap 'echo stop; again=yes' TSTP
again=yes
while [ "$again" = yes ]; do again=no; read -r _; done"#;

const HEARTBEAT_PERIOD: Duration = Duration::from_millis(100);
/// Longer than a busy machine keeps a thread waiting, and well short of the 10 s that a Lease has left at the least.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

tokio::task_local! {
    static CURRENT: Watchdog;
}

/// One for each run. Its shells start with the first command.
#[derive(Clone)]
pub(crate) struct Watchdog {
    shells: Arc<Mutex<Option<Shells>>>,
    clock: Clock,
}

type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

struct Shells {
    requests: Arc<PipeWriter>,
    has_stopped_commands: Arc<AtomicBool>,
    /// It ends when its standard input is dropped.
    _ctrl_z_listener: Child,
}

/// The watchdog knows of a process group until this is dropped.
pub(crate) struct Watched {
    watchdog: Watchdog,
    group: Pid,
}

impl Watchdog {
    /// `clock` must go on while the machine sleeps.
    pub(crate) fn new(clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self {
            shells: Arc::default(),
            clock: Arc::new(clock),
        }
    }

    /// Makes this the watchdog of every command that `step` starts, through whichever actor or gate.
    pub(crate) async fn oversee<T>(&self, step: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), step).await
    }

    /// `None` outside a run.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    fn shells(&self) -> MutexGuard<'_, Option<Shells>> {
        self.shells.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn watch(self, group: Pid) -> io::Result<Watched> {
        {
            let mut shells = self.shells();
            let shells = match &mut *shells {
                Some(shells) => shells,
                None => shells.insert(Shells::start(Arc::clone(&self.clock))?),
            };
            send(&shells.requests, &format!("add {}", group.as_raw_pid()))?;
        }
        Ok(Watched {
            watchdog: self,
            group,
        })
    }

    pub(crate) fn has_stopped_commands(&self) -> bool {
        self.shells()
            .as_ref()
            .is_some_and(|shells| shells.has_stopped_commands.load(Ordering::SeqCst))
    }

    /// `were_stopped` must be read before the clock that `lease` was judged by. A judgement from before
    /// careen was stopped says nothing about who holds the roll now.
    pub(crate) fn follow(&self, lease: LeaseState, were_stopped: bool) {
        let Some(shells) = &*self.shells() else {
            return;
        };
        let request = match lease {
            LeaseState::Held if were_stopped => {
                shells.has_stopped_commands.store(false, Ordering::SeqCst);
                "continue"
            }
            // They are killed when the run ends, which may first have pods to reattach.
            LeaseState::Lost => "stop",
            LeaseState::Held | LeaseState::Unconfirmed => return,
        };
        if let Err(error) = send(&shells.requests, request) {
            tracing::debug!("cannot {request} the commands: {error}");
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Some(shells) = &*self.watchdog.shells() {
            let _ = send(
                &shells.requests,
                &format!("remove {}", self.group.as_raw_pid()),
            );
        }
    }
}

impl Shells {
    fn start(clock: Clock) -> io::Result<Self> {
        let (reader, requests) = io::pipe()?;
        let mut watchdog = Command::new("sh");
        watchdog
            .args([
                "-c",
                SCRIPT,
                "watchdog",
                &LONGEST_SILENCE.as_secs().to_string(),
            ])
            .process_group(0);
        let mut watchdog = watchdog
            .stdin(reader)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;

        let mut listener = Command::new("sh");
        listener.args(["-c", CTRL_Z_LISTENER]);
        let listener = listener
            .stdin(Stdio::piped())
            .stdout(requests.try_clone()?)
            .stderr(Stdio::null())
            .spawn()?;

        let has_stopped_commands = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_stopped_commands);
        let mut stops =
            BufReader::new(watchdog.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
        tokio::spawn(async move {
            while let Ok(Some(_)) = stops.next_line().await {
                flag.store(true, Ordering::SeqCst);
            }
            watchdog.wait().await
        });

        // On a thread, so that a busy runtime is not taken for a stopped process.
        let requests = Arc::new(requests);
        let while_open = Arc::downgrade(&requests);
        thread::Builder::new()
            .name("heartbeat".into())
            .spawn(move || send_heartbeats(&while_open, &*clock))?;
        Ok(Self {
            requests,
            has_stopped_commands,
            _ctrl_z_listener: listener,
        })
    }
}

fn send_heartbeats(requests: &Weak<PipeWriter>, mut clock: impl FnMut() -> Timestamp) {
    let mut last = clock();
    loop {
        thread::sleep(HEARTBEAT_PERIOD);
        let now = clock();
        let request = if between(last, now) > LONGEST_SILENCE {
            "stop"
        } else {
            "heartbeat"
        };
        if requests
            .upgrade()
            .is_none_or(|requests| send(&requests, request).is_err())
        {
            return;
        }
        last = now;
    }
}

/// In one write, because the pipe has several writers.
fn send(mut requests: &PipeWriter, request: &str) -> io::Result<()> {
    requests.write_all(format!("{request}\n").as_bytes())
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::{io::BufRead, time::Instant};

    use rustix::process::{Signal, kill_process};

    use super::*;
    use crate::platform::is_process_stopped;

    fn pid_of(child: &Child) -> Pid {
        Pid::from_raw(child.id().unwrap().cast_signed()).unwrap()
    }

    fn start_command(watchdog: &Watchdog) -> (Child, Watched) {
        let command = Command::new("sleep")
            .arg("600")
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let watched = watchdog.clone().watch(pid_of(&command)).unwrap();
        (command, watched)
    }

    async fn eventually(what: &str, condition: impl Fn() -> bool) {
        let start = Instant::now();
        while !condition() {
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "timed out waiting until {what}"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    #[tokio::test]
    async fn ctrl_z_stops_a_command_without_waiting_for_a_missed_heartbeat() {
        let watchdog = Watchdog::new(Timestamp::now);
        let (command, _watched) = start_command(&watchdog);
        let listener = pid_of(&watchdog.shells().as_ref().unwrap()._ctrl_z_listener);
        let catches_ctrl_z = || {
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", listener.as_raw_pid())).unwrap();
            let mask = status
                .lines()
                .find_map(|line| line.strip_prefix("SigCgt:"))
                .unwrap();
            u64::from_str_radix(mask.trim(), 16).unwrap() & (1 << (Signal::TSTP.as_raw() - 1)) != 0
        };
        eventually("the listener has set its trap", catches_ctrl_z).await;
        for _ in 0..2 {
            eventually("the listener reads", || {
                std::fs::read_to_string(format!("/proc/{}/stat", listener.as_raw_pid()))
                    .unwrap()
                    .contains(") S ")
            })
            .await;
            kill_process(listener, Signal::TSTP).unwrap();
            eventually("it stops", || {
                watchdog.has_stopped_commands() && is_process_stopped(pid_of(&command))
            })
            .await;
            watchdog.follow(LeaseState::Held, true);
            eventually("it continues", || !is_process_stopped(pid_of(&command))).await;
        }
    }

    #[tokio::test]
    async fn a_lost_lease_stops_the_commands_that_are_watched_and_no_other() {
        let watchdog = Watchdog::new(Timestamp::now);
        let (over, _) = start_command(&watchdog);
        let (early, _watched) = start_command(&watchdog);
        watchdog.follow(LeaseState::Lost, false);
        let (late, _watched) = start_command(&watchdog);
        eventually("both stop", || {
            is_process_stopped(pid_of(&early)) && is_process_stopped(pid_of(&late))
        })
        .await;
        assert!(!is_process_stopped(pid_of(&over)));
    }

    #[test]
    fn waking_from_sleep_stops_the_commands() {
        let (reader, requests) = io::pipe().unwrap();
        let requests = Arc::new(requests);
        let while_open = Arc::downgrade(&requests);
        let mut seconds = [0, 0, 60].into_iter();
        let clock = move || Timestamp::from_second(seconds.next().unwrap_or(60)).unwrap();
        thread::spawn(move || send_heartbeats(&while_open, clock));
        let sent: Vec<_> = io::BufReader::new(reader)
            .lines()
            .take(3)
            .map(Result::unwrap)
            .collect();
        assert_eq!(sent, ["heartbeat", "stop", "heartbeat"]);
    }
}
