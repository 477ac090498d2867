//! The `careen` program: flags in; text, progress and JSON out.

mod commands;
mod config;
mod flags;
mod output;
mod signals;
mod timeline;
mod ui;

use std::process::ExitCode;

use careen_plan::{Ending, NodeResult};

use crate::{flags::Cli, signals::Signals, ui::Ui};

/// The exit statuses that scripts rely on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Error = 1,
    Usage = 2,
    Blocked = 3,
}

impl Exit {
    fn after(outcome: Ending, mut results: impl Iterator<Item = NodeResult>) -> Self {
        match outcome {
            _ if results.any(|result| result == NodeResult::Failed) => Self::Error,
            Ending::Finished => Self::Done,
            _ => Self::Blocked,
        }
    }
}

/// Wrong usage that the flag parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(&'static str);

fn main() -> ExitCode {
    let cli = Cli::from_arguments();
    let ui = Ui::new(
        cli.output.format,
        cli.output.verbosity,
        matches!(cli.command, flags::Command::Operator(_)),
    );
    let report = |error: anyhow::Error| {
        ui.error(&format!("{error:#}"));
        if error.is::<UsageError>() {
            Exit::Usage
        } else {
            Exit::Error
        }
    };
    let exit = run(cli, &ui).unwrap_or_else(report);
    let exit = ui.flush_result().map_or_else(report, |()| exit);
    ui.flush_progress();
    ExitCode::from(exit as u8)
}

fn run(cli: Cli, ui: &Ui) -> anyhow::Result<Exit> {
    let signals = Signals::listen(ui)?;
    // The agent and the operator run the engine on worker threads, which need as much stack as the main one has.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(8 << 20)
        .build()?;
    let result = runtime.block_on(signals.second.run_until_cancelled(commands::run(
        cli,
        ui,
        signals.first,
    )));
    // A prompt may still be reading the terminal.
    runtime.shutdown_background();
    result.unwrap_or(Ok(Exit::Error))
}
