//! Chooses a node for a pod by the scheduler's hard rules, and roughly by its preferences.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    affinity::{AntiAffinities, Domains, term_matches},
    misfit::Misfit,
    spread::{DomainCounts, HardSpread},
};
use crate::{
    ClusterState, HashMap, Name, Node, NodeSelector, Pod, Taint,
    objects::{PodTerm, Resources, ZONE_LABEL},
};

/// In a larger cluster the real scheduler also stops once it has found enough nodes, though it
/// takes more of them.
const SMALL_CLUSTER: usize = 100;
const ENOUGH_NODES: usize = 8;

/// The scheduler's own view of what is placed where. [`Self::account`] keeps it current.
#[derive(Default)]
pub struct Scheduler {
    /// What the pods on each node request.
    used: HashMap<String, Resources>,
    anti_affinities: AntiAffinities,
    /// The node at which the next search of a large cluster begins.
    next_node: String,
}

impl Scheduler {
    pub fn of(cluster: &ClusterState) -> Self {
        let mut scheduler = Self::default();
        for pod in cluster.pods() {
            scheduler.account(None, Some(pod));
        }
        scheduler
    }

    /// Follows the change of one pod from `old` to `new`.
    pub fn account(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let old = old.and_then(|pod| Some((pod, occupied_node(pod)?)));
        let new = new.and_then(|pod| Some((pod, occupied_node(pod)?)));
        if let (Some((old, old_node)), Some((new, new_node))) = (old, new)
            && old_node == new_node
            && old.placement == new.placement
        {
            return;
        }
        if let Some((pod, node)) = old {
            let used = self.used.entry(node.to_string()).or_default();
            used.merge(&pod.placement.requests, u64::saturating_sub);
            self.anti_affinities.remove(pod);
        }
        if let Some((pod, node)) = new {
            let used = self.used.entry(node.to_string()).or_default();
            used.merge(&pod.placement.requests, u64::saturating_add);
            self.anti_affinities.insert(pod);
        }
    }

    /// The best node for the pod. If none fits, how many nodes each rule excludes.
    pub fn choose(
        &mut self,
        cluster: &ClusterState,
        pod: &Pod,
    ) -> Result<Name, BTreeMap<Misfit, usize>> {
        let filter = Filter::new(cluster, pod, &self.anti_affinities);
        let is_large = cluster.nodes().len() > SMALL_CLUSTER;
        let mut misfits = BTreeMap::new();
        let mut fitting = Vec::new();
        for node in cluster.nodes_from(&std::mem::take(&mut self.next_node)) {
            if is_large && fitting.len() == ENOUGH_NODES {
                self.next_node.clone_from(&node.name);
                break;
            }
            match filter.misfit(node, self.used_on(node)) {
                Some(misfit) => *misfits.entry(misfit).or_default() += 1,
                None => fitting.push(&**node),
            }
        }
        self.best(cluster, pod, fitting).ok_or(misfits)
    }

    /// Prefers a node without a soft taint, then one with few of the pod's siblings on it and in
    /// its zone, and then one with spare CPU.
    fn best(&self, cluster: &ClusterState, pod: &Pod, nodes: Vec<&Node>) -> Option<Name> {
        let controller = pod.original_controller().into_iter();
        let siblings = controller.flat_map(|owner| cluster.pods_of_controller(&owner.uid));
        let live_siblings = siblings.filter(|sibling| sibling.is_live());
        let sibling_nodes: Vec<&Name> = live_siblings.filter_map(|it| it.node.as_ref()).collect();

        // Among the few nodes that are weighed in a large cluster, zones would decide little.
        let mut siblings_by_zone = BTreeMap::<_, usize>::new();
        if cluster.nodes().len() <= SMALL_CLUSTER {
            for node in sibling_nodes.iter().filter_map(|name| cluster.node(name)) {
                *siblings_by_zone
                    .entry(node.labels.get(ZONE_LABEL))
                    .or_default() += 1;
            }
        }

        let best = nodes.into_iter().min_by_key(|node| {
            let mut soft_taints = node
                .taints
                .iter()
                .filter(|it| it.effect == "PreferNoSchedule");
            let is_avoided = soft_taints.any(|taint| !pod.placement.tolerates(taint));
            let name = Name::from(&node.name);
            let on_node = sibling_nodes.iter().filter(|it| ***it == name).count();
            let in_zone = siblings_by_zone
                .get(&node.labels.get(ZONE_LABEL))
                .unwrap_or(&0);
            let used = self.used_on(node);
            let load = used.get("cpu").saturating_mul(1000) / node.allocatable.get("cpu").max(1);
            (is_avoided, 2 * on_node + in_zone, load, used.get("pods"))
        });
        best.map(|node| Name::from(&node.name))
    }

