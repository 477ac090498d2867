//! Finds a pod's volumes, a node's attachments, and the data that would be lost with a node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{apps::App, cluster::ClusterState};
use crate::{Attachment, Claim, Key, Node, NodeSelector, Pod, Volume, objects::HOSTNAME_LABEL};

impl ClusterState {
    pub fn claim(&self, key: &Key) -> Option<&Arc<Claim>> {
        self.storage.claims.get(key)
    }

    pub fn volume(&self, name: &str) -> Option<&Arc<Volume>> {
        self.storage.volumes.get(name)
    }

    /// The names of the PersistentVolumes that the pod's claims are bound to.
    pub fn volumes_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a String> {
        pod.claims()
            .filter_map(|key| self.claim(&key)?.volume.as_ref())
    }

    /// For each of the pod's volumes that not every node can reach, the nodes that can.
    fn volume_topologies<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a NodeSelector> {
        self.volumes_of(pod)
            .filter_map(|name| self.volume(name)?.topology.as_ref())
    }

    /// The volumes that a replacement would mount too. An ephemeral volume is made anew for each pod.
    pub(crate) fn lasting_volumes_of<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = &'a Arc<Volume>> {
        pod.volumes.shared_claims.iter().filter_map(|name| {
            let claim = self.claim(&Key::new(&pod.key.namespace, name))?;
            self.volume(claim.volume.as_ref()?)
        })
    }

    pub fn attachments_on(&self, node: &str) -> impl Iterator<Item = &Arc<Attachment>> + use<'_> {
        self.storage
            .attachments
            .get(node)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    pub fn attachments_of(&self, volume: &str) -> impl Iterator<Item = &Arc<Attachment>> + use<'_> {
        let entries = self.storage.attachments_by_volume.get(volume);
        entries.filter_map(|(node, name)| self.storage.attachments.get(node)?.get(name))
    }

    /// The bound claims whose volume is on this node, whether or not a pod uses them now.
    pub fn local_claims(&self, node: &Node) -> BTreeSet<&Key> {
        let storage = &self.storage;
        let names_of_node = [Some(&node.name), node.labels.get(HOSTNAME_LABEL)]
            .into_iter()
            .flatten();
        let naming_it = names_of_node.flat_map(|name| storage.volumes_by_required_value.get(name));
        let candidates = naming_it.chain(&storage.volumes_on_unnamed_hosts);
        let mut found = BTreeSet::new();
        for volume in candidates.filter_map(|name| self.volume(name)) {
            let keys = storage.claims_by_volume.get(&volume.name);
            for claim in keys.filter_map(|key| self.claim(key)) {
                if !claim.is_ephemeral && self.may_be_on(node, volume, claim) {
                    found.insert(&claim.key);
                }
            }
        }
        found
    }

    /// If so, [`Self::local_claims`] needs the pods to tell which node each such volume is on.
    pub fn has_volumes_on_unnamed_hosts(&self) -> bool {
        !self.storage.volumes_on_unnamed_hosts.is_empty()
    }

    /// The apps that have a pod on this node with a local volume.
    pub fn apps_with_local_volumes(&self, node: &Node) -> BTreeSet<App> {
        let local = self.local_claims(node);
        let uses_one = |pod: &&Arc<Pod>| pod.claims().any(|claim| local.contains(&claim));
        let users = self.pods_on(&node.name).filter(uses_one);
        users.filter_map(|pod| self.app_name_of(pod)).collect()
    }

    /// Whether this is the only node that the pod can run on, by its own rules or by its volumes.
    pub fn can_run_only_on(&self, pod: &Pod, node: &Node) -> bool {
        if pod.placement.is_bound_to_one_node() {
            return pod.placement.selects(node);
        }
        let names_node =
            |value: &String| *value == node.name || node.labels.get(HOSTNAME_LABEL) == Some(value);
        self.lasting_volumes_of(pod)
            .flat_map(|volume| volume.required_values())
            .any(names_node)
    }

    /// Whether there is only one node that the pod can run on.
    pub fn is_pinned(&self, pod: &Pod) -> bool {
        let mut volumes = self.lasting_volumes_of(pod);
        pod.placement.is_bound_to_one_node()
            || volumes.any(|volume| volume.is_on_host && volume.topology.is_some())
    }

    /// Whether no node can reach one of the pod's volumes, so that it cannot run until its claim
    /// is deleted.
    pub fn has_lost_a_volume(&self, pod: &Pod) -> bool {
        self.volume_topologies(pod)
            .any(|topology| !self.nodes().any(|node| topology.matches(node)))
    }

    fn may_be_on(&self, node: &Node, volume: &Volume, claim: &Claim) -> bool {
        if let Some(topology) = &volume.topology {
            return topology.matches(node);
        }
        // A `hostPath` volume with no node affinity has its data wherever its pods run.
        let pods = self.pods_with_labels(&claim.key.namespace, |_| true);
        let users = pods.filter(|pod| pod.volumes.shared_claims.contains(&claim.key.name));
        let mut known: Vec<&str> = users.filter_map(|pod| pod.node.as_deref()).collect();
        known.extend(claim.selected_node.as_deref());
        // With no pod left to tell, it could be on any node.
        known.is_empty() || known.contains(&node.name.as_str())
    }
}
