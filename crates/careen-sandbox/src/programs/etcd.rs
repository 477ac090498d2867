//! One exact release of etcd. A cluster's members run the same one, whichever their Kubernetes came with.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use semver::Version;

use super::{ETCD, ETCDCTL, ETCDUTL, Lookup, folders_in, output_of, release};
use crate::{Result, enclosure::Enclosure, error::Doing};

/// A folder with `etcd` and its tools.
#[derive(Debug, Clone)]
pub struct Etcd {
    folder: PathBuf,
    pub version: Version,
}

impl Etcd {
    pub(super) fn in_folder(folder: &Path) -> Result<Self> {
        let printed = output_of(&folder.join(ETCD), &["--version"]).doing("run etcd")?;
        // "etcd Version: 3.5.21"
        let version = printed.split_whitespace().nth(2).unwrap_or_default();
        let version: Version = version
            .parse()
            .map_err(std::io::Error::other)
            .doing("tell etcd's version")?;
        if version >= Version::new(3, 6, 0) && !folder.join(ETCDUTL).is_file() {
            let cause = format!(
                "{} has no etcdutl, without which no backup could be restored",
                folder.display()
            );
            return Err(std::io::Error::other(cause)).doing(format_args!("use etcd {version}"));
        }
        Ok(Self {
            folder: std::path::absolute(folder).doing("find etcd's folder")?,
            version,
        })
    }

    /// From the user's folder, the cache, or etcd's own releases.
    pub async fn find(lookup: &Lookup, version: &Version) -> Result<Self> {
        let folders = lookup
            .users_folders()
            .into_iter()
            .chain(folders_in(&lookup.cache));
        let mut at_hand = folders
            .filter(|folder| folder.join(ETCDCTL).is_file())
            .flat_map(|it| Self::in_folder(&it));
        if let Some(etcd) = at_hand.find(|etcd| etcd.version == *version) {
            return Ok(etcd);
        }
        fs::create_dir_all(&lookup.cache).doing(format_args!("make {}", lookup.cache.display()))?;
        let scratch = Enclosure::new(&lookup.cache)?;
        let (staged, target) = (
            scratch.path("programs"),
            lookup.cache.join(format!("etcd-{version}")),
        );
        fs::create_dir(&staged).doing("make a folder in the cache")?;
        release::fetch_etcd(lookup, &version.to_string(), &staged, Arc::new(|_| {})).await?;
        match fs::rename(&staged, &target) {
            // Another process fetched the same version meanwhile.
            Err(_) if target.join(ETCD).is_file() => {}
            result => result.doing(format_args!("fill {}", target.display()))?,
        }
        Self::in_folder(&target)
    }

    /// The name and path of each program. etcd 3.4 has no `etcdutl`.
    pub fn programs(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let all = [ETCD, ETCDCTL, ETCDUTL]
            .into_iter()
            .map(|name| (name, self.folder.join(name)));
        all.filter(|(name, path)| *name != ETCDUTL || path.is_file())
    }
}
