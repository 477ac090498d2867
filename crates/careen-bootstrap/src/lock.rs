//! File locks that show whether processes still run.
//!
//! A supervised process inherits a locked file as its standard input. The lock is free once the
//! last such process has ended, so nobody needs a process ID, which could have been reused.

use std::{fs::File, path::Path, time::Duration};

use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};

/// The name of the lock file in a supervised folder.
pub const FILE: &str = "lock";
const TIME_TO_END: Duration = Duration::from_secs(30);

pub(crate) fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// The lock lasts for as long as any process has the file, or a copy of it, open.
pub fn try_take(path: &Path) -> Option<File> {
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)
        .ok()?;
    file.try_lock().ok()?;
    Some(file)
}

pub async fn wait_until_free(path: &Path) -> Result<()> {
    let start = Instant::now();
    while is_held(path) {
        if start.elapsed() > TIME_TO_END {
            return Err(Error::Timeout(format!(
                "the processes that hold {} to end",
                path.display()
            )));
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
