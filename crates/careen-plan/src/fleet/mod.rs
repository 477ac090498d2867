//! The slim model of a cluster. Each kind decodes straight from Kubernetes' JSON and keeps only
//! what a decision needs.

mod budget;
mod lease;
mod meta;
mod network;
mod node;
pub(crate) mod placement;
mod pod;
mod storage;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

pub use self::{
    budget::Budget,
    lease::Lease,
    meta::Key,
    network::{NetworkPolicy, Service, Webhooks},
    node::Node,
    pod::{DETACHED_LABEL, Pod},
    storage::{Attachment, Claim, Volume},
    workload::Workload,
};
pub(crate) use self::{
    meta::Owner,
    node::Taint,
    pod::{Deletion, HASH_LABEL, PodPhase, Trouble},
};
use crate::{Debt, Halt, Ledger, Stored};

#[derive(Debug, Clone, Default)]
pub struct Fleet {
    pub(crate) nodes: Table<String, Node>,
    pub(crate) pods: Table<Key, Pod>,
    pub(crate) budgets: Table<Key, Budget>,
    /// By UID.
    pub(crate) workloads: Table<String, Workload>,
    pub(crate) claims: Table<Key, Claim>,
    pub(crate) volumes: Table<String, Volume>,
    /// By node, in place of a namespace.
    pub(crate) attachments: Table<Key, Attachment>,
    pub(crate) services: Table<Key, Service>,
    pub(crate) network_policies: Table<Key, NetworkPolicy>,
    pub(crate) webhooks: Table<String, Webhooks>,
    pub(crate) leases: Table<String, Lease>,
    pods_by_node: Index<Key>,
    pods_by_home: Index<Key>,
    replica_sets_by_deployment: Index<String>,
    surged: BTreeSet<Key>,
    /// DaemonSets that pods name as their controller, but that do not exist.
    pub missing_daemon_sets: BTreeSet<Key>,
    /// Holders that are known to have died, so that nobody need wait for them to expire.
    pub dead_holders: BTreeSet<String>,
}

type Table<K, T> = BTreeMap<K, Arc<T>>;

#[derive(Debug, Clone, Default)]
struct Index<K>(BTreeMap<String, BTreeSet<K>>);

impl<K: Ord + Clone> Index<K> {
    fn get(&self, group: &str) -> impl Iterator<Item = &K> + use<'_, K> {
        self.0.get(group).into_iter().flatten()
    }

    fn set(&mut self, group: Option<&String>, key: &K, present: bool) {
        let Some(group) = group else { return };
        let members = self.0.entry(group.clone()).or_default();
        set_member(members, key, present);
        if members.is_empty() {
            self.0.remove(group);
        }
    }
}

fn set_member<K: Ord + Clone>(members: &mut BTreeSet<K>, key: &K, present: bool) {
    if present {
        members.insert(key.clone());
    } else {
        members.remove(key);
    }
}

/// A kind of object that a [`Fleet`] holds.
pub trait Kind: serde::de::DeserializeOwned + Send + Sync + 'static {
    /// Adds or replaces the object, or with `exists` false removes it.
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool);
}

fn store<K: Ord, T>(table: &mut Table<K, T>, key: K, object: &Arc<T>, exists: bool) -> Option<Arc<T>> {
    if exists { table.insert(key, Arc::clone(object)) } else { table.remove(&key) }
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
    Node => nodes by name, Budget => budgets by key, Claim => claims by key, Volume => volumes by name,
    Service => services by key, NetworkPolicy => network_policies by key, Webhooks => webhooks by uid,
    Lease => leases by name
);

impl Kind for Attachment {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        store(&mut fleet.attachments, Key::new(&self.node, &self.name), &self, exists);
    }
}

impl Kind for Pod {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        let old = store(&mut fleet.pods, self.key.clone(), &self, exists);
        for (pod, present) in old.iter().map(|old| (old, false)).chain([(&self, exists)]) {
            fleet.pods_by_node.set(pod.node.as_ref(), &pod.key, present);
            fleet.pods_by_home.set(pod.home().map(|home| &home.uid), &pod.key, present);
            set_member(&mut fleet.surged, &pod.key, present && pod.surge.get().is_some());
        }
    }
}

