//! The slim model of a cluster. Each kind decodes straight from Kubernetes' JSON and keeps only
//! what a decision needs.

mod budget;
mod container;
mod index;
mod job;
mod lease;
mod local_volumes;
mod meta;
mod network;
mod node;
pub(crate) mod placement;
mod pod;
mod shared;
mod storage;
mod well_known;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use self::index::{Index, NodeIndex, PodIndex, set_member};
pub use self::{
    budget::Budget,
    container::Container,
    job::BatchJob,
    lease::Lease,
    meta::Key,
    network::{NetworkPolicy, Service, Webhooks},
    node::Node,
    pod::{DETACHED_LABEL, Pod},
    storage::{Attachment, Claim, Volume},
    workload::Workload,
};
pub(crate) use self::{
    job::Disruption,
    meta::Owner,
    node::Taint,
    pod::{Deletion, HASH_LABEL, PodPhase, Trouble},
    well_known::Component,
};
use crate::{Debt, Halt, HashMap, Ledger, Stored};

#[derive(Debug, Clone, Default)]
pub struct Fleet {
    pub(crate) nodes: Table<String, Node>,
    pub(crate) pods: Table<Key, Pod>,
    pub(crate) budgets: Table<Key, Budget>,
    /// By UID.
    pub(crate) workloads: HashMap<String, Arc<Workload>>,
    /// By UID.
    pub(crate) jobs: Table<String, BatchJob>,
    pub(crate) claims: Table<Key, Claim>,
    pub(crate) volumes: Table<String, Volume>,
    /// By node, in place of a namespace.
    pub(crate) attachments: Table<Key, Attachment>,
    pub(crate) services: Table<Key, Service>,
    pub(crate) network_policies: Table<Key, NetworkPolicy>,
    pub(crate) webhooks: Table<String, Webhooks>,
    pub(crate) leases: Table<String, Lease>,
    node_index: NodeIndex,
    pods_by_node: PodIndex,
    pods_by_home: PodIndex,
    attachments_by_volume: Index<Key>,
    claims_by_volume: Index<Key>,
    /// By each value that their node affinity requires.
    volumes_by_required_value: Index<String>,
    volumes_on_unnamed_hosts: BTreeSet<String>,
    replica_sets_by_deployment: Index<String>,
    surged: BTreeSet<Key>,
    /// Live, and not serving.
    unready: BTreeSet<Key>,
    /// Workloads that cannot create pods, by UID.
    failing: BTreeSet<String>,
    /// If it is asked for: the pods that have begun or ceased to serve since it was last taken.
    serving_changes: Option<Vec<(Arc<Pod>, bool)>>,
    /// DaemonSets that pods name as their controller, but that do not exist.
    pub missing_daemon_sets: BTreeSet<Key>,
    /// Holders that are known to have died, so that nobody need wait for them to expire.
    pub dead_holders: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct App {
    pub kind: String,
    #[serde(rename = "app")]
    pub key: Key,
}

type Table<K, T> = BTreeMap<K, Arc<T>>;

/// A kind of object that a [`Fleet`] holds.
pub trait Kind: serde::de::DeserializeOwned + Send + Sync + 'static {
    /// Adds or replaces the object, or with `exists` false removes it.
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool);
}

fn store<K: Ord, T>(
    table: &mut Table<K, T>,
    key: K,
    object: &Arc<T>,
    exists: bool,
) -> Option<Arc<T>> {
    if exists {
        table.insert(key, Arc::clone(object))
    } else {
        table.remove(&key)
    }
}

macro_rules! unindexed {
    ($($kind:ty => $table:ident by $key:ident),*) => {$(
        impl Kind for $kind {
            fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
                store(&mut fleet.$table, self.$key.clone(), &self, exists);
            }
        }
    )*};
}

unindexed!(
    Budget => budgets by key, BatchJob => jobs by uid,
    Service => services by key, NetworkPolicy => network_policies by key, Webhooks => webhooks by uid,
    Lease => leases by name
);

