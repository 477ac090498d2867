//! Notices a controller that puts its pods straight back onto the cordoned node.

use std::{sync::Arc, time::Duration};

use careen_model::{HashMap, Pod, Uid, after};
use jiff::Timestamp;

use crate::{Cause, inputs::Inputs, requests::Requests};

/// After the API server restarts, the scheduler's view of the nodes can be a minute old, and it
/// keeps choosing the cordoned node. So many arrivals with this pause between them outlast that.
const MOST_ARRIVALS: u32 = 6;
const PAUSE: Duration = Duration::from_secs(15);
/// The scheduler may choose any node for a pod that tolerates the cordon, so it is worth a few tries.
const MOST_ARRIVALS_IF_TOLERATING: u32 = 4;

/// One node's memory, by the pods' controller.
#[derive(Default)]
pub(super) struct Returns {
    by_controller: HashMap<Uid, Siblings>,
    /// Some pod has arrived because another was moved. On most nodes none ever does.
    has_seen_return: bool,
}

#[derive(Default)]
struct Siblings {
    /// For each pod, how many moves led up to it. The pods that were here at first have 0.
    generations: HashMap<Uid, u32>,
    next_generation: u32,
    last_repeat: Option<Timestamp>,
    /// Set once the pods have come back too often.
    blocker: Option<Cause>,
}

impl Returns {
    pub(super) fn note_arrivals(&mut self, inputs: &Inputs, pods: &[&Arc<Pod>]) {
        for pod in pods {
            let Some(controller) = pod.original_controller() else {
                continue;
            };
            let known = self.by_controller.get(&controller.uid);
            if known.is_some_and(|siblings| siblings.generations.contains_key(&pod.uid)) {
                continue;
            }
            let siblings = self
                .by_controller
                .entry(controller.uid.clone())
                .or_default();
            let generation = siblings.next_generation;
            siblings.generations.insert(pod.uid.clone(), generation);
            if generation == 0 {
                continue;
            }
            self.has_seen_return = true;
            if generation > most_arrivals(inputs, pod, &controller.uid) {
                siblings.blocker.get_or_insert(Cause::ComesBack {
                    pod: pod.key.clone(),
                });
            } else if generation > 1 && !pod.placement.tolerates_cordon() {
                siblings.last_repeat = Some(inputs.now);
            }
        }
    }

    /// Call it after this pass's steps, because an evicted pod may be gone before the next pass.
    pub(super) fn note_moves(&mut self, requests: &Requests, pods: &[&Arc<Pod>]) {
        for pod in pods {
            if (pod.surge_record().is_some() || requests.is_leaving(pod))
                && let Some(controller) = pod.original_controller()
                && let Some(siblings) = self.by_controller.get_mut(&controller.uid)
            {
                let own = siblings.generations.get(&pod.uid).copied().unwrap_or(0);
                siblings.next_generation = siblings.next_generation.max(own + 1);
            }
        }
    }

    /// Once a pod has come back too often, neither it nor its siblings are moved again.
    pub(super) fn blocker_of(&self, pod: &Pod) -> Option<&Cause> {
        if pod.deletion.is_some() {
            return None;
        }
        self.siblings_of(pod)?.blocker.as_ref()
    }

    /// Until when the pod's move waits, to let a scheduler that keeps choosing this node catch up.
    pub(super) fn pause_end(
        &self,
        inputs: &Inputs,
        requests: &Requests,
        pod: &Pod,
    ) -> Option<Timestamp> {
        let end = after(self.siblings_of(pod)?.last_repeat?, PAUSE);
        let has_begun = pod.surge_record().is_some() || requests.is_leaving(pod);
        (!has_begun && !inputs.is_past(end)).then_some(end)
    }

    fn siblings_of(&self, pod: &Pod) -> Option<&Siblings> {
        if !self.has_seen_return {
            return None;
        }
        self.by_controller.get(&pod.original_controller()?.uid)
    }
}

/// How often a pod may come back before careen concludes that it always will.
fn most_arrivals(inputs: &Inputs, pod: &Pod, controller: &Uid) -> u32 {
    match inputs.cluster.workload(controller) {
        Some(workload) if workload.names_node => 0,
        _ if pod.is_per_node() => 0,
        _ if pod.placement.tolerates_cordon() => MOST_ARRIVALS_IF_TOLERATING,
        // The pod can only be here because the scheduler had not seen the cordon yet.
        Some(_) => MOST_ARRIVALS,
        // A controller that careen does not know may name the node too.
        None => 1,
    }
}
