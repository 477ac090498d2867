//! Finds the Kubernetes programs: in the user's folder, the cache, conda-forge, or the official releases.

mod conda;
mod release;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use crate::{Error, Result, enclosure::Enclosure, error::Doing};

const KUBERNETES: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const ETCD: &str = "etcd";

/// Before 1.20 the API server needs other flags.
const OLDEST_MINOR: u32 = 20;

/// Which version to find, and where to look.
#[derive(Debug, Clone)]
pub struct Lookup {
    /// Such as `1.34` or `v1.34.3`.
    pub version: String,
    /// Looked at first, and used if its programs are of this version.
    pub folder: Option<PathBuf>,
    pub cache: PathBuf,
    pub micromamba: Option<PathBuf>,
    pub kubernetes_releases: String,
    pub etcd_releases: String,
}

impl Lookup {
    pub const DEFAULT_VERSION: &str = "1.34";
    pub const FOLDER_VARIABLE: &str = "CAREEN_PROGRAMS";

    /// The usual places, as the environment has them.
    pub fn new(version: &str) -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let path = std::env::var_os("PATH").unwrap_or_default();
        Self {
            version: version.to_owned(),
            folder: variable(Self::FOLDER_VARIABLE),
            cache: cache.unwrap_or_else(std::env::temp_dir).join("careen/programs"),
            micromamba: std::env::split_paths(&path).map(|dir| dir.join("micromamba")).find(|file| file.is_file()),
            kubernetes_releases: "https://dl.k8s.io/release".into(),
            etcd_releases: "https://github.com/etcd-io/etcd/releases/download".into(),
        }
    }
}

/// How far a fetch has come. `total` is in bytes, where it is known.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub what: &'a str,
    pub done: u64,
    pub total: Option<u64>,
}

type Report = Arc<dyn Fn(Progress) + Send + Sync>;

/// A folder with etcd, the control plane's programs and kubectl.
#[derive(Debug, Clone)]
pub struct Programs {
    folder: PathBuf,
    minor: u32,
}

impl Programs {
    pub async fn find(lookup: &Lookup, report: impl Fn(Progress) + Send + Sync + 'static) -> Result<Self> {
        let (version, minor) = parse_version(&lookup.version)?;
        let found = |folder: &Path| {
            let folder = std::path::absolute(folder).doing("find the programs' folder")?;
            Ok(Self { folder, minor })
        };
        if let Some(folder) = &lookup.folder {
            match check_folder(folder, version) {
                Ok(()) => return found(folder),
                Err(cause) => tracing::warn!("not using the programs in {}: {cause}", folder.display()),
            }
        }
        let cached = lookup.cache.join(version);
        if missing_from(&cached).is_some() {
            fetch(lookup, version, &cached, Arc::new(report)).await?;
        }
        found(&cached)
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.folder.join(program)
    }

    pub(crate) fn minor(&self) -> u32 {
        self.minor
    }
}

/// The version without its `v`, and its minor.
fn parse_version(text: &str) -> Result<(&str, u32)> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let numbers: Option<Vec<u32>> = version.split('.').map(|part| part.parse().ok()).collect();
    match numbers.as_deref() {
        Some([1, minor] | [1, minor, _]) if *minor >= OLDEST_MINOR => Ok((version, *minor)),
        Some([1, _] | [1, _, _]) => Err(Error::NoPrograms {
            version: version.to_owned(),
            attempts: vec![format!("the sandbox starts 1.{OLDEST_MINOR} and later")],
        }),
        _ => Err(Error::Version(text.to_owned())),
    }
}

fn all_programs() -> impl Iterator<Item = &'static str> {
    KUBERNETES.into_iter().chain([ETCD])
}

fn missing_from(folder: &Path) -> Option<&'static str> {
    all_programs().find(|program| !folder.join(program).is_file())
}

fn check_folder(folder: &Path, version: &str) -> Result<(), String> {
    if let Some(program) = missing_from(folder) {
        return Err(format!("{program} is not there"));
    }
    let output = Command::new(folder.join("kube-apiserver")).arg("--version").output().map_err(|e| e.to_string())?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let rest = printed.trim().strip_prefix("Kubernetes v").and_then(|found| found.strip_prefix(version));
    match rest {
        Some(rest) if !rest.starts_with(|next: char| next.is_ascii_digit()) => Ok(()),
        _ => Err(format!("they are {:?}, not {version}", printed.trim())),
    }
}

/// Fills `target` by one rename, so that the cache never holds half a set.
async fn fetch(lookup: &Lookup, version: &str, target: &Path, report: Report) -> Result<()> {
    let fail = |attempts| Err(Error::NoPrograms { version: version.to_owned(), attempts });
    if std::env::consts::OS != "linux" {
        return fail(vec!["the Kubernetes server programs are published for Linux only".into()]);
    }
    fs::create_dir_all(&lookup.cache).doing(format_args!("make {}", lookup.cache.display()))?;
    let mut scratch = Enclosure::new(&lookup.cache)?;
    let staged = scratch.path("programs");
    fs::create_dir(&staged).doing("make a folder in the cache")?;

    let from_conda = match &lookup.micromamba {
        Some(micromamba) => conda::fetch(micromamba, version, &mut scratch, &staged, &report).await,
        None => Err(std::io::ErrorKind::NotFound.into()).doing("find micromamba on PATH"),
    };
    if let Err(conda) = from_conda
        && let Err(release) = release::fetch(lookup, version, &staged, report).await
    {
        return fail(vec![format!("from conda-forge: {conda}"), format!("from the releases: {release}")]);
    }
    if missing_from(target).is_some() {
        // Someone deleted a part of it, or it does not exist.
        let _ = fs::remove_dir_all(target);
    }
    match fs::rename(&staged, target) {
        // Another process fetched the same version meanwhile.
        Err(_) if missing_from(target).is_none() => Ok(()),
        result => result.doing(format_args!("fill {}", target.display())),
    }
}

#[cfg(test)]
mod tests;
