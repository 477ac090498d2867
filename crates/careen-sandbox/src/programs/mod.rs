//! Finds the Kubernetes programs: in the user's folder, the cache, conda-forge, or the official releases.

mod conda;
mod etcd;
mod release;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub use self::{etcd::Etcd, release::architecture};
use crate::{Error, Result, enclosure::Enclosure, error::Doing};

const KUBERNETES: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
];
const ETCD: &str = "etcd";
const FOR_NODES: [&str; 3] = ["kubeadm", "kubelet", "kube-proxy"];
const ETCDCTL: &str = "etcdctl";
const ETCDUTL: &str = "etcdutl";
const COREDNS: &str = "coredns";

/// Before 1.20 the API server needs other flags.
const OLDEST_MINOR: u32 = 20;

/// Which version to find, and where to look.
#[derive(Debug, Clone)]
pub struct Lookup {
    /// Such as `1.34` or `v1.34.3`.
    pub version: String,
    /// Looked at first, along with the folders in it, and used if its programs are of this version.
    pub folder: Option<PathBuf>,
    pub cache: PathBuf,
    pub micromamba: Option<PathBuf>,
    pub kubernetes_releases: String,
    pub etcd_releases: String,
    pub coredns_releases: String,
    /// Also what real nodes need: kubeadm, the kubelet, kube-proxy, etcdctl and CoreDNS.
    pub for_nodes: bool,
    /// Whether conda-forge's etcd and CoreDNS will do. They are years old.
    pub is_for_trials: bool,
}

impl Lookup {
    pub const DEFAULT_VERSION: &str = "1.34";
    pub const FOLDER_VARIABLE: &str = "CAREEN_PROGRAMS";

    /// The usual places, as the environment has them.
    pub fn new(version: &str) -> Self {
        let variable = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let cache =
            variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let url = |name, default: &str| {
            variable(name).map_or(default.to_owned(), |url| url.display().to_string())
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        Self {
            version: version.to_owned(),
            folder: variable(Self::FOLDER_VARIABLE),
            cache: cache
                .unwrap_or_else(std::env::temp_dir)
                .join("careen/programs"),
            micromamba: std::env::split_paths(&path)
                .map(|dir| dir.join("micromamba"))
                .find(|file| file.is_file()),
            kubernetes_releases: url("CAREEN_KUBERNETES_RELEASES", "https://dl.k8s.io/release"),
            etcd_releases: url(
                "CAREEN_ETCD_RELEASES",
                "https://github.com/etcd-io/etcd/releases/download",
            ),
            coredns_releases: url(
                "CAREEN_COREDNS_RELEASES",
                "https://github.com/coredns/coredns/releases/download",
            ),
            for_nodes: false,
            is_for_trials: true,
        }
    }

    /// With the etcd and CoreDNS that this release's kubeadm names.
    pub fn for_nodes(version: &str) -> Self {
        let usual = Self::new(version);
        Self {
            cache: usual.cache.with_file_name("machine-programs"),
            for_nodes: true,
            is_for_trials: false,
            ..usual
        }
    }

    /// All from conda-forge, for tests and benchmarks. They name its cache as their folder of programs.
    pub fn for_trial_nodes(version: &str) -> Self {
        let usual = Self::new(version);
        Self {
            cache: usual.cache.with_file_name("node-programs"),
            for_nodes: true,
            ..usual
        }
    }

    fn kubernetes_programs(&self) -> impl Iterator<Item = &'static str> {
        KUBERNETES
            .into_iter()
            .chain(FOR_NODES.into_iter().filter(|_| self.for_nodes))
    }

    fn programs(&self) -> impl Iterator<Item = &'static str> {
        self.kubernetes_programs()
            .chain([ETCD])
            .chain([ETCDCTL, COREDNS].into_iter().filter(|_| self.for_nodes))
    }

    fn users_folders(&self) -> Vec<PathBuf> {
        self.folder
            .iter()
            .flat_map(|folder| [folder.clone()].into_iter().chain(folders_in(folder)))
            .collect()
    }

    fn missing_from(&self, folder: &Path) -> Option<&'static str> {
        self.programs()
            .find(|program| !folder.join(program).is_file())
    }

    /// Whether [`Programs::find`] would succeed, as far as one can tell without a download.
    pub async fn check(&self) -> Result<()> {
        let (version, _) = parse_version(&self.version)?;
        if self.at_hand(version).is_some() {
            return Ok(());
        }
        let from_conda = match &self.micromamba {
            Some(micromamba) => conda::check(micromamba, version).await,
            None => Err("there is no micromamba on PATH".into()),
        };
        if let Err(conda) = from_conda
            && let Err(release) = release::check(self, version).await
        {
            let attempts = vec![
                format!("from conda-forge: {conda}"),
                format!("from the releases: {release}"),
            ];
            return Err(Error::NoPrograms {
                version: version.to_owned(),
                attempts,
            });
        }
        Ok(())
    }

    /// The user's folder, or one in the cache: that of `1.34` may hold 1.34.3, and that of `1.34.3` will do for 1.34.
    fn at_hand(&self, version: &str) -> Option<PathBuf> {
        let own = self.cache.join(version);
        let is_akin = |name: &str| {
            version.starts_with(&format!("{name}.")) || name.starts_with(&format!("{version}."))
        };
        let entries = fs::read_dir(&self.cache).into_iter().flatten().flatten();
        let akin = entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_akin))
            .map(|entry| entry.path());
        let fits = |folder: &PathBuf| check_folder(self, folder, version).is_ok();
        self.users_folders()
            .into_iter()
            .find(fits)
            .or_else(|| self.missing_from(&own).is_none().then_some(own))
            .or_else(|| akin.into_iter().find(fits))
    }
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut folders = Vec::from_iter(
        entries
            .map(|entry| entry.path())
            .filter(|path| path.is_dir()),
    );
    folders.sort();
    folders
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
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Programs {
    folder: PathBuf,
    minor: u32,
}

