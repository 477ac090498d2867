//! A plugin's process, which cannot outlive the host's.

use std::{
    io,
    path::Path,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdout, Command},
    task::JoinSet,
    time::timeout,
};

use super::{
    failure::Failure,
    handshake,
    logs::Log,
    source::{Address, Launch},
};
use crate::wire;

/// Leads the plugin's process group and reads a pipe from us. However the host ends, the pipe closes,
/// and it removes the socket's folder and kills the group. A Go plugin would not notice by itself.
const GUARD: &str = r#"trap '' HUP INT TERM TTIN TTOU; read -r _; rm -rf -- "$0"; kill -s KILL 0"#;
const LONGEST_HANDSHAKE: u64 = 8192;
/// From a closed pipe or socket to the exit status, and from that to the last of the output.
pub(super) const MOMENT: Duration = Duration::from_millis(500);

pub(super) struct Process {
    child: Child,
    guard: Child,
    readers: JoinSet<()>,
    _folder: tempfile::TempDir,
}

impl Process {
    pub(super) async fn start(
        program: &Path,
        launch: &Launch,
        log: &Arc<Log>,
    ) -> Result<(Self, Address), Failure> {
        let mut process = Self::spawn(program, launch)
            .map_err(|error| Failure::Start(explain(program, &error)))?;
        let stdout = process.child.stdout.take();
        let stderr = process.child.stderr.take();
        let (mut stdout, stderr) = stdout
            .map(BufReader::new)
            .zip(stderr)
            .ok_or(Failure::Start("it has no pipes".into()))?;
        let for_stdout = Arc::clone(log);
        let for_stderr = Arc::clone(log);
        process
            .readers
            .spawn(async move { for_stderr.follow(stderr).await });
        match process
            .handshake(&mut stdout, launch.deadlines.start())
            .await
        {
            Ok(address) => {
                process
                    .readers
                    .spawn(async move { for_stdout.follow(stdout).await });
                Ok((process, address))
            }
            Err(cause) => {
                process.kill().await;
                Err(Failure::Handshake(cause))
            }
        }
    }

    fn spawn(program: &Path, launch: &Launch) -> io::Result<Self> {
        let folder = wire::private_folder(&std::env::temp_dir())?;
        // A group of its own also keeps the terminal's Ctrl-C away: PostDrain is still to come then.
        let mut guard = Command::new("sh");
        guard
            .args(["-c", GUARD])
            .arg(folder.path())
            .process_group(0);
        let guard = guard
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;

        // An absolute path is not looked up in PATH.
        let mut command = Command::new(std::path::absolute(program)?);
        command.process_group(guard.id().ok_or(io::ErrorKind::Interrupted)?.cast_signed());
        command
            .envs(launch.environment.iter().cloned())
            .env(wire::SOCKET_FOLDER, folder.path());
        command.envs([wire::COOKIE, ("PLUGIN_PROTOCOL_VERSIONS", "0")]);
        command.envs([("PLUGIN_MIN_PORT", "10000"), ("PLUGIN_MAX_PORT", "25000")]);
        wire::UNUSED_MODES
            .iter()
            .for_each(|mode| _ = command.env_remove(mode));
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self {
            child,
            guard,
            readers: JoinSet::new(),
            _folder: folder,
        })
    }

    async fn handshake(
        &mut self,
        stdout: &mut BufReader<ChildStdout>,
        limit: Duration,
    ) -> Result<Address, String> {
        let mut line = Vec::new();
        match timeout(
            limit,
            stdout.take(LONGEST_HANDSHAKE).read_until(b'\n', &mut line),
        )
        .await
        {
            Ok(Ok(1..)) => handshake::parse(&String::from_utf8_lossy(&line)),
            Ok(_) => Err(match self.exit_within(MOMENT).await {
                Some(status) => format!("it ended with no handshake ({})", describe_exit(status)),
                None => "it closed its output with no handshake".into(),
            }),
            Err(_) => Err(format!("it wrote no handshake within {limit:?}")),
        }
    }

    pub(super) async fn exit_within(&mut self, limit: Duration) -> Option<ExitStatus> {
        timeout(limit, self.child.wait()).await.ok()?.ok()
    }

    pub(super) fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Returns once it and its children are gone, and its last words are in the log.
    pub(super) async fn kill(mut self) {
        // `wait` closes the guard's pipe.
        let _ = tokio::join!(self.child.kill(), timeout(MOMENT * 4, self.guard.wait()));
        let _ = timeout(MOMENT, self.readers.join_all()).await;
    }
}

pub(super) fn describe_exit(status: ExitStatus) -> String {
    status.to_string().replace(": ", " ")
}

fn explain(program: &Path, error: &io::Error) -> String {
    const ENOEXEC: i32 = 8;
    match error.kind() {
        _ if program.is_dir() => "it is a folder".into(),
        _ if error.raw_os_error() == Some(ENOEXEC) => "it is not a program for this machine".into(),
        io::ErrorKind::NotFound if program.exists() => "its interpreter is missing".into(),
        io::ErrorKind::NotFound if std::env::temp_dir().is_dir() => {
            format!("there is no such file as {}", program.display())
        }
        io::ErrorKind::PermissionDenied if program.is_file() => "it is not executable".into(),
        _ => error.to_string(),
    }
}
