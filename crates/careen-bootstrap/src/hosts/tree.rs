//! The Debian tree that machines boot from. It is built once, and cached.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use super::layout::{PATH, SCRIPT};
use crate::{
    download::Progress,
    error::{Doing, Result},
    files, lock,
    process_group::ProcessGroup,
};

/// Raise the last number whenever the script's `tree` function changes.
const NAME: &str = "debian-12-1";

pub async fn base_tree(cache: &Path, report: impl Fn(Progress)) -> Result<PathBuf> {
    let trees = cache.join("trees");
    let tree = trees.join(NAME);
    // It has binaries that are setuid root, so nobody else may reach it.
    files::make_private_folder(&trees)?;
    // One process builds the tree, and any others wait for it.
    let _lock = loop {
        let lock = lock::try_take(&trees.join(lock::FILE));
        if tree.exists() {
            return Ok(tree);
        }
        if let Some(lock) = lock {
            break lock;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    let mut scratch = ProcessGroup::new(&trees)?;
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
