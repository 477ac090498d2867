//! What selects what within one namespace.
//!
//! Pods with the same labels are selected by the same objects. So selectors are matched once for
//! each set of labels, and the result is kept until a selector changes.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use super::{pod_list::PodList, usage::Usage};
use crate::{
    HASH_LABEL, HashMap, Key, Labels, Name, NetworkPolicy, Pdb, Pod, ResourceQuota, Selector,
    Service, Shared,
};

#[derive(Debug, Clone, Default)]
pub(super) struct Namespace {
    pub(super) pdbs: HashMap<Name, Arc<Pdb>>,
    pub(super) services: HashMap<Name, Arc<Service>>,
    pub(super) quotas: BTreeMap<Name, Arc<ResourceQuota>>,
    /// What its pods count for against those quotas.
    pub(super) usage: Usage,
    label_sets: HashMap<Shared<Labels>, LabelSet>,
    /// How many of the label sets have no pod.
    unused_label_sets: usize,
    pub(super) pods_with_hard_spread: usize,
    /// The number of the last change to anything in the namespace.
    pub(super) revision: u64,
}

#[derive(Debug, Clone, Default)]
struct LabelSet {
    pods: PodList,
    selected_by: OnceLock<SelectedBy>,
}

/// The objects that select pods with certain labels, in the order of their names.
#[derive(Debug, Clone, Default)]
pub(super) struct SelectedBy {
    pub(super) pdbs: Vec<Name>,
    pub(super) services: Vec<Name>,
    pub(super) on_hash: Option<SelectorOnHash>,
}

/// An object that would treat a pod differently if it lost its `pod-template-hash` label.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SelectorOnHash {
    Service(Key),
    Pdb(Key),
    NetworkPolicy(Key),
}

impl fmt::Display for SelectorOnHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(key) => write!(f, "Service {key}"),
            Self::Pdb(key) => write!(f, "PDB {key}"),
            Self::NetworkPolicy(key) => write!(f, "NetworkPolicy {key}"),
        }
    }
}

pub(super) type NetworkPolicies = BTreeMap<Key, Arc<NetworkPolicy>>;

impl Namespace {
    pub(super) fn is_empty(&self) -> bool {
        let has_pods = self.label_sets.len() > self.unused_label_sets;
        !has_pods && self.pdbs.is_empty() && self.services.is_empty() && self.quotas.is_empty()
    }

    /// The pods whose labels pass a test, in no order.
    pub(super) fn pods_with_labels(
        &self,
        test: impl Fn(&Labels) -> bool,
    ) -> impl Iterator<Item = &Arc<Pod>> {
        let sets = self.label_sets.iter();
        sets.filter(move |(labels, set)| !set.pods.as_slice().is_empty() && test(labels))
            .flat_map(|(_, set)| set.pods.as_slice())
    }

    /// The pods that a Service selects, in no order.
    pub(super) fn pods_of_service<'a>(
        &'a self,
        service: &'a Name,
        policies: &'a NetworkPolicies,
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        let lists = self.label_sets.values().map(|set| set.pods.as_slice());
        let is_selected =
            |pod: &Arc<Pod>| self.selected_by(pod, policies).services.contains(service);
        lists
            .filter(move |pods| pods.first().is_some_and(is_selected))
            .flatten()
    }

    pub(super) fn selected_by(&self, pod: &Pod, policies: &NetworkPolicies) -> Cow<'_, SelectedBy> {
        let compute = || self.match_selectors(pod, policies);
        match self.label_sets.get(&pod.labels) {
            Some(set) => Cow::Borrowed(set.selected_by.get_or_init(compute)),
            None => Cow::Owned(compute()),
        }
    }

    fn match_selectors(&self, pod: &Pod, policies: &NetworkPolicies) -> SelectedBy {
        let selects =
            |selector: &Option<Selector>| selector.iter().any(|it| it.matches(&pod.labels));
        let needs_hash = |selector: &Option<Selector>| {
            selector
                .iter()
                .any(|it| it.depends_on(HASH_LABEL, &pod.labels))
        };
        let mut found = SelectedBy::default();
        let mut on_hash = Vec::new();
        for (name, service) in &self.services {
            if selects(&service.selector) {
                found.services.push(name.clone());
            }
            if needs_hash(&service.selector) {
                on_hash.push(SelectorOnHash::Service(service.key.clone()));
            }
        }
        for (name, pdb) in &self.pdbs {
            if selects(&pdb.selector) {
                found.pdbs.push(name.clone());
            }
            if needs_hash(&pdb.selector) {
                on_hash.push(SelectorOnHash::Pdb(pdb.key.clone()));
            }
        }
        if let Some(policy) = policies.values().find(|it| it.depends_on_hash(pod)) {
            on_hash.push(SelectorOnHash::NetworkPolicy(policy.key.clone()));
        }
        found.services.sort();
        found.pdbs.sort();
        found.on_hash = on_hash.into_iter().min();
        found
    }

    pub(super) fn forget_matches(&mut self) {
        for set in self.label_sets.values_mut() {
            set.selected_by.take();
        }
    }

    /// Follows a change from `old` to `new`, which have the same key.
    pub(super) fn update_pod(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        self.usage
            .update(old.map(Arc::as_ref), new.map(Arc::as_ref));
        self.pods_with_hard_spread += usize::from(new.is_some_and(|pod| pod.has_hard_spread()));
        self.pods_with_hard_spread -= usize::from(old.is_some_and(|pod| pod.has_hard_spread()));
        if let Some(old) = old
            && let Some(set) = self.label_sets.get_mut(&old.labels)
        {
            if let Some(new) = new.filter(|new| new.labels == old.labels) {
                return set.pods.replace(old, new);
            }
            set.pods.remove(old);
            self.unused_label_sets += usize::from(set.pods.as_slice().is_empty());
        }
        if let Some(new) = new {
            let known = self.label_sets.get(&new.labels);
            self.unused_label_sets -=
                usize::from(known.is_some_and(|set| set.pods.as_slice().is_empty()));
            let set = self.label_sets.entry(new.labels.clone()).or_default();
            set.pods.insert(new);
        }
        self.drop_unused_label_sets();
    }

    /// The labels of an app's detached pods come and go with each surge. Their matches are worth
    /// keeping in between, so unused sets are dropped only once they are the great majority.
    fn drop_unused_label_sets(&mut self) {
        let used = self.label_sets.len() - self.unused_label_sets;
        if self.unused_label_sets > 2 * used {
            self.label_sets
                .retain(|_, set| !set.pods.as_slice().is_empty());
            self.unused_label_sets = 0;
        }
    }
}
