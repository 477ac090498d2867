//! Where the clusters' records are kept.

#[cfg(test)]
mod contract;
mod kubernetes;
mod lease;
mod lock;
mod packing;
mod sqlite;

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;

pub(crate) use self::{
    kubernetes::{Entry, KubernetesClaim, KubernetesStore, Scope},
    packing::LARGEST_SECRET,
    sqlite::SqliteStore,
};
use crate::{Health, Key, Result, error::Doing, record::Record};

#[async_trait(?Send)]
pub(crate) trait Store: Send + Sync {
    /// In order.
    async fn keys(&self) -> Result<Vec<Key>>;
    /// Those of them whose state is under way.
    async fn unfinished(&self) -> Result<Vec<Key>>;
    async fn get(&self, key: &Key) -> Result<Option<Record>>;

    /// `None` if another has it.
    async fn claim(&self, key: &Key) -> Result<Option<Box<dyn Claim>>>;
    async fn is_claimed(&self, key: &Key) -> Result<bool>;

    /// Notes a health that was just seen, and returns the last one that differed from it.
    async fn note_health(&self, key: &Key, health: Health) -> Result<Health>;
}

/// The right to change one cluster, until it is dropped or its process ends. A write is durable once it returns.
#[async_trait(?Send)]
pub(crate) trait Claim {
    /// With it, the cluster's keys are in the state folder.
    async fn get(&self) -> Result<Option<Record>>;
    async fn put(&self, record: &Record) -> Result<()>;
    async fn remove(&self) -> Result<()>;

    /// Returns once another may have it.
    async fn lost(&self) {
        std::future::pending().await
    }
}

pub fn default_state_folder() -> Option<PathBuf> {
    let home = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        home.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
            .join("careen"),
    )
}

/// Makes the state folder, or checks that nobody else can read it. Returns its absolute path.
pub fn private_folder(folder: &Path) -> Result<PathBuf> {
    let prepare = || {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        if fs::metadata(folder)?.permissions().mode() & 0o077 != 0 {
            // The mode of a folder with other things in it is not ours to change.
            if fs::read_dir(folder)?.next().is_some() && !folder.join(sqlite::FILE).exists() {
                return Err(std::io::Error::other(
                    "others can read it, and it has other files; give a folder of its own",
                ));
            }
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        }
        fs::canonicalize(folder)
    };
    prepare().doing(format_args!("use {} as the state folder", folder.display()))
}
