//! The fleet's indexes. With them, a turn costs what is under way, and not what the cluster holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Node, Pod};
use crate::HashMap;

#[derive(Debug, Clone, Default)]
pub(super) struct Index<K>(HashMap<String, BTreeSet<K>>);

impl<K: Ord + Clone> Index<K> {
    pub(super) fn get(&self, group: &str) -> impl Iterator<Item = &K> + use<'_, K> {
        self.0.get(group).into_iter().flatten()
    }

    pub(super) fn set(&mut self, group: Option<&String>, key: &K, present: bool) {
        let Some(group) = group else { return };
        let members = self.0.entry(group.clone()).or_default();
        set_member(members, key, present);
        if members.is_empty() {
            self.0.remove(group);
        }
    }
}

pub(super) fn set_member<K: Ord + Clone>(members: &mut BTreeSet<K>, key: &K, present: bool) {
    if present {
        members.insert(key.clone());
    } else {
        members.remove(key);
    }
}

/// The pods themselves, in the order of their keys. There are too many to spend a key on each.
#[derive(Debug, Clone, Default)]
pub(super) struct PodIndex(HashMap<String, Vec<Arc<Pod>>>);

impl PodIndex {
    pub(super) fn get(&self, group: &str) -> &[Arc<Pod>] {
        self.0.get(group).map_or(&[], Vec::as_slice)
    }

    pub(super) fn set(&mut self, group: Option<&String>, pod: &Arc<Pod>, present: bool) {
        let Some(group) = group else { return };
        let Some(pods) = self.0.get_mut(group) else {
            return self
                .0
                .extend(present.then(|| (group.clone(), vec![Arc::clone(pod)])));
        };
        match (
            pods.binary_search_by(|other| other.key.cmp(&pod.key)),
            present,
        ) {
            (Ok(at), true) => pods[at] = Arc::clone(pod),
            (Err(at), true) => pods.insert(at, Arc::clone(pod)),
            (Ok(_), false) if pods.len() == 1 => drop(self.0.remove(group)),
            (Ok(at), false) => drop(pods.remove(at)),
            (Err(_), false) => {}
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct NodeIndex {
    /// Down, cordoned, being removed, or with a record.
    pub(super) unusual: BTreeSet<String>,
    pub(super) steered: BTreeSet<String>,
    pub(super) by_age: BTreeSet<(Timestamp, String)>,
    /// Each name that there has been, under the number of its last change.
    pub(super) changes: BTreeMap<u64, String>,
    last_changes: HashMap<String, u64>,
}

impl NodeIndex {
    pub(super) fn set(&mut self, node: &Node, present: bool) {
        let name = &node.name;
        let is_unusual =
            !node.ready || node.cordoned || node.is_being_removed() || node.record.get().is_some();
        set_member(&mut self.unusual, name, present && is_unusual);
        set_member(
            &mut self.steered,
            name,
            present && node.steered_by().is_some(),
        );
        set_member(&mut self.by_age, &(node.created, name.clone()), present);
        let number = self
            .changes
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        self.changes.insert(number, name.clone());
        self.last_changes
            .insert(name.clone(), number)
            .and_then(|earlier| self.changes.remove(&earlier));
    }
}
