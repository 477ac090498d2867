//! A change that is on record, so that it can be taken up again if it is cut off.

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    clusters::Clusters,
    error::{Error, Result},
    key::Key,
    ownership::Ownership,
    providers::Provider,
    reconciler::Reconciler,
    record::{Provisioning, Record},
    spec::Strategy,
};

pub struct Job<'a> {
    clusters: &'a Clusters,
    pub(crate) record: Record,
    pub(crate) ownership: Ownership<'a>,
    pub(crate) only_forgets: bool,
    pub(crate) publishes: bool,
}

impl Clusters {
    /// Continues a job that was cut off, or starts the processes of a cluster that has no job.
    /// Nothing happens while another process owns the cluster.
    pub async fn resume(&self, key: &Key, stop: &CancellationToken) -> Result<()> {
        let (ownership, record) = match stop.run_until_cancelled(self.take_existing(key)).await {
            None | Some(Err(Error::Busy(_) | Error::NotFound(_))) => return Ok(()),
            Some(taken) => taken?,
        };
        if record.state.is_under_way() {
            self.say(key, "going on with a change that was cut off");
            return Job::new(self, record, ownership).run_resumably(stop).await;
        }
        if let Some(provider) = self.providers.of(&record.cluster.spec)
            && record.has_booted()
            && !record.state.is_deletion()
        {
            provider.open(&self.context(&record)).await?;
        }
        Ok(())
    }
}

impl<'a> Job<'a> {
    pub(crate) fn new(clusters: &'a Clusters, record: Record, ownership: Ownership<'a>) -> Self {
        Self {
            clusters,
            record,
            ownership,
            only_forgets: false,
            publishes: true,
        }
    }

    /// Once `stop` is cancelled it puts back what it can, and leaves the rest for the next
    /// proposal.
    pub async fn run(self, stop: &CancellationToken) -> Result<()> {
        self.work(stop, false).await
    }

    /// Like [`Self::run`], but what is left stays under way, for [`Clusters::resume`].
    pub async fn run_resumably(self, stop: &CancellationToken) -> Result<()> {
        self.work(stop, true).await
    }

    /// Runs for a spec that changes nothing. Real machines may still have lost files, or have those
    /// of an older careen.
    pub(crate) async fn check_machines(&self) -> Result<()> {
        let Ok(provider) = self.clusters.real_provider(&self.record, "") else {
            return Ok(());
        };
        let context = self.clusters.context(&self.record);
        let client = api::connect(&provider.open(&context).await?, None, None).await?;
        for error in provider.refresh(&context).await? {
            tracing::warn!("{error}");
        }
        provider.check_nodes(&context, &client).await
    }

    async fn work(mut self, stop: &CancellationToken, resumes: bool) -> Result<()> {
        let state = self.record.state;
        let provider = self.clusters.providers.of(&self.record.cluster.spec);
        let mut result = if state == Provisioning::Deleting {
            match self.ownership.guard(self.end_machines(provider)).await {
                Ok(()) => return self.ownership.remove().await,
                failed if self.only_forgets => return failed,
                failed => failed,
            }
        } else if let Some(provider) = provider
            && state.is_under_way()
        {
            self.converge(provider, stop).await
        } else {
            return Ok(());
        };
        if result.is_err() && stop.is_cancelled() {
            result = Err(Error::Interrupted);
        }
        match &result {
            Err(Error::OwnershipLost(_)) => return result,
            Err(Error::Interrupted) if resumes => return result,
            Err(error) => {
                self.record.enter(state.failed());
                self.record.last_error = Some(error.to_string());
            }
            Ok(()) if state == Provisioning::Creating => self.record.enter(Provisioning::Created),
            Ok(()) => self.record.enter(Provisioning::Updated),
        }
        let stored = self.ownership.put(&self.record).await;
        result.and(stored)
    }

    async fn converge(&mut self, provider: &dyn Provider, stop: &CancellationToken) -> Result<()> {
        let record = Mutex::new(self.record.clone());
        let work = Reconciler::converge(self.clusters, &self.ownership, provider, &record, stop);
        let result = self.ownership.guard(work).await;
        self.record = record.into_inner();
        result?;
        if self.record.cluster.spec.management_strategy == Strategy::Pivoted {
            self.ownership.move_in(&mut self.record).await?;
        }
        if self.publishes {
            self.ownership.publish(&self.record, false).await?;
        }
        Ok(())
    }

    async fn end_machines(&self, provider: Option<&dyn Provider>) -> Result<()> {
        let context = self.clusters.context(&self.record);
        if let Some(provider) = provider {
            if !self.only_forgets {
                provider.close(&context).await?;
            } else if context.spec().provider.runs_in_a_folder() {
                // The machines go on running in that folder.
                return Ok(());
            }
        }
        tracing::debug!("wrote: the end of the machines");
        Ok(careen_bootstrap::files::remove_folder(&context.folder)?)
    }
}
