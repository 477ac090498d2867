//! The operator: custom resources to rolls and clusters.
//!
//! It has no engine of its own. Each object gets a controller, which looks at the caches, starts the
//! same drain, roll or apply as the commands do, and reports in the object's status.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod controllers;
mod election;
mod error;
mod job;
mod operator;
mod resources;
mod run;
mod schedule;
mod seccomp;
mod sentinel;
mod telemetry;
mod world;

pub use error::{Error, Result};
pub use operator::{Settings, serve};
pub use resources::{cluster_crd, crds};
pub use seccomp::deny_unix_sockets;
pub use sentinel::{Sentinel, report};
