//! Runs the user's action and gate, so that they cannot outlive careen or go on while it is stopped.

use std::{
    ffi::OsString,
    fmt, io,
    process::{ExitStatus, Stdio},
    sync::Mutex,
    time::Duration,
};

use careen_model::format_duration;
use careen_planner::{Command, Outcome};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use crate::{Session, Update, node_group::NodeGroup, watchdog::Watchdog};

/// Leads the command's process group and reads a pipe from us. However careen ends, the pipe
/// closes, and it kills the group. It does the same, and says so, if the command turns to the
/// terminal: the kernel would stop the whole group for that, for good.
const GUARD: &str =
    "trap '' TERM; trap 'echo terminal; kill -s KILL 0' TTIN TTOU; read -r _; kill -s KILL 0";

/// Holds a command back until the watchdog has been told of it, in case careen is stopped in between.
const START_ON_REQUEST: &str = r#"read -r _ && exec "$@" </dev/null"#;

const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(5);
/// A child left in the background can keep the pipes open for ever.
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);
const LONGEST_LINE: u64 = 4096;

/// The user's shell commands. They come from the command line and never from the cluster.
#[derive(Debug, Clone, Default)]
pub struct Commands {
    pub action: Option<String>,
    pub gate: Option<String>,
    /// Asks for one new machine.
    pub provision: Option<String>,
    /// For each run of any of them.
    pub timeout: Option<Duration>,
    pub environment: Vec<(String, OsString)>,
}

/// What carries out a roll's action and its gate.
pub trait Actor {
    fn act(&self, command: Command, node: &str) -> impl Future<Output = Outcome>;

    /// Called before each write that cordons a node. On an error the write is not sent, counts as
    /// failed with that message, and is retried. An actor that wraps another must pass this on.
    fn before_cordon(&self, _node: &str) -> impl Future<Output = Result<(), String>> {
        std::future::ready(Ok(()))
    }

    /// The group that makes and ends every node's machine, if the caller has its own.
    fn node_group(&self) -> Option<&dyn NodeGroup> {
        None
    }
}

/// For a job that has neither.
impl Actor for () {
    async fn act(&self, _: Command, _: &str) -> Outcome {
        Outcome::Failed("there is nothing to run".into())
    }
}

/// For a roll whose only work is a node group's.
pub struct InGroup<G>(pub G);

impl<G: NodeGroup> Actor for InGroup<G> {
    async fn act(&self, command: Command, node: &str) -> Outcome {
        ().act(command, node).await
    }

    fn node_group(&self) -> Option<&dyn NodeGroup> {
        Some(&self.0)
    }
}

struct Shell {
    commands: Commands,
    session: Session,
}

impl Session {
    pub fn shell(&self, commands: Commands) -> impl Actor + use<> {
        Shell {
            commands,
            session: self.clone(),
        }
    }
}

impl Actor for Shell {
    async fn act(&self, command: Command, node: &str) -> Outcome {
        let print = |line: &str| (self.session.observer)(Update::Output { node, line });
        self.commands
            .run(command, node, self.session.client.context(), print)
            .await
    }
}

impl Commands {
    async fn run(
        &self,
        command: Command,
        node: &str,
        context: &str,
        print: impl Fn(&str),
    ) -> Outcome {
        let (script, moment) = match command {
            Command::Action => (&self.action, None),
            Command::GateBefore => (&self.gate, Some("before")),
            Command::GateAfter => (&self.gate, Some("after")),
        };
        let variables = Vec::from_iter(moment.map(|moment| ("CAREEN_GATE", moment.into())));
        let script = script.as_deref().unwrap_or_default();
        let last_line = Mutex::new(None);
        let print = |line: &str| {
            if !line.is_empty()
                && let Ok(mut last) = last_line.lock()
            {
                *last = Some(line.to_owned());
            }
            print(line);
        };
        match self
            .run_script(script, node, context, variables, print)
            .await
        {
            Outcome::Failed(detail) if command != Command::Action => Outcome::GateFailed {
                detail,
                last_line: last_line.into_inner().unwrap_or_default(),
            },
            outcome => outcome,
        }
    }

    pub(crate) async fn run_script(
        &self,
        script: &str,
        node: &str,
        context: &str,
        variables: Vec<(&str, OsString)>,
        print: impl Fn(&str),
    ) -> Outcome {
        let mut shell = tokio::process::Command::new("sh");
        shell.arg("-c").arg(script);
        shell.envs(self.environment.iter().cloned()).envs(variables);
        shell
            .env("CAREEN_NODE", node)
            .env("CAREEN_CONTEXT", context);
        match guarded(shell, self.timeout, |_, line| print(line)).await {
            Ok(End::Exited(status)) if status.success() => Outcome::Done,
            // It goes into Events and records, so it never quotes the output.
            Ok(failure) => Outcome::Failed(failure.to_string()),
            Err(error) => Outcome::Failed(format!("cannot run sh: {error}")),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Output,
    Error,
}

pub(crate) enum End {
    Exited(ExitStatus),
    TimedOut(Duration),
    Prompted,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => f.write_str(&status.to_string().replace(": ", " ")),
            Self::TimedOut(limit) => write!(f, "it timed out after {}", format_duration(*limit)),
            Self::Prompted => f.write_str("it tried to prompt on the terminal"),
        }
    }
}

