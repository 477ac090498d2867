//! The nodes, and the ways to find them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{HashMap, Labels, Name, Node};

#[derive(Debug, Clone, Default)]
pub(super) struct Nodes {
    pub(super) in_order: BTreeMap<Name, Arc<Node>>,
    pub(super) by_name: HashMap<String, Arc<Node>>,
    /// The nodes that are down, cordoned or being removed, or that have a record of careen's.
    pub(super) unusual: BTreeSet<String>,
    pub(super) steered: BTreeSet<String>,
    pub(super) by_age: BTreeSet<(Timestamp, String)>,
    /// By the label's key.
    pub(super) by_label: HashMap<String, Topology>,
    /// Every name that a node has had, under the number of its last change.
    pub(super) changes: BTreeMap<u64, String>,
    last_changes: HashMap<String, u64>,
}

/// How one label divides the nodes. Each of its values is a domain.
#[derive(Debug, Clone, Default)]
pub(crate) struct Topology {
    pub(crate) nodes_by_domain: HashMap<Name, Vec<Name>>,
    pub(crate) domain_by_node: HashMap<Name, Name>,
}

impl Topology {
    fn add(&mut self, node: &Name, domain: Name) {
        self.nodes_by_domain
            .entry(domain.clone())
            .or_default()
            .push(node.clone());
        self.domain_by_node.insert(node.clone(), domain);
    }

    fn remove(&mut self, node: &Name) {
        if let Some(domain) = self.domain_by_node.remove(node)
            && let Some(nodes) = self.nodes_by_domain.get_mut(&domain)
        {
            nodes.retain(|other| other != node);
            if nodes.is_empty() {
                self.nodes_by_domain.remove(&domain);
            }
        }
    }
}

impl Nodes {
    /// Stores `new` under `name`, or removes the node of that name.
    pub(super) fn update(&mut self, name: &str, new: Option<&Arc<Node>>, revision: u64) {
        let old = self.in_order.remove(&Name::from(name));
        self.by_name.remove(name);
        self.unusual.remove(name);
        self.steered.remove(name);
        if let Some(old) = &old {
            self.by_age.remove(&(old.created, name.to_owned()));
        }
        if let Some(node) = new {
            self.add(node);
        }

        let old_labels = old.as_ref().map(|node| &node.labels);
        let new_labels = new.map(|node| &node.labels);
        if old_labels != new_labels {
            self.relabel(&Name::from(name), old_labels, new_labels);
        }

        if let Some(earlier) = self.last_changes.insert(name.to_owned(), revision) {
            self.changes.remove(&earlier);
        }
        self.changes.insert(revision, name.to_owned());
    }

    fn add(&mut self, node: &Arc<Node>) {
        let name = &node.name;
        self.in_order.insert(name.into(), Arc::clone(node));
        self.by_name.insert(name.clone(), Arc::clone(node));
        self.by_age.insert((node.created, name.clone()));
        if !node.ready || node.cordoned || node.is_being_removed() || node.record.get().is_some() {
            self.unusual.insert(name.clone());
        }
        if node.steered_by().is_some() {
            self.steered.insert(name.clone());
        }
    }

    fn relabel(&mut self, name: &Name, old: Option<&Labels>, new: Option<&Labels>) {
        let keeps = |labels: Option<&Labels>, key: &String, value: &String| {
            labels.is_some_and(|labels| labels.get(key) == Some(value))
        };
        for (key, value) in old.into_iter().flatten() {
            if !keeps(new, key, value)
                && let Some(topology) = self.by_label.get_mut(key)
            {
                topology.remove(name);
            }
        }
        for (key, value) in new.into_iter().flatten() {
            if !keeps(old, key, value) {
                self.by_label
                    .entry(key.clone())
                    .or_default()
                    .add(name, value.into());
            }
        }
    }

    /// The number of the last change to any node.
    pub(super) fn revision(&self) -> u64 {
        self.changes.last_key_value().map_or(0, |(last, _)| *last)
    }
}
