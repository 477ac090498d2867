//! The `careen` program: flags in; text, progress and JSON out.

mod commands;
mod config;
mod flags;
mod output;
mod rehearsal;
mod signals;
mod snapshot;
mod text;
mod timeline;
mod ui;

use std::process::ExitCode;

use careen_plan::{Ending, NodeResult};

use crate::{flags::Cli, ui::Ui};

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
    let ui = Ui::new(cli.output.format, cli.output.verbosity, matches!(cli.command, flags::Command::Operator(_)));
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(signals::supervise(&ui, |stop| commands::run(cli, &ui, stop)));
        // A prompt may still be reading the terminal.
        runtime.shutdown_background();
        result
    });
    let written = ui.finish();
    let exit = result.and_then(|exit| written.map(|()| exit)).unwrap_or_else(|error| {
        ui.error(&format!("{error:#}"));
        if error.is::<UsageError>() { Exit::Usage } else { Exit::Error }
    });
    ExitCode::from(exit as u8)
}
