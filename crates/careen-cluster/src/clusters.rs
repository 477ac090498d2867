//! The clusters of one store. Every front end starts here.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use careen_executor::{Machines, PluginSetup, Session};
use careen_kube::Client;
use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    error::{Error, Result},
    event::{Event, Observer},
    key::Key,
    providers::{ClusterContext, Provider, Providers, needs_real_machines},
    record::Record,
    spec::Secret,
    state_folder::private_folder,
    store::{KubernetesStore, Scope, SqliteStore, Store},
};

pub struct Setup {
    pub state_folder: PathBuf,
    /// The cluster and namespace that hold the records. Without one, they are in the state folder.
    pub management: Option<(Client, String)>,
    pub providers: Providers,
    /// The CRD of the kind `Cluster`, which a pivoted cluster gets.
    pub definition: Value,
    pub observer: Observer,
    /// Claims are released by these tasks, so a program waits for them before it ends.
    pub tasks: TaskTracker,
}

/// Its futures are not `Send`, so a server gives each request a thread.
pub struct Clusters {
    pub(crate) store: Box<dyn Store>,
    pub providers: Providers,
    /// These plugins are asked whenever a node is drained.
    pub plugins: PluginSetup,
    /// Variables for Cluster API's providers. A spec's author can read them, so a server leaves
    /// this empty.
    pub environment: BTreeMap<String, Secret>,
    pub(crate) observer: Observer,
    pub(crate) definition: Value,
    pub(crate) tasks: TaskTracker,
    is_shared: bool,
    folder: PathBuf,
}

impl Clusters {
    pub fn open(setup: Setup) -> Result<Self> {
        let folder = private_folder(&setup.state_folder)?;
        let is_shared = setup.management.is_some();
        let store: Box<dyn Store> = match setup.management {
            Some((client, namespace)) => Box::new(KubernetesStore {
                client,
                namespace,
                scope: Scope::Fleet,
                state_folder: folder.clone(),
                tasks: setup.tasks.clone(),
            }),
            None => Box::new(SqliteStore::open(&folder)?),
        };
        Ok(Self {
            store,
            providers: setup.providers,
            plugins: PluginSetup::default(),
            environment: BTreeMap::new(),
            observer: setup.observer,
            definition: setup.definition,
            tasks: setup.tasks,
            is_shared,
            folder,
        })
    }

    pub async fn keys(&self) -> Result<Vec<Key>> {
        self.store.keys().await
    }

    /// Lists the clusters whose job has lost its process, in a store that several agents share.
    pub async fn abandoned(&self) -> Result<Vec<Key>> {
        if !self.is_shared {
            return Ok(Vec::new());
        }
        let mut abandoned = Vec::new();
        for key in self.store.unfinished().await? {
            if !self.store.is_claimed(&key).await? {
                abandoned.push(key);
            }
        }
        Ok(abandoned)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the cluster's id, if the store knows it. The cluster itself need not be up.
    pub async fn id_of(&self, key: &Key) -> Result<Option<String>> {
        Ok(self.store.get(key).await?.map(|record| record.id))
    }

    /// Returns an administrator's kubeconfig.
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

    /// Returns the provider of a cluster that has real machines and a control plane. For any other
    /// cluster, the error says that `purpose` needs those.
    pub(crate) fn real_provider(&self, record: &Record, purpose: &str) -> Result<&dyn Provider> {
        let spec = &record.cluster.spec;
        let key = record.cluster.key();
        let provider = match self.providers.of(spec) {
            Some(provider) if spec.provider.is_real() => provider,
            _ => return Err(needs_real_machines(purpose)),
        };
        if record.state.is_deletion() {
            return Err(Error::Deleting(key));
        }
        if !record.has_booted() {
            return Err(Error::Unsupported(format!(
                "cluster {key} has no control plane yet"
            )));
        }
        Ok(provider)
    }

    pub(crate) fn context(&self, record: &Record) -> ClusterContext {
        ClusterContext::new(record, record.folder_in(&self.folder))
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
