//! Hard topology spread constraints, as the scheduler applies them, and what a surge would do to one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    Fleet, Node, Pod, Workload,
    fleet::{HASH_LABEL, in_namespace, placement::Spread},
};

/// One `DoNotSchedule` constraint of one pod.
pub(crate) struct HardSpread<'a> {
    fleet: &'a Fleet,
    pod: &'a Pod,
    constraint: &'a Spread,
}

impl<'a> HardSpread<'a> {
    pub(crate) fn all_of(fleet: &'a Fleet, pod: &'a Pod) -> impl Iterator<Item = Self> {
        pod.placement.hard_spreads().map(move |constraint| Self {
            fleet,
            pod,
            constraint,
        })
    }

    /// Those that still count the pod once it is detached. One that selects on the hash label does not.
    pub(crate) fn counting_when_detached(
        fleet: &'a Fleet,
        pod: &'a Pod,
    ) -> impl Iterator<Item = Self> {
        Self::all_of(fleet, pod).filter(|spread| {
            let Spread {
                label_selector,
                match_label_keys,
                ..
            } = spread.constraint;
            spread.selects(spread.pod)
                && !match_label_keys.iter().any(|key| key == HASH_LABEL)
                && !label_selector
                    .iter()
                    .any(|selector| selector.depends_on(HASH_LABEL, &spread.pod.labels))
        })
    }

    pub(crate) fn topology_key(&self) -> &'a String {
        &self.constraint.topology_key
    }

    /// The pods that it spreads. As for the scheduler, those that are being deleted are not among them.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        in_namespace(&self.fleet.pods, &self.pod.key.namespace)
            .filter(|other| other.is_live() && self.selects(other))
    }

    fn selects(&self, other: &Pod) -> bool {
        let has_same_value = |key| {
            self.pod
                .labels
                .get(key)
                .is_none_or(|own| other.labels.get(key) == Some(own))
        };
        self.constraint
            .label_selector
            .iter()
            .any(|selector| selector.matches(&other.labels))
            && self.constraint.match_label_keys.iter().all(has_same_value)
    }

    /// A cordoned node's domain still counts, unless the constraint honours taints.
    fn domain_of(&self, node: &'a Node) -> Option<&'a String> {
        let placement = &self.pod.placement;
        let counts = (self.constraint.node_affinity_policy == "Ignore" || placement.selects(node))
            && (self.constraint.node_taints_policy != "Honor"
                || (!node.cordoned && placement.tolerates_taints(node)));
        node.labels.get(self.topology_key()).filter(|_| counts)
    }

    fn domain_of_pod(&self, pod: &Pod) -> Option<&'a String> {
        self.domain_of(self.fleet.node(pod.node.as_ref()?)?)
    }

    fn pods_by_domain(&self) -> BTreeMap<&'a String, usize> {
        let domains = self.fleet.nodes().filter_map(|node| self.domain_of(node));
        let mut counts = BTreeMap::from_iter(domains.map(|domain| (domain, 0)));
        for domain in self.pods().filter_map(|other| self.domain_of_pod(other)) {
            *counts.entry(domain).or_default() += 1;
        }
        counts
    }

    /// The domains that could take one more such pod within `maxSkew`.
    pub(crate) fn allowed_domains(&self) -> BTreeSet<&'a String> {
        self.allowed_with(&self.pods_by_domain())
    }

    fn allowed_with(&self, counts: &BTreeMap<&'a String, usize>) -> BTreeSet<&'a String> {
        let has_enough_domains = counts.len() >= self.constraint.min_domains;
        let least = counts
            .values()
            .min()
            .filter(|_| has_enough_domains)
            .copied()
            .unwrap_or(0);
        let fits = |count: usize| {
            count + usize::from(self.selects(self.pod)) - least <= self.constraint.max_skew
        };
        counts
            .iter()
            .filter(|(_, count)| fits(**count))
            .map(|(domain, _)| *domain)
            .collect()
    }

    /// Whether every domain that the pod may go to has only nodes that are cordoned or down.
    pub(crate) fn awaits_a_cordoned_node(&self) -> bool {
        let allowed = self.allowed_domains();
        let mut open = self
            .fleet
            .nodes()
            .filter(|node| node.ready && !node.cordoned);
        !open.any(|node| {
            self.domain_of(node)
                .is_some_and(|domain| allowed.contains(domain))
        })
    }

    /// Whether pods are still to be created or scheduled, so that nobody can tell where a replacement would go.
    pub(crate) fn is_unsettled(&self, app: &Workload) -> bool {
        let attached = self
            .fleet
            .pods_of(app)
            .filter(|pod| pod.is_live() && !pod.is_detached());
        // Those that the scheduler has given up on must not keep an app's last pod from being surged.
        let is_last = self
            .fleet
            .pods_of(app)
            .all(|other| other.uid == self.pod.uid || !other.is_serving());
        attached.count() < app.replicas as usize
            || self
                .pods()
                .any(|other| other.node.is_none() && !(is_last && other.is_unschedulable()))
    }

    /// The scheduler counts a detached pod. So it may put the replacement where it would not after a plain
    /// eviction, and nothing moves it back once the old pod has gone.
    pub(crate) fn could_be_broken_by_surge(&self) -> bool {
        let with_the_pod = self.pods_by_domain();
        let mut without_it = with_the_pod.clone();
        if let Some(count) = self
            .domain_of_pod(self.pod)
            .and_then(|domain| without_it.get_mut(domain))
        {
            *count = count.saturating_sub(1);
        }
        !self
            .allowed_with(&with_the_pod)
            .is_subset(&self.allowed_with(&without_it))
    }
}
