//! Finds the claims whose data would be lost with a node's machine.

use std::collections::BTreeSet;

use super::{App, Claim, Fleet, Key, Node, Pod, Volume, in_namespace, node::HOSTNAME_LABEL};

impl Fleet {
    /// The bound claims whose volume is on this node, whether or not a pod uses them now.
    pub fn local_claims(&self, node: &Node) -> BTreeSet<&Key> {
        let names = [Some(&node.name), node.labels.get(HOSTNAME_LABEL)];
        let named = names
            .into_iter()
            .flatten()
            .flat_map(|name| self.volumes_by_required_value.get(name));
        let volumes = named
            .chain(&self.volumes_on_unnamed_hosts)
            .filter_map(|name| self.volumes.get(name));
        let mut found = BTreeSet::new();
        for volume in volumes {
            let claims = self
                .claims_by_volume
                .get(&volume.name)
                .filter_map(|key| self.claims.get(key));
            let at_risk =
                claims.filter(|claim| !claim.is_ephemeral && self.may_be_on(node, volume, claim));
            found.extend(at_risk.map(|claim| &claim.key));
        }
        found
    }

    /// Then it may take the pods to tell where they are.
    pub fn has_volumes_on_unnamed_hosts(&self) -> bool {
        !self.volumes_on_unnamed_hosts.is_empty()
    }

    /// The apps that have a pod on this node with a local volume.
    pub fn apps_with_local_volumes(&self, node: &Node) -> BTreeSet<App> {
        let local = self.local_claims(node);
        let users = self
            .pods_on(&node.name)
            .filter(|pod| pod.claims().any(|claim| local.contains(&claim)));
        users.filter_map(|pod| self.app_name_of(pod)).collect()
    }

    /// Whether no node can reach one of its volumes, so that it cannot run until its claim is deleted.
    pub(crate) fn has_lost_a_volume(&self, pod: &Pod) -> bool {
        let mut topologies = self
            .volumes_of(pod)
            .filter_map(|name| self.volumes.get(name)?.topology.as_ref());
        topologies.any(|topology| !self.nodes().any(|node| topology.matches(node)))
    }

    fn may_be_on(&self, node: &Node, volume: &Volume, claim: &Claim) -> bool {
        if let Some(topology) = &volume.topology {
            return topology.matches(node);
        }
        // A `hostPath` volume with no node affinity has its data wherever its pods run.
        let pods = in_namespace(&self.pods, &claim.key.namespace);
        let users = pods.filter(|pod| pod.shared_claims.contains(&claim.key.name));
        let known = Vec::from_iter(
            users
                .filter_map(|pod| pod.node.as_ref())
                .chain(&claim.selected_node),
        );
        // With no pod left to tell, it could be on any node.
        known.is_empty() || known.contains(&&node.name)
    }
}
