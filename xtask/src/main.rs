//! `cargo xtask`: the benchmarks, and the files of a release.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xtask::{
    cargo, check, creation, dist,
    fleet::{self, Tool},
    forecast, guard, idle,
    profile::Profile,
    real, replacement, scale,
};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Cli {
    #[command(subcommand)]
    task: Task,
    /// Use this program instead of a release build of the checkout
    #[arg(long, global = true, value_name = "PATH")]
    careen: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Make a release's archives, krew manifest, chart, image and checksums. It needs Debian or Ubuntu, busybox and ssh
    Dist(dist::Options),
    #[command(flatten)]
    Benchmark(Benchmark),
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// Roll a fleet with careen and with the kubectl loop
    Bench {
        #[arg(long, value_enum, default_value = "standard")]
        profile: Profile,
        /// Each figure is the median of this many runs
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        runs: u8,
        #[arg(
            long,
            value_enum,
            value_delimiter = ',',
            default_value = "kubectl,careen,no-surge,steer"
        )]
        tools: Vec<Tool>,
    },
    /// Replace every node of the standard fleet, with careen and with a script round `kubectl drain`
    Replace,
    /// Time an eviction that passes the guard, and drain 100 nodes at once under it
    Guard,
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
    /// Measure careen and client-go on the largest cluster. It needs Go, and 20 GB of memory
    Scale {
        #[arg(long, value_delimiter = ',', default_value = "500,5000")]
        nodes: Vec<u32>,
    },
    /// Roll 1,000 simulated nodes
    LargeRoll,
    /// Compare `careen rehearse` with the real roll of the standard fleet
    Rehearsal,
    /// Run the planner's simulation of faults on many more seeds than the tests do
    Seeds {
        #[arg(default_value_t = 100_000)]
        count: u32,
    },
    /// Compare `careen check` with real drains by careen and by kubectl, on seeded random fleets
    Check {
        #[arg(long, default_value_t = 15)]
        fleets: u64,
    },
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
    let careen = cli.careen.map(std::path::absolute).transpose()?;
    match cli.task {
        Task::Dist(options) => {
            for file in dist::make(careen.as_deref(), &options)? {
                println!("{}", file.display());
            }
            Ok(())
        }
        Task::Benchmark(benchmark) => {
            measure(benchmark, careen.map_or_else(build_careen, Ok)?).await
        }
    }
}

async fn measure(benchmark: Benchmark, careen: PathBuf) -> Result<()> {
    let misses = match benchmark {
        Benchmark::Bench {
            profile,
            runs,
            tools,
        } => fleet::compare(&careen, profile, runs, &tools).await?,
        Benchmark::Check { fleets } => check::compare(&careen, 0..fleets).await?,
        Benchmark::Replace => replacement::compare(&careen).await?,
        Benchmark::Guard => guard::measure(&careen).await?,
        Benchmark::Create { runs } => creation::measure(&careen, runs).await?,
        Benchmark::Real { runs } => real::measure(&careen, runs).await?,
        Benchmark::Scale { nodes } => scale::measure(&careen, &nodes).await?,
        Benchmark::LargeRoll => scale::roll(&careen).await?,
        Benchmark::Rehearsal => fleet::rehearse(&careen).await?,
        Benchmark::Seeds { count } => simulate(count)?,
        Benchmark::Idle => idle::measure(&careen).await?,
        Benchmark::Forecast { fleets, first_seed } => {
            forecast::compare(&careen, first_seed..first_seed + fleets).await?
        }
    };
    ensure!(
        misses.is_empty(),
        "targets missed:\n  {}",
        misses.join("\n  ")
    );
    Ok(())
}

fn simulate(seeds: u32) -> Result<Vec<String>> {
    let status = cargo()
        .args(
            "test --release --locked --package careen-forecast --lib -- promises lookahead guard"
                .split(' '),
        )
        .env("CAREEN_SEEDS", seeds.to_string())
        .status()?;
    Ok(Vec::from_iter(
        (!status.success()).then(|| "every promise kept on every seed".into()),
    ))
}

fn build_careen() -> Result<PathBuf> {
    let status = cargo()
        .args(["build", "--release", "--locked", "--workspace"])
        .status()?;
    ensure!(status.success(), "the build failed");
    let program = std::env::current_exe()?;
    Ok(program
        .ancestors()
        .nth(2)
        .context("cannot find the target folder")?
        .join("release/careen"))
}
