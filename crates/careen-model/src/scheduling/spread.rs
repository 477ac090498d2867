//! Hard topology spread constraints as the scheduler applies them, and what a surge would do to one.

use std::sync::Arc;

use super::what_if::{AS_IT_IS, WhatIf};
use crate::{
    ClusterState, HASH_LABEL, HashMap, Labels, Name, Node, Pod, Workload, objects::Spread,
    state::Topology,
};

/// One `DoNotSchedule` constraint of one pod.
#[derive(Clone, Copy)]
pub struct HardSpread<'a> {
    cluster: &'a ClusterState,
    what_if: &'a WhatIf,
    pod: &'a Pod,
    constraint: &'a Spread,
    topology: Option<&'a Topology>,
    /// Whether every node takes part, so that none needs to be looked at.
    includes_every_node: bool,
}

impl<'a> HardSpread<'a> {
    pub fn all_of(cluster: &'a ClusterState, pod: &'a Pod) -> impl Iterator<Item = Self> {
        let constraints = pod.placement.hard_spreads();
        constraints.map(move |constraint| Self {
            cluster,
            what_if: &AS_IT_IS,
            pod,
            constraint,
            topology: cluster.topology(&constraint.topology_key),
            includes_every_node: !honours_taints(constraint)
                && (ignores_affinity(constraint) || pod.placement.selects_every_node()),
        })
    }

    /// The pod's constraints that still count it once it is detached. A detached pod has no
    /// `pod-template-hash` label, so a constraint that selects on that label does not.
    pub fn counting_when_detached(
        cluster: &'a ClusterState,
        pod: &'a Pod,
    ) -> impl Iterator<Item = Self> {
        Self::all_of(cluster, pod)
            .filter(|spread| spread.selects(&pod.labels) && !spread.selects_on_hash())
    }

    pub(super) fn under(self, what_if: &'a WhatIf) -> Self {
        Self { what_if, ..self }
    }

    /// Whether a cordoned node still counts as a domain that pods are to be spread over.
    pub fn counts_cordoned_nodes(&self) -> bool {
        !honours_taints(self.constraint)
    }

    fn selects_on_hash(&self) -> bool {
        let Spread {
            label_selector,
            match_label_keys,
            ..
        } = self.constraint;
        match_label_keys.iter().any(|key| key == HASH_LABEL)
            || label_selector
                .iter()
                .any(|selector| selector.depends_on(HASH_LABEL, &self.pod.labels))
    }

    fn selects(&self, labels: &Labels) -> bool {
        let Spread {
            label_selector,
            match_label_keys,
            ..
        } = self.constraint;
        let has_same_value = |key| {
            let own = self.pod.labels.get(key);
            own.is_none() || own == labels.get(key)
        };
        label_selector
            .iter()
            .any(|selector| selector.matches(labels))
            && match_label_keys.iter().all(has_same_value)
    }

