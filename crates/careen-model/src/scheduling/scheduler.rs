//! Chooses a node for a pod by the scheduler's hard rules, and roughly by its preferences.

use std::{collections::BTreeMap, sync::LazyLock};

use super::{
    filter::Filter,
    misfit::{Misfit, Shortfall},
    what_if::{AS_IT_IS, WhatIf},
};
use crate::{ClusterState, Name, Node, Pod, objects::ZONE_LABEL, state::Candidate};

/// In a larger cluster the real scheduler also stops once it has found enough nodes, though it
/// takes more of them.
const SMALL_CLUSTER: usize = 100;
const ENOUGH_NODES: usize = 8;

static CPU: LazyLock<Name> = LazyLock::new(|| "cpu".into());
static PODS: LazyLock<Name> = LazyLock::new(|| "pods".into());

/// How many nodes each rule excludes.
pub type Misfits = BTreeMap<Misfit, usize>;

#[derive(Default)]
pub struct Scheduler {
    /// The node at which the next search of a large cluster begins.
    next_node: Name,
}

impl Scheduler {
    /// The best node for the pod in the cluster as it is.
    pub fn choose(&mut self, cluster: &ClusterState, pod: &Pod) -> Result<Name, Misfits> {
        let enough = if cluster.nodes().len() > SMALL_CLUSTER {
            ENOUGH_NODES
        } else {
            usize::MAX
        };
        let fitting = self.search(cluster, &AS_IT_IS, pod, enough)?;
        Ok(best(cluster, pod, fitting))
    }

    /// The next node that would take the pod. Pods go round the nodes, as they roughly do in earnest.
    pub fn next_fit(
        &mut self,
        cluster: &ClusterState,
        what_if: &WhatIf,
        pod: &Pod,
    ) -> Result<Name, Misfits> {
        let fitting = self.search(cluster, what_if, pod, 1)?;
        Ok(best(cluster, pod, fitting))
    }

    /// The first node that would take the pod. This packs pods tightly.
    pub fn first_fit(cluster: &ClusterState, what_if: &WhatIf, pod: &Pod) -> Result<Name, Misfits> {
        Self::default().next_fit(cluster, what_if, pod)
    }

    /// The node that is nearest to having room for the pod, and what it lacks.
    pub fn smallest_shortfall(
        cluster: &ClusterState,
        what_if: &WhatIf,
        pod: &Pod,
    ) -> Option<Shortfall> {
        Filter::new(cluster, what_if, pod).smallest_shortfall()
    }

    /// A scheduler whose first search begins at this node.
    pub fn starting_at(node: &str) -> Self {
        Self {
            next_node: node.into(),
        }
    }

    /// Returns at least one node.
    fn search<'c>(
        &mut self,
        cluster: &'c ClusterState,
        what_if: &WhatIf,
        pod: &Pod,
        enough: usize,
    ) -> Result<Vec<Candidate<'c>>, Misfits> {
        let filter = Filter::new(cluster, what_if, pod);
        let mut misfits = Misfits::new();
        let mut fitting = Vec::with_capacity(enough.min(ENOUGH_NODES));
        for candidate in cluster.candidates_from(std::mem::take(&mut self.next_node)) {
            if fitting.len() == enough {
                self.next_node = candidate.name.clone();
                break;
            }
            match filter.misfit(candidate) {
                Some(misfit) => *misfits.entry(misfit).or_default() += 1,
                None => fitting.push(candidate),
            }
        }
        if fitting.is_empty() {
            return Err(misfits);
        }
        Ok(fitting)
    }
}

/// Prefers a node without a soft taint, then one with few of the pod's siblings on it and in its
/// zone, and then one with spare CPU.
fn best(cluster: &ClusterState, pod: &Pod, nodes: Vec<Candidate>) -> Name {
    let controller = pod.original_controller().map(|owner| &owner.uid);
    // Among the few nodes that are weighed in a large cluster, zones would decide little.
    let mut siblings_by_zone = BTreeMap::<_, usize>::new();
    if nodes.len() > 1
        && cluster.nodes().len() <= SMALL_CLUSTER
        && let Some(controller) = controller
    {
        let siblings = cluster
            .pods_of_controller(controller)
            .filter(|it| it.is_live());
        for node in siblings.filter_map(|sibling| cluster.node_of(sibling)) {
            *siblings_by_zone
                .entry(node.labels.get(ZONE_LABEL))
                .or_default() += 1;
        }
    }
    let siblings_in_zone = |node: &Node| {
        if siblings_by_zone.is_empty() {
            return 0;
        }
        siblings_by_zone
            .get(&node.labels.get(ZONE_LABEL))
            .copied()
            .unwrap_or(0)
    };

    let best = nodes
        .into_iter()
        .min_by_key(|Candidate { node, load, .. }| {
            let mut soft_taints = node
                .taints
                .iter()
                .filter(|it| it.effect == "PreferNoSchedule");
            let is_avoided = soft_taints.any(|taint| !pod.placement.tolerates(taint));
            let siblings = load.controllers.iter().filter(|it| Some(*it) == controller);
            let crowding = 2 * siblings.count() + siblings_in_zone(node);
            let cpu_share =
                load.requested.get(&CPU).saturating_mul(1000) / node.allocatable.get(&CPU).max(1);
            (is_avoided, crowding, cpu_share, load.requested.get(&PODS))
        });
    best.map(|it| it.name.clone()).unwrap_or_default()
}
