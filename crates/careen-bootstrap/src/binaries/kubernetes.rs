//! The binaries of one Kubernetes release.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    etcd::Etcd,
    fetch,
    inspect::{image_tags_in, output_of, version_in},
    lookup::{COREDNS, Lookup, parse_version},
};
use crate::{
    download::Progress,
    error::{Doing, Result},
};

/// A folder with etcd, the control plane's binaries and kubectl.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Binaries {
    pub(super) folder: PathBuf,
    minor: u32,
}

impl Binaries {
    /// Finds them on disk, or else fetches them into the cache.
    pub async fn find(lookup: &Lookup, report: impl Fn(Progress) + Send + Sync) -> Result<Self> {
        let (version, minor) = parse_version(&lookup.version)?;
        let on_disk = lookup.find_on_disk(version);
        if let Some(users) = &lookup.folder {
            let is_used = on_disk.as_ref().is_some_and(|it| it.starts_with(users));
            if !is_used && let Err(cause) = lookup.check_folder(users, version) {
                tracing::warn!("not using the binaries in {}: {cause}", users.display());
            }
        }
        let folder = match on_disk {
            Some(folder) => folder,
            None => fetch::into_cache(lookup, version, &report).await?,
        };
        let folder = std::path::absolute(folder).doing("find the binaries' folder")?;
        Ok(Self { folder, minor })
    }

    /// Says whether [`Self::find`] would succeed, as far as one can tell without a download.
    pub async fn check(lookup: &Lookup) -> Result<()> {
        let (version, _) = parse_version(&lookup.version)?;
        if lookup.find_on_disk(version).is_some() {
            return Ok(());
        }
        fetch::check(lookup, version).await
    }

    /// Returns the full version, such as `v1.34.3`.
    pub fn version(&self) -> Result<String> {
        version_in(&self.folder).doing("run kube-apiserver")
    }

    pub fn minor(&self) -> u32 {
        self.minor
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn etcd(&self) -> Result<Etcd> {
        Etcd::in_folder(&self.folder)
    }

    /// Returns a name such as `CoreDNS-1.12.1`.
    pub fn coredns_release(&self) -> Result<String> {
        let printed = output_of(&self.path(COREDNS), &["-version"]).doing("run coredns")?;
        let release = printed.split_whitespace().next().unwrap_or(COREDNS);
        Ok(release.to_owned())
    }

    /// Returns the tag that kubeadm wants for each image, by the image's name.
    pub fn image_tags(&self) -> Result<BTreeMap<String, String>> {
        image_tags_in(&self.folder)
    }
}
