//! Where the clusters' records are kept.

mod lock;
mod sqlite;

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;

pub(crate) use self::sqlite::SqliteStore;
use crate::{Health, Key, Result, error::Doing, record::Record};

#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn list(&self) -> Result<Vec<Record>>;
    async fn get(&self, key: &Key) -> Result<Option<Record>>;

    /// The right to change a cluster, until it is dropped or its process ends. `None` if another has it.
    async fn claim(&self, key: &Key) -> Result<Option<Claim>>;
    async fn is_claimed(&self, key: &Key) -> Result<bool>;

    /// These two are for the holder of the claim, and durable once they return.
    async fn put(&self, record: &Record) -> Result<()>;
    async fn remove(&self, key: &Key) -> Result<()>;

    /// Notes a health that was just seen, and returns the last one that differed from it.
    async fn note_health(&self, key: &Key, health: Health) -> Result<Health>;
}

pub(crate) type Claim = Box<dyn Send + Sync>;

pub fn default_state_folder() -> Option<PathBuf> {
    let home = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(home.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("careen"))
}

/// Makes the state folder, or checks that nobody else can read it. Returns its absolute path.
pub fn private_folder(folder: &Path) -> Result<PathBuf> {
    let prepare = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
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
