//! The way in for every front end: the clusters of one store.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use careen_kube::Client;
use careen_roll::{PluginSetup, Session, Update};
use tokio_util::sync::CancellationToken;

use crate::{
    Cluster, Error, Key, Providers, Result, Secret, private_folder,
    providers::{Provider, Site, only_real},
    record::Record,
    store::{Claim, SqliteStore, Store},
};

pub(crate) type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// What a front end hears while a cluster changes.
#[derive(Debug)]
pub enum Event<'a> {
    Step { cluster: &'a Key, text: &'a str },
    Fetching(careen_sandbox::Progress<'a>),
    Roll(Update<'a>),
}

/// Its futures are not `Send`, so a server gives each request a thread.
pub struct Clusters {
    pub(crate) store: Box<dyn Store>,
    pub providers: Providers,
    /// Asked whenever a node is drained.
    pub plugins: PluginSetup,
    pub(crate) observer: Observer,
    folder: PathBuf,
}

impl Clusters {
    pub fn open(state_folder: &Path, providers: Providers, observer: Observer) -> Result<Self> {
        let folder = private_folder(state_folder)?;
        Ok(Self {
            store: Box::new(SqliteStore::open(&folder)?),
            providers,
            plugins: PluginSetup::default(),
            observer,
            folder,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The spec as it was last accepted, with its secrets, and the cluster's id and revision.
    pub async fn stored(&self, key: &Key) -> Result<Option<(Cluster, String, u64)>> {
        Ok(self.store.get(key).await?.map(|record| (record.cluster, record.id, record.revision)))
    }

    /// An administrator's.
    pub async fn kubeconfig(&self, key: &Key) -> Result<Secret> {
        let kubeconfig = self.record(key).await?.kubeconfig;
        kubeconfig.ok_or_else(|| Error::Unsupported(format!("cluster {key} has no control plane yet")))
    }

    pub(crate) async fn record(&self, key: &Key) -> Result<Record> {
        self.store.get(key).await?.ok_or_else(|| Error::NotFound(key.clone()))
    }

    pub(crate) async fn claim(&self, key: &Key) -> Result<Claim> {
        self.store.claim(key).await?.ok_or_else(|| Error::Busy(key.clone()))
    }

    /// For a cluster of real machines that has got as far as a control plane.
    pub(crate) fn real_provider(&self, record: &Record, purpose: &str) -> Result<&dyn Provider> {
        let (spec, key) = (&record.cluster.spec, record.cluster.key());
        match self.providers.of(spec).filter(|_| spec.provider.is_real()) {
            None => Err(only_real(purpose)),
            Some(_) if record.state.is_deletion() => Err(Error::Deleting(key)),
            Some(_) if !record.has_booted() => {
                Err(Error::Unsupported(format!("cluster {key} has no control plane yet")))
            }
            Some(provider) => Ok(provider),
        }
    }

    pub(crate) fn site(&self, record: &Record) -> Site {
        Site::new(record, self.folder.join(format!("cluster-{}", record.id)))
    }

    pub(crate) fn session(&self, client: Client, stop: &CancellationToken) -> Session {
        let observer = Arc::clone(&self.observer);
        Session {
            client,
            state_namespace: "kube-system".into(),
            plugins: Arc::default(),
            stop: stop.clone(),
            observer: Arc::new(move |update| observer(Event::Roll(update))),
        }
    }
}
