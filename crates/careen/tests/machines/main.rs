//! Real nodes, in namespaces on this machine. They take root, and at most two of these tests run at a time.
//! They are all long, and run with `--ignored`.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod cgroup_v2;
mod chart;
mod control_plane;
mod etcd_builds;
mod fields;
mod guard;
mod hosts;
mod local;
mod operator;
#[allow(dead_code, reason = "it is shared with the other test programs")]
#[path = "../rolls/harness/process.rs"]
mod process;
#[allow(dead_code, reason = "it is shared with the other test programs")]
#[path = "../rolls/harness/programs.rs"]
mod programs;
mod rig;
mod ssh;
mod used_hosts;
#[path = "../clusters/waiting.rs"]
mod waiting;
#[allow(dead_code, reason = "it is shared with the other test programs")]
#[path = "../clusters/workplace.rs"]
mod workplace;

use waiting::{eventually, items};

/// Only a failing test waits this long.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(900);
