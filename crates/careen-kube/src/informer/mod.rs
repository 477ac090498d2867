//! Shared, cached watches.
//!
//! They are not built on `kube-runtime`, because they need an index, the deletions that a relist
//! has missed, a poll for users who may not watch, and protobuf.

mod event;
mod reflector;
mod store;
mod wire;

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::event::Event;
use self::store::Store;
use crate::{Client, Field, Resource, Result, Selectors};

/// Hands out informers, and starts each one's watch when it is first asked for. Callers that ask
/// for the same objects as the same type share one watch and one cache.
///
/// The watches end on [`stop`](Self::stop), or when this is dropped.
pub struct Informers {
    client: Client,
    started: Mutex<HashMap<Watched, Box<dyn Any + Send>>>,
    stop: CancellationToken,
}

type Watched = (Resource, Selectors, TypeId);

impl Informers {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            started: Mutex::default(),
            stop: CancellationToken::new(),
        }
    }

    /// The informer for any kind. Each object is decoded straight into `T`, and only that is kept.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn informer<T>(&self, resource: Resource, selectors: Selectors) -> Informer<T>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        self.slim_informer(resource, selectors, &[])
    }

    /// Like [`informer`](Self::informer), but over protobuf. `T` gets only these fields, which must include the
    /// namespace, name, UID and version. With none, it is JSON. [`Informer::on_node`] is not for such an informer.
    #[doc(hidden)]
    pub fn slim_informer<T>(
        &self,
        resource: Resource,
        selectors: Selectors,
        fields: &'static [Field],
    ) -> Informer<T>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let key = (resource.clone(), selectors.clone(), TypeId::of::<T>());
        let mut started = self.started.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(informer) = started
            .get(&key)
            .and_then(|found| found.downcast_ref::<Informer<T>>())
        {
            return informer.clone();
        }
        let store = Arc::new(Store::new());
        started.insert(key, Box::new(Informer(Arc::clone(&store))));
        let client = self.client.clone();
        let stop = self.stop.clone();
        let informer = Informer(Arc::clone(&store));
        tokio::spawn(async move {
            stop.run_until_cancelled(reflector::run(
                &client, &resource, &selectors, fields, &store,
            ))
            .await;
            store.close();
        });
        informer
    }

    pub fn nodes<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Informer<T> {
        self.informer(Resource::NODES, Selectors::default())
    }

    pub fn pods<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Informer<T> {
        self.informer(Resource::PODS, Selectors::default())
    }

    pub fn config_maps<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        namespace: &str,
    ) -> Informer<T> {
        self.informer(
            Resource::CONFIG_MAPS.in_namespace(namespace),
            Selectors::default(),
        )
    }

    pub fn persistent_volumes<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Informer<T> {
        self.informer(Resource::PERSISTENT_VOLUMES, Selectors::default())
    }

    pub fn claims<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Informer<T> {
        self.informer(Resource::CLAIMS, Selectors::default())
    }

    pub fn namespaces<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Informer<T> {
        self.informer(Resource::NAMESPACES, Selectors::default())
    }

    pub fn volume_attachments<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Informer<T> {
        self.informer(Resource::VOLUME_ATTACHMENTS, Selectors::default())
    }

    /// Ends every watch and every subscription. The caches stay readable.
    pub fn stop(&self) {
        self.stop.cancel();
    }
}

impl Drop for Informers {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The cache of one kind, kept current by a watch.
///
/// It recovers from every failure by itself, with backoff. A user who may list but not watch is
/// served by a list every second.
pub struct Informer<T>(Arc<Store<T>>);

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Informer<T> {
    /// Whether the first full list has arrived.
    pub fn is_synced(&self) -> bool {
        self.0.is_synced()
    }

    /// Waits for the first full list, through any outage. Fails if the server refuses the list,
    /// as it does for a kind that it does not serve; the informer itself keeps trying.
    pub async fn synced(&self) -> Result<()> {
        self.0.synced().await
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<T>> {
        self.0.get(namespace.unwrap_or_default(), name)
    }

    /// Every object, by namespace and name.
    pub fn list(&self) -> Vec<Arc<T>> {
        self.0.list()
    }

    /// The objects whose `spec.nodeName` is `node`, from an index.
    pub fn on_node(&self, node: &str) -> Vec<Arc<T>> {
        self.0.on_node(node)
    }

    /// Starts with an [`Event::Added`] for all that is cached, and goes on with every change.
    pub fn subscribe(&self) -> Subscription<T> {
        Subscription(self.0.subscribe())
    }
}

/// One subscriber's queue. It has no bound, so a slow reader costs memory but delays nobody.
pub struct Subscription<T>(mpsc::UnboundedReceiver<Event<T>>);

impl<T> Subscription<T> {
    /// The next event, or `None` once the informers have stopped.
    pub async fn next(&mut self) -> Option<Event<T>> {
        self.0.recv().await
    }
}

impl<T> futures::Stream for Subscription<T> {
    type Item = Event<T>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Event<T>>> {
        self.0.poll_recv(context)
    }
}
