//! The scheduler's hard rules, and a rough likeness of its preferences.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde::Serialize;

use crate::{
    Fleet, HashMap, Key, Node, Pod, RollSpec,
    fleet::{Taint, in_namespace, placement::PodTerm},
    selector::Labels,
    spread::HardSpread,
    units::Quantity,
};

/// Beyond this the real scheduler also stops once it has found enough nodes, though it takes more of them.
const SMALL_CLUSTER: usize = 100;
const ENOUGH_NODES: usize = 8;

/// The first rule that keeps a pod off a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Misfit {
    Closed,
    NodeSelector,
    Taint,
    VolumeTopology,
    HostPort,
    Requests,
    Affinity,
    AntiAffinity,
    Spread,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "cordoned or down",
            Self::NodeSelector => "outside its node selector or affinity",
            Self::Taint => "with a taint that it does not tolerate",
            Self::VolumeTopology => "out of its volume's reach",
            Self::HostPort => "with its host port taken",
            Self::Requests => "too full for its requests",
            Self::Affinity => "away from the pods that it must be near",
            Self::AntiAffinity => "ruled out by anti-affinity",
            Self::Spread => "ruled out by topology spread",
        })
    }
}

impl Misfit {
    /// Such as "1 node cordoned or down, 2 too full for its requests".
    pub fn describe(counts: &BTreeMap<Self, usize>) -> String {
        let parts =
            counts
                .iter()
                .enumerate()
                .map(|(index, (misfit, count))| match (index, count) {
                    (0, 1) => format!("1 node {misfit}"),
                    (0, _) => format!("{count} nodes {misfit}"),
                    _ => format!("{count} {misfit}"),
                });
        parts.collect::<Vec<_>>().join(", ")
    }
}

#[derive(Default)]
pub(super) struct Scheduler {
    /// By node and resource, in thousandths.
    used: HashMap<String, BTreeMap<String, u64>>,
    /// Where the last search of a large cluster ended.
    cursor: RefCell<String>,
    /// The placed pods that have anti-affinity terms of their own.
    repelling: BTreeMap<Key, Arc<Pod>>,
    /// The same, for those with a term that reaches into other namespaces.
    repelling_afar: BTreeMap<Key, Arc<Pod>>,
}

/// A topology key and one of its values.
type Domain<'a> = (&'a String, &'a String);

impl Scheduler {
    pub(super) fn of(fleet: &Fleet) -> Self {
        let mut scheduler = Self::default();
        fleet
            .pods
            .values()
            .for_each(|pod| scheduler.account(None, Some(pod)));
        scheduler
    }

    pub(super) fn account(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        for (pod, is_added) in old
            .map(|pod| (pod, false))
            .into_iter()
            .chain(new.map(|pod| (pod, true)))
        {
            let Some(node) = pod.node.as_ref().filter(|_| !pod.is_finished()) else {
                continue;
            };
            let used = self.used.entry(node.clone()).or_default();
            for (resource, request) in &pod.placement.requests.0 {
                let used = used.entry(resource.clone()).or_default();
                *used = if is_added {
                    used.saturating_add(request.0)
                } else {
                    used.saturating_sub(request.0)
                };
            }
            let terms = &pod.placement.affinity.pod_anti_affinity.required;
            let reaches_afar = terms
                .iter()
                .any(|term| term.namespace_selector.is_some() || !term.namespaces.is_empty());
            let repelling = if reaches_afar {
                &mut self.repelling_afar
            } else {
                &mut self.repelling
            };
            repelling.remove(&pod.key);
            if is_added && !terms.is_empty() {
                repelling.insert(pod.key.clone(), Arc::clone(pod));
            }
        }
    }