    /// The pods that it spreads, in no order. Like the scheduler, it leaves out terminating pods.
    pub fn pods(self) -> impl Iterator<Item = &'a Arc<Pod>> {
        let namespace = &self.pod.key.namespace;
        let selected = self
            .cluster
            .pods_with_labels(namespace, move |labels| self.selects(labels));
        selected.filter(|pod| pod.is_live())
    }

    /// Whether the node takes part in the spread. A cordoned node still does, unless the
    /// constraint honours taints.
    fn includes(&self, node: &Node) -> bool {
        let placement = &self.pod.placement;
        (ignores_affinity(self.constraint) || placement.selects(node))
            && (!honours_taints(self.constraint)
                || (!self.what_if.is_cordoned(node) && placement.tolerates_taints(node)))
    }

    fn includes_node_named(&self, name: &Name) -> bool {
        self.includes_every_node
            || self
                .cluster
                .node(name)
                .is_some_and(|node| self.includes(node))
    }

    fn domain_of_pod(&self, pod: &Pod) -> Option<&'a Name> {
        self.domain_of(pod.node.as_ref()?)
    }

    fn domain_of(&self, node: &Name) -> Option<&'a Name> {
        let domain = self.topology?.domain_by_node.get(node)?;
        self.includes_node_named(node).then_some(domain)
    }

    /// The domains that have a node that takes part, in no order.
    fn eligible_domains(self) -> impl Iterator<Item = &'a Name> {
        let domains = self
            .topology
            .into_iter()
            .flat_map(|it| it.nodes_by_domain.keys());
        domains.filter(move |domain| self.is_eligible(domain))
    }

    fn is_eligible(&self, domain: &Name) -> bool {
        let nodes = self.topology.and_then(|it| it.nodes_by_domain.get(domain));
        nodes
            .into_iter()
            .flatten()
            .any(|node| self.includes_node_named(node))
    }

    pub(super) fn count_pods(self) -> DomainCounts<'a> {
        let mut occupied = HashMap::default();
        let staying = self.pods().filter(|pod| !self.what_if.is_evicted(pod));
        let replacements = self.what_if.replacements().filter(|(pod, _)| {
            pod.key.namespace == self.pod.key.namespace && self.selects(&pod.labels)
        });
        let nodes = staying
            .filter_map(|pod| pod.node.as_ref())
            .chain(replacements.map(|(_, node)| node));
        for domain in nodes.filter_map(|node| self.domain_of(node)) {
            *occupied.entry(domain).or_default() += 1;
        }
        // A spread over hosts has thousands of domains, so these searches stop as soon as they can.
        let has_empty_domain = self.eligible_domains().any(|it| !occupied.contains_key(it));
        let min_domains = self.constraint.min_domains;
        let has_too_few_domains = self.eligible_domains().take(min_domains).count() < min_domains;

        let least = if has_empty_domain || has_too_few_domains {
            0
        } else {
            occupied.values().min().copied().unwrap_or(0)
        };
        DomainCounts {
            spread: self,
            occupied,
            least,
        }
    }

    /// Whether one more such pod keeps within `maxSkew`, in a domain that has `count` of them.
    fn has_room(&self, count: usize, least: usize) -> bool {
        let own = usize::from(self.selects(&self.pod.labels));
        count + own - least <= self.constraint.max_skew
    }

    /// Whether every domain that the pod may go to has only nodes that are cordoned or down.
    pub fn awaits_a_cordoned_node(self) -> bool {
        let counts = self.count_pods();
        let mut usable = self
            .cluster
            .nodes()
            .filter(|node| node.ready && !node.cordoned);
        !usable.any(|node| self.includes(node) && counts.allows(&Name::from(&node.name)))
    }

    /// Whether pods are still to be created or scheduled, so that nobody can tell where a
    /// replacement would go.
    pub fn is_unsettled(self, app: &Workload) -> bool {
        if self.cluster.split_pods_of(app).attached() < app.replicas as usize {
            return true;
        }
        // Pods that the scheduler has given up on must not keep an app's last pod from being surged.
        let is_last = self
            .cluster
            .pods_of(app)
            .all(|other| other.uid == self.pod.uid || !other.is_serving());
        let unready = self.cluster.unready_pods_in(&self.pod.key.namespace);
        let mut unscheduled =
            unready.filter(|other| other.node.is_none() && self.selects(&other.labels));
        unscheduled.any(|other| !(is_last && other.is_unschedulable()))
    }

    /// The scheduler counts a detached pod. So it may put the replacement where it would not after
    /// a plain eviction, and nothing moves the replacement back once the old pod has gone.
    pub fn could_be_broken_by_surge(self) -> bool {
        let counts = self.count_pods();
        let Some(own_domain) = self.domain_of_pod(self.pod) else {
            return false;
        };
        let Some(own_count) = counts.occupied.get(own_domain) else {
            return false;
        };
        let least_without_it = counts.least.min(own_count - 1);
        counts.occupied.iter().any(|(domain, count)| {
            *domain != own_domain
                && self.has_room(*count, counts.least)
                && !self.has_room(*count, least_without_it)
        })
    }
}

fn ignores_affinity(constraint: &Spread) -> bool {
    constraint.node_affinity_policy == "Ignore"
}

fn honours_taints(constraint: &Spread) -> bool {
    constraint.node_taints_policy == "Honor"
}

/// How the pods of one constraint are spread now.
pub(super) struct DomainCounts<'a> {
    spread: HardSpread<'a>,
    /// How many pods each domain has, for the domains that have any.
    occupied: HashMap<&'a Name, usize>,
    /// The count from which skew is measured, which Kubernetes calls the global minimum.
    least: usize,
}

impl DomainCounts<'_> {
    /// Whether the node's domain could take one more such pod.
    pub(super) fn allows(&self, node: &Name) -> bool {
        let spread = &self.spread;
        let Some(domain) = spread.topology.and_then(|it| it.domain_by_node.get(node)) else {
            return false;
        };
        match self.occupied.get(domain) {
            Some(count) => spread.has_room(*count, self.least),
            None => spread.is_eligible(domain) && spread.has_room(0, 0),
        }
    }
}