/// Dropping the future kills the command, and its children.
pub(crate) async fn guarded(
    command: tokio::process::Command,
    limit: Option<Duration>,
    print: impl Fn(Stream, &str),
) -> io::Result<End> {
    // A group of its own also keeps the terminal's Ctrl-C away from a running action.
    let mut guard = tokio::process::Command::new("sh");
    guard
        .args(["-c", GUARD])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut guard = guard.spawn()?;
    let lifeline = guard.stdin.take();
    let group = guard
        .id()
        .and_then(|id| Pid::from_raw(id.cast_signed()))
        .ok_or(io::ErrorKind::NotFound)?;
    let mut killer = KillOnDrop(Some(group));

    let command = command.as_std();
    let mut shell = tokio::process::Command::new("sh");
    shell
        .args(["-c", START_ON_REQUEST, "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    shell.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    shell
        .process_group(group.as_raw_pid())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = shell.spawn()?;
    let watched = Watchdog::current()
        .map(|watchdog| watchdog.watch(group))
        .transpose()?;
    child
        .stdin
        .take()
        .ok_or(io::ErrorKind::BrokenPipe)?
        .write_all(b"\n")
        .await?;

    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let run = async {
        let _lifeline = lifeline;
        let status = tokio::select! {
            biased;
            status = child.wait() => status,
            () = sleep_while_running(limit.unwrap_or(Duration::MAX)) => {
                kill_process_group(group, Signal::TERM)?;
                let _ = timeout(TIME_TO_CLEAN_UP, child.wait()).await;
                drop(killer);
                return Ok(End::TimedOut(limit.unwrap_or_default()));
            }
        };
        // What a command that has ended left in the background may stay.
        killer.disarm();
        drop(watched);
        guard.start_kill()?;
        let status = status?;
        let has_prompted = !guard.wait_with_output().await?.stdout.is_empty();
        Ok(if has_prompted && !status.success() {
            End::Prompted
        } else {
            End::Exited(status)
        })
    };
    let mut output = std::pin::pin!(async {
        tokio::join!(
            relay(stdout, |line| print(Stream::Output, line)),
            relay(stderr, |line| print(Stream::Error, line))
        )
    });
    let mut run = std::pin::pin!(run);
    tokio::select! {
        end = &mut run => {
                let _ = timeout(TIME_TO_FLUSH, output).await;
                end
            }
        _ = &mut output => run.await,
    }
}

/// The guard cannot kill its group while that is stopped.
struct KillOnDrop(Option<Pid>);

impl KillOnDrop {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// In short steps, so that the time for which careen and the command are stopped counts as one step at most.
pub(crate) async fn sleep_while_running(mut left: Duration) {
    while !left.is_zero() {
        let step = left.min(Duration::from_millis(500));
        tokio::time::sleep(step).await;
        if !Watchdog::current().is_some_and(|watchdog| watchdog.has_stopped_commands()) {
            left -= step;
        }
    }
}

/// Cuts long lines into pieces, so that no output can fill memory.
async fn relay(pipe: Option<impl AsyncRead + Unpin>, hear: impl Fn(&str)) {
    let Some(mut pipe) = pipe.map(BufReader::new) else {
        return;
    };
    let mut line = Vec::new();
    while let Ok(1..) = (&mut pipe)
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)
        .await
    {
        hear(String::from_utf8_lossy(&line).trim_end());
        line.clear();
        // This shares its task with the run, which a command that prints without end would starve.
        if !pipe.buffer().contains(&b'\n') {
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn run(script: &str, node: &str, limit: Option<Duration>) -> (Outcome, Vec<String>) {
        let lines = std::sync::Mutex::new(Vec::new());
        let commands = Commands {
            action: Some(script.into()),
            timeout: limit,
            ..Commands::default()
        };
        let outcome = commands
            .run(Command::Action, node, "prod", |line| {
                lines.lock().unwrap().push(line.into())
            })
            .await;
        (outcome, lines.into_inner().unwrap())
    }

    #[tokio::test]
    async fn a_name_stays_text() {
        let (outcome, lines) = run(
            r#"echo "$CAREEN_NODE" $CAREEN_CONTEXT"#,
            "$(echo x);'",
            None,
        )
        .await;
        assert_eq!(
            (outcome, lines),
            (Outcome::Done, vec!["$(echo x);' prod".to_owned()])
        );
    }

    #[tokio::test]
    async fn a_failure_is_its_status_and_keeps_the_output_to_itself() {
        let (outcome, lines) = run("echo token=hunter2 >&2; exit 255", "n", None).await;
        assert_eq!(
            (outcome, lines),
            (
                Outcome::Failed("exit status 255".into()),
                vec!["token=hunter2".to_owned()]
            )
        );
    }

    #[tokio::test]
    async fn a_command_that_the_kernel_stops_for_prompting_fails() {
        let script = "sleep 0.5; kill -s TTIN 0; sleep 600";
        assert_eq!(
            run(script, "n", None).await.0,
            Outcome::Failed("it tried to prompt on the terminal".into())
        );
    }

    #[tokio::test]
    async fn a_command_past_its_time_is_ended() {
        let (outcome, _) = run("sleep 600", "n", Some(Duration::from_secs(1))).await;
        assert_eq!(outcome, Outcome::Failed("it timed out after 1s".into()));
    }

    #[tokio::test]
    async fn output_with_no_line_ends_comes_in_pieces() {
        let (_, lines) = run("head -c 10000 /dev/zero | tr '\\0' x", "n", None).await;
        assert_eq!(
            lines.iter().map(String::len).collect::<Vec<_>>(),
            [4096, 4096, 1808]
        );
    }
}
