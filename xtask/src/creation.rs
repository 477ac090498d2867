//! The time to a Ready `sim` cluster, beside the time that a bare control plane takes to start.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use careen_bootstrap::{Binaries, Lookup};
use careen_sandbox::{Delays, Sandbox};
use serde_json::{Value, json};

/// Workers, and the target in seconds.
const SIZES: [(u32, f64); 2] = [(3, 15.0), (1000, 60.0)];

/// Prints the medians, and returns the targets that were missed.
pub async fn measure(careen: &Path, runs: u8) -> Result<Vec<String>> {
    let binaries = Binaries::find(&Lookup::new(Lookup::DEFAULT_VERSION), |_| {}).await?;
    let mut times = [(); 3].map(|()| Vec::new());
    for _ in 0..runs {
        let start = Instant::now();
        let bare = Sandbox::start(binaries.clone(), Delays::default()).await?;
        times[0].push(start.elapsed());
        drop(bare);
        for ((workers, _), times) in SIZES.iter().zip(&mut times[1..]) {
            times.push(create(careen, *workers).await?);
        }
    }
    let [bare, clusters @ ..] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64()
    });
    println!("| | time | target |\n|---|---|---|\n| a bare control plane | {bare:.1} s | |");
    let mut misses = Vec::new();
    for ((workers, target), time) in SIZES.into_iter().zip(clusters) {
        println!("| 1 + {workers} nodes | {time:.1} s | {target} s |");
        misses.extend((time > target).then(|| format!("{workers} workers within {target} s")));
    }
    Ok(misses)
}

async fn create(careen: &Path, workers: u32) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    let pools = json!([{ "type": "ControlPlane" }, { "replicas": workers }]);
    let spec = json!({ "version": Lookup::DEFAULT_VERSION, "network": { "podCidr": "10.240.0.0/12" }, "nodePools": pools });
    let cluster = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "bench" }, "spec": spec });
    std::fs::write(folder.path().join("spec.json"), cluster.to_string())?;
    let run = async |line: &str| {
        let mut command = tokio::process::Command::new(careen);
        command
            .args(["cluster", "--state-dir=state", "--output=json"])
            .args(line.split(' '))
            .current_dir(&folder);
        let output = command.kill_on_drop(true).output().await?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(serde_json::from_slice::<Value>(&output.stdout)?)
    };
    let start = Instant::now();
    run("apply -f spec.json --no-plugins").await?;
    let time = start.elapsed();
    let status = run("get bench").await?;
    let ready = status["nodes"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|node| node["ready"] == true)
        .count();
    ensure!(
        ready == workers as usize + 1 && status["health"] == "ok",
        "only {ready} nodes are Ready"
    );
    run("delete bench --yes").await?;
    Ok(time)
}