    /// The best node, or how many nodes each rule excludes.
    pub(super) fn choose(
        &self,
        fleet: &Fleet,
        pod: &Pod,
    ) -> Result<String, BTreeMap<Misfit, usize>> {
        let placement = &pod.placement;
        let volumes: Vec<_> = fleet
            .volumes_of(pod)
            .filter_map(|name| fleet.volumes.get(name)?.topology.as_ref())
            .collect();
        let wanted: Vec<_> = placement
            .affinity
            .pod_affinity
            .required
            .iter()
            .map(|term| (term, domains(fleet, pod, term)))
            .collect();
        let shunned = self.shunned(fleet, pod);
        let spreads = HardSpread::all_of(fleet, pod)
            .map(|spread| (spread.topology_key(), spread.allowed_domains()));
        let spreads = Vec::from_iter(spreads);

        let misfit = |node: &Node| {
            let is_in = |(key, value): &Domain| node.labels.get(*key) == Some(value);
            let takes_port = |other: &Arc<Pod>| {
                !other.is_finished()
                    && other
                        .placement
                        .host_ports
                        .iter()
                        .any(|port| placement.host_ports.contains(port))
            };
            // The first of pods that want to be near each other may go anywhere.
            let is_near = |(term, domains): &(&PodTerm, BTreeSet<Domain>)| {
                domains.iter().any(is_in) || (domains.is_empty() && term_matches(term, pod, pod))
            };
            let has_room = |(resource, request): (&String, &Quantity)| {
                request.0 == 0
                    || self.used(node, resource).saturating_add(request.0)
                        <= node.allocatable.get(resource)
            };
            let rules: [(Misfit, &dyn Fn() -> bool); 9] = [
                (Misfit::Closed, &|| {
                    node.ready && (!node.cordoned || placement.tolerates(&Taint::cordon()))
                }),
                (Misfit::NodeSelector, &|| placement.selects(node)),
                (Misfit::Taint, &|| placement.tolerates_taints(node)),
                (Misfit::VolumeTopology, &|| {
                    volumes.iter().all(|topology| topology.matches(node))
                }),
                (Misfit::HostPort, &|| {
                    placement.host_ports.is_empty() || !fleet.pods_on(&node.name).any(takes_port)
                }),
                (Misfit::Requests, &|| {
                    placement.requests.0.iter().all(has_room)
                }),
                (Misfit::Affinity, &|| wanted.iter().all(is_near)),
                (Misfit::AntiAffinity, &|| !shunned.iter().any(is_in)),
                (Misfit::Spread, &|| {
                    spreads.iter().all(|(key, roomy)| {
                        node.labels.get(*key).is_some_and(|v| roomy.contains(v))
                    })
                }),
            ];
            rules
                .into_iter()
                .find(|(_, holds)| !holds())
                .map(|(misfit, _)| misfit)
        };

        let (mut misfits, mut fitting) = (BTreeMap::new(), Vec::new());
        let (enough, cursor) = (
            if fleet.nodes.len() > SMALL_CLUSTER {
                ENOUGH_NODES
            } else {
                usize::MAX
            },
            self.cursor.take(),
        );
        for (name, node) in fleet
            .nodes
            .range::<String, _>(&cursor..)
            .chain(fleet.nodes.range::<String, _>(..&cursor))
        {
            match misfit(node) {
                _ if fitting.len() == enough => {
                    self.cursor.replace(name.clone());
                    break;
                }
                Some(misfit) => *misfits.entry(misfit).or_default() += 1,
                None => fitting.push(node),
            }
        }
        self.best(fleet, pod, fitting).ok_or(misfits)
    }

