//! What speaks against taking one node out, whatever else is out.

use std::sync::Arc;

use crate::{
    Cause, Fleet, Ledger, Node, Phase, RollSpec, Stored,
    fate::{Fate, fate, turning_points},
    fleet::Component,
    planner::turn::Turn,
};

/// Why this node may not start.
pub(super) fn to_starting(
    turn: &mut Turn,
    node: &Node,
    spec: &RollSpec,
    ledger: &Ledger,
) -> Vec<Cause> {
    let (fleet, name) = (turn.fleet, node.name.clone());
    match &node.record {
        Stored::Unreadable(detail) => {
            return vec![Cause::UnreadableRecord {
                object: format!("node {name}"),
                detail: detail.clone(),
            }];
        }
        Stored::Valid(record) if record.phase != Phase::Abandoned => {
            return vec![Cause::Owned {
                node: name,
                roll: record.roll.name.clone(),
            }];
        }
        _ if node.is_being_removed() => {
            return vec![Cause::BeingRemoved {
                node: name,
                taint: node.removal_taint(),
            }];
        }
        _ if !node.ready => return vec![Cause::NotReady { node: name }],
        // Its turn ends at once, as not needed.
        _ if spec.spares(node) => return Vec::new(),
        _ => {}
    }
    let mut causes = to_the_action(fleet, node, spec);
    causes.extend(control_plane_trouble(fleet, node, ledger));
    causes.extend(
        spec.window
            .as_ref()
            .and_then(|window| window.objection(&name, turn.now)),
    );
    for pod in fleet.pods_on(&name) {
        if let Fate::Refused(cause) = fate(fleet, turn.policy, pod, turn.now) {
            turning_points(turn.policy, pod).for_each(|time| _ = turn.reached(time));
            causes.push(cause);
        }
    }
    causes
}

/// Why its action must not run. These also end the drain of a node that has started.
pub(super) fn to_the_action(fleet: &Fleet, node: &Node, spec: &RollSpec) -> Vec<Cause> {
    let mut causes = Vec::from_iter(maintenance(node, spec));
    if spec.protects_local_volumes() {
        let claims = fleet.local_claims(node).into_iter().cloned();
        causes.extend(claims.map(|claim| Cause::LocalVolume {
            node: node.name.clone(),
            claim,
        }));
    }
    causes
}

pub(super) fn maintenance(node: &Node, spec: &RollSpec) -> Option<Cause> {
    let (holder, reason) = match &node.maintenance {
        Stored::Valid(record) if !spec.is_for_maintenance => (
            format!("NodeMaintenance {}", record.name),
            record.reason.clone(),
        ),
        Stored::Unreadable(detail) => {
            return Some(Cause::UnreadableRecord {
                object: format!("node {}", node.name),
                detail: detail.clone(),
            });
        }
        _ => (format!("the taint {}", node.maintenance_taint()?), None),
    };
    Some(Cause::Maintenance {
        node: node.name.clone(),
        holder,
        reason,
    })
}

/// For a control-plane node: why the others could not carry the cluster without it.
pub(super) fn control_plane_trouble(fleet: &Fleet, node: &Node, ledger: &Ledger) -> Option<Cause> {
    if !node.is_control_plane() {
        return None;
    }
    let members = Vec::from_iter(fleet.nodes().filter(|node| node.is_control_plane()));
    members
        .iter()
        .filter(|other| other.name != node.name)
        .find_map(|other| {
            let detail = if !other.ready {
                "is not Ready".to_owned()
            } else if other.record.get().is_some() || ledger.out.contains_key(&other.name) {
                "is out".to_owned()
            } else if other.maintenance != Stored::Absent || other.maintenance_taint().is_some() {
                "is held for maintenance".to_owned()
            } else if other.is_being_removed() {
                "is being removed".to_owned()
            } else {
                format!(
                    "has no ready {} pod",
                    unready_component(fleet, other, &members)?.name()
                )
            };
            Some(Cause::ControlPlane {
                node: other.name.clone(),
                detail,
            })
        })
}

fn unready_component(fleet: &Fleet, node: &Node, members: &[&Arc<Node>]) -> Option<Component> {
    let has_etcd_nodes = members.iter().any(|member| member.has_etcd_role());
    [Component::Etcd, Component::ApiServer]
        .into_iter()
        .find(|component| {
            let pod_on = |member: &Node| fleet.pods_on(&member.name).find(|pod| component.is(pod));
            match pod_on(node) {
                Some(pod) => !pod.is_serving(),
                // Some distributions run it outside any pod. Where one member has the pod, all of its role should.
                None => {
                    node.should_run(*component, has_etcd_nodes)
                        && members.iter().any(|member| pod_on(member).is_some())
                }
            }
        })
}
