//! Finds the node that has come in place of one that is gone.

use std::sync::Arc;

use careen_model::{ClusterState, Node, NodeProfile, RollSpec, Selection, Slot, after};

use super::{
    health::{DAEMON_PATIENCE, Recoveries},
    view::RollView,
};
use crate::outbox::Outbox;

pub(super) fn profile_of(cluster: &ClusterState, node: &Node) -> NodeProfile {
    let serving = cluster.pods_on(&node.name).filter(|pod| pod.is_serving());
    NodeProfile {
        labels: node.pool_labels(),
        taints: node.hard_taints().map(ToString::to_string).collect(),
        daemons: serving.filter_map(|pod| pod.daemon_set()).collect(),
    }
}

/// The node whose done record says that it replaces `name`. Failing that, the oldest new and
/// healthy node of the same kind that replaces no other.
pub(super) fn find<'a>(
    view: &RollView<'a>,
    out: &mut Outbox,
    name: &str,
    slot: &Slot,
    recoveries: &mut Recoveries,
) -> Option<&'a Arc<Node>> {
    let inputs = view.inputs;
    let done_record = |node: &'a Node| node.done_in(view.name(), &view.record.id);
    let nodes = inputs.cluster.youngest_nodes_first();
    let new_nodes: Vec<_> = nodes
        .take_while(|node| node.created > slot.newest_node)
        .collect();
    for node in &new_nodes {
        if done_record(node).is_some_and(|done| done.replaces.as_deref() == Some(name)) {
            return Some(node);
        }
    }

    for node in new_nodes.into_iter().rev() {
        if done_record(node).is_some() || !is_alike(view.spec, slot, node) {
            continue;
        }
        let profile = profile_of(inputs.cluster, node);
        if !is_fit(inputs.cluster, slot, node, &profile) {
            recoveries.successors_fit_since.remove(&node.uid);
            continue;
        }
        let since = *recoveries
            .successors_fit_since
            .entry(node.uid.clone())
            .or_insert(inputs.now);
        // A new node has no pods at first, and so no unready ones.
        let lacks_a_daemon = slot
            .profile
            .as_ref()
            .is_some_and(|old| !old.daemons.is_subset(&profile.daemons));
        let wait = if lacks_a_daemon {
            view.spec.min_ready.max(DAEMON_PATIENCE)
        } else {
            view.spec.min_ready
        };
        let healthy_at = after(since, wait);
        if inputs.is_past(healthy_at) {
            return Some(node);
        }
        out.wake_at(healthy_at);
    }
    None
}

fn is_alike(spec: &RollSpec, slot: &Slot, node: &Node) -> bool {
    let is_selected = matches!(spec.selection, Selection::Names(_)) || spec.selection.matches(node);
    let is_in_same_domain = spec.topology_key.is_none() || spec.domain_of(node) == slot.domain;
    let has_same_owner = slot.machine_owner.is_none() || node.machine_owner == slot.machine_owner;
    let is_in_same_pool = slot
        .profile
        .as_ref()
        .is_none_or(|old| old.labels == node.pool_labels());
    is_selected
        && is_in_same_domain
        && has_same_owner
        && is_in_same_pool
        && node.is_control_plane() == slot.is_control_plane
        && !node.is_virtual()
}

/// Whether the node can take the pods of the one that is gone.
fn is_fit(cluster: &ClusterState, slot: &Slot, node: &Node, profile: &NodeProfile) -> bool {
    // It may be one that a network driver removes once it runs, or one that reserves the node.
    let has_new_taint = slot
        .profile
        .as_ref()
        .is_some_and(|old| !profile.taints.is_subset(&old.taints));
    let has_unready_daemon = cluster
        .pods_on(&node.name)
        .any(|pod| pod.daemon().is_some() && !pod.is_serving());
    node.ready
        && !node.cordoned
        && !node.is_being_removed()
        && !has_new_taint
        && !has_unready_daemon
}
