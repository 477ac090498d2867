//! Fetches binaries from conda-forge, through the user's micromamba.

use std::{fs, path::Path, process::Command, time::Duration};

use super::lookup::Lookup;
use crate::{
    download::{Progress, Report},
    error::{Doing, Result},
    process_group::ProcessGroup,
};

const ONLY_CONDA_FORGE: [&str; 2] = ["--override-channels", "--channel=conda-forge"];

pub(super) async fn fetch(
    lookup: &Lookup,
    micromamba: &Path,
    version: &str,
    scratch: &mut ProcessGroup,
    target: &Path,
    report: Report<'_>,
) -> Result<()> {
    let prefix = scratch.path("prefix");
    let mut command = Command::new(micromamba);
    command
        .args(["create", "--yes", "--quiet"])
        .args(ONLY_CONDA_FORGE)
        .arg("--prefix")
        .arg(&prefix)
        // This puts its package cache into the scratch folder too.
        .arg("--root-prefix")
        .arg(scratch.path("root"))
        .args(packages(lookup, version));
    scratch.spawn("micromamba", &mut command)?;

    let what = format!("Kubernetes {version} from conda-forge");
    while scratch.any_running()? {
        report(Progress {
            what: &what,
            done: 0,
            total: None,
        });
        tokio::time::sleep(Duration::from_millis(100)).await;
    }

    let names = if lookup.all_from_conda {
        lookup.all_binaries()
    } else {
        lookup.kubernetes_binaries()
    };
    for name in names {
        fs::copy(prefix.join("bin").join(name), target.join(name))
            .doing(format_args!("copy {name}"))?;
    }
    Ok(())
}

fn packages(lookup: &Lookup, version: &str) -> Vec<String> {
    let mut packages = vec![
        format!("kubernetes-server={version}"),
        format!("kubernetes-client={version}"),
    ];
    if lookup.for_nodes {
        packages.push(format!("kubernetes-node={version}"));
    }
    if lookup.all_from_conda {
        packages.push("etcd".into());
        if lookup.for_nodes {
            packages.push("coredns".into());
        }
    }
    packages
}

/// The error says why conda-forge cannot supply this version.
pub(super) async fn check(micromamba: &Path, version: &str) -> Result<(), String> {
    let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
    let output = tokio::process::Command::new(micromamba)
        .args(["search", "--json"])
        .args(ONLY_CONDA_FORGE)
        .arg("--root-prefix")
        .arg(scratch.path())
        .arg(format!("kubernetes-server={version}"))
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|error| error.to_string())?;
    let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    match found["result"]["pkgs"].as_array() {
        Some(packages) if packages.is_empty() => Err("it has no such version".into()),
        Some(_) => Ok(()),
        None => Err("the search did not succeed".into()),
    }
}
