//! One exact release of etcd. A cluster's members run the same one, whichever their Kubernetes came
//! with.

use std::{
    fs,
    path::{Path, PathBuf},
};

use semver::Version;

use super::{
    fetch::make_staging_folder,
    inspect::output_of,
    lookup::{ETCD, ETCDCTL, ETCDUTL, Lookup, folders_in},
    release,
};
use crate::error::{Doing, Result};

/// A folder with `etcd` and its tools.
#[derive(Debug, Clone)]
pub struct Etcd {
    folder: PathBuf,
    pub version: Version,
}

impl Etcd {
    pub(super) fn in_folder(folder: &Path) -> Result<Self> {
        let printed = output_of(&folder.join(ETCD), &["--version"]).doing("run etcd")?;
        // It prints "etcd Version: 3.5.21".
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

    /// Finds it in the user's folder or the cache, or else fetches it from etcd's own releases.
    pub async fn find(lookup: &Lookup, version: &Version) -> Result<Self> {
        let mut folders = lookup.users_folders();
        folders.extend(folders_in(&lookup.cache));
        for folder in folders {
            if folder.join(ETCDCTL).is_file()
                && let Ok(etcd) = Self::in_folder(&folder)
                && etcd.version == *version
            {
                return Ok(etcd);
            }
        }
        let (_scratch, staged) = make_staging_folder(&lookup.cache)?;
        release::fetch_etcd(lookup, &version.to_string(), &staged, &|_| {}).await?;
        let target = lookup.cache.join(format!("etcd-{version}"));
        match fs::rename(&staged, &target) {
            // Another process fetched the same version meanwhile.
            Err(_) if target.join(ETCD).is_file() => {}
            result => result.doing(format_args!("fill {}", target.display()))?,
        }
        Self::in_folder(&target)
    }

    /// Returns the name and path of each binary. etcd 3.4 has no `etcdutl`.
    pub fn binaries(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let all = [ETCD, ETCDCTL, ETCDUTL]
            .into_iter()
            .map(|name| (name, self.folder.join(name)));
        all.filter(|(name, path)| *name != ETCDUTL || path.is_file())
    }
}
