//! Clusters of the `sim` provider from creation to deletion, through the program and through gRPC.
//! Each has a control plane of its own, so they run apart from the other tests.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod agent;
mod apply;
mod checks;
#[allow(dead_code, reason = "it is shared with the other test program")]
#[path = "../cluster/harness/process.rs"]
mod process;
#[path = "../cluster/harness/programs.rs"]
mod programs;
mod workplace;

use std::time::{Duration, Instant};

use serde_json::Value;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(400);

fn items(list: &Value) -> Vec<&Value> {
    list.as_array().into_iter().flatten().collect()
}

async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
