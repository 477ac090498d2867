//! What all steps of one change share.

use careen_kube::{Client, Informers};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    clusters::Clusters,
    error::{Error, Result},
    ownership::Ownership,
    providers::{ClusterContext, Provider},
    record::Record,
    spec::{Spec, Version},
};

pub(crate) struct Reconciler<'a> {
    pub(super) clusters: &'a Clusters,
    pub(super) ownership: &'a Ownership<'a>,
    pub(super) provider: &'a dyn Provider,
    pub(super) context: ClusterContext,
    pub(super) record: &'a Mutex<Record>,
    pub(super) client: Client,
    pub(super) informers: Informers,
    /// The version that new machines get.
    pub(super) version: Version,
    pub(super) stop: CancellationToken,
}

impl Reconciler<'_> {
    pub(super) fn spec(&self) -> &Spec {
        self.context.spec()
    }

    /// Edits the record, and stores it before it returns.
    pub(super) async fn change<T>(&self, edit: impl FnOnce(&mut Record) -> T) -> Result<T> {
        let mut record = self.record.lock().await;
        let result = edit(&mut record);
        self.context.follow(&record);
        self.ownership.put(&record).await.map(|()| result)
    }

    /// Drops the work when the change is stopped, so the work must leave nothing to undo.
    pub(super) async fn interruptibly<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.stop
            .run_until_cancelled(work)
            .await
            .ok_or(Error::Interrupted)?
    }

    pub(super) fn say(&self, text: String) {
        self.clusters.say(&self.context.cluster.key(), &text);
    }
}
