//! The scheduler's hard rules for one pod.

use std::collections::BTreeMap;

use super::{
    affinity::{Domains, term_matches},
    misfit::{Misfit, Shortfall},
    spread::{DomainCounts, HardSpread},
    what_if::WhatIf,
};
use crate::{
    ClusterState, Name, Node, NodeSelector, Pod,
    objects::{PodTerm, Resources},
    state::Candidate,
};

/// What the rules need is worked out once, for all nodes.
pub(super) struct Filter<'a> {
    cluster: &'a ClusterState,
    what_if: &'a WhatIf,
    pod: &'a Pod,
    volumes: Vec<&'a NodeSelector>,
    affinities: Vec<(&'a PodTerm, Domains<'a>)>,
    ruled_out: Domains<'a>,
    spreads: Vec<DomainCounts<'a>>,
}

impl<'a> Filter<'a> {
    pub(super) fn new(cluster: &'a ClusterState, what_if: &'a WhatIf, pod: &'a Pod) -> Self {
        let terms = pod.placement.affinity.pod_affinity.required.iter();
        Self {
            cluster,
            what_if,
            pod,
            volumes: cluster
                .lasting_volumes_of(pod)
                .filter_map(|volume| volume.topology.as_ref())
                .collect(),
            affinities: terms
                .map(|term| (term, Domains::wanted_by(cluster, what_if, pod, term)))
                .collect(),
            ruled_out: Domains::ruled_out_for(cluster, what_if, pod),
            spreads: HardSpread::all_of(cluster, pod)
                .map(|spread| spread.under(what_if).count_pods())
                .collect(),
        }
    }

    /// The first rule that keeps the pod off the node.
    pub(super) fn misfit(&self, candidate: Candidate) -> Option<Misfit> {
        let node = candidate.node;
        let placement = &self.pod.placement;
        if !node.ready || (self.what_if.is_cordoned(node) && !placement.tolerates_cordon()) {
            Some(Misfit::Cordoned)
        } else if !placement.selects(node) {
            Some(Misfit::NodeSelector)
        } else if !placement.tolerates_taints(node) {
            Some(Misfit::Taint)
        } else if !self.volumes.iter().all(|topology| topology.matches(node)) {
            Some(Misfit::VolumeTopology)
        } else if self.is_host_port_taken(node) {
            Some(Misfit::HostPort)
        } else if !self.missing_room(candidate).is_empty() {
            Some(Misfit::Requests)
        } else {
            self.misfit_among_pods(candidate)
        }
    }

    fn misfit_among_pods(&self, Candidate { name, node, .. }: Candidate) -> Option<Misfit> {
        if !self.meets_affinities(node) {
            Some(Misfit::Affinity)
        } else if self.ruled_out.contain(node) {
            Some(Misfit::AntiAffinity)
        } else if !self.spreads.iter().all(|spread| spread.allows(name)) {
            Some(Misfit::Spread)
        } else {
            None
        }
    }

    /// Of the nodes that lack nothing but room, the one that lacks the smallest share of the
    /// pod's requests.
    pub(super) fn smallest_shortfall(&self) -> Option<Shortfall> {
        let requests = &self.pod.placement.requests;
        let candidates = self.cluster.candidates_from(Name::default());
        let shortfalls = candidates.filter_map(|candidate| {
            let lacks_only_room = self.misfit(candidate) == Some(Misfit::Requests)
                && self.misfit_among_pods(candidate).is_none();
            lacks_only_room.then(|| Shortfall {
                node: candidate.node.name.clone(),
                missing: self.missing_room(candidate),
            })
        });
        shortfalls.min_by_key(|shortfall| {
            let missing = shortfall.missing.iter();
            missing
                .map(|(name, amount)| amount.saturating_mul(100) / requests.get(name).max(1))
                .max()
        })
    }

    fn replacements_on(&self, node: &Node) -> impl Iterator<Item = &'a Pod> {
        let replacements = self.what_if.replacements();
        replacements
            .filter(|(_, name)| **name == node.name)
            .map(|(pod, _)| pod)
    }

    fn pods_in_the_way(&self, node: &Node) -> impl Iterator<Item = &'a Pod> {
        let pods = self.cluster.pods_on(&node.name).map(|pod| &**pod);
        pods.filter(|other| self.what_if.is_in_the_way(other, self.pod))
    }

    fn is_host_port_taken(&self, node: &Node) -> bool {
        self.pod.placement.host_ports.iter().any(|port| {
            let mut others = self.pods_in_the_way(node).chain(self.replacements_on(node));
            others.any(|other| other.placement.host_ports.contains(port))
        })
    }

    fn missing_room(&self, Candidate { node, load, .. }: Candidate) -> BTreeMap<Name, u64> {
        let missing = self.missing_beside(node, &load.requested);
        if missing.is_empty() || !self.what_if.is_hopeful() {
            return missing;
        }
        // This goes through the node's pods, so it is done only for a node that looks full.
        let mut staying = Resources::default();
        for pod in self.pods_in_the_way(node) {
            staying.merge(&pod.placement.requests, u64::saturating_add);
        }
        self.missing_beside(node, &staying)
    }

    fn missing_beside(&self, node: &Node, requested: &Resources) -> BTreeMap<Name, u64> {
        let mut missing = BTreeMap::new();
        let replacements: Vec<&Pod> = self.replacements_on(node).collect();
        for (resource, request) in self.pod.placement.requests.iter() {
            let of_replacements = replacements
                .iter()
                .map(|pod| pod.placement.requests.get(resource));
            let total = of_replacements
                .chain([request])
                .fold(requested.get(resource), u64::saturating_add);
            let excess = total.saturating_sub(node.allocatable.get(resource));
            if request > 0 && excess > 0 {
                missing.insert(resource.clone(), excess);
            }
        }
        missing
    }

    fn meets_affinities(&self, node: &Node) -> bool {
        self.affinities.iter().all(|(term, domains)| {
            // The first of several pods that want to be near each other may go anywhere.
            let is_first = domains.is_empty() && term_matches(term, self.pod, self.pod);
            is_first || domains.contain(node)
        })
    }
}