impl Kind for Workload {
    fn store(self: Arc<Self>, fleet: &mut Fleet, exists: bool) {
        let old = store(&mut fleet.workloads, self.uid.clone(), &self, exists);
        for (workload, present) in old.iter().map(|old| (old, false)).chain([(&self, exists)]) {
            fleet.replica_sets_by_deployment.set(workload.deployment.as_ref(), &workload.uid, present);
        }
    }
}

pub(crate) fn in_namespace<'a, T>(
    table: &'a Table<Key, T>,
    namespace: &str,
) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
    // No namespace sorts between this one and itself with a NUL appended.
    table.range(Key::new(namespace, "")..Key::new(format!("{namespace}\0"), "")).map(|(_, object)| object)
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
        self.leases.get(Lease::LEDGER).map_or(&Stored::Absent, |lease| &lease.ledger)
    }

    pub(crate) fn readable_ledger(&self) -> Result<Ledger, Halt> {
        match self.ledger() {
            Stored::Unreadable(detail) => Err(Halt::Unreadable { lease: Lease::LEDGER.into(), detail: detail.clone() }),
            stored => Ok(stored.get().cloned().unwrap_or_default()),
        }
    }

    /// As if these rolls had been aborted, for the forecast of what follows them.
    pub fn forget_rolls(&mut self, is_over: impl Fn(&str) -> bool) {
        for node in self.nodes.values_mut().filter(|node| node.record.get().is_some_and(|it| is_over(&it.roll.name))) {
            *node = Arc::new(node.released());
        }
        self.leases.retain(|_, lease| !lease.roll_name().is_some_and(&is_over));
        if let Some(ledger) = self.leases.get_mut(Lease::LEDGER).and_then(|lease| Arc::make_mut(lease).ledger.get_mut())
        {
            ledger.out.retain(|_, place| !is_over(&place.roll));
        }
    }

    pub fn debts(&self) -> &[Debt] {
        self.leases.get(Lease::PLUGINS).and_then(|lease| lease.debts.get()).map_or(&[], |debts| &debts.owed)
    }

    pub fn check_debts(&self) -> Result<(), Halt> {
        match self.leases.get(Lease::PLUGINS).map(|lease| &lease.debts) {
            Some(Stored::Unreadable(detail)) => {
                Err(Halt::Unreadable { lease: Lease::PLUGINS.into(), detail: detail.clone() })
            }
            _ => Ok(()),
        }
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_by_node.get(node).filter_map(|key| self.pods.get(key))
    }

    /// The pods that some careen has claimed or detached.
    pub fn surged_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.surged.iter().filter_map(|key| self.pods.get(key)).filter(|pod| pod.deletion.is_none())
    }

    pub(crate) fn pods_at_home(&self, controller: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_by_home.get(controller).filter_map(|key| self.pods.get(key))
    }

    /// The workload that keeps this pod running: for a ReplicaSet's pod the Deployment, if there is one.
    pub(crate) fn app_of(&self, pod: &Pod) -> Option<&Arc<Workload>> {
        let home = self.workloads.get(&pod.home()?.uid)?;
        home.deployment.as_ref().and_then(|uid| self.workloads.get(uid)).or(Some(home))
    }

    pub(crate) fn replica_sets_of(&self, app: &Workload) -> impl Iterator<Item = &Arc<Workload>> + use<'_> {
        self.replica_sets_by_deployment.get(&app.uid).filter_map(|uid| self.workloads.get(uid))
    }

    /// All pods of an app, the detached ones too.
    pub(crate) fn pods_of(&self, app: &Workload) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_at_home(&app.uid).chain(self.replica_sets_of(app).flat_map(|set| self.pods_at_home(&set.uid)))
    }

    /// The budgets that an eviction of this pod must pass. Only running pods are subject to any.
    pub(crate) fn budgets_of(&self, pod: &Pod) -> Vec<&Arc<Budget>> {
        let is_subject = pod.phase == PodPhase::Running;
        in_namespace(&self.budgets, &pod.key.namespace).filter(|budget| is_subject && budget.covers(pod)).collect()
    }

    pub(crate) fn volumes_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a String> {
        pod.claims().filter_map(|claim| self.claims.get(&claim)?.volume.as_ref())
    }

    pub(crate) fn attachments_on(&self, node: &str) -> impl Iterator<Item = &Arc<Attachment>> + use<'_> {
        in_namespace(&self.attachments, node)
    }
}
