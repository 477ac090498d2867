//! A change that is on record, so that it can be taken up again if it is cut off.

use std::{fs, io};

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Clusters, Error, Key, Provisioning, Result, Strategy, custody::Custody, error::Doing, nodes,
    providers::Provider, reconciler::Reconciler, record::Record,
};

pub struct Job<'a> {
    clusters: &'a Clusters,
    pub(crate) record: Record,
    pub(crate) custody: Custody<'a>,
    pub(crate) only_forgets: bool,
    pub(crate) publishes: bool,
}

impl Clusters {
    /// Takes up a job that was cut off, or wakes a cluster that has none. Nothing happens while another has the cluster.
    pub async fn resume(&self, key: &Key, stop: &CancellationToken) -> Result<()> {
        let (custody, record) = match stop.run_until_cancelled(self.take_existing(key)).await {
            None | Some(Err(Error::Busy(_) | Error::NotFound(_))) => return Ok(()),
            Some(taken) => taken?,
        };
        match self.providers.of(&record.cluster.spec) {
            _ if record.state.is_under_way() => {
                self.say(key, "going on with a change that was cut off");
                Job::new(self, record, custody).run_resumably(stop).await
            }
            Some(provider) if record.has_booted() && !record.state.is_deletion() => {
                provider.open(&self.site(&record)).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}

impl<'a> Job<'a> {
    pub(crate) fn new(clusters: &'a Clusters, record: Record, custody: Custody<'a>) -> Self {
        Self {
            clusters,
            record,
            custody,
            only_forgets: false,
            publishes: true,
        }
    }

    /// Once `stop` is cancelled it puts back what it can, and leaves the rest for the next proposal.
    pub async fn run(self, stop: &CancellationToken) -> Result<()> {
        self.work(stop, false).await
    }

    /// Like [`Self::run`], but what is left stays under way, for [`Clusters::resume`].
    pub async fn run_resumably(self, stop: &CancellationToken) -> Result<()> {
        self.work(stop, true).await
    }

    /// For a spec that changes nothing. Real machines may still have lost something, or have an older careen's files.
    pub(crate) async fn check_machines(&self) -> Result<()> {
        let Ok(provider) = self.clusters.real_provider(&self.record, "") else {
            return Ok(());
        };
        let site = self.clusters.site(&self.record);
        let client = nodes::connect(&provider.open(&site).await?, None, None).await?;
        for error in provider.refresh(&site).await? {
            tracing::warn!("{error}");
        }
        provider.check_nodes(&site, &client).await
    }

    async fn work(mut self, stop: &CancellationToken, resumes: bool) -> Result<()> {
        let state = self.record.state;
        let result = match (state, self.clusters.providers.of(&self.record.cluster.spec)) {
            (Provisioning::Deleting, provider) => {
                match self.custody.guard(self.end_machines(provider)).await {
                    Ok(()) => return self.custody.remove().await,
                    failed if self.only_forgets => return failed,
                    failed => failed,
                }
            }
            (_, Some(provider)) if state.is_under_way() => self.converge(provider, stop).await,
            _ => return Ok(()),
        };
        let result = result.map_err(|error| {
            if stop.is_cancelled() {
                Error::Interrupted
            } else {
                error
            }
        });
        match &result {
            Err(Error::Deposed(_)) => return result,
            Err(Error::Interrupted) if resumes => return result,
            Err(error) => {
                self.record.enter(state.failed());
                self.record.last_error = Some(error.to_string());
            }
            Ok(()) if state == Provisioning::Creating => self.record.enter(Provisioning::Created),
            Ok(()) => self.record.enter(Provisioning::Updated),
        }
        result.and(self.custody.put(&self.record).await)
    }

    async fn converge(&mut self, provider: &dyn Provider, stop: &CancellationToken) -> Result<()> {
        let record = Mutex::new(self.record.clone());
        let result = self
            .custody
            .guard(Reconciler::converge(
                self.clusters,
                &self.custody,
                provider,
                &record,
                stop,
            ))
            .await;
        self.record = record.into_inner();
        result?;
        if self.record.cluster.spec.management_strategy == Strategy::Pivoted {
            self.custody.move_in(&mut self.record).await?;
        }
        if self.publishes {
            self.custody.publish(&self.record, false).await
        } else {
            Ok(())
        }
    }

    async fn end_machines(&self, provider: Option<&dyn Provider>) -> Result<()> {
        let site = self.clusters.site(&self.record);
        match provider {
            Some(_) if self.only_forgets && site.spec().provider.runs_in_a_folder() => {
                return Ok(());
            }
            Some(provider) if !self.only_forgets => provider.close(&site).await?,
            _ => {}
        }
        tracing::debug!("wrote: the end of the machines");
        match fs::remove_dir_all(&site.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.doing(format_args!("remove {}", site.folder.display())),
        }
    }
}
