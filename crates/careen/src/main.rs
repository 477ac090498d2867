//! The `careen` program: flags in; text, progress and JSON out.

#![cfg_attr(
    not(all_commands),
    allow(
        dead_code,
        unused_imports,
        reason = "the full build finds what no command uses"
    )
)]

mod commands;
mod config;
mod exit;
mod flags;
mod output;
#[cfg(all(test, all_commands))]
mod reference;
mod roll_defaults;
mod signals;
mod timeline;
mod ui;

use std::process::ExitCode;

use crate::{
    exit::{Exit, UsageError},
    flags::Cli,
    roll_defaults::ParseError,
    signals::Signals,
    ui::Ui,
};

fn main() -> ExitCode {
    let cli = match roll_defaults::parse(Cli::parser(), std::env::args_os().collect()) {
        Ok(cli) => cli,
        Err(ParseError::Usage(error)) => error.exit(),
        Err(ParseError::Config(format, error)) => {
            let ui = Ui::new(format, false);
            ui.error(&format!("{error:#}"));
            ui.flush_progress();
            return ExitCode::from(Exit::Error as u8);
        }
    };
    let is_service = matches!(&cli.command, flags::Command::Extra(it) if it.is_service());
    let ui = Ui::new(cli.output.format, is_service);
    ui::install_logging(&ui, cli.output.verbosity);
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
