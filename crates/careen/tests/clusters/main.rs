//! Clusters of the `sim` provider from creation to deletion, through the program and through gRPC.
//! Each has a control plane of its own, so they run apart from the other tests.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

#[path = "../rolls/harness/admission.rs"]
mod admission;
mod agent;
mod apply;
mod checks;
mod contents;
mod crashes;
mod documented;
#[path = "../rolls/harness/examples.rs"]
mod examples;
mod pivot;
#[allow(dead_code, reason = "it is shared with the other test program")]
#[path = "../rolls/harness/process.rs"]
mod process;
#[allow(dead_code, reason = "it is shared with the other test programs")]
#[path = "../rolls/harness/programs.rs"]
mod programs;
mod stored_formats;
#[path = "../rolls/harness/sweep.rs"]
mod sweep;
mod waiting;
mod workplace;

use waiting::{eventually, items};

/// Only a failing test waits this long.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(400);