impl Kind for Claim {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        if let Some(old) = store(&mut fleet.claims, self.key.clone(), &self, exists) {
            fleet
                .claims_by_volume
                .set(old.volume.as_ref(), &old.key, false);
        }
        fleet
            .claims_by_volume
            .set(self.volume.as_ref(), &self.key, exists);
    }
}

impl Kind for Volume {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        let old = store(&mut fleet.volumes, self.name.clone(), &self, exists);
        for (volume, present) in old.iter().map(|old| (old, false)).chain([(&self, exists)]) {
            for value in volume.required_values() {
                fleet
                    .volumes_by_required_value
                    .set(Some(value), &volume.name, present);
            }
        }
        set_member(
            &mut fleet.volumes_on_unnamed_hosts,
            &self.name,
            exists && self.is_on_unnamed_host(),
        );
    }
}

impl Kind for Attachment {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        let key = Key::new(&self.node, &self.name);
        fleet
            .attachments_by_volume
            .set(self.volume.as_ref(), &key, exists);
        store(&mut fleet.attachments, key, &self, exists);
    }
}

impl Kind for Node {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        if let Some(old) = store(&mut fleet.nodes, self.name.clone(), &self, exists) {
            fleet.node_index.set(&old, false);
        }
        fleet.node_index.set(&self, exists);
    }
}

impl Kind for Pod {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        let old = store(&mut fleet.pods, self.key.clone(), &self, exists);
        let serves = exists && self.is_serving();
        if old.as_ref().is_some_and(|old| old.is_serving()) != serves
            && let Some(changes) = &mut fleet.serving_changes
        {
            changes.push((Arc::clone(&self), serves));
        }
        if let Some(old) = &old {
            let [was, is] = [old, &self].map(|pod| pod.home().map(|home| &home.uid));
            fleet.pods_by_node.set(
                old.node.as_ref().filter(|_| old.node != self.node),
                old,
                false,
            );
            fleet
                .pods_by_home
                .set(was.filter(|_| was != is), old, false);
        }
        fleet.pods_by_node.set(self.node.as_ref(), &self, exists);
        fleet
            .pods_by_home
            .set(self.home().map(|home| &home.uid), &self, exists);
        set_member(
            &mut fleet.surged,
            &self.key,
            exists && self.surge_record().is_some(),
        );
        set_member(
            &mut fleet.unready,
            &self.key,
            exists && self.is_live() && !self.is_serving(),
        );
    }
}

impl Kind for Workload {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        let old = fleet.workloads.remove(&self.uid);
        fleet
            .workloads
            .extend(exists.then(|| (self.uid.clone(), Arc::clone(&self))));
        set_member(
            &mut fleet.failing,
            &self.uid,
            exists && self.failure.is_some(),
        );
        for (workload, present) in old.iter().map(|old| (old, false)).chain([(&self, exists)]) {
            fleet.replica_sets_by_deployment.set(
                workload.deployment.as_ref(),
                &workload.uid,
                present,
            );
        }
    }
}

pub(crate) fn in_namespace<'a, T>(
    table: &'a Table<Key, T>,
    namespace: &str,
) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
    table.range(keys_in(namespace)).map(|(_, object)| object)
}

fn keys_in(namespace: &str) -> std::ops::Range<Key> {
    // No namespace sorts between this one and itself with a NUL appended.
    Key::new(namespace, "")..Key::new([namespace, "\0"].concat(), "")
}

impl Fleet {
    pub fn insert(&mut self, object: impl Kind) {
        Arc::new(object).store(self, true);
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.get(name)
    }

    /// The pod as it is now, unless it is gone or another has its name.
    pub(crate) fn current(&self, pod: &Pod) -> Option<&Arc<Pod>> {
        // Most are unchanged, and are found sooner among the few on their node.
        let unchanged = self
            .pods_on(pod.node.as_deref().unwrap_or_default())
            .find(|found| std::ptr::eq(Arc::as_ptr(found), pod));
        unchanged.or_else(|| self.pods.get(&pod.key).filter(|found| found.uid == pod.uid))
    }

