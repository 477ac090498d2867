//! A background process that runs what a folder describes, and outlives the command that started
//! it.

use std::{
    ffi::OsString,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use tokio::{
    net::TcpStream,
    time::{Instant, sleep},
};

use crate::{
    error::{Doing, Error, Result},
    lock,
};

const LOG: &str = "keeper.log";
const TIME_TO_START: Duration = Duration::from_secs(30);
/// However the supervisor ends, this shell's pipe closes, and the shell kills the process group.
const KILL_GROUP_ON_EXIT: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// The command that starts a supervisor. The folder is added as its last argument, and the command
/// must call [`take_charge`] on it.
#[derive(Debug, Clone)]
pub struct Supervisor {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

impl Supervisor {
    /// Starts a supervisor for the folder unless one runs, and waits until it listens on `port`.
    pub async fn ensure_running(&self, folder: &Path, port: u16) -> Result<()> {
        if is_running(folder) {
            return Ok(());
        }
        let log = File::create(folder.join(LOG)).doing("make a log file")?;
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.arguments)
            .arg(folder)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log);
        if let Some(path) = std::env::var_os("PATH") {
            command.env("PATH", path);
        }
        let mut child = command.spawn().doing("start the supervisor")?;
        let start = Instant::now();
        loop {
            if is_running(folder) && TcpStream::connect(("127.0.0.1", port)).await.is_ok() {
                return Ok(());
            }
            let has_ended = child.try_wait().doing("check the supervisor")?.is_some();
            if has_ended || start.elapsed() > TIME_TO_START {
                return Err(Error::from_log("the supervisor", &folder.join(LOG)));
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}

pub fn is_running(folder: &Path) -> bool {
    lock::is_held(&folder.join(lock::FILE))
}

/// Makes this process the folder's supervisor, for as long as it keeps the returned lock.
///
/// The process starts a session of its own, and every child that it starts ends with it.
pub async fn take_charge(folder: &Path) -> Result<File> {
    rustix::process::setsid()
        .map_err(io::Error::from)
        .doing("start a session")?;
    let lock = take_lock(folder).await?;
    let mut shell = Command::new("sh")
        .args(["-c", KILL_GROUP_ON_EXIT])
        .stdin(Stdio::piped())
        .spawn()
        .doing("start sh")?;
    // Only the end of the process closes the pipe, so that its last error is written first.
    std::mem::forget(shell.stdin.take());
    Ok(lock)
}

/// Tries for a second, because [`is_running`] in another process holds the lock for an instant.
async fn take_lock(folder: &Path) -> Result<File> {
    let start = Instant::now();
    loop {
        if let Some(lock) = lock::try_take(&folder.join(lock::FILE)) {
            return Ok(lock);
        }
        if start.elapsed() >= Duration::from_secs(1) {
            return Err(Error::Timeout("another supervisor to end".into()));
        }
        sleep(Duration::from_millis(7)).await;
    }
}
