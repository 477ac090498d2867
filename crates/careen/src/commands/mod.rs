//! Runs the command that the flags name.

mod check;
mod drain;
mod empty_dirs;
#[cfg(all_commands)]
mod extra;
mod history;
mod invocation;
mod man;
mod plugins;
mod roll;
mod snapshot;

use std::cell::RefCell;

use anyhow::Result;
use careen_executor::Adjustment;
use clap::CommandFactory;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{invocation::Invocation, plugins::IfBroken};
use crate::{
    exit::{Exit, UsageError},
    flags::{Cli, Command, Connection, Format},
    ui::{Ui, summary},
};

pub(crate) async fn run(cli: Cli, ui: &Ui, stop: CancellationToken) -> Result<Exit> {
    let this = Invocation {
        connection: &cli.connection,
        ui,
        stop,
        plugins: RefCell::default(),
        context_file: RefCell::default(),
        tasks: TaskTracker::new(),
    };
    refuse_ignored_flags(&cli.command, &cli.connection, cli.output.format)?;
    let exit = dispatch(&this, cli.command).await;
    this.plugins.take().stop().await;
    this.tasks.close();
    this.tasks.wait().await;
    exit
}

/// Every command takes these flags, and not every command can heed them.
fn refuse_ignored_flags(
    command: &Command,
    connection: &Connection,
    format: Format,
) -> Result<(), UsageError> {
    let is_of_whole_nodes = match command {
        Command::Roll { .. } | Command::Plan { .. } | Command::Snapshot { .. } => true,
        Command::Extra(command) => command.is_rehearsal(),
        _ => false,
    };
    if is_of_whole_nodes && connection.has_namespace() {
        return Err(UsageError(
            "this command is about nodes with all their pods, so it takes no --namespace; `careen check -n` shows one namespace's apps",
        ));
    }
    if format == Format::Markdown && !matches!(command, Command::Check(_)) {
        return Err(UsageError("only `careen check` writes Markdown"));
    }
    Ok(())
}

async fn dispatch(this: &Invocation<'_>, command: Command) -> Result<Exit> {
    let ui = this.ui;
    match command {
        Command::Drain(flags) => return this.drain(&flags).await,
        Command::Roll {
            roll,
            report,
            history,
        } => return this.roll(&roll, &report, &history).await,
        Command::Check(flags) => return this.check(flags).await,
        Command::History { roll, report } => this.history(roll.as_deref(), &report).await?,
        Command::Snapshot { file } => this.snapshot(&file).await?,
        Command::Plan { from, roll } => return this.plan(&roll, &from).await,
        #[cfg(all_commands)]
        Command::Extra(command) => return this.extra(command).await,
        Command::Cordon(flags) => this.cordon(&flags).await?,
        Command::Uncordon { cordon, plugins } => return this.uncordon(&cordon, &plugins).await,
        Command::Plugin(command) => return this.plugin(command).await,
        Command::Pause(roll) => this.adjust(roll.name, Adjustment::Pause).await?,
        Command::Resume {
            roll,
            max_unavailable,
        } => {
            this.adjust(roll.name, Adjustment::Resume { max_unavailable })
                .await?
        }
        Command::Status(roll) => {
            let session = this.session().await?;
            let status = this
                .interruptibly(session.status(roll.name.as_deref()))
                .await?;
            ui.result(&status, || summary::status(&status, session.client.now()));
        }
        Command::Abort {
            roll,
            exec,
            plugins,
        } => {
            let session = this.session_with(&plugins, IfBroken::GoOn).await?;
            let commands = careen_executor::Commands {
                action: exec,
                environment: this.connection.environment_for_commands(),
                ..Default::default()
            };
            let abort = session.abort_with(roll.name.as_deref(), commands).await?;
            ui.result(&abort, || summary::abort(&abort, session.client.now()));
            let was_interrupted = abort.report.outcome == careen_model::Ending::Interrupted;
            let has_pending_post_drains = !abort.report.pending_post_drains.is_empty();
            let only_found_held_pods = abort.roll.is_none() && !abort.still_held.is_empty();
            if was_interrupted
                || has_pending_post_drains
                || only_found_held_pods
                || !abort.not_restored.is_empty()
            {
                return Ok(Exit::Blocked);
            }
        }
        Command::Man { folder } => man::write_pages(&folder)?,
        Command::Options => ui.out(crate::flags::connection_options().trim_end()),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "careen", &mut script);
            ui.out(String::from_utf8_lossy(&script).trim_end());
        }
    }
    Ok(Exit::Done)
}