impl Programs {
    pub async fn find(
        lookup: &Lookup,
        report: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<Self> {
        let (version, minor) = parse_version(&lookup.version)?;
        let at_hand = lookup.at_hand(version);
        if let Some(folder) = lookup
            .folder
            .as_ref()
            .filter(|folder| !at_hand.as_ref().is_some_and(|it| it.starts_with(folder)))
            && let Err(cause) = check_folder(lookup, folder, version)
        {
            tracing::warn!("not using the programs in {}: {cause}", folder.display());
        }
        let cached = lookup.cache.join(version);
        if at_hand.is_none() {
            fetch(lookup, version, &cached, Arc::new(report)).await?;
        }
        Ok(Self {
            folder: std::path::absolute(at_hand.unwrap_or(cached))
                .doing("find the programs' folder")?,
            minor,
        })
    }

    /// Such as `v1.34.3`.
    pub fn version(&self) -> Result<String> {
        version_in(&self.folder).doing("run kube-apiserver")
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.folder.join(program)
    }

    pub fn etcd(&self) -> Result<Etcd> {
        Etcd::in_folder(&self.folder)
    }

    /// Such as `CoreDNS-1.12.1`.
    pub fn coredns_release(&self) -> Result<String> {
        let printed = output_of(&self.path(COREDNS), &["-version"]).doing("run coredns")?;
        Ok(printed
            .split_whitespace()
            .next()
            .unwrap_or(COREDNS)
            .to_owned())
    }

    /// The tag that kubeadm asks for, by the name of the image.
    pub fn image_tags(&self) -> Result<BTreeMap<String, String>> {
        image_tags_in(&self.folder)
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

fn check_folder(lookup: &Lookup, folder: &Path, version: &str) -> Result<(), String> {
    if let Some(program) = lookup.missing_from(folder) {
        return Err(format!("{program} is not there"));
    }
    let found = version_in(folder).map_err(|error| error.to_string())?;
    let rest = found
        .strip_prefix('v')
        .and_then(|found| found.strip_prefix(version));
    match rest {
        Some(rest) if !rest.starts_with(|next: char| next.is_ascii_digit()) => Ok(()),
        _ => Err(format!("they are {found:?}, not {version}")),
    }
}

fn output_of(program: &Path, arguments: &[&str]) -> std::io::Result<String> {
    let output = Command::new(program).args(arguments).output()?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn version_in(folder: &Path) -> std::io::Result<String> {
    let printed = output_of(&folder.join("kube-apiserver"), &["--version"])?;
    Ok(printed.trim().trim_start_matches("Kubernetes ").to_owned())
}

fn image_tags_in(folder: &Path) -> Result<BTreeMap<String, String>> {
    // Told its version, kubeadm needs no network.
    let version = version_in(folder).doing("run kube-apiserver")?;
    let arguments = ["config", "images", "list", "--kubernetes-version", &version];
    let printed = output_of(&folder.join("kubeadm"), &arguments).doing("run kubeadm")?;
    let images = printed
        .lines()
        .filter_map(|line| line.rsplit('/').next()?.split_once(':'));
    Ok(images
        .map(|(name, tag)| (name.to_owned(), tag.to_owned()))
        .collect())
}

/// Fills `target` by one rename, so that the cache never holds half a set.
async fn fetch(lookup: &Lookup, version: &str, target: &Path, report: Report) -> Result<()> {
    let fail = |attempts| {
        Err(Error::NoPrograms {
            version: version.to_owned(),
            attempts,
        })
    };
    if std::env::consts::OS != "linux" {
        return fail(vec![
            "the Kubernetes server programs are published for Linux only".into(),
        ]);
    }
    fs::create_dir_all(&lookup.cache).doing(format_args!("make {}", lookup.cache.display()))?;
    let mut scratch = Enclosure::new(&lookup.cache)?;
    let staged = scratch.path("programs");
    fs::create_dir(&staged).doing("make a folder in the cache")?;

    let from_conda = match &lookup.micromamba {
        Some(micromamba) => {
            conda::fetch(lookup, micromamba, version, &mut scratch, &staged, &report).await
        }
        None => Err(std::io::ErrorKind::NotFound.into()).doing("find micromamba on PATH"),
    };
    if let Err(conda) = from_conda
        && let Err(release) =
            release::fetch_kubernetes(lookup, version, &staged, Arc::clone(&report)).await
    {
        return fail(vec![
            format!("from conda-forge: {conda}"),
            format!("from the releases: {release}"),
        ]);
    }
    if lookup.missing_from(&staged).is_some()
        && let Err(error) = release::fetch_dependencies(lookup, &staged, report).await
    {
        return fail(vec![
            error.to_string(),
            format!(
                "{} can name a folder that has them",
                Lookup::FOLDER_VARIABLE
            ),
        ]);
    }
    if lookup.missing_from(target).is_some() {
        // Someone deleted a part of it, or it does not exist.
        let _ = fs::remove_dir_all(target);
    }
    match fs::rename(&staged, target) {
        // Another process fetched the same version meanwhile.
        Err(_) if lookup.missing_from(target).is_none() => Ok(()),
        result => result.doing(format_args!("fill {}", target.display())),
    }
}

#[cfg(test)]
mod tests;
