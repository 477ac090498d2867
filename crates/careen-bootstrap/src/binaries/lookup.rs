//! Which binaries are wanted, and where on this machine they may already be.

use std::path::{Path, PathBuf};

use super::inspect::version_in;
use crate::{
    error::{Error, Result},
    files,
};

pub(super) const KUBERNETES: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
];
pub(super) const FOR_NODES: [&str; 3] = ["kubeadm", "kubelet", "kube-proxy"];
pub(super) const ETCD: &str = "etcd";
pub(super) const ETCDCTL: &str = "etcdctl";
pub(super) const ETCDUTL: &str = "etcdutl";
pub(super) const COREDNS: &str = "coredns";

/// Before 1.20 the API server needs other flags.
const OLDEST_MINOR: u32 = 20;

/// Which version to find, and where to look.
#[derive(Debug, Clone)]
pub struct Lookup {
    /// A Kubernetes version, such as `1.34` or `v1.34.3`.
    pub version: String,
    /// The user's folder. It and the folders in it are searched first.
    pub folder: Option<PathBuf>,
    pub cache: PathBuf,
    pub micromamba: Option<PathBuf>,
    pub kubernetes_releases: String,
    pub etcd_releases: String,
    pub coredns_releases: String,
    /// Whether to add what real nodes need: kubeadm, the kubelet, kube-proxy, etcdctl and CoreDNS.
    pub for_nodes: bool,
    /// Whether conda-forge's etcd and CoreDNS will do. They are years old.
    pub all_from_conda: bool,
}

impl Lookup {
    pub const DEFAULT_VERSION: &str = "1.34";
    pub const FOLDER_VARIABLE: &str = "CAREEN_PROGRAMS";

    /// Looks for a control plane's binaries, in the places that the environment names.
    pub fn new(version: &str) -> Self {
        let cache_home = path_variable("XDG_CACHE_HOME")
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .unwrap_or_else(std::env::temp_dir);
        Self {
            version: version.to_owned(),
            folder: path_variable(Self::FOLDER_VARIABLE),
            cache: cache_home.join("careen/programs"),
            micromamba: find_on_path("micromamba"),
            kubernetes_releases: url_variable(
                "CAREEN_KUBERNETES_RELEASES",
                "https://dl.k8s.io/release",
            ),
            etcd_releases: url_variable(
                "CAREEN_ETCD_RELEASES",
                "https://github.com/etcd-io/etcd/releases/download",
            ),
            coredns_releases: url_variable(
                "CAREEN_COREDNS_RELEASES",
                "https://github.com/coredns/coredns/releases/download",
            ),
            for_nodes: false,
            all_from_conda: true,
        }
    }

    /// Looks for what real nodes need, with the etcd and CoreDNS that this release's kubeadm names.
    pub fn for_nodes(version: &str) -> Self {
        let usual = Self::new(version);
        Self {
            cache: usual.cache.with_file_name("machine-programs"),
            for_nodes: true,
            all_from_conda: false,
            ..usual
        }
    }

    /// Takes all that real nodes need from conda-forge. Tests and benchmarks fill this cache, and
    /// then give it to careen as the user's folder.
    pub fn for_test_nodes(version: &str) -> Self {
        let usual = Self::new(version);
        Self {
            cache: usual.cache.with_file_name("node-programs"),
            for_nodes: true,
            ..usual
        }
    }

    pub(super) fn kubernetes_binaries(&self) -> Vec<&'static str> {
        let mut names = KUBERNETES.to_vec();
        if self.for_nodes {
            names.extend(FOR_NODES);
        }
        names
    }

    pub(super) fn all_binaries(&self) -> Vec<&'static str> {
        let mut names = self.kubernetes_binaries();
        names.push(ETCD);
        if self.for_nodes {
            names.extend([ETCDCTL, COREDNS]);
        }
        names
    }

    pub(super) fn users_folders(&self) -> Vec<PathBuf> {
        let Some(folder) = &self.folder else {
            return Vec::new();
        };
        let mut folders = vec![folder.clone()];
        folders.extend(folders_in(folder));
        folders
    }

    /// Returns the first wanted binary that the folder lacks.
    pub(super) fn missing_from(&self, folder: &Path) -> Option<&'static str> {
        self.all_binaries()
            .into_iter()
            .find(|name| !folder.join(name).is_file())
    }

    /// Returns a folder of the user's, or one in the cache, that has all binaries of this version.
    pub(super) fn find_on_disk(&self, version: &str) -> Option<PathBuf> {
        let fits = |folder: &PathBuf| self.check_folder(folder, version).is_ok();
        if let Some(folder) = self.users_folders().into_iter().find(fits) {
            return Some(folder);
        }
        let exact = self.cache.join(version);
        if self.missing_from(&exact).is_none() {
            return Some(exact);
        }
        // The cache's `1.34` may hold 1.34.3, and its `1.34.3` will do for 1.34.
        let is_same_minor = |folder: &PathBuf| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            version.starts_with(&format!("{name}.")) || name.starts_with(&format!("{version}."))
        };
        files::entries_of(&self.cache)
            .into_iter()
            .filter(is_same_minor)
            .find(fits)
    }

    /// The error says why the folder will not do for this version.
    pub(super) fn check_folder(&self, folder: &Path, version: &str) -> Result<(), String> {
        if let Some(name) = self.missing_from(folder) {
            return Err(format!("{name} is not there"));
        }
        let found = version_in(folder).map_err(|error| error.to_string())?;
        match found.strip_prefix(&format!("v{version}")) {
            Some(rest) if !rest.starts_with(|next: char| next.is_ascii_digit()) => Ok(()),
            _ => Err(format!("they are {found:?}, not {version}")),
        }
    }
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn url_variable(name: &str, default: &str) -> String {
    match path_variable(name) {
        Some(url) => url.display().to_string(),
        None => default.to_owned(),
    }
}

fn find_on_path(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
}

pub(super) fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let mut folders = files::entries_of(folder);
    folders.retain(|path| path.is_dir());
    folders.sort();
    folders
}

/// Returns the version without its `v`, and its minor number.
pub(super) fn parse_version(text: &str) -> Result<(&str, u32)> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let numbers: Option<Vec<u32>> = version.split('.').map(|part| part.parse().ok()).collect();
    match numbers.as_deref() {
        Some([1, minor] | [1, minor, _]) if *minor >= OLDEST_MINOR => Ok((version, *minor)),
        Some([1, _] | [1, _, _]) => Err(Error::NoBinaries {
            version: version.to_owned(),
            attempts: vec![format!("the sandbox starts 1.{OLDEST_MINOR} and later")],
        }),
        _ => Err(Error::Version(text.to_owned())),
    }
}
