//! The cluster's state, and the lookups of nodes, pods and what selects them.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    namespace::{Namespace, NetworkPolicies, SelectedBy, SelectorOnHash},
    nodes::{Nodes, Topology},
    occupancy::{Candidate, Occupancy},
    pod_list::{ByKey, PodIndex},
    storage::Storage,
};
use crate::{
    BatchJob, HashMap, HashSet, Key, Labels, Lease, Name, Node, Pdb, Pod, PodPhase, Role, Service,
    Uid, Webhooks, Workload,
};

/// The cluster as the watches show it. Objects enter it through [`Kind`](crate::Kind).
#[derive(Debug, Clone, Default)]
pub struct ClusterState {
    pub(super) nodes: Nodes,
    pub(super) namespaces: HashMap<Name, Namespace>,

    pub(super) pods: HashSet<ByKey>,
    pub(super) pods_by_node: PodIndex<Name>,
    pub(super) pods_by_controller: PodIndex<Uid>,
    pub(super) unsteady_pods_by_controller: PodIndex<Uid>,
    pub(super) primaries_by_node: PodIndex<Name>,
    /// How many pods of cluster-autoscaler or Karpenter there are.
    pub(super) node_autoscalers: usize,
    pub(super) occupancy: Occupancy,
    pub(super) surged_pods: BTreeMap<Key, Arc<Pod>>,
    pub(super) unready_pods: BTreeMap<Key, Arc<Pod>>,
    /// The pods that have begun or ceased to serve, if [`Self::follow_apps`] has asked for them.
    pub(super) serving_changes: Option<Vec<(Arc<Pod>, bool)>>,

    pub(super) workloads: HashMap<Uid, Arc<Workload>>,
    pub(super) replica_sets_by_deployment: HashMap<Uid, BTreeMap<Uid, Arc<Workload>>>,
    pub(super) failing_workloads: BTreeMap<Uid, Arc<Workload>>,
    pub(super) jobs: HashMap<Uid, Arc<BatchJob>>,

    pub(super) storage: Storage,
    /// Only the policies that mention `pod-template-hash` are kept, because no other matters.
    pub(super) network_policies: NetworkPolicies,
    pub(super) webhooks: BTreeMap<String, Arc<Webhooks>>,
    pub(super) leases: BTreeMap<String, Arc<Lease>>,
    /// How many changes have been stored.
    pub(super) revision: u64,

    /// DaemonSets that pods name as their controller, but that do not exist.
    pub missing_daemon_sets: BTreeSet<Key>,
    /// careen processes that are known to have died, so that nobody need wait for their Leases
    /// and surge records to expire.
    pub dead_holders: BTreeSet<String>,
}

