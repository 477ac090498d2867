//! Connects to the store inside a pivoted cluster.

use std::time::Duration;

use careen_kube::{Client, patiently};

use crate::{
    api,
    clusters::Clusters,
    constants::NAMESPACE,
    error::{Error, Result},
    key::Key,
    record::Record,
    store::{KubernetesStore, Scope, Store},
};

/// How long a control plane that has just been started may take to answer.
pub(crate) const TIME_TO_ANSWER: Duration = Duration::from_secs(90);
pub(super) const QUICK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn out_of_reach(key: &Key, cause: impl ToString) -> Error {
    Error::Unreachable {
        host: format!("the record of {key}, which is in that cluster"),
        cause: cause.to_string(),
    }
}

impl Clusters {
    /// Returns the store in which the client's cluster keeps its own record.
    pub(crate) fn own_store(&self, client: Client) -> KubernetesStore {
        let state_folder = self.folder().to_owned();
        let tasks = self.tasks.clone();
        KubernetesStore {
            client,
            namespace: NAMESPACE.into(),
            scope: Scope::Own,
            state_folder,
            tasks,
        }
    }

    /// Returns the store inside the cluster, if the cluster answers now.
    pub(crate) async fn own_store_if_up(
        &self,
        known: &Record,
        timeout: Duration,
    ) -> Result<KubernetesStore> {
        let client = api::connect(
            &known.kubeconfig.clone().unwrap_or_default(),
            None,
            Some(timeout),
        )
        .await?;
        client
            .server_version()
            .await
            .map_err(|error| out_of_reach(&known.cluster.key(), error))?;
        Ok(self.own_store(client))
    }

    /// Also returns false if the cluster does not answer.
    pub(crate) async fn holds_its_record(&self, known: &Record) -> bool {
        let Ok(store) = self.own_store_if_up(known, QUICK_TIMEOUT).await else {
            return false;
        };
        store
            .get(&known.cluster.key())
            .await
            .is_ok_and(|found| found.is_some_and(|found| found.id == known.id))
    }

    /// Returns the store inside the cluster, after starting the cluster's processes if need be.
    pub(crate) async fn own_store_once_up(&self, known: &Record) -> Result<KubernetesStore> {
        self.check_folder(known)?;
        let key = known.cluster.key();
        let spec = &known.cluster.spec;
        let stored = known.kubeconfig.clone().unwrap_or_default();
        let (kubeconfig, limit) = match self.providers.of(spec) {
            Some(provider) if spec.provider.runs_in_a_folder() => {
                (provider.open(&self.context(known)).await?, TIME_TO_ANSWER)
            }
            // The root keys give a fresh kubeconfig, but this computer may not have them yet.
            Some(provider) => (
                provider.open(&self.context(known)).await.unwrap_or(stored),
                TIME_TO_ANSWER / 3,
            ),
            None => (stored, Duration::ZERO),
        };
        let client = api::connect(&kubeconfig, None, None).await?;
        let store = self.own_store(client);
        let answer =
            tokio::time::timeout(limit, patiently(|| store.client.get_text("/readyz/etcd"))).await;
        answer
            .map_err(|_| out_of_reach(&key, "its API does not answer"))?
            .map_err(|error| out_of_reach(&key, error))?;
        Ok(store)
    }

    /// Fails if the machines of a `sim` or `local` cluster are on another computer. Their record
    /// can travel, but they cannot.
    pub(crate) fn check_folder(&self, record: &Record) -> Result<()> {
        let Some(folder) = record.folder.as_ref().filter(|folder| !folder.exists()) else {
            return Ok(());
        };
        // A cluster's folder is made after its record, and removed before it.
        let may_lack_it = record.kubeconfig.is_none() || record.state.is_deletion();
        if may_lack_it && folder.parent().is_some_and(|parent| parent.exists()) {
            return Ok(());
        }
        let cause = format!(
            "they run in {}, which is not on this computer",
            folder.display()
        );
        Err(Error::Unreachable {
            host: format!("the machines of {}", record.cluster.key()),
            cause,
        })
    }
}
