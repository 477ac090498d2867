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

const MOST_ENTRIES: usize = 100;

pub(crate) struct Operations {
    pub(crate) clusters: Clusters,
    /// For new clusters.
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
            (_, entries) if entries.len() > MOST_ENTRIES => {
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
            let statuses = match entry.name.as_str() {
                "" => {
                    self.clusters
                        .list(Some(entry.group_name.as_str()).filter(|group| !group.is_empty()))
                        .await
                }
                _ => self
                    .clusters
                    .status(&entry.key())
                    .await
                    .map(|status| vec![status]),
            };
            found.extend(statuses.map_err(about(index, entry))?.iter().map(
                |status| match operation {
                    Operation::Export => reply::for_export(&status.cluster),
                    _ => reply::of_status(status),
                },
            ));
        }
        Ok(found)
    }

    /// Checks every entry, then puts every one on record, and then works on them side by side.
    async fn write(
        &self,
        operation: Operation,
        entries: &[Kubernetes],
    ) -> Result<Vec<Kubernetes>, Status> {
        let (mut proposals, mut specs) = (Vec::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            let proposed = match entries[..index]
                .iter()
                .any(|earlier| earlier.key() == entry.key())
            {
                true => Err(invalid("name", "an earlier entry has the same one")),
                false => self
                    .stop
                    .run_until_cancelled(self.propose(operation, entry))
                    .await
                    .unwrap_or(Err(Error::Interrupted)),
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
        let results = join_all(
            jobs.into_iter()
                .map(async |job| job?.run_resumably(&self.stop).await),
        )
        .await;
        results
            .into_iter()
            .zip(entries)
            .enumerate()
            .try_for_each(|(index, (result, entry))| result.map_err(about(index, entry)))?;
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
            // Its reply has no entry.
            (Operation::Delete, _) => Ok((
                self.clusters
                    .propose_deletion(&key, entry.revision(), false)
                    .await?,
                Cluster::default(),
            )),
            (Operation::Import, None) => self.propose_import(entry).await,
            _ => {
                let stored = self.clusters.stored(&key).await?;
                self.propose_spec(
                    entry,
                    key,
                    stored.map(|(cluster, _, revision)| (cluster, revision)),
                )
                .await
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
        let kubeconfig = str::from_utf8(&entry.kube_config)
            .ok()
            .filter(|text| !text.is_empty());
        let discovery = Discovery::of(
            kubeconfig
                .ok_or_else(|| invalid("kubeConfig", "an import needs it, as text"))?
                .into(),
        )
        .await?;
        let (mut entry, mut document) = (entry.clone(), entry.blank(ProviderName::Imported)?);
        // The cluster knows these better than the request.
        entry.cluster = None;
        entry
            .compute
            .iter_mut()
            .for_each(|compute| compute.node_pools.clear());
        (document["spec"]["version"], document["spec"]["nodePools"]) =
            (json!(discovery.version), json!(discovery.pools));
        let cluster = entry.draft(document, None)?.cluster()?;
        Ok((
            self.clusters
                .propose_import(cluster.clone(), discovery)
                .await?,
            cluster,
        ))
    }
}
