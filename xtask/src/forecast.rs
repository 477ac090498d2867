//! Holds `careen plan` against the roll that follows it.

use std::{
    collections::BTreeSet,
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use careen_sandbox::{Delays, POOL_LABEL, Referee, Sandbox};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use crate::random_fleet;

/// The fleets mostly wait, so several can share the two cores without slowing each other.
pub(crate) const AT_ONCE: usize = 5;
const TOLERANCE: f64 = 0.25;

#[derive(Debug, PartialEq)]
pub struct Account {
    pub blocked_nodes: BTreeSet<String>,
    pub apps_down: BTreeSet<String>,
    pub exit_status: Option<i32>,
}

#[derive(Debug)]
pub struct Trial {
    pub planned: Account,
    pub actual: Account,
    planned_seconds: f64,
    actual_seconds: f64,
    /// The rule that leaves some replacement no room, and whether the plan named it.
    pub no_room: Option<(&'static str, bool)>,
}

/// Builds the seed's fleet in a pool of its own, plans it and rolls it.
pub async fn trial(sandbox: &Sandbox, careen: &Path, seed: u64) -> Result<Trial> {
    let pool = format!("seed{seed}");
    let client = &sandbox.new_client().await?;
    let fleet = random_fleet::generate(seed, &pool);
    fleet.create(client, &pool).await?;

    let run = async |command: &str| {
        let output = tokio::process::Command::new(careen)
            .args([
                command,
                "--yes",
                "--output=json",
                "--exec=sleep 2",
                "--action-time=2s",
                "--detach-time=1.5s",
            ])
            .args([
                "--node-timeout=30s",
                "--surge-timeout=8s",
                "--state-namespace",
                &pool,
            ])
            .args([
                format!("--selector={POOL_LABEL}={pool}"),
                format!("--max-unavailable={}", fleet.max_unavailable),
            ])
            .env("KUBECONFIG", sandbox.kubeconfig())
            .kill_on_drop(true)
            .output()
            .await?;
        let result: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let blocked = items(&result["nodes"]).filter(|node| node["result"] != "done");
        let blocked_nodes = blocked
            .filter_map(|node| node["name"].as_str().map(String::from))
            .collect();
        let down = items(&result["downtime"])
            .filter_map(|down| Some(down["app"].as_str()?.split_once('/')?.1.to_owned()));
        anyhow::Ok((
            Account {
                blocked_nodes,
                apps_down: down.collect(),
                exit_status: output.status.code(),
            },
            result,
        ))
    };
    let (planned, plan) = run("plan").await?;
    let referee = Referee::start(client, &pool).await?;
    let start = Instant::now();
    let (mut actual, _) = run("roll").await?;
    let actual_seconds = start.elapsed().as_secs_f64();
    actual.apps_down = referee
        .finish()
        .await?
        .apps
        .into_iter()
        .filter(|(_, app)| app.fewest_ready == 0)
        .map(|(name, _)| name)
        .collect();
    Ok(Trial {
        planned,
        actual,
        planned_seconds: plan["seconds"]
            .as_f64()
            .context("the plan has no duration")?,
        actual_seconds,
        no_room: fleet.no_room.map(|rule| {
            (
                rule,
                items(&plan["noRoom"]).any(|pod| pod["nodes"][rule].is_number()),
            )
        }),
    })
}

pub(crate) async fn start_sandbox() -> Result<Sandbox> {
    let second = Duration::from_secs(1);
    let delays = Delays {
        pod_start: 2 * second,
        pod_stop: second,
        attach: second,
        detach: second * 3 / 2,
    };
    crate::start_sandbox(delays).await
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Prints a row for each seed, and returns the disagreements.
pub async fn compare(careen: &Path, seeds: Range<u64>) -> Result<Vec<String>> {
    let sandbox = start_sandbox().await?;
    println!(
        "| seed | nodes blocked | apps down | no room | agree | plan | roll | error |\n|---|---|---|---|---|---|---|---|"
    );
    let trials = futures::stream::iter(seeds).map(async |seed| {
        let trial = trial(&sandbox, careen, seed).await.with_context(|| format!("seed {seed}"))?;
        let Trial { planned, actual, planned_seconds, actual_seconds, no_room } = &trial;
        let error = planned_seconds / actual_seconds - 1.0;
        let agrees = planned == actual && no_room.is_none_or(|(_, is_named)| is_named);
        println!(
            "| {seed} | {} | {} | {} | {agrees} | {planned_seconds:.1} s | {actual_seconds:.1} s | {:+.0}% |",
            actual.blocked_nodes.len(),
            actual.apps_down.len(),
            no_room.map_or("", |(rule, _)| rule),
            error * 100.0,
        );
        anyhow::Ok((!agrees || error.abs() > TOLERANCE).then(|| format!("seed {seed}: {trial:?}")))
    });
    let misses: Vec<_> = trials.buffer_unordered(AT_ONCE).try_collect().await?;
    Ok(misses.into_iter().flatten().collect())
}
