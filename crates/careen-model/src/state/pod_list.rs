//! Collections of pods: all of them by key, and those that have something in common, such as their node.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::{HashMap, Key, Pod};

/// A pod that a set finds by its key. A map would store each key again, in five times the memory.
#[derive(Debug, Clone)]
pub(super) struct ByKey(pub(super) Arc<Pod>);

impl Borrow<Key> for ByKey {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}

/// Pods in the order of their keys.
#[derive(Debug, Clone, Default)]
pub(super) struct PodList(Vec<Arc<Pod>>);

impl PodList {
    pub(super) fn as_slice(&self) -> &[Arc<Pod>] {
        &self.0
    }

    pub(super) fn insert(&mut self, pod: &Arc<Pod>) {
        let position = self.0.partition_point(|other| other.key < pod.key);
        self.0.insert(position, Arc::clone(pod));
    }

    /// Comparing addresses is quicker than a binary search, which would read the pods' names.
    pub(super) fn replace(&mut self, old: &Arc<Pod>, new: &Arc<Pod>) {
        if let Some(entry) = self.0.iter_mut().find(|entry| Arc::ptr_eq(entry, old)) {
            *entry = Arc::clone(new);
        }
    }

    pub(super) fn remove(&mut self, pod: &Arc<Pod>) {
        self.0.retain(|entry| !Arc::ptr_eq(entry, pod));
    }
}

/// A list of pods for each value of something that a pod may have.
#[derive(Debug, Clone)]
pub(super) struct PodIndex<K>(HashMap<K, PodList>);

impl<K> Default for PodIndex<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq + Clone> PodIndex<K> {
    pub(super) fn get(&self, value: &K) -> &[Arc<Pod>] {
        self.0.get(value).map_or(&[], PodList::as_slice)
    }

    /// Follows a change from `old` to `new`, which have the same key.
    pub(super) fn update(
        &mut self,
        old: Option<&Arc<Pod>>,
        new: Option<&Arc<Pod>>,
        value_of: fn(&Pod) -> Option<&K>,
    ) {
        let old = old.and_then(|pod| Some((pod, value_of(pod)?)));
        let new = new.and_then(|pod| Some((pod, value_of(pod)?)));
        if let Some((old, old_value)) = old
            && let Some(list) = self.0.get_mut(old_value)
        {
            if let Some((new, new_value)) = new
                && new_value == old_value
            {
                return list.replace(old, new);
            }
            list.remove(old);
            if list.0.is_empty() {
                self.0.remove(old_value);
            }
        }
        if let Some((new, value)) = new {
            self.0.entry(value.clone()).or_default().insert(new);
        }
    }
}
