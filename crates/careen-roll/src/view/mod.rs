//! Keeps the planner's [`Fleet`] current from informers.

mod narrow;

use std::{collections::BTreeSet, sync::Arc};

use careen_kube::{Client, Event, EvictionVersion, Informers, Resource, Selectors, patiently};
use careen_plan::{
    Attachment, BatchJob, Budget, Claim, Fleet, Kind, Lease, NetworkPolicy, Node, Pod, Service,
    Volume, Webhooks, Workload,
};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, try_join_all},
    stream::{BoxStream, SelectAll},
};
use serde::de::IgnoredAny;

pub(crate) use self::narrow::{Narrowing, Neighbourhood};
use crate::{
    Error, Result, Session, fields, holder,
    rights::{Abilities, Access, jobs, network_policies, webhook_configurations},
};

type Change = Box<dyn FnOnce(&mut Fleet) -> Result<()> + Send>;

pub(crate) fn our_leases() -> Selectors {
    Selectors::default().labels(Lease::LABEL)
}

pub(crate) struct View {
    pub(crate) fleet: Fleet,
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
            fleet: Fleet::default(),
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
        self.watch_all::<Node>(true, [Resource::NODES]);
        self.watch_all::<Pod>(true, [Resource::PODS]);
        self.watch_budgets(access, access.budgets());
        self.watch_all::<Workload>(
            abilities.workloads,
            [
                Resource::DEPLOYMENTS,
                Resource::REPLICA_SETS,
                Resource::STATEFUL_SETS,
            ],
        );
        self.watch_all::<BatchJob>(abilities.jobs, [jobs()]);
        self.watch_all::<Claim>(
            abilities.volumes || abilities.judge_surge || abilities.persistent_volumes,
            [Resource::CLAIMS],
        );
        self.watch_all::<Attachment>(abilities.volumes, [Resource::VOLUME_ATTACHMENTS]);
        self.watch_all::<Service>(
            abilities.webhooks || abilities.judge_surge,
            [Resource::SERVICES],
        );
        self.watch_rules(abilities);
    }

    fn watch_budgets(&mut self, access: &Access, resource: Resource) {
        match access.eviction {
            Some(EvictionVersion::V1Beta1) => {
                self.watch_as::<Budget>(resource, Selectors::default(), |budget| {
                    Arc::new(budget.as_v1beta1())
                })
            }
            _ => self.watch::<Budget>(resource, Selectors::default()),
        }
    }

    /// These can name pods in any namespace.
    fn watch_rules(&mut self, abilities: Abilities) {
        self.watch_all::<NetworkPolicy>(abilities.judge_surge, [network_policies()]);
        self.watch_all::<Webhooks>(abilities.webhooks, webhook_configurations());
    }

    /// For a forecast, and for a roll that destroys machines.
    pub(crate) fn watch_persistent_volumes(&mut self, abilities: Abilities) {
        self.watch_all::<Volume>(abilities.persistent_volumes, [Resource::PERSISTENT_VOLUMES]);
    }

    pub(crate) fn watch_node(&mut self, node: &str) {
        self.watch::<Node>(Resource::NODES, Selectors::named(node));
        self.watch::<Pod>(Resource::PODS, Selectors::on_node(node));
    }

    pub(crate) fn watch_leases(&mut self, namespace: &str) {
        self.watch::<Lease>(Resource::LEASES.in_namespace(namespace), our_leases());
    }

    fn watch_all<T: Kind>(&mut self, may: bool, resources: impl IntoIterator<Item = Resource>) {
        resources
            .into_iter()
            .filter(|_| may)
            .for_each(|resource| self.watch::<T>(resource, Selectors::default()));
    }

    pub(crate) fn watch<T: Kind>(&mut self, resource: Resource, selectors: Selectors) {
        self.watch_as::<T>(resource, selectors, |object| object);
    }

    fn watch_as<T: Kind>(
        &mut self,
        resource: Resource,
        selectors: Selectors,
        adapt: fn(Arc<T>) -> Arc<T>,
    ) {
        // The first turn must see the cordons, Leases, budgets and attachments as they are.
        let selectors = selectors.cached(self.from_cache && fields::is_bulky(&resource));
        let informer =
            self.informers
                .slim_informer::<T>(resource.clone(), selectors, fields::of(&resource));
        let changes = informer.subscribe().map(move |event| -> Change {
            let resource = matches!(event, Event::Undecodable { .. })
                .then(|| resource.to_string())
                .unwrap_or_default();
            Box::new(move |fleet| {
                match event {
                    Event::Added(object) | Event::Updated { new: object, .. } => {
                        adapt(object).store(fleet, true)
                    }
                    Event::Deleted(object) => object.store(fleet, false),
                    Event::Undecodable { name, error } => {
                        return Err(Error::Undecodable {
                            resource,
                            name,
                            cause: error,
                        });
                    }
                    _ => {}
                }
                Ok(())
            })
        });
        self.changes.push(changes.boxed());
        self.syncing
            .push(async move { informer.synced().await }.boxed());
    }

    /// Waits until the fleet is whole.
    pub(crate) async fn sync(&mut self, session: &Session) -> Result<()> {
        let synced = session
            .stop
            .run_until_cancelled(try_join_all(self.syncing.drain(..)))
            .await;
        synced.ok_or(Error::Interrupted)??;
        self.catch_up()?;
        tracing::debug!("in sync with the cluster");
        let fleet = &mut self.fleet;
        let of_pods = fleet
            .surged_pods()
            .filter_map(|pod| Some(&pod.surge_record()?.holder));
        let holders = fleet
            .leases()
            .filter_map(|lease| lease.holder.as_ref())
            .chain(of_pods);
        fleet.dead_holders = holders
            .filter(|name| holder::is_dead(name))
            .cloned()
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
            .flat_map(|node| self.fleet.pods_on(node))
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
        self.fleet.missing_daemon_sets =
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
        change(&mut self.fleet)
    }

    /// Applies every change that has arrived.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        // Tokio's fairness budget would make a long queue look empty.
        while let Some(Some(change)) =
            tokio::task::unconstrained(self.changes.next()).now_or_never()
        {
            change(&mut self.fleet)?;
        }
        Ok(())
    }
}
