//! What each operation does.

use careen_cluster::{Cluster, Clusters, Discovery, Error, Key, Proposal, ProviderName};
use futures::future::join_all;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{
    failure, reply,
    request::invalid,
    wire::{Kubernetes, KubernetesRequest, moc::Operation},
};

const MAX_ENTRIES: usize = 100;

pub(crate) struct Operations {
    pub(crate) clusters: Clusters,
    /// The provider of new clusters.
    pub(crate) provider: ProviderName,
    pub(crate) stop: CancellationToken,
}

/// Says which entry an error is about.
fn about(index: usize, entry: &Kubernetes) -> impl FnOnce(Error) -> Status {
    let key = entry.key();
    move |error| failure::status(Some((index, &key)), &error)
}

impl Operations {
    pub(crate) async fn invoke(
        &self,
        request: KubernetesRequest,
    ) -> Result<Vec<Kubernetes>, Status> {
        let refuse = |error| Err(failure::status(None, &error));
        let Ok(operation) = Operation::try_from(request.operation_type) else {
            return refuse(Error::Unsupported(format!(
                "there is no operation {}",
                request.operation_type
            )));
        };
        match (operation, &request.kubernetess[..]) {
            (_, entries) if entries.len() > MAX_ENTRIES => {
                refuse(invalid("Kubernetess", "there are more than 100 entries"))
            }
            (Operation::Get | Operation::Export, []) => {
                self.read(operation, &[Kubernetes::default()]).await
            }
            (Operation::Get | Operation::Export, entries) => self.read(operation, entries).await,
            (_, []) => refuse(invalid("Kubernetess", "there is no entry")),
            (_, entries) => self.write(operation, entries).await,
        }
    }

    async fn read(
        &self,
        operation: Operation,
        entries: &[Kubernetes],
    ) -> Result<Vec<Kubernetes>, Status> {
        let mut found = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            for status in self.statuses(entry).await.map_err(about(index, entry))? {
                found.push(match operation {
                    Operation::Export => reply::for_export(&status.cluster),
                    _ => reply::of_status(&status),
                });
            }
        }
        Ok(found)
    }

    /// An entry with no name stands for all clusters of its group, or of all groups.
    async fn statuses(&self, entry: &Kubernetes) -> Result<Vec<careen_cluster::Status>, Error> {
        if !entry.name.is_empty() {
            Ok(vec![self.clusters.status(&entry.key()).await?])
        } else if entry.group_name.is_empty() {
            self.clusters.list(None).await
        } else {
            self.clusters.list(Some(&entry.group_name)).await
        }
    }

    /// Checks every entry, then puts every one on record, and then works on them side by side.
    async fn write(
        &self,
        operation: Operation,
        entries: &[Kubernetes],
    ) -> Result<Vec<Kubernetes>, Status> {
        let mut proposals = Vec::new();
        let mut specs = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let is_repeated = entries[..index].iter().any(|it| it.key() == entry.key());
            let proposed = if is_repeated {
                Err(invalid("name", "an earlier entry has the same one"))
            } else {
                let proposing = self.propose(operation, entry);
                let proposed = self.stop.run_until_cancelled(proposing).await;
                proposed.unwrap_or(Err(Error::Interrupted))
            };
            let (proposal, cluster) = proposed.map_err(about(index, entry))?;
            proposals.push(proposal);
            specs.push(reply::of_spec(&cluster));
        }
        if operation == Operation::Validate {
            return Ok(specs);
        }
        let mut jobs = Vec::new();
        for proposal in proposals {
            jobs.push(proposal.accept().await);
        }
        let runs = jobs
            .into_iter()
            .map(async |job| job?.run_resumably(&self.stop).await);
        for (index, result) in join_all(runs).await.into_iter().enumerate() {
            result.map_err(about(index, &entries[index]))?;
        }
        if operation == Operation::Delete {
            Ok(Vec::new())
        } else {
            self.read(Operation::Get, entries).await
        }
    }

    async fn propose(
        &self,
        operation: Operation,
        entry: &Kubernetes,
    ) -> Result<(Proposal<'_>, Cluster), Error> {
        let key = entry.key();
        if key.name.is_empty() {
            return Err(invalid("name", "it is missing"));
        }
        match (operation, self.clusters.id_of(&key).await?) {
            (Operation::Update | Operation::Delete, None) => Err(Error::NotFound(key)),
            (Operation::Import, Some(_)) => Err(Error::Exists(key)),
            (_, id) if !entry.id.is_empty() && id.as_ref() != Some(&entry.id) => Err(invalid(
                "id",
                "the server makes it, and no cluster of this name has this one",
            )),
            (Operation::Delete, _) => {
                let revision = entry.revision();
                let proposal = self
                    .clusters
                    .propose_deletion(&key, revision, false)
                    .await?;
                // The reply to a deletion has no entry, so this spec is never shown.
                Ok((proposal, Cluster::default()))
            }
            (Operation::Import, None) => self.propose_import(entry).await,
            _ => {
                let stored = self.clusters.stored(&key).await?;
                let stored = stored.map(|(cluster, _, revision)| (cluster, revision));
                self.propose_spec(entry, key, stored).await
            }
        }
    }

    async fn propose_spec(
        &self,
        entry: &Kubernetes,
        key: Key,
        stored: Option<(Cluster, u64)>,
    ) -> Result<(Proposal<'_>, Cluster), Error> {
        let mut draft = match &stored {
            Some((cluster, _)) => entry.draft(json!(cluster), Some(cluster))?,
            None => entry.draft(entry.blank(self.provider)?, None)?,
        };
        self.clusters.providers.review(&mut draft).await;
        let cluster = draft.cluster()?;
        // The draft has taken over stored values, so the cluster must not have changed, or come about, since.
        let revision = entry
            .revision()
            .or(stored.as_ref().map(|(_, revision)| *revision));
        let proposal = self.clusters.propose(cluster.clone(), revision).await?;
        if stored.is_none() != proposal.changes.creates {
            Err(Error::Stale(key))
        } else {
            Ok((proposal, cluster))
        }
    }

    async fn propose_import(&self, entry: &Kubernetes) -> Result<(Proposal<'_>, Cluster), Error> {
        let kubeconfig = str::from_utf8(&entry.kube_config).unwrap_or_default();
        if kubeconfig.is_empty() {
            return Err(invalid("kubeConfig", "an import needs it, as text"));
        }
        let discovery = Discovery::of(kubeconfig.into()).await?;

        // The version and the pools come from the cluster itself, whatever the request says.
        let mut entry = entry.clone();
        entry.cluster = None;
        if let Some(compute) = &mut entry.compute {
            compute.node_pools.clear();
        }
        let mut document = entry.blank(ProviderName::Imported)?;
        document["spec"]["version"] = json!(discovery.version);
        document["spec"]["nodePools"] = json!(discovery.pools);

        let cluster = entry.draft(document, None)?.cluster()?;
        let proposal = self
            .clusters
            .propose_import(cluster.clone(), discovery)
            .await?;
        Ok((proposal, cluster))
    }
}
