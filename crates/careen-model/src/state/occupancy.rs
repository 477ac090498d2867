//! What the scheduled pods take up: room on their nodes, and domains by their anti-affinity.

use std::sync::Arc;

use crate::{HashMap, Key, Name, Node, Pod, Uid, objects::Resources};

#[derive(Debug, Clone, Default)]
pub(crate) struct Occupancy {
    loads: HashMap<Name, Load>,
    /// The pods whose anti-affinity terms are only about their own namespace, by that namespace.
    local_anti_affinity: HashMap<Name, HashMap<Key, Arc<Pod>>>,
    wider_anti_affinity: HashMap<Key, Arc<Pod>>,
}

/// What the pods on one node amount to.
#[derive(Debug, Clone)]
pub(crate) struct Load {
    pub(crate) requested: Resources,
    /// The controller of each live pod.
    pub(crate) controllers: Vec<Uid>,
}

/// A node as the scheduler sees it.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'c> {
    pub(crate) name: &'c Name,
    pub(crate) node: &'c Node,
    pub(crate) load: &'c Load,
}

impl Load {
    const NONE: Self = Self {
        requested: Resources::NONE,
        controllers: Vec::new(),
    };
}

impl Occupancy {
    pub(crate) fn load_on(&self, node: &Name) -> &Load {
        static NO_LOAD: Load = Load::NONE;
        self.loads.get(node).unwrap_or(&NO_LOAD)
    }

    /// The scheduled pods whose anti-affinity may be about a pod of this namespace, in no order.
    pub(crate) fn anti_affine_pods(
        &self,
        namespace: &Name,
    ) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        let local = self.local_anti_affinity.get(namespace);
        let local = local.into_iter().flat_map(HashMap::values);
        local.chain(self.wider_anti_affinity.values())
    }

    /// Follows the change of one pod from `old` to `new`.
    pub(super) fn update(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        if let Some(pod) = old
            && let Some(table) = self.anti_affinity_table_for(pod)
        {
            table.remove(&pod.key);
        }
        if let Some(pod) = new
            && let Some(table) = self.anti_affinity_table_for(pod)
        {
            table.insert(pod.key.clone(), Arc::clone(pod));
        }

        if let (Some(old), Some(new)) = (old, new)
            && occupied_node(old) == occupied_node(new)
            && old.placement == new.placement
            && controller_if_live(old) == controller_if_live(new)
        {
            return;
        }
        if let Some(pod) = old {
            self.unload(pod);
        }
        if let Some(pod) = new {
            self.load(pod);
        }
    }

    fn load(&mut self, pod: &Pod) {
        let Some(node) = occupied_node(pod) else {
            return;
        };
        let load = self.loads.entry(node.clone()).or_insert(Load::NONE);
        load.requested
            .merge(&pod.placement.requests, u64::saturating_add);
        load.controllers.extend(controller_if_live(pod).cloned());
    }

    fn unload(&mut self, pod: &Pod) {
        let Some(load) = occupied_node(pod).and_then(|node| self.loads.get_mut(node)) else {
            return;
        };
        load.requested
            .merge(&pod.placement.requests, u64::saturating_sub);
        if let Some(controller) = controller_if_live(pod)
            && let Some(position) = load.controllers.iter().position(|it| it == controller)
        {
            load.controllers.swap_remove(position);
        }
    }

    fn anti_affinity_table_for(&mut self, pod: &Pod) -> Option<&mut HashMap<Key, Arc<Pod>>> {
        let terms = pod.placement.anti_affinity_terms();
        if terms.is_empty() || occupied_node(pod).is_none() {
            return None;
        }
        let names_namespaces = terms
            .iter()
            .any(|term| term.namespace_selector.is_some() || !term.namespaces.is_empty());
        if names_namespaces {
            Some(&mut self.wider_anti_affinity)
        } else {
            Some(
                self.local_anti_affinity
                    .entry(pod.key.namespace.clone())
                    .or_default(),
            )
        }
    }
}

/// The node on which the pod takes up room. A finished pod takes up none.
fn occupied_node(pod: &Pod) -> Option<&Name> {
    if pod.is_finished() {
        return None;
    }
    pod.node.as_ref()
}

fn controller_if_live(pod: &Pod) -> Option<&Uid> {
    if !pod.is_live() {
        return None;
    }
    Some(&pod.original_controller()?.uid)
}
