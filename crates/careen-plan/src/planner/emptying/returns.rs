//! Notices a controller that puts its pods straight back onto a closed node.

use std::{collections::BTreeMap, sync::Arc};

use crate::{Cause, Pod, fleet::Taint, planner::turn::Turn};

/// One node's memory, by the UID of the pods' controller.
#[derive(Default)]
pub(super) struct Returns(BTreeMap<String, Siblings>);

#[derive(Default)]
struct Siblings {
    /// For each pod, by UID: how many moves led up to it. Those that were here at first have 0.
    generations: BTreeMap<String, u32>,
    /// The generation of the next pod to arrive.
    next: u32,
    returned: Option<Cause>,
}

impl Returns {
    pub(super) fn note_arrivals(&mut self, pods: &[&Arc<Pod>]) {
        for (pod, home) in pods.iter().filter_map(|pod| Some((pod, pod.home()?))) {
            let siblings = self.0.entry(home.uid.clone()).or_default();
            let generation = *siblings.generations.entry(pod.uid.clone()).or_insert(siblings.next);
            // A first arrival with no toleration may have been scheduled just before the cordon.
            if generation > 1 || (generation == 1 && pod.placement.tolerates(&Taint::cordon())) {
                siblings.returned.get_or_insert(Cause::ComesBack { pod: pod.key.clone() });
            }
        }
    }

    /// Call it after this turn's steps, because an evicted pod may be gone before the next turn.
    pub(super) fn note_moves(&mut self, turn: &Turn, pods: &[&Arc<Pod>]) {
        for pod in pods.iter().filter(|pod| turn.is_leaving(pod) || pod.surge.get().is_some()) {
            if let Some(siblings) = pod.home().and_then(|home| self.0.get_mut(&home.uid)) {
                siblings.next = siblings.next.max(siblings.generations.get(&pod.uid).map_or(1, |own| own + 1));
            }
        }
    }

    /// Once a pod has come back, neither it nor its siblings are moved again.
    pub(super) fn cause(&self, pod: &Pod) -> Option<Cause> {
        self.0.get(&pod.home()?.uid)?.returned.clone()
    }
}
