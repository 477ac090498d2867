//! The etcd snapshot before machines are replaced.

use std::{fs, path::Path};

use careen_bootstrap::files::entries_of;
use jiff::Timestamp;

use super::state::Reconciler;
use crate::error::{Doing, Result};

const KEPT: usize = 3;

impl Reconciler<'_> {
    /// Takes one snapshot for a change, however often that is resumed. The state from before the
    /// change is the one worth having.
    pub(super) async fn take_snapshot(&self) -> Result<()> {
        if self.record.lock().await.snapshot.is_some() {
            return Ok(());
        }
        let folder = self.context.folder.join("snapshots");
        let partial = folder.join("partial");
        let name = Timestamp::now().strftime("etcd-%Y%m%dT%H%M%SZ.db");
        let whole = folder.join(name.to_string());
        fs::create_dir_all(&folder).doing(format_args!("make {}", folder.display()))?;
        self.provider.snapshot_etcd(&self.context, &partial).await?;
        fs::rename(&partial, &whole).doing("keep the snapshot")?;
        self.change(|record| record.snapshot = Some(whole.display().to_string()))
            .await?;
        self.say(format!("saved etcd to {}", whole.display()));
        remove_old_snapshots(&folder)
    }
}

fn remove_old_snapshots(folder: &Path) -> Result<()> {
    let mut snapshots = entries_of(folder);
    snapshots.retain(|path| {
        let name = path.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"etcd-")
    });
    snapshots.sort();
    for path in snapshots.iter().rev().skip(KEPT) {
        fs::remove_file(path).doing("remove an old snapshot")?;
    }
    Ok(())
}
