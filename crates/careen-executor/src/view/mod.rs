//! Keeps the planner's [`ClusterState`] current from informers.

mod narrow;

use std::{collections::BTreeSet, sync::Arc};

use careen_kube::{Client, Event, Informers, Resource, Selectors, patiently};
use careen_model::{
    ApiResource, ClusterState, Kind, KindVisitor, Lease, PodPolicy, Scope, WatchedKind,
};
use careen_planner::is_left_alone;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, try_join_all},
    stream::{BoxStream, SelectAll},
};
use serde::de::IgnoredAny;

use self::narrow::Extent;
pub(crate) use self::narrow::{Narrowing, Neighbourhood};
use crate::{
    Error, Result, Session, fields, holder,
    resources::resource_of,
    rights::{Abilities, Access},
};

type Change = Box<dyn FnOnce(&mut ClusterState) -> Result<()> + Send>;

pub(crate) fn our_leases() -> Selectors {
    Selectors::default().labels(Lease::LABEL)
}

pub(crate) struct View {
    pub(crate) cluster: ClusterState,
    informers: Informers,
    changes: SelectAll<BoxStream<'static, Change>>,
    syncing: Vec<BoxFuture<'static, careen_kube::Result<()>>>,
    /// For the lists of the watches that start from now on.
    from_cache: bool,
    /// `None` if it is of the whole cluster.
    narrowing: Option<Narrowing>,
}

impl View {
    pub(crate) fn new(client: &Client) -> Self {
        Self {
            cluster: ClusterState::default(),
            informers: Informers::new(client.clone()),
            changes: SelectAll::new(),
            syncing: Vec::new(),
            from_cache: false,
            narrowing: None,
        }
    }

    /// All that a drain or a roll looks at, as far as the user may read it.
    pub(crate) fn watch_cluster(&mut self, access: &Access, abilities: Abilities) {
        self.from_cache = abilities.is_large;
        for &kind in WatchedKind::ALL {
            let has_own_method = matches!(kind, WatchedKind::PersistentVolume | WatchedKind::Lease);
            if abilities.can_use(kind) && !has_own_method {
                self.start(kind, access.api_of(kind), None, Selectors::default());
            }
        }
    }

    /// For a forecast, and for a roll that destroys machines.
    pub(crate) fn watch_persistent_volumes(&mut self, abilities: Abilities) {
        if abilities.can_use(WatchedKind::PersistentVolume) {
            self.watch(WatchedKind::PersistentVolume, Selectors::default());
        }
    }

    pub(crate) fn watch_node(&mut self, node: &str) {
        self.watch(WatchedKind::Node, Selectors::named(node));
        self.watch(WatchedKind::Pod, Selectors::on_node(node));
    }

    pub(crate) fn watch_leases(&mut self, namespace: &str) {
        let kind = WatchedKind::Lease;
        self.start(kind, kind.api(), Some(namespace), our_leases());
    }

    /// Watches in all namespaces, for a kind that every cluster serves in the same version.
    pub(crate) fn watch(&mut self, kind: WatchedKind, selectors: Selectors) {
        self.start(kind, kind.api(), None, selectors);
    }

    fn start(
        &mut self,
        kind: WatchedKind,
        api: ApiResource,
        namespace: Option<&str>,
        selectors: Selectors,
    ) {
        let mut resource = resource_of(api);
        if let Some(namespace) = namespace {
            debug_assert_eq!(api.scope, Scope::Namespaced);
            resource = resource.in_namespace(namespace);
        }
        // The first reconcile pass must see the cordons, Leases, PDBs and attachments as they are.
        let selectors = selectors.cached(self.from_cache && fields::is_bulky(kind));
        kind.visit_type(
            api.version,
            NewWatch {
                view: self,
                kind,
                resource,
                selectors,
            },
        );
    }

    /// Waits until every watch has listed its objects.
    pub(crate) async fn sync(&mut self, session: &Session) -> Result<()> {
        let synced = session
            .stop
            .run_until_cancelled(try_join_all(self.syncing.drain(..)))
            .await;
        synced.ok_or(Error::Interrupted)??;
        self.catch_up()?;
        tracing::debug!("in sync with the cluster");
        let cluster = &mut self.cluster;
        let of_pods = cluster
            .surged_pods()
            .filter_map(|pod| Some(pod.surge_record()?.holder.as_str()));
        let holders = cluster
            .leases()
            .filter_map(|lease| lease.holder.as_deref())
            .chain(of_pods);
        cluster.dead_holders = holders
            .filter(|name| holder::is_dead(name))
            .map(String::from)
            .collect();
        Ok(())
    }