    /// Those that are down, cordoned or being removed, or have a record.
    pub(crate) fn unusual_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.node_index
            .unusual
            .iter()
            .filter_map(|name| self.node(name))
    }

    pub(crate) fn steered_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.node_index
            .steered
            .iter()
            .filter_map(|name| self.node(name))
    }

    pub(crate) fn youngest_nodes_first(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.node_index
            .by_age
            .iter()
            .rev()
            .filter_map(|(_, name)| self.node(name))
    }

    /// The nodes that have come, changed or gone since `cursor`, which this moves on. At 0, that is all.
    pub(crate) fn changed_nodes(&self, cursor: &mut u64) -> Vec<&String> {
        let changes = Vec::from_iter(self.node_index.changes.range(*cursor..));
        *cursor = changes.last().map_or(*cursor, |(last, _)| *last + 1);
        changes.into_iter().map(|(_, name)| name).collect()
    }

    pub(crate) fn unready_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.unready.iter().filter_map(|key| self.pods.get(key))
    }

    pub(crate) fn unready_pods_in(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.unready
            .range(keys_in(namespace))
            .filter_map(|key| self.pods.get(key))
    }

    pub(crate) fn failing_workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.failing
            .iter()
            .filter_map(|uid| self.workloads.get(uid))
    }

    pub(crate) fn attachments_of(
        &self,
        volume: &str,
    ) -> impl Iterator<Item = &Arc<Attachment>> + use<'_> {
        self.attachments_by_volume
            .get(volume)
            .filter_map(|key| self.attachments.get(key))
    }

    /// The latest moment that any pod tells of. A saved cluster is planned as of then.
    pub fn last_change(&self) -> Timestamp {
        let deleted = |pod: &Pod| pod.deletion?.due.checked_sub(pod.grace_period).ok();
        self.pods
            .values()
            .flat_map(|pod| [Some(pod.created), pod.ready_since, deleted(pod)])
            .flatten()
            .max()
            .unwrap_or_default()
    }

    pub fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.leases.values()
    }

    pub fn roll_lease(&self, roll: &str) -> Option<&Arc<Lease>> {
        self.leases.get(&Lease::name_for(roll))
    }

    pub fn ledger(&self) -> &Stored<Ledger> {
        self.leases
            .get(Lease::LEDGER)
            .map_or(&Stored::Absent, |lease| &lease.ledger)
    }

    pub(crate) fn readable_ledger(&self) -> Result<Ledger, Halt> {
        match self.ledger() {
            Stored::Unreadable(detail) => Err(Halt::Unreadable {
                lease: Lease::LEDGER.into(),
                detail: detail.clone(),
            }),
            stored => Ok(stored.get().cloned().unwrap_or_default()),
        }
    }

    /// As if these rolls had been aborted, for the forecast of what follows them.
    pub fn forget_rolls(&mut self, is_over: impl Fn(&str) -> bool) {
        let theirs = self
            .unusual_nodes()
            .filter(|node| node.record.get().is_some_and(|it| is_over(&it.roll.name)));
        Vec::from_iter(theirs.map(|node| node.released()))
            .into_iter()
            .for_each(|node| self.insert(node));
        self.leases
            .retain(|_, lease| !lease.roll_name().is_some_and(&is_over));
        if let Some(ledger) = self
            .leases
            .get_mut(Lease::LEDGER)
            .and_then(|lease| Arc::make_mut(lease).ledger.get_mut())
        {
            ledger.out.retain(|_, place| !is_over(&place.roll));
        }
    }

    pub fn debts(&self) -> &[Debt] {
        self.leases
            .get(Lease::PLUGINS)
            .and_then(|lease| lease.debts.get())
            .map_or(&[], |debts| &debts.owed)
    }

    pub fn check_debts(&self) -> Result<(), Halt> {
        match self.leases.get(Lease::PLUGINS).map(|lease| &lease.debts) {
            Some(Stored::Unreadable(detail)) => Err(Halt::Unreadable {
                lease: Lease::PLUGINS.into(),
                detail: detail.clone(),
            }),
            _ => Ok(()),
        }
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_by_node.get(node).iter()
    }

    /// The pods that some careen has claimed or detached.
    pub fn surged_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.surged
            .iter()
            .filter_map(|key| self.pods.get(key))
            .filter(|pod| pod.deletion.is_none())
    }

    pub(crate) fn pods_at_home(
        &self,
        controller: &str,
    ) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_by_home.get(controller).iter()
    }

    /// The workload that keeps this pod running: for a ReplicaSet's pod the Deployment, if there is one.
    pub(crate) fn app_of(&self, pod: &Pod) -> Option<&Arc<Workload>> {
        let home = self.workloads.get(&pod.home()?.uid)?;
        home.deployment
            .as_ref()
            .and_then(|uid| self.workloads.get(uid))
            .or(Some(home))
    }

    /// As people know it. Daemons and Jobs are not apps that could be down.
    pub(crate) fn app_name_of(&self, pod: &Pod) -> Option<App> {
        let (kind, key) = match (self.app_of(pod).filter(|app| app.is_deployment), pod.home()) {
            _ if pod.daemon().is_some() => return None,
            (Some(app), _) => ("Deployment", app.key.clone()),
            (None, Some(home)) if home.kind == "Job" => return None,
            (None, Some(home)) => (&*home.kind, Key::new(&pod.key.namespace, &home.name)),
            (None, None) => ("Pod", pod.key.clone()),
        };
        Some(App {
            kind: kind.into(),
            key,
        })
    }

    /// How many pods of each app serve.
    pub fn serving_apps(&self) -> BTreeMap<App, u32> {
        let mut apps = BTreeMap::new();
        for app in self
            .pods
            .values()
            .filter(|pod| pod.is_serving())
            .filter_map(|pod| self.app_name_of(pod))
        {
            *apps.entry(app).or_default() += 1;
        }
        apps
    }

    /// From now on, [`Self::take_serving_changes`] tells how that changes.
    pub fn follow_apps(&mut self) {
        self.serving_changes.get_or_insert_default();
    }

    /// Each pod that has begun (true) or ceased to serve, by its app.
    pub fn take_serving_changes(&mut self) -> Vec<(App, bool)> {
        let changes = self
            .serving_changes
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        changes
            .into_iter()
            .filter_map(|(pod, serves)| Some((self.app_name_of(&pod)?, serves)))
            .collect()
    }

    pub(crate) fn job_of(&self, pod: &Pod) -> Option<&Arc<BatchJob>> {
        self.jobs.get(&pod.controller()?.uid)
    }

    pub(crate) fn services_of<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = &'a Arc<Service>> {
        let services = in_namespace(&self.services, &pod.key.namespace);
        services.filter(|service| {
            service
                .selector
                .iter()
                .any(|selector| selector.matches(&pod.labels))
        })
    }

    pub(crate) fn replica_sets_of(
        &self,
        app: &Workload,
    ) -> impl Iterator<Item = &Arc<Workload>> + use<'_> {
        self.replica_sets_by_deployment
            .get(&app.uid)
            .filter_map(|uid| self.workloads.get(uid))
    }

    /// All pods of an app, the detached ones too.
    pub(crate) fn pods_of(&self, app: &Workload) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_at_home(&app.uid).chain(
            self.replica_sets_of(app)
                .flat_map(|set| self.pods_at_home(&set.uid)),
        )
    }

    /// The budgets that an eviction of this pod must pass. Only running pods are subject to any.
    pub(crate) fn budgets_of(&self, pod: &Pod) -> Vec<&Arc<Budget>> {
        let is_subject = pod.phase == PodPhase::Running;
        in_namespace(&self.budgets, &pod.key.namespace)
            .filter(|budget| is_subject && budget.covers(pod))
            .collect()
    }

    pub(crate) fn volumes_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a String> {
        pod.claims()
            .filter_map(|claim| self.claims.get(&claim)?.volume.as_ref())
    }

    pub(crate) fn attachments_on(
        &self,
        node: &str,
    ) -> impl Iterator<Item = &Arc<Attachment>> + use<'_> {
        in_namespace(&self.attachments, node)
    }
}
