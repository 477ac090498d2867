//! The way in for every front end: the clusters of one store.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use careen_executor::{Machines, PluginSetup, Session, Update};
use careen_kube::Client;
use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Cluster, Error, Key, Providers, Result, Secret, private_folder,
    providers::{Provider, Site, only_real},
    record::Record,
    store::{KubernetesStore, Scope, SqliteStore, Store},
};

pub(crate) type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// What a front end hears while a cluster changes.
#[derive(Debug)]
pub enum Event<'a> {
    Step { cluster: &'a Key, text: &'a str },
    Fetching(careen_sandbox::Progress<'a>),
    Roll(Update<'a>),
}

pub struct Setup {
    pub state_folder: PathBuf,
    /// A cluster and a namespace in it, for the records. Without one, they are in the state folder.
    pub management: Option<(Client, String)>,
    pub providers: Providers,
    /// The CRD of the kind `Cluster`, which a pivoted cluster gets.
    pub definition: Value,
    pub observer: Observer,
    /// Claims are given back on it, so a program waits for it before it ends.
    pub tasks: TaskTracker,
}

/// Its futures are not `Send`, so a server gives each request a thread.
pub struct Clusters {
    pub(crate) store: Box<dyn Store>,
    pub providers: Providers,
    /// Asked whenever a node is drained.
    pub plugins: PluginSetup,
    /// Variables for Cluster API's providers. A spec's author can read them, so a server leaves this empty.
    pub environment: BTreeMap<String, Secret>,
    pub(crate) observer: Observer,
    pub(crate) definition: Value,
    pub(crate) tasks: TaskTracker,
    is_shared: bool,
    folder: PathBuf,
}

impl Clusters {
    pub fn open(
        Setup {
            state_folder,
            management,
            providers,
            definition,
            observer,
            tasks,
        }: Setup,
    ) -> Result<Self> {
        let (folder, is_shared) = (private_folder(&state_folder)?, management.is_some());
        let store: Box<dyn Store> = match management {
            Some((client, namespace)) => Box::new(KubernetesStore {
                client,
                namespace,
                scope: Scope::Fleet,
                state_folder: folder.clone(),
                tasks: tasks.clone(),
            }),
            None => Box::new(SqliteStore::open(&folder)?),
        };
        Ok(Self {
            store,
            providers,
            plugins: PluginSetup::default(),
            environment: BTreeMap::new(),
            observer,
            definition,
            tasks,
            is_shared,
            folder,
        })
    }

    pub async fn keys(&self) -> Result<Vec<Key>> {
        self.store.keys().await
    }

    /// In a store that several agents share: the clusters whose job has lost its process.
    pub async fn abandoned(&self) -> Result<Vec<Key>> {
        let mut abandoned = Vec::new();
        for key in if self.is_shared {
            self.store.unfinished().await?
        } else {
            Vec::new()
        } {
            abandoned.extend((!self.store.is_claimed(&key).await?).then_some(key));
        }
        Ok(abandoned)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The spec as it was last accepted, with its secrets, and the cluster's id and revision.
    pub async fn stored(&self, key: &Key) -> Result<Option<(Cluster, String, u64)>> {
        let Some(mut record) = self.store.get(key).await? else {
            return Ok(None);
        };
        if !record.home.is_managers() {
            let inside = self.reach_into(&record).await?.get(key).await?;
            record = match inside {
                Some(inside) => inside,
                None => self.take_existing(key).await?.1,
            };
        }
        Ok(Some((record.cluster, record.id, record.revision)))
    }

    /// Its id, if the store knows of it. This does not need the cluster, wherever its record is.
    pub async fn id_of(&self, key: &Key) -> Result<Option<String>> {
        Ok(self.store.get(key).await?.map(|record| record.id))
    }

    /// An administrator's.
    pub async fn kubeconfig(&self, key: &Key) -> Result<Secret> {
        let kubeconfig = self.record(key).await?.kubeconfig;
        kubeconfig
            .ok_or_else(|| Error::Unsupported(format!("cluster {key} has no control plane yet")))
    }

    pub(crate) async fn record(&self, key: &Key) -> Result<Record> {
        self.store
            .get(key)
            .await?
            .ok_or_else(|| Error::NotFound(key.clone()))
    }

    pub(crate) fn say(&self, cluster: &Key, text: &str) {
        (self.observer)(Event::Step { cluster, text });
    }

    /// For a cluster of real machines that has got as far as a control plane.
    pub(crate) fn real_provider(&self, record: &Record, purpose: &str) -> Result<&dyn Provider> {
        let (spec, key) = (&record.cluster.spec, record.cluster.key());
        match self.providers.of(spec).filter(|_| spec.provider.is_real()) {
            None => Err(only_real(purpose)),
            Some(_) if record.state.is_deletion() => Err(Error::Deleting(key)),
            Some(_) if !record.has_booted() => Err(Error::Unsupported(format!(
                "cluster {key} has no control plane yet"
            ))),
            Some(provider) => Ok(provider),
        }
    }

    pub(crate) fn site(&self, record: &Record) -> Site {
        Site::new(record, record.folder_in(&self.folder))
    }

    pub(crate) fn session(&self, client: Client, stop: &CancellationToken) -> Session {
        let observer = Arc::clone(&self.observer);
        Session {
            machines: Arc::new(Machines::new(client.clone())),
            client,
            state_namespace: "kube-system".into(),
            plugins: Arc::default(),
            stop: stop.clone(),
            observer: Arc::new(move |update| observer(Event::Roll(update))),
        }
    }
}