    /// Finds the DaemonSets that pods on these nodes name, but that are gone. Nothing would replace such pods.
    pub(crate) async fn check_daemon_sets(
        &mut self,
        client: &Client,
        nodes: &[String],
    ) -> Result<()> {
        let named: BTreeSet<_> = nodes
            .iter()
            .flat_map(|node| self.cluster.pods_on(node))
            .filter_map(|pod| pod.daemon_set())
            .collect();
        let checks = named.into_iter().map(async |key| {
            let resource = Resource::DAEMON_SETS.in_namespace(&key.namespace);
            match patiently(|| client.find::<IgnoredAny>(&resource, &key.name)).await {
                // Leaving its pods alone is the safe guess.
                Err(error) if error.is_forbidden() => Ok(None),
                found => found.map(|found| found.is_none().then_some(key)),
            }
        });
        self.cluster.missing_daemon_sets =
            try_join_all(checks).await?.into_iter().flatten().collect();
        Ok(())
    }

    /// Waits for one change and applies it.
    pub(crate) async fn next_change(&mut self) -> Result<()> {
        let change = self
            .changes
            .next()
            .await
            .ok_or(careen_kube::Error::Stopped)?;
        change(&mut self.cluster)
    }

    /// Applies every change that has arrived.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        // Tokio's fairness budget would make a long queue look empty.
        while let Some(Some(change)) =
            tokio::task::unconstrained(self.changes.next()).now_or_never()
        {
            change(&mut self.cluster)?;
        }
        Ok(())
    }

    /// All that a drain looks at, as far as it bears on the pods that are to leave these nodes.
    pub(crate) fn watch_around(&mut self, narrowing: Narrowing) {
        self.from_cache = narrowing.abilities.is_large;
        let around = &narrowing.neighbourhood;
        // Two watches of one pod could deliver its versions out of order, so none overlaps another.
        let elsewhere: String = around
            .namespaces
            .keys()
            .map(|name| format!(",metadata.namespace!={name}"))
            .collect();
        for node in &narrowing.nodes {
            if !around.needs_all_nodes {
                self.watch(WatchedKind::Node, Selectors::named(node));
            }
            let on_node = Selectors::default().fields(format!("spec.nodeName={node}{elsewhere}"));
            self.watch(WatchedKind::Pod, on_node);
        }
        for &kind in WatchedKind::ALL {
            let api = narrowing.access.api_of(kind);
            match narrowing.extent_of(kind) {
                Extent::Nowhere => {}
                Extent::Namespaces(namespaces) => {
                    for namespace in namespaces {
                        self.start(kind, api, Some(namespace), Selectors::default());
                    }
                }
                Extent::Cluster => self.start(kind, api, None, Selectors::default()),
            }
        }
        self.narrowing = Some(narrowing);
    }

    /// Adds the namespace of a pod that has arrived late, so that it is not evicted with its app and PDB unseen.
    pub(crate) async fn widen(&mut self, session: &Session, policy: &PodPolicy) -> Result<()> {
        while let Some(narrowing) = &self.narrowing {
            let mut neighbourhood = narrowing.neighbourhood.clone();
            for pod in narrowing
                .nodes
                .iter()
                .flat_map(|node| self.cluster.pods_on(node))
            {
                neighbourhood.add(pod, !is_left_alone(policy, pod, session.client.now()));
            }
            if neighbourhood == narrowing.neighbourhood {
                break;
            }
            // Not from a cache, which could be behind what this view has seen.
            let abilities = Abilities {
                is_large: false,
                ..narrowing.abilities
            };
            let mut wider = Self::new(&session.client);
            wider.watch_around(Narrowing {
                neighbourhood,
                abilities,
                ..narrowing.clone()
            });
            if narrowing.has_leases {
                wider.watch_leases(&session.state_namespace);
            }
            wider.sync(session).await?;
            wider
                .check_daemon_sets(&session.client, &narrowing.nodes)
                .await?;
            *self = wider;
        }
        Ok(())
    }
}

/// Starts an informer, once the table of kinds has given the type of its objects.
struct NewWatch<'a> {
    view: &'a mut View,
    kind: WatchedKind,
    resource: Resource,
    selectors: Selectors,
}

impl KindVisitor for NewWatch<'_> {
    type Output = ();

    fn visit<T: Kind>(self, convert: Option<fn(&T) -> T>) {
        let Self {
            view,
            kind,
            resource,
            selectors,
        } = self;
        let informer =
            view.informers
                .slim_informer::<T>(resource.clone(), selectors, fields::of(kind));
        let changes = informer
            .subscribe()
            .map(move |event| change_for(event, &resource, convert));
        view.changes.push(changes.boxed());
        view.syncing
            .push(async move { informer.synced().await }.boxed());
    }
}

fn change_for<T: Kind>(
    event: Event<T>,
    resource: &Resource,
    convert: Option<fn(&T) -> T>,
) -> Change {
    let (object, exists) = match event {
        Event::Added(object) | Event::Updated { new: object, .. } => match convert {
            Some(convert) => (Arc::new(convert(&object)), true),
            None => (object, true),
        },
        Event::Deleted(object) => (object, false),
        Event::Undecodable { name, error: cause } => {
            let resource = resource.to_string();
            return Box::new(|_| {
                Err(Error::Undecodable {
                    resource,
                    name,
                    cause,
                })
            });
        }
        _ => return Box::new(|_| Ok(())),
    };
    Box::new(move |cluster| {
        object.store(cluster, exists);
        Ok(())
    })
}
