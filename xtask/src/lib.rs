//! The files of a release, and the benchmarks. Each benchmark runs the tool under test as a process against a
//! sandbox, and takes its figures from the referee and the audit log, never from the tool's own account.

pub mod check;
pub mod creation;
pub mod dist;
pub mod fleet;
pub mod forecast;
pub mod guard;
pub mod idle;
pub mod profile;
mod random_fleet;
pub mod real;
pub mod replacement;
pub mod scale;
pub mod traffic;

use std::process::Command;

use anyhow::Result;
use careen_bootstrap::{Binaries, Lookup};
use careen_sandbox::{Delays, Sandbox};

pub fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

async fn binaries() -> Result<Binaries> {
    Ok(Binaries::find(&Lookup::new(Lookup::DEFAULT_VERSION), |_| {}).await?)
}

async fn start_sandbox(delays: Delays) -> Result<Sandbox> {
    Ok(Sandbox::start(binaries().await?, delays).await?)
}
