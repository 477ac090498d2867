//! The etcd snapshot before machines are replaced.

use std::fs;

use jiff::Timestamp;

use super::Reconciler;
use crate::{Result, error::Doing};

const KEPT: usize = 3;

impl Reconciler<'_> {
    /// Once for a change, however often that is cut off: it is the state before it that is worth having.
    pub(super) async fn take_snapshot(&self) -> Result<()> {
        if self.record.lock().await.snapshot.is_some() {
            return Ok(());
        }
        let folder = self.site.folder.join("snapshots");
        let (partial, whole) = (
            folder.join("partial"),
            folder.join(
                Timestamp::now()
                    .strftime("etcd-%Y%m%dT%H%M%SZ.db")
                    .to_string(),
            ),
        );
        fs::create_dir_all(&folder).doing(format_args!("make {}", folder.display()))?;
        self.provider.snapshot_etcd(&self.site, &partial).await?;
        fs::rename(&partial, &whole).doing("keep the snapshot")?;
        self.change(|record| record.snapshot = Some(whole.display().to_string()))
            .await?;
        self.say(format!("saved etcd to {}", whole.display()));

        let mut all: Vec<_> = fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        all.retain(|path| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"etcd-"))
        });
        all.sort();
        all.iter()
            .rev()
            .skip(KEPT)
            .try_for_each(fs::remove_file)
            .doing("remove an old snapshot")
    }
}