impl ClusterState {
    /// In the order of their names.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Arc<Node>> {
        self.nodes.in_order.values()
    }

    /// All nodes in the order of their names, beginning at `name` and wrapping round.
    pub(crate) fn candidates_from(&self, name: Name) -> impl Iterator<Item = Candidate<'_>> {
        let nodes = &self.nodes.in_order;
        let rest = nodes.range(&name..);
        let first = nodes.iter().take_while(move |(other, _)| **other < name);
        rest.chain(first).map(|(name, node)| Candidate {
            name,
            node,
            load: self.occupancy.load_on(name),
        })
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.by_name.get(name)
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&Arc<Node>> {
        self.node(pod.node.as_ref()?)
    }

    /// The nodes that are down, cordoned or being removed, or that have a record of careen's.
    pub fn unusual_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.unusual.iter().filter_map(|name| self.node(name))
    }

    pub fn steered_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.steered.iter().filter_map(|name| self.node(name))
    }

    pub fn youngest_nodes_first(&self) -> impl Iterator<Item = &Arc<Node>> {
        let names = self.nodes.by_age.iter().rev();
        names.filter_map(|(_, name)| self.node(name))
    }

    /// `None` if no node has ever had this label.
    pub(crate) fn topology(&self, key: &str) -> Option<&Topology> {
        self.nodes.by_label.get(key)
    }

    /// A number that rises with every change.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The names of the nodes that have come, changed or gone after this [`Self::revision`].
    pub fn nodes_changed_since(&self, revision: u64) -> impl Iterator<Item = &String> {
        self.nodes
            .changes
            .range(revision + 1..)
            .map(|(_, name)| name)
    }

    /// A number that changes whenever something changes that bears on moving a pod of this
    /// namespace. Nodes do so only through topology spread constraints.
    pub fn revision_of(&self, namespace: &Name) -> u64 {
        match self.namespaces.get(namespace) {
            Some(it) if it.pods_with_hard_spread > 0 => it.revision.max(self.nodes.revision()),
            Some(it) => it.revision,
            None => self.revision,
        }
    }

    /// In no order.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().map(|it| &it.0)
    }

    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.pods.get(key).map(|it| &it.0)
    }

    /// The pod as it is now, unless it is gone or another pod has its name.
    pub fn current(&self, pod: &Pod) -> Option<&Arc<Pod>> {
        self.pod(&pod.key).filter(|found| found.uid == pod.uid)
    }

    /// In the order of their keys.
    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_by_node.get(&Name::from(node)).iter()
    }

    pub(crate) fn occupancy(&self) -> &Occupancy {
        &self.occupancy
    }

    pub fn has_database_primary_on(&self, node: &str) -> bool {
        !self.primaries_by_node.get(&Name::from(node)).is_empty()
    }

    /// Whether an autoscaler may be running that would add a node like this one for a pending pod.
    pub fn may_autoscale(&self, node: &Node) -> bool {
        self.node_autoscalers > 0 || node.is_in_a_scalable_pool()
    }

    /// This goes through every node and pod.
    pub(crate) fn has_karpenter(&self) -> bool {
        let mut autoscalers = self.pods().filter(|pod| pod.role == Role::NodeAutoscaler);
        self.nodes().any(|node| node.is_karpenters())
            || autoscalers.any(|pod| pod.labels.values().any(|value| value == "karpenter"))
    }

    /// In no order.
    pub(crate) fn namespace_names(&self) -> impl Iterator<Item = &Name> {
        self.namespaces.keys()
    }

    /// The pods of a namespace whose labels pass a test, in no order.
    pub fn pods_with_labels<'a, Test: Fn(&Labels) -> bool>(
        &'a self,
        namespace: &Name,
        test: Test,
    ) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a, Test> {
        let found = self.namespaces.get(namespace);
        found
            .map(|it| it.pods_with_labels(test))
            .into_iter()
            .flatten()
    }

    /// The pods that some careen process has claimed or detached, unless they are being deleted.
    pub fn surged_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.surged_pods.values()
    }

    /// The pods that are live but not ready.
    pub fn unready_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.unready_pods.values()
    }

    pub fn unready_pods_in<'a>(
        &'a self,
        namespace: &'a Name,
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        let from_here = self.unready_pods.range(Key::new(namespace, "")..);
        from_here
            .map(|(_, pod)| pod)
            .take_while(move |pod| pod.key.namespace == *namespace)
    }

    pub fn has_lost_its_daemon_set(&self, pod: &Pod) -> bool {
        pod.daemon_set()
            .is_some_and(|key| self.missing_daemon_sets.contains(&key))
    }

    /// The latest moment that any pod tells of. A saved cluster is planned as of then.
    pub fn last_change(&self) -> Timestamp {
        let deleted = |pod: &Pod| pod.deletion?.due.checked_sub(pod.grace_period).ok();
        let moments = self
            .pods()
            .flat_map(|pod| [Some(pod.created), pod.ready_since, deleted(pod)]);
        moments.flatten().max().unwrap_or_default()
    }

    /// In no order.
    pub fn pdbs(&self) -> impl Iterator<Item = &Arc<Pdb>> {
        self.namespaces.values().flat_map(|it| it.pdbs.values())
    }

    pub fn pdb(&self, key: &Key) -> Option<&Arc<Pdb>> {
        self.namespaces.get(&key.namespace)?.pdbs.get(&key.name)
    }

    pub fn pdbs_selecting(&self, pod: &Pod) -> Vec<&Arc<Pdb>> {
        let Some((namespace, selected_by)) = self.selected_by(pod) else {
            return Vec::new();
        };
        selected_by
            .pdbs
            .iter()
            .filter_map(|name| namespace.pdbs.get(name))
            .collect()
    }

    /// The PDBs that an eviction of this pod must pass. Only running pods are subject to any.
    pub fn pdbs_of(&self, pod: &Pod) -> Vec<&Arc<Pdb>> {
        if pod.phase != PodPhase::Running {
            return Vec::new();
        }
        self.pdbs_selecting(pod)
    }

    pub fn services_of(&self, pod: &Pod) -> Vec<&Arc<Service>> {
        let Some((namespace, selected_by)) = self.selected_by(pod) else {
            return Vec::new();
        };
        selected_by
            .services
            .iter()
            .filter_map(|name| namespace.services.get(name))
            .collect()
    }

    /// The pods that a Service selects, in no order. `None` if the Service does not exist, or if
    /// its endpoints are set by hand.
    pub fn pods_of_service<'a>(
        &'a self,
        key: &'a Key,
    ) -> Option<impl Iterator<Item = &'a Arc<Pod>>> {
        let namespace = self.namespaces.get(&key.namespace)?;
        namespace.services.get(&key.name)?.selector.as_ref()?;
        Some(namespace.pods_of_service(&key.name, &self.network_policies))
    }

    pub fn selector_on_hash(&self, pod: &Pod) -> Option<SelectorOnHash> {
        self.selected_by(pod)?.1.on_hash.clone()
    }

    fn selected_by(&self, pod: &Pod) -> Option<(&Namespace, Cow<'_, SelectedBy>)> {
        let namespace = self.namespaces.get(&pod.key.namespace)?;
        Some((
            namespace,
            namespace.selected_by(pod, &self.network_policies),
        ))
    }

    /// The Services of the admission webhooks that refuse requests while they have no backend.
    pub fn webhook_services(&self) -> impl Iterator<Item = &Key> {
        self.webhooks
            .values()
            .flat_map(|webhooks| &webhooks.services)
    }
}
