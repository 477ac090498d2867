//! The Debian tree that machines boot from. It is built once, and cached.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use super::{PATH, SCRIPT};
use crate::{Progress, Result, enclosure::Enclosure, error::Doing, kept};

/// Raise it whenever the script's tree changes.
const NAME: &str = "debian-12-1";

pub async fn base_tree(cache: &Path, report: impl Fn(Progress)) -> Result<PathBuf> {
    let (trees, tree) = (cache.join("trees"), cache.join("trees").join(NAME));
    // It has programs that are setuid root, so nobody else may reach it.
    kept::make_folder(&trees)?;
    let _alone = loop {
        match kept::try_lock(&trees.join(kept::LOCK)) {
            _ if tree.exists() => return Ok(tree),
            Some(lock) => break lock,
            None => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    };
    let mut scratch = Enclosure::new(&trees)?;
    let mut command = Command::new("unshare");
    command
        .env("PATH", PATH)
        .args(["--mount", "sh", "-c", SCRIPT, "machine.sh", "tree"])
        .arg(scratch.path("tree"));
    scratch.spawn(
        "debootstrap",
        command.args(std::env::var_os("CAREEN_DEBIAN_MIRROR")),
    )?;
    while scratch.any_running()? {
        report(Progress {
            what: "Debian for the nodes",
            done: 0,
            total: None,
        });
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    fs::rename(scratch.path("tree"), &tree).doing(format_args!("make {}", tree.display()))?;
    Ok(tree)
}
