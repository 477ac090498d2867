//! Keeps a change from destroying a machine that has a local PersistentVolume, or that is held for
//! maintenance.

use careen_executor::Session;
use careen_planner::some_of;

use super::changes::PoolChange;
use crate::{
    error::{Error, Result},
    machine::{Machine, Phase},
    nodes::{Node, Nodes},
    spec::Spec,
};

/// Returns the machines, each with the PersistentVolumeClaims whose data is on it now.
pub(crate) async fn look_up(session: &Session, mut machines: Vec<Machine>) -> Result<Vec<Machine>> {
    // A half-made machine has no data yet, and for a half-destroyed one it is too late.
    let running = machines
        .iter()
        .filter(|machine| machine.role.is_node() && machine.phase == Phase::Running);
    let mut claims = session
        .local_claims(&Vec::from_iter(running.map(|machine| &machine.name)))
        .await?;
    for machine in &mut machines {
        machine.local_claims = claims.remove(&machine.name).unwrap_or_default();
    }
    Ok(machines)
}

/// `machines` are from [`look_up`]. No entry in `skipChecks` turns this off.
pub(crate) fn check(
    spec: &Spec,
    changes: &[PoolChange],
    machines: &[Machine],
    nodes: &Nodes,
) -> Result<()> {
    let is_retiring = |machine: &&Machine| {
        changes
            .iter()
            .flat_map(PoolChange::retiring)
            .any(|name| *name == machine.name)
    };
    let mut findings = Vec::new();

    let mut losses = Vec::new();
    for machine in machines.iter().filter(is_retiring) {
        for claim in &machine.local_claims {
            losses.push(format!("{claim} on {}", machine.name));
        }
    }
    if !losses.is_empty() && !spec.rollout.delete_local_volumes {
        findings.push(format!(
            "the data of these claims would be destroyed with their machines: {}; move the data and delete the claims, or set `rollout.deleteLocalVolumes: true`",
            some_of(losses)
        ));
    }

    // A roll skips held nodes too, but a machine that is switched off for repair goes through no
    // roll.
    let is_held = |machine: &&Machine| {
        machine.phase == Phase::Running && nodes.get(&machine.name).is_some_and(Node::is_held)
    };
    let held = Vec::from_iter(
        machines
            .iter()
            .filter(is_held)
            .filter(is_retiring)
            .map(|machine| &machine.name),
    );
    if !held.is_empty() {
        findings.push(format!(
            "a NodeMaintenance holds {}, which this change would remove; end that first",
            some_of(held)
        ));
    }
    if findings.is_empty() {
        Ok(())
    } else {
        Err(Error::Checks(findings))
    }
}
