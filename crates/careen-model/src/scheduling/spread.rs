//! Hard topology spread constraints as the scheduler applies them, and what a surge would do to one.

use std::sync::Arc;

use crate::{ClusterState, HASH_LABEL, HashMap, Labels, Node, Pod, Workload, objects::Spread};

/// One `DoNotSchedule` constraint of one pod.
#[derive(Clone, Copy)]
pub struct HardSpread<'a> {
    cluster: &'a ClusterState,
    pod: &'a Pod,
    constraint: &'a Spread,
}

impl<'a> HardSpread<'a> {
    pub fn all_of(cluster: &'a ClusterState, pod: &'a Pod) -> impl Iterator<Item = Self> {
        let constraints = pod.placement.hard_spreads();
        constraints.map(move |constraint| Self {
            cluster,
            pod,
            constraint,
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
        let ignores_affinity = self.constraint.node_affinity_policy == "Ignore";
        let honours_taints = self.constraint.node_taints_policy == "Honor";
        (ignores_affinity || placement.selects(node))
            && (!honours_taints || (!node.cordoned && placement.tolerates_taints(node)))
    }

    fn domain_of(&self, node: &'a Node) -> Option<&'a String> {
        if !self.includes(node) {
            return None;
        }
        node.labels.get(&self.constraint.topology_key)
    }

    fn domain_of_pod(&self, pod: &Pod) -> Option<&'a String> {
        self.domain_of(self.cluster.node_of(pod)?)
    }

    fn is_eligible(&self, domain: &str) -> bool {
        let mut nodes = self
            .cluster
            .nodes_with_label(&self.constraint.topology_key, domain);
        nodes.any(|node| self.includes(node))
    }

    pub(super) fn count_pods(self) -> DomainCounts<'a> {
        let mut occupied = HashMap::default();
        for domain in self.pods().filter_map(|pod| self.domain_of_pod(pod)) {
            *occupied.entry(domain).or_default() += 1;
        }
        // A spread over hosts has thousands of domains, so these searches stop as soon as they can.
        let domains = || {
            self.cluster
                .node_label_values(&self.constraint.topology_key)
        };
        let has_empty_domain =
            domains().any(|it| !occupied.contains_key(it) && self.is_eligible(it));
        let min_domains = self.constraint.min_domains;
        let eligible = domains().filter(|domain| self.is_eligible(domain));
        let has_too_few_domains = eligible.take(min_domains).count() < min_domains;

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
        !usable.any(|node| self.includes(node) && counts.allows(node))
    }

    /// Whether pods are still to be created or scheduled, so that nobody can tell where a
    /// replacement would go.
    pub fn is_unsettled(self, app: &Workload) -> bool {
        let pods_of_app = || self.cluster.pods_of(app);
        let attached = pods_of_app().filter(|pod| pod.is_live() && !pod.is_detached());
        if attached.count() < app.replicas as usize {
            return true;
        }
        // Pods that the scheduler has given up on must not keep an app's last pod from being surged.
        let is_last = pods_of_app().all(|other| other.uid == self.pod.uid || !other.is_serving());
        let mut unscheduled = self.pods().filter(|other| other.node.is_none());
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

/// How the pods of one constraint are spread now.
pub(super) struct DomainCounts<'a> {
    spread: HardSpread<'a>,
    /// How many pods each domain has, for the domains that have any.
    occupied: HashMap<&'a String, usize>,
    /// The count from which skew is measured, which Kubernetes calls the global minimum.
    least: usize,
}

impl DomainCounts<'_> {
    /// Whether the node's domain could take one more such pod.
    pub(super) fn allows(&self, node: &Node) -> bool {
        let spread = &self.spread;
        let Some(domain) = node.labels.get(&spread.constraint.topology_key) else {
            return false;
        };
        match self.occupied.get(domain) {
            Some(count) => spread.has_room(*count, self.least),
            None => spread.is_eligible(domain) && spread.has_room(0, 0),
        }
    }
}
