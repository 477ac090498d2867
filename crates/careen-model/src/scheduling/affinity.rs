//! Required pod affinity and anti-affinity.

use std::collections::BTreeSet;

use super::what_if::WhatIf;
use crate::{ClusterState, Labels, Name, Node, Pod, objects::PodTerm};

/// Topology domains, each as a label's key and one of its values.
#[derive(Default)]
pub(super) struct Domains<'a>(BTreeSet<(&'a str, &'a str)>);

impl<'a> Domains<'a> {
    /// The domains of the pods that one of the pod's affinity terms matches.
    pub(super) fn wanted_by(
        cluster: &'a ClusterState,
        what_if: &WhatIf,
        pod: &Pod,
        term: &PodTerm,
    ) -> Self {
        let mut domains = Self::default();
        let counts = |other: &Pod| !other.is_finished() && !what_if.is_evicted(other);
        domains.add_matching(cluster, what_if, pod, term, counts);
        domains
    }

    /// Anti-affinity works both ways, so both the pod's own terms and those of the scheduled pods
    /// rule out domains.
    pub(super) fn ruled_out_for(cluster: &'a ClusterState, what_if: &WhatIf, pod: &Pod) -> Self {
        let mut domains = Self::default();
        let counts = |other: &Pod| what_if.is_in_the_way(other, pod);
        for term in pod.placement.anti_affinity_terms() {
            domains.add_matching(cluster, what_if, pod, term, counts);
        }

        let scheduled = cluster.occupancy().anti_affine_pods(&pod.key.namespace);
        let scheduled = scheduled
            .filter(|other| counts(other))
            .filter_map(|other| Some((&**other, other.node.as_ref()?)));
        for (other, node) in scheduled.chain(what_if.replacements()) {
            for term in other.placement.anti_affinity_terms() {
                if term_matches(term, other, pod) {
                    domains.add(cluster, node, term);
                }
            }
        }
        domains
    }

    fn add_matching(
        &mut self,
        cluster: &'a ClusterState,
        what_if: &WhatIf,
        owner: &Pod,
        term: &PodTerm,
        counts: impl Fn(&Pod) -> bool,
    ) {
        let namespaces: Vec<&Name> = match term.namespace_selector {
            Some(_) => cluster.namespace_names().collect(),
            None => term
                .namespaces
                .iter()
                .chain([&owner.key.namespace])
                .collect(),
        };
        for namespace in namespaces {
            if !is_in_scope(term, owner, namespace) {
                continue;
            }
            let pods = cluster.pods_with_labels(namespace, |labels| selects(term, labels));
            for node in pods
                .filter(|pod| counts(pod))
                .filter_map(|pod| pod.node.as_ref())
            {
                self.add(cluster, node, term);
            }
        }
        for (replacement, node) in what_if.replacements() {
            if term_matches(term, owner, replacement) {
                self.add(cluster, node, term);
            }
        }
    }

    fn add(&mut self, cluster: &'a ClusterState, node: &str, term: &PodTerm) {
        if let Some(node) = cluster.node(node)
            && let Some((key, value)) = node.labels.get_key_value(&term.topology_key)
        {
            self.0.insert((key, value));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contain(&self, node: &Node) -> bool {
        let mut labels = node.labels.iter();
        !self.is_empty() && labels.any(|(key, value)| self.0.contains(&(key, value)))
    }
}

/// Whether `pod` has a required affinity to `other`.
pub fn must_be_near(pod: &Pod, other: &Pod) -> bool {
    let mut terms = pod.placement.affinity.pod_affinity.required.iter();
    terms.any(|term| term_matches(term, pod, other))
}

/// Whether one of `owner`'s terms is about `pod`.
pub(super) fn term_matches(term: &PodTerm, owner: &Pod, pod: &Pod) -> bool {
    selects(term, &pod.labels) && is_in_scope(term, owner, &pod.key.namespace)
}

fn selects(term: &PodTerm, labels: &Labels) -> bool {
    term.label_selector
        .iter()
        .any(|selector| selector.matches(labels))
}

fn is_in_scope(term: &PodTerm, owner: &Pod, namespace: &Name) -> bool {
    if term.namespaces.contains(namespace) {
        return true;
    }
    match &term.namespace_selector {
        // careen does not watch namespaces, so it knows only the label that every one has.
        Some(selector) => {
            let label = ("kubernetes.io/metadata.name".into(), namespace.to_string());
            selector.matches(&Labels::from([label]))
        }
        None => term.namespaces.is_empty() && *namespace == owner.key.namespace,
    }
}