    fn used_on(&self, node: &Node) -> &Resources {
        static NOTHING: Resources = Resources(BTreeMap::new());
        self.used.get(&node.name).unwrap_or(&NOTHING)
    }
}

/// The node on which the pod takes up room. A finished pod takes up none.
fn occupied_node(pod: &Pod) -> Option<&Name> {
    if pod.is_finished() {
        return None;
    }
    pod.node.as_ref()
}

/// The hard rules for one pod, with what they need worked out once for all nodes.
struct Filter<'a> {
    cluster: &'a ClusterState,
    pod: &'a Pod,
    volumes: Vec<&'a NodeSelector>,
    affinities: Vec<(&'a PodTerm, Domains<'a>)>,
    ruled_out: Domains<'a>,
    spreads: Vec<DomainCounts<'a>>,
}

impl<'a> Filter<'a> {
    fn new(cluster: &'a ClusterState, pod: &'a Pod, anti_affinities: &AntiAffinities) -> Self {
        let terms = pod.placement.affinity.pod_affinity.required.iter();
        Self {
            cluster,
            pod,
            volumes: cluster.volume_topologies(pod).collect(),
            affinities: terms
                .map(|term| (term, Domains::matching(cluster, pod, term)))
                .collect(),
            ruled_out: anti_affinities.ruled_out_for(cluster, pod),
            spreads: HardSpread::all_of(cluster, pod)
                .map(HardSpread::count_pods)
                .collect(),
        }
    }

    fn misfit(&self, node: &Node, used: &Resources) -> Option<Misfit> {
        let placement = &self.pod.placement;
        if !node.ready || (node.cordoned && !placement.tolerates(&Taint::cordon())) {
            Some(Misfit::Cordoned)
        } else if !placement.selects(node) {
            Some(Misfit::NodeSelector)
        } else if !placement.tolerates_taints(node) {
            Some(Misfit::Taint)
        } else if !self.volumes.iter().all(|topology| topology.matches(node)) {
            Some(Misfit::VolumeTopology)
        } else if self.is_host_port_taken(node) {
            Some(Misfit::HostPort)
        } else if !self.has_room(node, used) {
            Some(Misfit::Requests)
        } else if !self.meets_affinities(node) {
            Some(Misfit::Affinity)
        } else if self.ruled_out.contain(node) {
            Some(Misfit::AntiAffinity)
        } else if !self.spreads.iter().all(|spread| spread.allows(node)) {
            Some(Misfit::Spread)
        } else {
            None
        }
    }

    fn is_host_port_taken(&self, node: &Node) -> bool {
        self.pod.placement.host_ports.iter().any(|port| {
            let mut others = self.cluster.pods_on(&node.name);
            others.any(|other| !other.is_finished() && other.placement.host_ports.contains(port))
        })
    }

    fn has_room(&self, node: &Node, used: &Resources) -> bool {
        self.pod
            .placement
            .requests
            .0
            .iter()
            .all(|(resource, request)| {
                let total = used.get(resource).saturating_add(request.0);
                request.0 == 0 || total <= node.allocatable.get(resource)
            })
    }

    fn meets_affinities(&self, node: &Node) -> bool {
        self.affinities.iter().all(|(term, domains)| {
            // The first of several pods that want to be near each other may go anywhere.
            let is_first = domains.is_empty() && term_matches(term, self.pod, self.pod);
            is_first || domains.contain(node)
        })
    }
}
