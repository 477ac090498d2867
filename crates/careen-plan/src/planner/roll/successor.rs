//! Finds the node that has come in place of one that is gone.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{Context, health::DAEMON_PATIENCE};
use crate::{Fleet, Node, Place, RollSpec, Selection, planner::turn::Turn, record::NodeProfile};

pub(super) fn profile_of(fleet: &Fleet, node: &Node) -> NodeProfile {
    NodeProfile {
        labels: node.pool_labels(),
        taints: node.hard_taints().map(ToString::to_string).collect(),
        daemons: fleet
            .pods_on(&node.name)
            .filter(|pod| pod.is_serving())
            .filter_map(|pod| pod.daemon_set())
            .collect(),
    }
}

/// The node that stands in for `name`: one marked as such, or else a new and healthy one of the same kind
/// that stands in for no other.
pub(super) fn find<'f>(
    turn: &mut Turn<'f>,
    context: &Context,
    name: &str,
    place: &Place,
    ready_since: &mut BTreeMap<String, Timestamp>,
) -> Option<&'f Arc<Node>> {
    let (fleet, spec) = (turn.fleet, context.spec);
    let replaced = |node: &'f Node| {
        node.done_in(&spec.roll.name, &context.record.id)
            .map(|done| done.replaces.as_deref())
    };
    let newer = Vec::from_iter(
        fleet
            .youngest_nodes_first()
            .take_while(|node| node.created > place.newest_node),
    );
    let marked = newer
        .iter()
        .copied()
        .find(|node| replaced(node) == Some(Some(name)));
    marked.or_else(|| {
        let mut candidates = newer
            .iter()
            .rev()
            .copied()
            .filter(|node| replaced(node).is_none() && is_alike(spec, place, node));
        candidates.find(|node| is_healthy(turn, spec, place, node, ready_since))
    })
}

fn is_alike(spec: &RollSpec, place: &Place, node: &Node) -> bool {
    (matches!(spec.selection, Selection::Names(_)) || spec.selection.matches(node))
        && !node.is_virtual()
        && (spec.topology_key.is_none() || spec.domain_of(node) == place.domain)
        && node.is_control_plane() == place.is_control_plane
        && (place.machine_owner.is_none() || node.machine_owner == place.machine_owner)
        && place
            .profile
            .as_ref()
            .is_none_or(|old| old.labels == node.pool_labels())
}

fn is_healthy(
    turn: &mut Turn,
    spec: &RollSpec,
    place: &Place,
    node: &Node,
    ready_since: &mut BTreeMap<String, Timestamp>,
) -> bool {
    let (old, new) = (place.profile.as_ref(), profile_of(turn.fleet, node));
    // Such as the one that a network driver removes once it runs, or one that keeps the node for other pods.
    let has_new_taint = old.is_some_and(|old| !new.taints.is_subset(&old.taints));
    let has_unready_daemon = turn
        .fleet
        .pods_on(&node.name)
        .any(|pod| pod.daemon().is_some() && !pod.is_serving());
    if !node.ready
        || node.cordoned
        || node.is_being_removed()
        || has_new_taint
        || has_unready_daemon
    {
        ready_since.remove(&node.uid);
        return false;
    }
    let since = *ready_since.entry(node.uid.clone()).or_insert(turn.now);
    // A new node has no pods at first, and so no unready ones.
    let lacks_a_daemon = old.is_some_and(|old| !old.daemons.is_subset(&new.daemons));
    turn.elapsed(since, spec.min_ready) && (!lacks_a_daemon || turn.elapsed(since, DAEMON_PATIENCE))
}
