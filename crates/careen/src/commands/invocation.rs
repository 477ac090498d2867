//! What every command is given, and the steps that several commands share.

use std::{cell::RefCell, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use careen_executor::{Adjustment, Machines, Plugins, Session};
use careen_forecast::Snapshot;
use careen_input::input_name;
use careen_kube::{Client, ConnectOptions};
use careen_model::Pod;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    flags::Connection,
    ui::{Ui, summary},
};

pub(super) struct Invocation<'a> {
    pub(super) connection: &'a Connection,
    pub(super) ui: &'a Ui,
    pub(super) stop: CancellationToken,
    /// The plugins that the command has started, which are shut down after it.
    pub(super) plugins: RefCell<Arc<Plugins>>,
    pub(super) context_file: RefCell<Option<tempfile::NamedTempFile>>,
    /// These tasks renew and release the claims on clusters.
    pub(super) tasks: TaskTracker,
}

pub(super) fn describe_cluster(session: &Session) -> String {
    format!("{} ({})", session.client.context(), session.client.server())
}

pub(super) fn names_of(paths: &[PathBuf]) -> String {
    Vec::from_iter(paths.iter().map(|path| input_name(path))).join(", ")
}

impl Invocation<'_> {
    pub(super) async fn read_snapshot(&self, paths: &[PathBuf]) -> Result<Snapshot> {
        let paths = paths.to_vec();
        let namespace = self.connection.state_namespace.clone();
        let reading =
            tokio::task::spawn_blocking(move || Snapshot::default().with_files(&paths, &namespace));
        Ok(self.interruptibly(reading).await??)
    }
    pub(super) async fn session(&self) -> Result<Session> {
        self.session_for(&self.connection.options()).await
    }

    pub(super) async fn session_for(&self, options: &ConnectOptions) -> Result<Session> {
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

    pub(super) async fn management_client(&self, own: &Client) -> Result<Client> {
        match self.connection.management() {
            Some(options) => self
                .interruptibly(Client::connect(&options))
                .await
                .context("the management cluster"),
            None => Ok(own.clone()),
        }
    }

    /// For work that leaves nothing to put back.
    pub(super) async fn interruptibly<T, E: Into<anyhow::Error>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        self.stop
            .run_until_cancelled(work)
            .await
            .ok_or(anyhow!("interrupted"))?
            .map_err(Into::into)
    }

    pub(super) async fn showing_if_slow<T, E: Into<anyhow::Error>>(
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
    pub(super) async fn reattach_abandoned_pods(&self, session: &Session) -> Vec<Pod> {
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

    pub(super) async fn adjust(&self, name: Option<String>, adjustment: Adjustment) -> Result<()> {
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
