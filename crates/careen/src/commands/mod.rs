//! One function a command.

mod agent;
mod cluster;
mod demo;
mod drain;
mod operator;
mod plugins;
mod rehearse;
mod roll;
mod stores;
mod upkeep;

use std::{cell::RefCell, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use careen_kube::{Client, ConnectOptions};
use careen_plan::Pod;
use careen_roll::{Adjustment, Machines, Plugins, Session};
use clap::CommandFactory;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::plugins::IfBroken;
use crate::{
    Exit,
    flags::{Cli, Command, Connection},
    ui::{Ui, summary},
};

/// What every command is given.
struct Invocation<'a> {
    connection: &'a Connection,
    ui: &'a Ui,
    stop: CancellationToken,
    /// Those that the command has started, to be shut down after it.
    plugins: RefCell<Arc<Plugins>>,
    context_file: RefCell<Option<tempfile::NamedTempFile>>,
    /// They give back claims on clusters.
    tasks: TaskTracker,
}

impl Invocation<'_> {
    async fn session(&self) -> Result<Session> {
        self.session_for(&self.connection.options()).await
    }

    async fn session_for(&self, options: &ConnectOptions) -> Result<Session> {
        let client = self.interruptibly(Client::connect(options)).await?;
        Ok(Session {
            machines: Arc::new(Machines::new(self.management_client(&client).await?)),
            client,
            state_namespace: self.connection.state_namespace.clone(),
            plugins: Arc::default(),
            stop: self.stop.clone(),
            observer: self.ui.observer(),
        })
    }

    async fn management_client(&self, own: &Client) -> Result<Client> {
        match self.connection.management() {
            Some(options) => self
                .interruptibly(Client::connect(&options))
                .await
                .context("the management cluster"),
            None => Ok(own.clone()),
        }
    }

    /// For work that leaves nothing to put back.
    async fn interruptibly<T, E: Into<anyhow::Error>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        self.stop
            .run_until_cancelled(work)
            .await
            .ok_or(anyhow!("interrupted"))?
            .map_err(Into::into)
    }

    async fn showing_if_slow<T, E: Into<anyhow::Error>>(
        &self,
        what: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let mut work = std::pin::pin!(self.interruptibly(work));
        if let Ok(result) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            return result;
        }
        self.ui.busy(what, 0, None);
        let result = work.await;
        self.ui.end_live_view();
        result
    }

    /// Every command that writes does this. Its own work is done by then, so a failure here is only a warning.
    /// Returns the detached pods that it has left to their holders.
    async fn reattach_abandoned_pods(&self, session: &Session) -> Vec<Pod> {
        let result = self
            .stop
            .run_until_cancelled(session.reattach_abandoned_pods())
            .await
            .unwrap_or(Ok(Vec::new()));
        result.unwrap_or_else(|error| {
            self.ui.notice(&format!(
                "cannot reattach the pods that a killed run may have left detached: {error}"
            ));
            Vec::new()
        })
    }

    async fn adjust(&self, name: Option<String>, adjustment: Adjustment) -> Result<()> {
        let session = self.session().await?;
        let roll = self
            .interruptibly(session.adjust_and_report(name.as_deref(), adjustment))
            .await?;
        self.reattach_abandoned_pods(&session).await;
        self.ui
            .result(&roll, || summary::roll_status(&roll, session.client.now()));
        Ok(())
    }
}

pub(crate) async fn run(cli: Cli, ui: &Ui, stop: CancellationToken) -> Result<Exit> {
    let this = Invocation {
        connection: &cli.connection,
        ui,
        stop,
        plugins: RefCell::default(),
        context_file: RefCell::default(),
        tasks: TaskTracker::new(),
    };
    let exit = dispatch(&this, cli.command).await;
    this.plugins.take().stop().await;
    this.tasks.close();
    this.tasks.wait().await;
    exit
}

async fn dispatch(this: &Invocation<'_>, command: Command) -> Result<Exit> {
    let ui = this.ui;
    match command {
        Command::Drain(flags) => return this.drain(&flags).await,
        Command::Roll { roll, report } => return this.roll(&roll, &report).await,
        Command::Rehearse(flags) => return this.rehearse(&flags).await,
        Command::Snapshot { file } => this.snapshot(&file).await?,
        Command::Plan { from, roll } => return this.plan(&roll, &from).await,
        Command::Cluster(flags) => return this.cluster(flags).await,
        Command::Agent(flags) => this.agent(&flags).await?,
        Command::Operator(flags) => this.operator(flags).await?,
        Command::Demo(flags) => return this.demo(&flags).await,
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
        Command::Abort { roll, plugins } => {
            let session = this.session_with(&plugins, IfBroken::GoOn).await?;
            let abort = session.abort(roll.name.as_deref()).await?;
            ui.result(&abort, || summary::abort(&abort, session.client.now()));
            if abort.report.outcome == careen_plan::Ending::Interrupted
                || !abort.report.owed.is_empty()
                || (abort.roll.is_none() && !abort.still_held.is_empty())
            {
                return Ok(Exit::Blocked);
            }
        }
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "careen", &mut script);
            ui.out(String::from_utf8_lossy(&script).trim_end());
        }
    }
    Ok(Exit::Done)
}
