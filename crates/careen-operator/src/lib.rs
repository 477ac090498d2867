//! The operator: custom resources to rolls and clusters.
//!
//! It has no engine of its own. Each object gets a controller, which looks at the caches, starts the
//! same drain, roll or apply as the commands do, and reports in the object's status.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod caches;
mod controllers;
mod election;
mod error;
mod job;
mod manager;
mod node_condition;
mod operator;
mod resources;
mod schedule;
mod seccomp;
mod sentinel;
mod settings;
mod telemetry;

pub use error::{Error, Result};
pub use manager::serve;
pub use resources::{cluster_crd, crds};
pub use seccomp::deny_unix_sockets;
pub use sentinel::{Sentinel, report};
pub use settings::Settings;
