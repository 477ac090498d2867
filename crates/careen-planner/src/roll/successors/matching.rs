//! Tells which new node has come in place of an old one, and whether it can take its pods.

use std::{fmt, sync::Arc};

use careen_model::{ClusterState, Key, Node, NodeProfile, RollSpec, Slot, Successor, after};

use crate::{
    outbox::Outbox,
    roll::{
        health::{DAEMON_PATIENCE, Recoveries},
        view::RollView,
    },
};

pub(in crate::roll) fn profile_of(cluster: &ClusterState, node: &Node) -> NodeProfile {
    let serving = cluster.pods_on(&node.name).filter(|pod| pod.is_serving());
    NodeProfile {
        labels: node.pool_labels(),
        taints: node.hard_taints().map(ToString::to_string).collect(),
        daemons: serving.filter_map(|pod| pod.daemon_set()).collect(),
        zone: node.zone().cloned(),
        provider_id: node.provider_id.clone(),
    }
}

/// Why a new node cannot take the old one's pods yet.
pub(super) enum Unfit {
    NotReady,
    Cordoned,
    BeingRemoved,
    /// It may be one that a network driver removes once it runs, or one that reserves the node.
    Taint(String),
    DaemonNotReady(Key),
    /// It is not in the old node's zone or pool, or `--successors` does not match it.
    Unlike,
    /// It is fit, but has not been for long enough.
    TooYoung,
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotReady => f.write_str("is not Ready"),
            Self::Cordoned => f.write_str("is cordoned"),
            Self::BeingRemoved => f.write_str("is being removed"),
            Self::Taint(taint) => write!(f, "has the taint {taint}"),
            Self::DaemonNotReady(pod) => write!(f, "has the unready pod {pod}"),
            Self::Unlike => f.write_str("is in another zone or pool, or is not selected"),
            Self::TooYoung => f.write_str("has only just become Ready, or lacks a DaemonSet's pod"),
        }
    }
}

/// For a node that is gone: the successor that came before it, or the node whose done record says
/// that it replaces `name`. Failing that, the oldest new and healthy node of the same kind that
/// replaces no other.
pub(in crate::roll) fn find<'a>(
    view: &RollView<'a>,
    out: &mut Outbox,
    name: &str,
    slot: &Slot,
    recoveries: &mut Recoveries,
) -> Option<&'a Arc<Node>> {
    if let Some(node) = view.successor_node(name) {
        return node.ready.then_some(node);
    }
    let done_record = |node: &'a Node| node.done_in(view.name(), &view.record.id);
    let nodes = view.inputs.cluster.youngest_nodes_first();
    let new_nodes: Vec<_> = nodes
        .take_while(|node| node.created > slot.newest_node)
        .collect();
    for node in &new_nodes {
        if done_record(node).is_some_and(|done| done.replaces.as_deref() == Some(name)) {
            return Some(node);
        }
    }
    new_nodes.into_iter().rev().find(|node| {
        !is_spoken_for(view, node)
            && is_like_slot(view.spec, slot, node)
            && check_fitness(view, out, slot.profile.as_ref(), node, recoveries).is_ok()
    })
}

/// The node of a successor that has joined. Where nothing tells which machine it is, that is the
/// oldest new node of the same kind that replaces no other.
pub(super) fn find_joined<'a>(view: &RollView<'a>, successor: &Successor) -> Option<&'a Arc<Node>> {
    let nodes = view.inputs.cluster.youngest_nodes_first();
    let young = nodes.take_while(|node| node.created >= successor.newest_node);
    let mut new_nodes = young.filter(|node| !was_there_before(successor, node));
    if let Some(machine) = &successor.machine {
        return new_nodes.find(|node| node.is_machine(machine));
    }
    // A group always tells in the end.
    if successor.group.is_some() {
        return None;
    }
    new_nodes
        .filter(|node| {
            !is_spoken_for(view, node) && is_like_predecessor(view.spec, successor, node)
        })
        .last()
}

pub(super) fn was_there_before(successor: &Successor, node: &Node) -> bool {
    let mut others = successor.other_machines.iter();
    node.created < successor.newest_node || others.any(|other| node.is_machine(other))
}

fn is_spoken_for(view: &RollView, node: &Node) -> bool {
    let mut successors = view.slots.successors.values();
    view.is_done(node)
        || successors.any(|it| {
            it.node.as_ref() == Some(&node.name)
                || it.machine.as_ref().is_some_and(|it| node.is_machine(it))
        })
}

fn is_like_slot(spec: &RollSpec, slot: &Slot, node: &Node) -> bool {
    let is_in_same_domain = spec.topology_key.is_none() || spec.domain_of(node) == slot.domain;
    let has_same_owner = slot.machine_owner.is_none() || node.machine_owner == slot.machine_owner;
    is_in_same_domain
        && has_same_owner
        && is_in_same_pool(spec, slot.profile.as_ref(), slot.is_control_plane, node)
}

pub(super) fn is_like_predecessor(spec: &RollSpec, successor: &Successor, node: &Node) -> bool {
    let old = &successor.profile;
    (old.zone.is_none() || node.zone() == old.zone.as_ref())
        && is_in_same_pool(spec, Some(old), successor.is_control_plane, node)
}

fn is_in_same_pool(
    spec: &RollSpec,
    old: Option<&NodeProfile>,
    was_control_plane: bool,
    node: &Node,
) -> bool {
    spec.replace.successors.matches(&node.labels)
        && old.is_none_or(|old| old.labels == node.pool_labels())
        && node.is_control_plane() == was_control_plane
        && !node.is_virtual()
}

/// Also starts or stops the timer for how long the node has been fit.
pub(super) fn check_fitness(
    view: &RollView,
    out: &mut Outbox,
    old: Option<&NodeProfile>,
    node: &Node,
    recoveries: &mut Recoveries,
) -> Result<(), Unfit> {
    let inputs = view.inputs;
    let profile = profile_of(inputs.cluster, node);
    if let Some(unfit) = unfitness(inputs.cluster, old, node, &profile) {
        recoveries.successors_fit_since.remove(&node.uid);
        return Err(unfit);
    }
    let since = *recoveries
        .successors_fit_since
        .entry(node.uid.clone())
        .or_insert(inputs.now);
    // A new node has no pods at first, and so no unready ones.
    let lacks_a_daemon = old.is_some_and(|old| !old.daemons.is_subset(&profile.daemons));
    let wait = if lacks_a_daemon {
        view.spec.min_ready.max(DAEMON_PATIENCE)
    } else {
        view.spec.min_ready
    };
    let healthy_at = after(since, wait);
    if inputs.is_past(healthy_at) {
        return Ok(());
    }
    out.wake_at(healthy_at);
    Err(Unfit::TooYoung)
}

fn unfitness(
    cluster: &ClusterState,
    old: Option<&NodeProfile>,
    node: &Node,
    profile: &NodeProfile,
) -> Option<Unfit> {
    if !node.ready {
        return Some(Unfit::NotReady);
    }
    if node.cordoned {
        return Some(Unfit::Cordoned);
    }
    if node.is_being_removed() {
        return Some(Unfit::BeingRemoved);
    }
    if let Some(taint) = old.and_then(|old| profile.taints.difference(&old.taints).next()) {
        return Some(Unfit::Taint(taint.clone()));
    }
    let mut pods = cluster.pods_on(&node.name);
    let daemon = pods.find(|pod| pod.daemon().is_some() && !pod.is_serving())?;
    Some(Unfit::DaemonNotReady(daemon.key.clone()))
}
