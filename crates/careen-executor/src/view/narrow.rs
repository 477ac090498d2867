//! What a narrow view watches: a few nodes, and the namespaces of their pods.

use std::collections::{BTreeMap, BTreeSet};

use careen_model::{Pod, WatchedKind};

use crate::rights::{Abilities, Access};

/// Where the pods of some nodes are at home.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Neighbourhood {
    /// Those of the pods that are to leave, each with the kinds of workload that they belong to.
    pub(crate) namespaces: BTreeMap<String, BTreeSet<String>>,
    with_claims: BTreeSet<String>,
    /// A pod that is to leave is spread over topology domains, and only all the nodes tell which those are.
    pub(super) needs_all_nodes: bool,
}

impl Neighbourhood {
    pub(crate) fn add(&mut self, pod: &Pod, leaves: bool) {
        self.with_claims
            .extend(pod.claims().map(|claim| claim.namespace.to_string()));
        // A pod that a killed run has detached is reattached, whether or not it is to leave.
        if leaves || pod.surge_record().is_some() {
            self.needs_all_nodes |= pod.has_hard_spread();
            let controllers = self
                .namespaces
                .entry(pod.key.namespace.to_string())
                .or_default();
            if let Some(kind @ ("ReplicaSet" | "StatefulSet" | "Job")) = pod.controller_kind() {
                controllers.insert(kind.into());
            }
        }
    }

    fn namespaces_with(&self, controller: &str) -> Vec<&String> {
        self.namespaces
            .iter()
            .filter(|(_, controllers)| controllers.contains(controller))
            .map(|(namespace, _)| namespace)
            .collect()
    }
}

#[derive(Clone)]
pub(crate) struct Narrowing {
    pub(crate) nodes: Vec<String>,
    pub(crate) neighbourhood: Neighbourhood,
    pub(crate) access: Access,
    pub(crate) abilities: Abilities,
    pub(crate) has_leases: bool,
}

/// Where a narrow view watches a kind.
pub(super) enum Extent<'a> {
    Nowhere,
    Namespaces(Vec<&'a String>),
    Cluster,
}

impl Narrowing {
    /// The drained nodes and the pods on them are watched besides.
    pub(super) fn extent_of(&self, kind: WatchedKind) -> Extent<'_> {
        use WatchedKind as K;
        let around = &self.neighbourhood;
        if !self.abilities.can_use(kind) {
            return Extent::Nowhere;
        }
        match kind {
            K::Node if around.needs_all_nodes => Extent::Cluster,
            K::Pod | K::PodDisruptionBudget | K::Service => {
                Extent::Namespaces(around.namespaces.keys().collect())
            }
            K::Deployment | K::ReplicaSet => {
                Extent::Namespaces(around.namespaces_with("ReplicaSet"))
            }
            K::StatefulSet => Extent::Namespaces(around.namespaces_with("StatefulSet")),
            K::Job => Extent::Namespaces(around.namespaces_with("Job")),
            K::PersistentVolumeClaim if self.abilities.volumes || self.abilities.judge_surge => {
                Extent::Namespaces(around.with_claims.iter().collect())
            }
            // They cannot be selected by their node, and nothing else tells of one that fails to detach.
            K::VolumeAttachment => Extent::Cluster,
            // These can name pods in any namespace.
            K::NetworkPolicy
            | K::ValidatingWebhookConfiguration
            | K::MutatingWebhookConfiguration => Extent::Cluster,
            K::Node
            | K::PersistentVolumeClaim
            | K::PersistentVolume
            | K::ResourceQuota
            | K::Lease => Extent::Nowhere,
        }
    }
}
