//! A folder that says what should run, and the keeper in the background that runs it.
//!
//! Each process holds a lock on a file, so nobody needs a process ID to tell whether it lives, or to end it.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use crate::{Error, Result, enclosure::last_words, error::Doing, machines, standing};

const FORMAT_VERSION: u64 = 1;
pub(crate) const LOCK: &str = "lock";
const PATIENCE: Duration = Duration::from_secs(30);
/// However the keeper ends, this shell's pipe closes, and it kills the process group.
const GUARD: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// A program that calls [`keep`] on the folder that follows its arguments.
#[derive(Debug, Clone)]
pub struct Keeper {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

/// Call it as the whole work of a process: it starts a session, and all in that ends with it.
pub async fn keep(folder: PathBuf) -> Result<()> {
    rustix::process::setsid()
        .map_err(io::Error::from)
        .doing("start a session")?;
    let start = Instant::now();
    // Whoever looks whether a keeper runs holds the lock for an instant.
    let _lock = loop {
        match try_lock(&folder.join(LOCK)) {
            Some(lock) => break lock,
            None if start.elapsed().as_secs() > 0 => {
                return Err(Error::Timeout("another keeper to end".into()));
            }
            None => sleep(Duration::from_millis(7)).await,
        }
    };
    let mut guard = Command::new("sh")
        .args(["-c", GUARD])
        .stdin(Stdio::piped())
        .spawn()
        .doing("start sh")?;
    // Closed only by the process's end, so that an error is written before the group is killed.
    std::mem::forget(guard.stdin.take());
    if folder.join(machines::SETTINGS).exists() {
        machines::keep(folder).await
    } else {
        standing::keep(folder).await
    }
}

impl Keeper {
    /// Starts it for a folder, unless it runs. It is ready once it listens on `port`.
    pub(crate) async fn wake(&self, folder: &Path, port: u16) -> Result<()> {
        if is_kept(folder) {
            return Ok(());
        }
        let log = File::create(folder.join("keeper.log")).doing("make a log file")?;
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.arguments)
            .arg(folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log);
        let (mut keeper, start) = (command.spawn().doing("start the keeper")?, Instant::now());
        while !(is_kept(folder)
            && tokio::net::TcpStream::connect(("127.0.0.1", port))
                .await
                .is_ok())
        {
            if keeper.try_wait().doing("check the keeper")?.is_some() || start.elapsed() > PATIENCE
            {
                return Err(last_words(folder, "keeper"));
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

pub(crate) fn is_kept(folder: &Path) -> bool {
    is_locked(&folder.join(LOCK))
}

pub(crate) fn folders_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

pub(crate) fn make_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .doing(format_args!("make {}", path.display()))
}

pub(crate) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// The lock lasts for as long as any process has the file, or a copy of it, open.
pub(crate) fn try_lock(path: &Path) -> Option<File> {
    File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)
        .ok()
        .filter(|file| file.try_lock().is_ok())
}

pub(crate) async fn until_free(lock: &Path) -> Result<()> {
    let start = Instant::now();
    while is_locked(lock) {
        if start.elapsed() > PATIENCE {
            return Err(Error::Timeout(format!(
                "the processes that hold {} to end",
                lock.display()
            )));
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub(crate) version: u64,
    #[serde(flatten)]
    pub(crate) content: T,
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes)? {
        Versioned {
            version: FORMAT_VERSION,
            content,
        } => Ok(Some(content)),
        Versioned { version, .. } => Err(io::Error::other(format!(
            "it has format version {version}, from a newer careen"
        ))),
    };
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes
            .and_then(parse)
            .doing(format_args!("read {}", path.display())),
    }
}

/// By a rename, so that the keeper never reads half a file.
pub(crate) fn write(path: &Path, content: &impl Serialize) -> Result<()> {
    let write = || {
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        serde_json::to_writer_pretty(
            &file,
            &Versioned {
                version: FORMAT_VERSION,
                content,
            },
        )?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().doing(format_args!("write {}", path.display()))
}