    /// Prefers nodes without a soft taint, then few siblings on the node and in its zone, then spare CPU.
    fn best(&self, fleet: &Fleet, pod: &Pod, nodes: Vec<&Arc<Node>>) -> Option<String> {
        fn zone(node: &Node) -> Option<&String> {
            node.labels.get(RollSpec::ZONE_LABEL)
        }
        let (mut on_node, mut in_zone) =
            (BTreeMap::<&String, u64>::new(), BTreeMap::<_, u64>::new());
        let siblings = pod
            .home()
            .into_iter()
            .flat_map(|home| fleet.pods_at_home(&home.uid))
            .filter(|pod| pod.is_live());
        for node in siblings.filter_map(|sibling| sibling.node.as_ref()) {
            if nodes.iter().any(|candidate| candidate.name == *node) {
                *on_node.entry(node).or_default() += 1;
            }
            // Among the few nodes that are weighed in a large cluster, zones would decide little.
            if let Some(node) = (fleet.nodes.len() <= SMALL_CLUSTER)
                .then(|| fleet.node(node))
                .flatten()
            {
                *in_zone.entry(zone(node)).or_default() += 1;
            }
        }
        let best = nodes.into_iter().min_by_key(|node| {
            let is_shunned = node
                .taints
                .iter()
                .any(|t| t.effect == "PreferNoSchedule" && !pod.placement.tolerates(t));
            let crowding =
                2 * on_node.get(&node.name).unwrap_or(&0) + in_zone.get(&zone(node)).unwrap_or(&0);
            let load =
                self.used(node, "cpu").saturating_mul(1000) / node.allocatable.get("cpu").max(1);
            (is_shunned, crowding, load, self.used(node, "pods"))
        });
        best.map(|node| node.name.clone())
    }

    fn used(&self, node: &Node, resource: &str) -> u64 {
        self.used
            .get(&node.name)
            .and_then(|used| used.get(resource))
            .copied()
            .unwrap_or(0)
    }

    /// Anti-affinity works both ways: the pod's own terms, and those of the pods in place.
    fn shunned<'a>(&'a self, fleet: &'a Fleet, pod: &'a Pod) -> BTreeSet<Domain<'a>> {
        let own = pod
            .placement
            .affinity
            .pod_anti_affinity
            .required
            .iter()
            .flat_map(|term| domains(fleet, pod, term));
        let theirs = in_namespace(&self.repelling, &pod.key.namespace)
            .chain(self.repelling_afar.values())
            .flat_map(|other| {
                let terms = other.placement.affinity.pod_anti_affinity.required.iter();
                terms
                    .filter(|term| term_matches(term, other, pod))
                    .filter_map(|term| domain(fleet, other, &term.topology_key))
            });
        own.chain(theirs).collect()
    }
}

fn domain<'a>(fleet: &'a Fleet, pod: &Pod, key: &String) -> Option<Domain<'a>> {
    fleet.node(pod.node.as_ref()?)?.labels.get_key_value(key)
}

/// Where the pods are that one of `owner`'s terms matches.
fn domains<'a>(fleet: &'a Fleet, owner: &Pod, term: &PodTerm) -> BTreeSet<Domain<'a>> {
    let candidates: Vec<_> = match term.namespace_selector {
        Some(_) => fleet.pods.values().collect(),
        None => term
            .namespaces
            .iter()
            .chain([&owner.key.namespace])
            .flat_map(|it| in_namespace(&fleet.pods, it))
            .collect(),
    };
    let matching = candidates
        .into_iter()
        .filter(|pod| !pod.is_finished() && term_matches(term, owner, pod));
    matching
        .filter_map(|pod| domain(fleet, pod, &term.topology_key))
        .collect()
}

fn term_matches(term: &PodTerm, owner: &Pod, pod: &Pod) -> bool {
    let namespace = &pod.key.namespace;
    let is_in_scope = match &term.namespace_selector {
        _ if term.namespaces.contains(namespace) => true,
        // The fleet holds no namespaces, so only the label that every one has is known.
        Some(selector) => selector.matches(&Labels::from([(
            "kubernetes.io/metadata.name".into(),
            namespace.clone(),
        )])),
        None => term.namespaces.is_empty() && *namespace == owner.key.namespace,
    };
    is_in_scope
        && term
            .label_selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&pod.labels))
}
