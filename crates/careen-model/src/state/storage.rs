//! Claims, volumes and attachments, and how they refer to each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{Attachment, Claim, HashMap, Key, Volume};

#[derive(Debug, Clone, Default)]
pub(super) struct Storage {
    pub(super) claims: HashMap<Key, Arc<Claim>>,
    pub(super) claims_by_volume: Index<Key>,
    pub(super) volumes: HashMap<String, Arc<Volume>>,
    /// Volumes by each value that their node affinity requires.
    pub(super) volumes_by_required_value: Index<String>,
    pub(super) volumes_on_unnamed_hosts: BTreeSet<String>,
    /// Attachments by their node, and then by their name.
    pub(super) attachments: HashMap<String, BTreeMap<String, Arc<Attachment>>>,
    /// The node and the name of each volume's attachments.
    pub(super) attachments_by_volume: Index<(String, String)>,
}

impl Storage {
    pub(super) fn store_claim(&mut self, claim: Arc<Claim>, exists: bool) {
        if let Some(old) = self.claims.remove(&claim.key)
            && let Some(volume) = &old.volume
        {
            self.claims_by_volume.remove(volume, &old.key);
        }
        if exists {
            if let Some(volume) = &claim.volume {
                self.claims_by_volume.insert(volume, claim.key.clone());
            }
            self.claims.insert(claim.key.clone(), claim);
        }
    }

    pub(super) fn store_volume(&mut self, volume: Arc<Volume>, exists: bool) {
        if let Some(old) = self.volumes.remove(&volume.name) {
            for value in old.required_values() {
                self.volumes_by_required_value.remove(value, &old.name);
            }
            self.volumes_on_unnamed_hosts.remove(&old.name);
        }
        if exists {
            for value in volume.required_values() {
                self.volumes_by_required_value
                    .insert(value, volume.name.clone());
            }
            if volume.is_on_unnamed_host() {
                self.volumes_on_unnamed_hosts.insert(volume.name.clone());
            }
            self.volumes.insert(volume.name.clone(), volume);
        }
    }

    pub(super) fn store_attachment(&mut self, attachment: Arc<Attachment>, exists: bool) {
        let node = attachment.node.clone();
        let name = attachment.name.clone();
        if let Some(volume) = &attachment.volume {
            let entry = (node.clone(), name.clone());
            if exists {
                self.attachments_by_volume.insert(volume, entry);
            } else {
                self.attachments_by_volume.remove(volume, &entry);
            }
        }
        if exists {
            self.attachments
                .entry(node)
                .or_default()
                .insert(name, attachment);
        } else if let Some(on_node) = self.attachments.get_mut(&node) {
            on_node.remove(&name);
            if on_node.is_empty() {
                self.attachments.remove(&node);
            }
        }
    }
}

/// A sorted set for each name.
#[derive(Debug, Clone, Default)]
pub(super) struct Index<T>(HashMap<String, BTreeSet<T>>);

impl<T: Ord> Index<T> {
    pub(super) fn get(&self, name: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.0.get(name).into_iter().flatten()
    }

    fn insert(&mut self, name: &str, member: T) {
        self.0.entry(name.to_owned()).or_default().insert(member);
    }

    fn remove(&mut self, name: &str, member: &T) {
        if let Some(members) = self.0.get_mut(name) {
            members.remove(member);
            if members.is_empty() {
                self.0.remove(name);
            }
        }
    }
}
