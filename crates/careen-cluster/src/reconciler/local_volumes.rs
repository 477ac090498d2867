//! Keeps a change from destroying a machine that has a local PersistentVolume.

use careen_plan::some_of;
use careen_roll::Session;

use super::PoolChange;
use crate::{
    Error, Result, Spec,
    record::{Machine, Phase},
};

/// The machines, each with the claims whose data is on it now.
pub(crate) async fn look_up(session: &Session, mut machines: Vec<Machine>) -> Result<Vec<Machine>> {
    // One that is half made has no data yet, and for one that is half destroyed it is too late.
    let running = machines.iter().filter(|machine| machine.role.is_node() && machine.phase == Phase::Running);
    let mut claims = session.local_claims(&Vec::from_iter(running.map(|machine| &machine.name))).await?;
    for machine in &mut machines {
        machine.local_claims = claims.remove(&machine.name).unwrap_or_default();
    }
    Ok(machines)
}

/// `machines` are from [`look_up`]. No entry in `skipChecks` turns this off.
pub(crate) fn check(spec: &Spec, changes: &[PoolChange], machines: &[Machine]) -> Result<()> {
    let is_retiring =
        |machine: &&Machine| changes.iter().flat_map(PoolChange::retiring).any(|name| *name == machine.name);
    let at_risk = machines.iter().filter(|machine| !machine.local_claims.is_empty()).filter(is_retiring);
    let losses = Vec::from_iter(
        at_risk.flat_map(|machine| machine.local_claims.iter().map(|claim| format!("{claim} on {}", machine.name))),
    );
    if losses.is_empty() || spec.rollout.delete_local_volumes {
        return Ok(());
    }
    Err(Error::Checks(vec![format!(
        "the data of these claims would be destroyed with their machines: {}; move the data and delete the claims, or set `rollout.deleteLocalVolumes: true`",
        some_of(losses)
    )]))
}
