//! A control plane of several members that outlives the program that made it.
//!
//! Its folder says what should run, and a [keeper](keep) in the background runs that. Each process
//! holds a lock on a file, so nobody needs a process ID to tell whether it lives, or to end it.

mod balancer;
mod keeper;
mod member;

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

pub use self::{keeper::keep, member::Member};
use crate::{Authority, Error, Identity, Result, components::free_ports, enclosure::last_words, error::Doing};

const FORMAT_VERSION: u64 = 1;
const SETTINGS: &str = "cluster.json";
const MEMBER: &str = "member.json";
const KUBECONFIG: &str = "admin.kubeconfig";
const LOCK: &str = "lock";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct StandingCluster {
    folder: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// Where the keeper passes connections on to a member that is ready.
    port: u16,
    pod_cidr: String,
    service_cidr: String,
}

impl StandingCluster {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Makes its keys and chooses its address, unless that has been done.
    pub fn found(&self, name: &str, pod_cidr: String, service_cidr: String) -> Result<()> {
        if self.settings()?.is_some() {
            return Ok(());
        }
        make_folder(&self.folder.join("members"))?;
        let (authority, [port]) = (Authority::new(name)?, free_ports()?);
        authority.equip(&self.folder)?;
        let kubeconfig = authority.kubeconfig(name, &format!("{name}-admin"), port)?;
        fs::write(self.folder.join(KUBECONFIG), kubeconfig).doing("write the kubeconfig")?;
        write(&self.folder.join(SETTINGS), &Settings { port, pod_cidr, service_cidr })
    }

    fn settings(&self) -> Result<Option<Settings>> {
        read(&self.folder.join(SETTINGS))
    }

    fn text(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.folder.join(file)).doing(format_args!("read {file} in {}", self.folder.display()))
    }

    pub fn exists(&self) -> bool {
        self.folder.join(SETTINGS).exists()
    }

    pub fn kubeconfig(&self) -> Result<String> {
        self.text(KUBECONFIG)
    }

    /// The authority's certificate, and an identity that etcd accepts.
    pub fn etcd_credentials(&self) -> Result<(String, Identity)> {
        Ok((self.text("ca.crt")?, Identity { certificate: self.text("server.crt")?, key: self.text("server.key")? }))
    }

    pub fn is_kept(&self) -> bool {
        is_locked(&self.folder.join(LOCK))
    }

    /// Starts the keeper, unless one runs. `program` with its arguments must call [`keep`] on the folder that follows them.
    pub async fn wake(&self, program: &Path, arguments: &[OsString]) -> Result<()> {
        if self.is_kept() {
            return Ok(());
        }
        let log = File::create(self.folder.join("keeper.log")).doing("make a log file")?;
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).arg(&self.folder).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let mut keeper = command
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .doing("start the keeper")?;
        let port = self.settings()?.map_or(0, |settings| settings.port);
        let start = Instant::now();
        while !(self.is_kept() && tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()) {
            if keeper.try_wait().doing("check the keeper")?.is_some() || start.elapsed() > PATIENCE {
                return Err(last_words(&self.folder, "keeper"));
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    fn folder_of(&self, member: &str) -> PathBuf {
        self.folder.join("members").join(member)
    }

    fn member_folders(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder.join("members")).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// The oldest first.
    pub fn members(&self) -> Result<Vec<Member>> {
        let members = self.member_folders().into_iter().filter_map(|folder| read(&folder.join(MEMBER)).transpose());
        let mut members: Vec<Member> = members.collect::<Result<_>>()?;
        members.sort_by_key(|member| member.created);
        Ok(members)
    }

    /// The keeper follows within a moment.
    pub fn put(&self, member: &Member) -> Result<()> {
        make_folder(&self.folder_of(&member.name))?;
        write(&self.folder_of(&member.name).join(MEMBER), member)
    }

    /// Ends a member's processes, and deletes its data.
    pub async fn remove(&self, member: &str) -> Result<()> {
        let folder = self.folder_of(member);
        unless_missing(fs::remove_file(folder.join(MEMBER))).doing("remove a member")?;
        until_free(&folder.join(LOCK)).await?;
        unless_missing(fs::remove_dir_all(&folder)).doing(format_args!("remove {}", folder.display()))
    }

    /// Why one of a member's programs last ended, if any has.
    pub fn last_failure(&self, member: &str) -> Option<String> {
        fs::read_to_string(self.folder_of(member).join("failure")).ok()
    }

    /// Ends every process, and deletes the folder.
    pub async fn dissolve(&self) -> Result<()> {
        unless_missing(fs::remove_file(self.folder.join(SETTINGS))).doing("stop the keeper")?;
        for folder in [self.folder.clone()].into_iter().chain(self.member_folders()) {
            until_free(&folder.join(LOCK)).await?;
        }
        unless_missing(fs::remove_dir_all(&self.folder)).doing(format_args!("remove {}", self.folder.display()))
    }
}

fn make_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).doing(format_args!("make {}", path.display()))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// The lock lasts for as long as any process has the file, or a copy of it, open.
fn try_lock(path: &Path) -> Option<File> {
    File::options().read(true).append(true).create(true).open(path).ok().filter(|file| file.try_lock().is_ok())
}

async fn until_free(lock: &Path) -> Result<()> {
    let start = Instant::now();
    while is_locked(lock) {
        if start.elapsed() > PATIENCE {
            return Err(Error::Timeout(format!("the processes that hold {} to end", lock.display())));
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes)? {
        Versioned { version: FORMAT_VERSION, content } => Ok(Some(content)),
        Versioned { version, .. } => {
            Err(io::Error::other(format!("it has format version {version}, from a newer careen")))
        }
    };
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.and_then(parse).doing(format_args!("read {}", path.display())),
    }
}

/// By a rename, so that the keeper never reads half a file.
fn write(path: &Path, content: &impl Serialize) -> Result<()> {
    let write = || {
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        serde_json::to_writer_pretty(&file, &Versioned { version: FORMAT_VERSION, content })?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().doing(format_args!("write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' folders hold these. They must open in every later release, so add cases but edit none.
    #[test]
    fn format_1_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let cluster = StandingCluster::at(folder.path().into());
        let settings = r#"{"version":1,"port":1,"podCidr":"10.0.0.0/16","serviceCidr":"10.1.0.0/16"}"#;
        let member = r#"{"version":1,"name":"m","created":"2026-01-01T00:00:00Z","programs":{"folder":"/p","minor":34},
            "apiPort":2,"etcdPort":3,"peerPort":4,"etcdPeers":["m=https://127.0.0.1:4"],"serves":true}"#;
        make_folder(&cluster.folder_of("m")).unwrap();
        fs::write(folder.path().join(SETTINGS), settings).unwrap();
        fs::write(cluster.folder_of("m").join(MEMBER), member).unwrap();
        let same = |content: serde_json::Value, text: &str| {
            assert_eq!(
                serde_json::json!(Versioned { version: 1, content }),
                text.parse::<serde_json::Value>().unwrap()
            );
        };
        same(serde_json::json!(cluster.settings().unwrap()), settings);
        same(serde_json::json!(cluster.members().unwrap()[0]), member);
    }
}
