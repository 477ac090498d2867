//! `cargo xtask`: the benchmarks.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xtask::{
    creation,
    fleet::{self, Profile, Tool},
    forecast, idle, real,
};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Cli {
    #[command(subcommand)]
    task: Task,
    /// Measure this program instead of a release build of the checkout
    #[arg(long, global = true, value_name = "PATH")]
    careen: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Roll a fleet with careen and with the kubectl loop
    Bench {
        #[arg(long, value_enum, default_value = "standard")]
        profile: Profile,
        /// Each figure is the median of this many runs
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        runs: u8,
        #[arg(long, value_enum, value_delimiter = ',', default_value = "kubectl,careen,no-surge,steer")]
        tools: Vec<Tool>,
    },
    /// Time `careen cluster apply` for a small and a large cluster
    Create {
        /// Each figure is the median of this many runs
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        runs: u8,
    },
    /// On real nodes: time their creation, and count the requests that a reboot of each loses. It needs root
    Real {
        /// Each figure is the median of this many runs
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        runs: u8,
    },
    /// Measure the memory and the requests of an operator with nothing to do
    Idle,
    /// Compare `careen plan` with the real roll, on seeded random fleets
    Forecast {
        #[arg(long, default_value_t = 30)]
        fleets: u64,
        #[arg(long, default_value_t = 0)]
        first_seed: u64,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let careen = cli.careen.map_or_else(build_careen, |path| Ok(std::path::absolute(path)?))?;
    let misses = match cli.task {
        Task::Bench { profile, runs, tools } => fleet::compare(&careen, profile, runs, &tools).await?,
        Task::Create { runs } => creation::measure(&careen, runs).await?,
        Task::Real { runs } => real::measure(&careen, runs).await?,
        Task::Idle => idle::measure(&careen).await?,
        Task::Forecast { fleets, first_seed } => forecast::compare(&careen, first_seed..first_seed + fleets).await?,
    };
    ensure!(misses.is_empty(), "targets missed:\n  {}", misses.join("\n  "));
    Ok(())
}

fn build_careen() -> Result<PathBuf> {
    let cargo = std::env::var_os("CARGO").unwrap_or("cargo".into());
    let status = Command::new(cargo).args(["build", "--release", "--locked", "--workspace"]).status()?;
    ensure!(status.success(), "the build failed");
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).context("cannot find the target folder")?.join("release/careen"))
}
