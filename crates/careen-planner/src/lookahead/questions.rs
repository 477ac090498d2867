//! The look-ahead for callers outside a run, such as `careen check`.

use std::sync::Arc;

use careen_model::{ClusterState, Node, Pod, PodPolicy};
use jiff::Timestamp;

use super::trial::{Lookahead, Obstacle, no_room_for_replacement};
use crate::{Tuning, inputs::Inputs};

/// All that would make a roll refuse the node, with no other node out.
pub fn obstacles_on(
    cluster: &ClusterState,
    policy: &PodPolicy,
    node: &Node,
    now: Timestamp,
) -> Vec<Obstacle> {
    let inputs = inputs_of(cluster, policy, now);
    let lookahead = Lookahead::new(&inputs, node, &[]).without_limit();
    if lookahead.possible_obstacles().is_empty() {
        return Vec::new();
    }
    lookahead.certain_obstacles()
}

/// Why the replacement of an evicted pod would be pending until the pod's node is back.
pub fn no_room_after_eviction(
    cluster: &ClusterState,
    policy: &PodPolicy,
    pod: &Arc<Pod>,
    now: Timestamp,
) -> Option<Obstacle> {
    let node = cluster.node_of(pod)?;
    no_room_for_replacement(&inputs_of(cluster, policy, now), node, pod)
}

fn inputs_of<'a>(cluster: &'a ClusterState, policy: &'a PodPolicy, now: Timestamp) -> Inputs<'a> {
    Inputs {
        cluster,
        policy,
        holder: "",
        now,
        is_stopping: false,
        last_outage: Timestamp::MIN,
        judges_room: true,
        tuning: Tuning::default(),
    }
}
