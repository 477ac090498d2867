//! Notices a controller that puts its pods straight back onto a closed node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{Cause, Pod, fleet::Taint, planner::turn::Turn};

/// After the API server restarts, the scheduler's view of the nodes can be a minute old. These two outlast that.
const PAUSE: Duration = Duration::from_secs(15);
const MOST_ARRIVALS: u32 = 6;

/// One node's memory, by the UID of the pods' controller.
#[derive(Default)]
pub(super) struct Returns(BTreeMap<String, Siblings>);

#[derive(Default)]
struct Siblings {
    /// For each pod, by UID: how many moves led up to it. Those that were here at first have 0.
    generations: BTreeMap<String, u32>,
    /// The generation of the next pod to arrive.
    next: u32,
    last_repeat: Option<Timestamp>,
    returned: Option<Cause>,
}

impl Returns {
    pub(super) fn note_arrivals(&mut self, turn: &Turn, pods: &[&Arc<Pod>]) {
        for (pod, home) in pods.iter().filter_map(|pod| Some((pod, pod.home()?))) {
            let siblings = self.0.entry(home.uid.clone()).or_default();
            if siblings.generations.contains_key(&pod.uid) {
                continue;
            }
            siblings.generations.insert(pod.uid.clone(), siblings.next);
            let names_node = turn
                .fleet
                .workloads
                .get(&home.uid)
                .map(|workload| workload.names_node);
            // Any other pod is here because the scheduler had not seen the cordon yet.
            let most_arrivals = match names_node {
                _ if pod.placement.tolerates(&Taint::cordon()) => 0,
                Some(true) => 0,
                Some(false) => MOST_ARRIVALS,
                None => 1,
            };
            if siblings.next > most_arrivals {
                siblings.returned.get_or_insert(Cause::ComesBack {
                    pod: pod.key.clone(),
                });
            } else if siblings.next > 1 {
                siblings.last_repeat = Some(turn.now);
            }
        }
    }

    /// Whether a pod's move should wait, to let a scheduler that keeps choosing this node catch up.
    pub(super) fn is_pausing(&self, turn: &mut Turn, pod: &Pod) -> bool {
        let since = pod
            .home()
            .and_then(|home| self.0.get(&home.uid)?.last_repeat);
        pod.surge_record().is_none()
            && !turn.is_leaving(pod)
            && since.is_some_and(|since| !turn.elapsed(since, PAUSE))
    }

    /// Call it after this turn's steps, because an evicted pod may be gone before the next turn.
    pub(super) fn note_moves(&mut self, turn: &Turn, pods: &[&Arc<Pod>]) {
        for pod in pods
            .iter()
            .filter(|pod| turn.is_leaving(pod) || pod.surge_record().is_some())
        {
            if let Some(siblings) = pod.home().and_then(|home| self.0.get_mut(&home.uid)) {
                siblings.next = siblings
                    .next
                    .max(siblings.generations.get(&pod.uid).map_or(1, |own| own + 1));
            }
        }
    }

    /// Once a pod has come back, neither it nor its siblings are moved again.
    pub(super) fn cause(&self, pod: &Pod) -> Option<Cause> {
        self.0.get(&pod.home()?.uid)?.returned.clone()
    }
}
