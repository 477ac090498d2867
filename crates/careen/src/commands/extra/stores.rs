//! Opens the store that has a cluster's record, or knows where it is.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use careen_bootstrap::Supervisor;
use careen_cluster::{Clusters, Event, Key, Providers, Setup};
use careen_kube::Client;

use crate::{
    commands::invocation::Invocation,
    flags::extra::{StateFlag, StoreKind},
};

/// For a cluster that the user has not named, and that may have nothing to do with this.
const TIME_FOR_A_GUESS: Duration = Duration::from_secs(10);

type Observer = Arc<dyn Fn(Event) + Send + Sync>;

pub(super) fn providers() -> Result<Providers> {
    let careen = std::env::current_exe().context("cannot find careen's own program")?;
    Ok(Providers::new(Supervisor {
        program: careen,
        arguments: vec!["cluster".into(), "keep".into()],
    }))
}

impl Invocation<'_> {
    pub(super) fn open_store(
        &self,
        state_folder: PathBuf,
        management: Option<(Client, String)>,
        observer: Observer,
    ) -> Result<Clusters> {
        let definition = careen_operator::cluster_crd();
        let tasks = self.tasks.clone();
        Ok(Clusters::open(Setup {
            state_folder,
            management,
            providers: providers()?,
            definition,
            observer,
            tasks,
        })?)
    }

    pub(super) async fn clusters(&self, state: &StateFlag, observer: Observer) -> Result<Clusters> {
        if state.store == StoreKind::Sqlite {
            return self.open_store(state.folder()?, None, observer);
        }
        let client = self.session().await?.client;
        self.interruptibly(client.server_version())
            .await
            .context("cannot open the store")?;
        self.open_store(
            state.folder()?,
            Some((client, state.store_namespace.clone())),
            observer,
        )
    }

    /// A cluster that the store does not know may be the kubeconfig's, and hold its own record. It is asked if the flags
    /// name it, or if `is_pivoted` gives reason to.
    pub(super) async fn clusters_with(
        &self,
        key: &Key,
        state: &StateFlag,
        is_pivoted: bool,
    ) -> Result<Clusters> {
        let clusters = self.clusters(state, self.ui.cluster_observer()).await?;
        let is_shared = state.store == StoreKind::Kubernetes;
        let is_named = is_shared
            || self.connection.kubeconfig().is_some()
            || self.connection.context().is_some();
        if !(is_named || is_pivoted) || self.interruptibly(clusters.id_of(key)).await?.is_some() {
            return Ok(clusters);
        }
        let meet = async {
            let client = self.session().await?.client;
            if !clusters.is_own_record_in(key, &client).await? {
                return Ok(None);
            }
            // A cluster is no store for the pointer to itself, and its record could not be moved out to there.
            let local = self.open_store(state.folder()?, None, self.ui.cluster_observer())?;
            anyhow::Ok(local.meet(key, &client).await?.then_some(local))
        };
        let met = match is_named {
            true => self
                .interruptibly(meet)
                .await
                .with_context(|| format!("cannot look for the record of {key}"))?,
            false => tokio::time::timeout(TIME_FOR_A_GUESS, self.interruptibly(meet))
                .await
                .ok()
                .and_then(Result::ok)
                .flatten(),
        };
        Ok(met.unwrap_or(clusters))
    }
}
