use std::{fs, path::Path, process::Command, time::Duration};

use super::{Lookup, Progress, Report};
use crate::{Result, enclosure::Enclosure, error::Doing};

pub(super) async fn fetch(
    lookup: &Lookup,
    micromamba: &Path,
    version: &str,
    scratch: &mut Enclosure,
    target: &Path,
    report: &Report,
) -> Result<()> {
    let prefix = scratch.path("prefix");
    let mut command = Command::new(micromamba);
    command
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel=conda-forge",
            "--prefix",
        ])
        .arg(&prefix)
        // Its package cache goes with the scratch folder too.
        .arg("--root-prefix")
        .arg(scratch.path("root"))
        .args([
            format!("kubernetes-server={version}"),
            format!("kubernetes-client={version}"),
        ])
        .args(
            lookup
                .for_nodes
                .then(|| format!("kubernetes-node={version}")),
        );
    let mut programs = Vec::from_iter(lookup.kubernetes_programs());
    if lookup.is_for_trials {
        command
            .arg("etcd")
            .args(lookup.for_nodes.then_some("coredns"));
        programs = lookup.programs().collect();
    }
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
    programs.into_iter().try_for_each(|program| {
        let copied = fs::copy(prefix.join("bin").join(program), target.join(program));
        copied.map(drop).doing(format_args!("copy {program}"))
    })
}

pub(super) async fn check(micromamba: &Path, version: &str) -> Result<(), String> {
    let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
    let mut search = tokio::process::Command::new(micromamba);
    search
        .args([
            "search",
            "--json",
            "--override-channels",
            "--channel=conda-forge",
            "--root-prefix",
        ])
        .arg(scratch.path());
    let output = search
        .arg(format!("kubernetes-server={version}"))
        .kill_on_drop(true)
        .output()
        .await;
    let found: serde_json::Value =
        serde_json::from_slice(&output.map_err(|error| error.to_string())?.stdout)
            .unwrap_or_default();
    match found["result"]["pkgs"].as_array() {
        Some(packages) if packages.is_empty() => Err("it has no such version".into()),
        Some(_) => Ok(()),
        None => Err("the search did not succeed".into()),
    }
}
