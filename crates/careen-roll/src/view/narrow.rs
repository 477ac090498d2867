//! A view of a few nodes and of their pods' namespaces, and of no others.

use std::collections::{BTreeMap, BTreeSet};

use careen_kube::Selectors;
use careen_plan::{Pod, PodPolicy, WatchedKind};

use super::View;
use crate::{
    Result, Session,
    rights::{Abilities, Access},
};

/// Where the pods of some nodes are at home.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Neighbourhood {
    /// Those of the pods that are to leave, each with the kinds of workload that they belong to.
    pub(crate) namespaces: BTreeMap<String, BTreeSet<String>>,
    with_claims: BTreeSet<String>,
    /// A pod that is to leave is spread over topology domains, and only all the nodes tell which those are.
    needs_all_nodes: bool,
}

impl Neighbourhood {
    pub(crate) fn add(&mut self, pod: &Pod, leaves: bool) {
        self.with_claims
            .extend(pod.claims().map(|claim| claim.namespace));
        // A pod that a killed run has detached is reattached, whether or not it is to leave.
        if leaves || pod.surge_record().is_some() {
            self.needs_all_nodes |= pod.has_hard_spread();
            let controllers = self
                .namespaces
                .entry(pod.key.namespace.clone())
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
enum Extent<'a> {
    Nowhere,
    Namespaces(Vec<&'a String>),
    Cluster,
}

impl Narrowing {
    /// The drained nodes and the pods on them are watched besides.
    fn extent_of(&self, kind: WatchedKind) -> Extent<'_> {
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
            K::Node | K::PersistentVolumeClaim | K::PersistentVolume | K::Lease => Extent::Nowhere,
        }
    }
}

impl View {
    /// All that a drain looks at, as far as it bears on the pods that are to leave these nodes.
    pub(crate) fn watch_around(&mut self, narrowing: Narrowing) {
        self.from_cache = narrowing.abilities.is_large;
        let around = &narrowing.neighbourhood;
        // Two watches of one pod could deliver its versions out of order, so none overlaps another.
        let elsewhere: String = around
            .namespaces
            .keys()
            .map(|name| format!(",metadata.namespace!={name}"))
            .collect();
        for node in &narrowing.nodes {
            if !around.needs_all_nodes {
                self.watch(WatchedKind::Node, Selectors::named(node));
            }
            let on_node = Selectors::default().fields(format!("spec.nodeName={node}{elsewhere}"));
            self.watch(WatchedKind::Pod, on_node);
        }
        for &kind in WatchedKind::ALL {
            let api = narrowing.access.api_of(kind);
            match narrowing.extent_of(kind) {
                Extent::Nowhere => {}
                Extent::Namespaces(namespaces) => {
                    for namespace in namespaces {
                        self.start(kind, api, Some(namespace), Selectors::default());
                    }
                }
                Extent::Cluster => self.start(kind, api, None, Selectors::default()),
            }
        }
        self.narrowing = Some(narrowing);
    }

    /// Adds the namespace of a pod that has arrived late, so that it is not evicted with its app and PDB unseen.
    pub(crate) async fn widen(&mut self, session: &Session, policy: &PodPolicy) -> Result<()> {
        while let Some(narrowing) = &self.narrowing {
            let mut neighbourhood = narrowing.neighbourhood.clone();
            for pod in narrowing
                .nodes
                .iter()
                .flat_map(|node| self.fleet.pods_on(node))
            {
                neighbourhood.add(pod, !policy.leaves_alone(pod, session.client.now()));
            }
            if neighbourhood == narrowing.neighbourhood {
                break;
            }
            // Not from a cache, which could be behind what this view has seen.
            let abilities = Abilities {
                is_large: false,
                ..narrowing.abilities
            };
            let mut wider = Self::new(&session.client);
            wider.watch_around(Narrowing {
                neighbourhood,
                abilities,
                ..narrowing.clone()
            });
            if narrowing.has_leases {
                wider.watch_leases(&session.state_namespace);
            }
            wider.sync(session).await?;
            wider
                .check_daemon_sets(&session.client, &narrowing.nodes)
                .await?;
            *self = wider;
        }
        Ok(())
    }
}
