//! Required pod affinity and anti-affinity.

use std::{collections::BTreeSet, sync::Arc};

use crate::{ClusterState, HashMap, Key, Labels, Name, Node, Pod, objects::PodTerm};

/// Topology domains, each as a label's key and one of its values.
#[derive(Default)]
pub(super) struct Domains<'a>(BTreeSet<(&'a str, &'a str)>);

impl<'a> Domains<'a> {
    /// The domains of the pods that one of `owner`'s terms matches.
    pub(super) fn matching(cluster: &'a ClusterState, owner: &Pod, term: &PodTerm) -> Self {
        let mut domains = Self::default();
        domains.add_matching(cluster, owner, term);
        domains
    }

    fn add_matching(&mut self, cluster: &'a ClusterState, owner: &Pod, term: &PodTerm) {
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
            for pod in pods.filter(|pod| !pod.is_finished()) {
                self.add_domain_of(cluster, pod, term);
            }
        }
    }

    fn add_domain_of(&mut self, cluster: &'a ClusterState, pod: &Pod, term: &PodTerm) {
        if let Some(node) = cluster.node_of(pod)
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

/// The scheduled pods that have anti-affinity terms of their own.
#[derive(Default)]
pub(super) struct AntiAffinities {
    /// The pods whose terms are only about their own namespace, by that namespace.
    local: HashMap<Name, HashMap<Key, Arc<Pod>>>,
    across_namespaces: HashMap<Key, Arc<Pod>>,
}

impl AntiAffinities {
    pub(super) fn insert(&mut self, pod: &Arc<Pod>) {
        if let Some(pods) = self.table_for(pod) {
            pods.insert(pod.key.clone(), Arc::clone(pod));
        }
    }

    pub(super) fn remove(&mut self, pod: &Pod) {
        if let Some(pods) = self.table_for(pod) {
            pods.remove(&pod.key);
        }
    }

    fn table_for(&mut self, pod: &Pod) -> Option<&mut HashMap<Key, Arc<Pod>>> {
        let terms = anti_affinity_of(pod);
        let names_namespaces =
            |term: &PodTerm| term.namespace_selector.is_some() || !term.namespaces.is_empty();
        if terms.is_empty() {
            None
        } else if terms.iter().any(names_namespaces) {
            Some(&mut self.across_namespaces)
        } else {
            Some(self.local.entry(pod.key.namespace.clone()).or_default())
        }
    }

    /// Anti-affinity works both ways, so both the pod's own terms and those of the scheduled pods
    /// rule out domains.
    pub(super) fn ruled_out_for<'a>(&self, cluster: &'a ClusterState, pod: &Pod) -> Domains<'a> {
        let mut domains = Domains::default();
        for term in anti_affinity_of(pod) {
            domains.add_matching(cluster, pod, term);
        }
        let local = self.local.get(&pod.key.namespace).into_iter().flatten();
        for (_, other) in local.chain(&self.across_namespaces) {
            for term in anti_affinity_of(other) {
                if term_matches(term, other, pod) {
                    domains.add_domain_of(cluster, other, term);
                }
            }
        }
        domains
    }
}

fn anti_affinity_of(pod: &Pod) -> &[PodTerm] {
    &pod.placement.affinity.pod_anti_affinity.required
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
