//! Chooses a node for a pod by the scheduler's hard rules, and roughly by its preferences.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use super::{
    affinity::{AntiAffinities, Domains, term_matches},
    misfit::Misfit,
    spread::{DomainCounts, HardSpread},
};
use crate::{
    ClusterState, HashMap, Name, Node, NodeSelector, Pod, Taint, Uid,
    objects::{PodTerm, Resources, ZONE_LABEL},
};

/// In a larger cluster the real scheduler also stops once it has found enough nodes, though it
/// takes more of them.
const SMALL_CLUSTER: usize = 100;
const ENOUGH_NODES: usize = 8;

static CPU: LazyLock<Name> = LazyLock::new(|| "cpu".into());
static PODS: LazyLock<Name> = LazyLock::new(|| "pods".into());

/// The scheduler's own view of what is placed where. [`Self::account`] keeps it current.
#[derive(Default)]
pub struct Scheduler {
    loads: HashMap<String, Load>,
    anti_affinities: AntiAffinities,
    /// The node at which the next search of a large cluster begins.
    next_node: String,
}

/// What the pods on one node amount to.
struct Load {
    requested: Resources,
    /// The controller of each live pod.
    controllers: Vec<Uid>,
}

impl Load {
    const NONE: Self = Self {
        requested: Resources::NONE,
        controllers: Vec::new(),
    };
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
        if let (Some(old), Some(new)) = (old, new)
            && occupied_node(old) == occupied_node(new)
            && old.placement == new.placement
            && controller_if_live(old) == controller_if_live(new)
        {
            return;
        }
        if let Some(pod) = old {
            self.remove(pod);
        }
        if let Some(pod) = new {
            self.add(pod);
        }
    }

    fn add(&mut self, pod: &Arc<Pod>) {
        let Some(node) = occupied_node(pod) else {
            return;
        };
        let load = self.loads.entry(node.to_string()).or_insert(Load::NONE);
        load.requested
            .merge(&pod.placement.requests, u64::saturating_add);
        load.controllers.extend(controller_if_live(pod).cloned());
        self.anti_affinities.insert(pod);
    }

    fn remove(&mut self, pod: &Pod) {
        let Some(load) = occupied_node(pod).and_then(|node| self.loads.get_mut(node.as_str()))
        else {
            return;
        };
        load.requested
            .merge(&pod.placement.requests, u64::saturating_sub);
        if let Some(controller) = controller_if_live(pod)
            && let Some(position) = load.controllers.iter().position(|it| it == controller)
        {
            load.controllers.swap_remove(position);
        }
        self.anti_affinities.remove(pod);
    }

    /// The best node for the pod. If none fits, how many nodes each rule excludes.
    pub fn choose(
        &mut self,
        cluster: &ClusterState,
        pod: &Pod,
    ) -> Result<Name, BTreeMap<Misfit, usize>> {
        static NO_LOAD: Load = Load::NONE;
        let filter = Filter::new(cluster, pod, &self.anti_affinities);
        let is_large = cluster.nodes().len() > SMALL_CLUSTER;
        let mut misfits = BTreeMap::new();
        let mut fitting = Vec::with_capacity(ENOUGH_NODES);
        for node in cluster.nodes_from(&std::mem::take(&mut self.next_node)) {
            if is_large && fitting.len() == ENOUGH_NODES {
                self.next_node.clone_from(&node.name);
                break;
            }
            let load = self.loads.get(&node.name).unwrap_or(&NO_LOAD);
            match filter.misfit(node, &load.requested) {
                Some(misfit) => *misfits.entry(misfit).or_default() += 1,
                None => fitting.push((&**node, load)),
            }
        }
        best(cluster, pod, fitting).ok_or(misfits)
    }
}

/// Prefers a node without a soft taint, then one with few of the pod's siblings on it and in its
/// zone, and then one with spare CPU.
fn best(cluster: &ClusterState, pod: &Pod, nodes: Vec<(&Node, &Load)>) -> Option<Name> {
    let controller = pod.original_controller().map(|owner| &owner.uid);
    // Among the few nodes that are weighed in a large cluster, zones would decide little.
    let mut siblings_by_zone = BTreeMap::<_, usize>::new();
    if cluster.nodes().len() <= SMALL_CLUSTER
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

    let best = nodes.into_iter().min_by_key(|(node, load)| {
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
    best.map(|(node, _)| Name::from(&node.name))
}

fn controller_if_live(pod: &Pod) -> Option<&Uid> {
    if !pod.is_live() {
        return None;
    }
    Some(&pod.original_controller()?.uid)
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
            .iter()
            .all(|(resource, request)| {
                let total = used.get(resource).saturating_add(request);
                request == 0 || total <= node.allocatable.get(resource)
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
