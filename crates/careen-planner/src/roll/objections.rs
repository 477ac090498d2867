//! What speaks against taking one node out of service, whatever the limit.

use std::sync::Arc;

use careen_model::{
    ClusterState, Component, Node, Phase, Pod, RollSpec, SlotTable, Stored, SuccessorPhase,
    between, format_duration,
};
use jiff::Timestamp;

use super::view::RollView;
use crate::{
    Cause, Disposition, Unready,
    disposition::disposition_deadlines,
    inputs::{Inputs, NextTime},
};

#[derive(Default)]
pub(super) struct Objections {
    pub(super) causes: Vec<Cause>,
    /// When one of them may lapse by itself.
    pub(super) recheck_at: Option<Timestamp>,
}

/// Why this node may not be cordoned.
pub(super) fn against_starting(view: &RollView, node: &Node, slots: &SlotTable) -> Objections {
    let RollView { inputs, spec, .. } = *view;
    let cluster = inputs.cluster;
    if let Some(cause) = unavailability(node).or_else(|| successor_trouble(view, node, slots)) {
        return Objections {
            causes: vec![cause],
            recheck_at: None,
        };
    }
    // It gets a slot, and then ends at once as not needed.
    if spec.spares(node) {
        return Objections::default();
    }
    let mut causes = against_the_action(cluster, node, spec);
    causes.extend(control_plane_trouble(cluster, node, slots));
    causes.extend(closing_window(inputs, node, spec));
    if inputs.policy.in_place {
        causes.extend(sibling_yet_to_recover(cluster, node, view.record.started));
    }
    let mut recheck_at = NextTime::after(inputs.now);
    for pod in cluster.pods_on(&node.name) {
        if let Disposition::Refused(cause) = inputs.disposition_of(pod) {
            causes.push(cause);
            for time in disposition_deadlines(inputs.policy, pod) {
                recheck_at.add(time);
            }
        }
    }
    Objections {
        causes,
        recheck_at: recheck_at.get(),
    }
}

/// Why no roll can take the node now.
fn unavailability(node: &Node) -> Option<Cause> {
    let name = node.name.clone();
    match &node.record {
        Stored::Unreadable(detail) => Some(unreadable(node, detail)),
        Stored::Valid(record) if record.phase != Phase::Abandoned => Some(Cause::Owned {
            node: name,
            roll: record.roll.name.clone(),
        }),
        _ if node.is_being_removed() => Some(Cause::BeingRemoved {
            node: name,
            taint: node.removal_taint(),
        }),
        _ if !node.ready => Some(Cause::NotReady { node: name }),
        _ => None,
    }
}

/// For a node that has a successor on record, if it cannot count on that.
fn successor_trouble(view: &RollView, node: &Node, slots: &SlotTable) -> Option<Cause> {
    let successor = slots.successors.get(&node.name)?;
    let node = node.name.clone();
    if successor.roll != *view.name() {
        let roll = successor.roll.clone();
        return Some(Cause::Owned { node, roll });
    }
    let is_ready = successor.phase == SuccessorPhase::Ready && view.has_ready_successor(&node);
    (!is_ready).then_some(Cause::SuccessorStarting { node, detail: None })
}

fn unreadable(node: &Node, detail: &str) -> Cause {
    Cause::UnreadableRecord {
        object: format!("node {}", node.name),
        detail: detail.to_owned(),
    }
}

/// A pod that stayed in place may have been replaced during its node's reboot. Until the replacement
/// is ready, the app's other pods must not go down too.
fn sibling_yet_to_recover(
    cluster: &ClusterState,
    node: &Node,
    roll_started: Timestamp,
) -> Option<Cause> {
    let is_recovering = |pod: &Pod| {
        let is_elsewhere = pod.node.as_deref() != Some(&node.name);
        let is_replacement = pod.is_live() && !pod.is_serving() && pod.created >= roll_started;
        is_elsewhere && (is_replacement || pod.deletion.is_some_and(|it| it.due >= roll_started))
    };
    let serving = cluster.pods_on(&node.name).filter(|pod| pod.is_serving());
    serving
        .filter_map(|pod| cluster.app_of(pod))
        .find_map(|app| {
            let sibling = cluster
                .split_pods_of(app)
                .others
                .into_iter()
                .find(|pod| is_recovering(pod))?;
            Some(Cause::DisplacedFailing {
                app: app.key.clone(),
                unready: Unready::of(sibling),
            })
        })
}

fn closing_window(inputs: &Inputs, node: &Node, spec: &RollSpec) -> Option<Cause> {
    let window = spec.window.as_ref()?;
    let needed = window.duration_of(&node.name);
    if between(inputs.now, window.closes) >= needed {
        return None;
    }
    Some(Cause::Window {
        node: node.name.clone(),
        needs: format_duration(needed),
    })
}

/// Why the action must not run on this node. These also end the drain of a node that has started.
pub(super) fn against_the_action(
    cluster: &ClusterState,
    node: &Node,
    spec: &RollSpec,
) -> Vec<Cause> {
    let mut causes = Vec::from_iter(maintenance(node, spec));
    if spec.protects_local_volumes() {
        for claim in cluster.local_claims(node) {
            causes.push(Cause::LocalVolume {
                node: node.name.clone(),
                claim: claim.clone(),
            });
        }
    }
    causes
}

pub(super) fn maintenance(node: &Node, spec: &RollSpec) -> Option<Cause> {
    let (holder, reason) = match &node.maintenance {
        Stored::Unreadable(detail) => return Some(unreadable(node, detail)),
        Stored::Valid(record) if !spec.is_for_maintenance => (
            format!("NodeMaintenance {}", record.name),
            record.reason.clone(),
        ),
        _ => (format!("the taint {}", node.maintenance_taint()?), None),
    };
    Some(Cause::Maintenance {
        node: node.name.clone(),
        holder,
        reason,
    })
}

/// Why the other control-plane nodes could not carry the cluster without this one.
pub(super) fn control_plane_trouble(
    cluster: &ClusterState,
    node: &Node,
    slots: &SlotTable,
) -> Option<Cause> {
    if !node.is_control_plane() {
        return None;
    }
    let members: Vec<_> = cluster
        .nodes()
        .filter(|node| node.is_control_plane())
        .collect();
    members
        .iter()
        .filter(|other| other.name != node.name)
        .find_map(|other| {
            let detail = if !other.ready {
                "is not Ready".to_owned()
            } else if other.record.get().is_some() || slots.out.contains_key(&other.name) {
                "is out".to_owned()
            } else if other.maintenance != Stored::Absent || other.maintenance_taint().is_some() {
                "is held for maintenance".to_owned()
            } else if other.is_being_removed() {
                "is being removed".to_owned()
            } else {
                let component = unready_component(cluster, other, &members)?;
                format!("has no ready {} pod", component.name())
            };
            Some(Cause::ControlPlane {
                node: other.name.clone(),
                detail,
            })
        })
}

fn unready_component(
    cluster: &ClusterState,
    node: &Node,
    members: &[&Arc<Node>],
) -> Option<Component> {
    let has_etcd_nodes = members.iter().any(|member| member.has_etcd_role());
    [Component::Etcd, Component::ApiServer]
        .into_iter()
        .find(|component| {
            let pod_on =
                |member: &Node| cluster.pods_on(&member.name).find(|pod| component.is(pod));
            if let Some(pod) = pod_on(node) {
                return !pod.is_serving();
            }
            // Some distributions run it outside any pod. But if one member has the pod, every member
            // of that role should.
            node.should_run(*component, has_etcd_nodes)
                && members.iter().any(|member| pod_on(member).is_some())
        })
}
