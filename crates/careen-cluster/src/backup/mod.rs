//! A backup is a tar of a cluster's record, its keys, and a snapshot of etcd.

mod archive;
mod restore;

use std::path::Path;

use jiff::Timestamp;
use tempfile::{NamedTempFile, TempDir};

use self::archive::{FORMAT_VERSION, Index, SNAPSHOT, check_snapshot, pack};
pub use self::restore::Restoration;
use crate::{
    clusters::Clusters,
    error::{Doing, Result},
    key::Key,
};

impl Clusters {
    /// Writes a backup to `file`, which must not exist.
    pub async fn back_up(&self, key: &Key, file: &Path) -> Result<()> {
        let (_ownership, record) = self.take_existing(key).await?;
        let provider = self.real_provider(&record, "a backup")?;
        let context = self.context(&record);
        let writing = format!("write {}", file.display());
        if file.exists() {
            return Err("it exists").doing(&writing);
        }
        let folder = std::path::absolute(file)
            .doing(&writing)?
            .with_file_name("");
        let partial = NamedTempFile::new_in(folder)
            .map_err(|error| error.kind())
            .doing(&writing)?;
        let scratch = TempDir::new_in(&context.folder).doing("make a folder for the snapshot")?;
        provider.open(&context).await?;
        let index = Index {
            version: FORMAT_VERSION,
            taken: Timestamp::now(),
            record,
        };
        let snapshot = scratch.path().join(SNAPSHOT);
        provider.snapshot_etcd(&context, &snapshot).await?;
        check_snapshot(&snapshot).doing("take a snapshot of etcd")?;
        pack(partial.as_file(), &index, scratch.path(), &context.folder).doing(&writing)?;
        partial.persist_noclobber(file).doing(&writing)?;
        Ok(())
    }
}
