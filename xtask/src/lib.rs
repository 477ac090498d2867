//! The benchmarks. Each runs the tool under test as a process against a sandbox, and takes its
//! figures from the referee and the audit log, never from the tool's own account.

pub mod creation;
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

use anyhow::Result;
use careen_bootstrap::{Binaries, Lookup};
use careen_sandbox::{Delays, Sandbox};

async fn binaries() -> Result<Binaries> {
    Ok(Binaries::find(&Lookup::new(Lookup::DEFAULT_VERSION), |_| {}).await?)
}

async fn start_sandbox(delays: Delays) -> Result<Sandbox> {
    Ok(Sandbox::start(binaries().await?, delays).await?)
}
