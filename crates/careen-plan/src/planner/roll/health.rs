//! Whether a node is fit to be opened after its action.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    Cause, Expect, Fleet, Node, NodeRecord, Pod, RollSpec,
    planner::turn::Turn,
    record::{Daemon, Readiness},
};

/// A DaemonSet that has put no pod on a Ready node for this long is gone, or no longer wants the node.
pub(super) const DAEMON_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn ready_daemons(fleet: &Fleet, node: &Node) -> BTreeSet<Daemon> {
    fleet.pods_on(&node.name).filter(|pod| pod.is_serving()).filter_map(|pod| pod.daemon()).collect()
}

pub(super) fn readiness_of_daemons(fleet: &Fleet, node: &Node) -> Vec<Readiness> {
    fleet.pods_on(&node.name).filter(|pod| pod.daemon().is_some()).filter_map(|pod| pod.readiness()).collect()
}

/// A pod's status outlasts a reboot, and the kubelet may report the node before its pods.
fn is_ready_in_this_boot(pod: &Pod, node: &Node, record: &NodeRecord) -> bool {
    let is_from_before = pod.readiness().is_some_and(|readiness| record.ready_before.contains(&readiness));
    pod.is_serving() && !(node.boot_id != record.boot_id && is_from_before)
}

/// The error lists what is missing. It is empty while only `--min-ready` has yet to pass.
pub(super) fn check(
    turn: &mut Turn,
    spec: &RollSpec,
    node: &Node,
    record: &NodeRecord,
    ready_since: &mut BTreeMap<String, Timestamp>,
) -> Result<(), Vec<Cause>> {
    let name = node.name.clone();
    // Ready lingers after a machine has gone down, so it proves nothing until the expected change shows.
    let unmet = match spec.expect {
        Some(Expect::Replacement) => Some(Cause::NotReplaced { node: name.clone() }),
        Some(Expect::Reboot) if node.boot_id == record.boot_id => Some(Cause::NotRebooted { node: name.clone() }),
        _ => (!node.ready).then(|| Cause::NotReady { node: name.clone() }),
    };
    if let Some(cause) = unmet {
        ready_since.remove(&name);
        return Err(vec![cause]);
    }
    let since = *ready_since.entry(name.clone()).or_insert(turn.now);
    let fleet = turn.fleet;
    let ready = fleet.pods_on(&name).filter(|pod| is_ready_in_this_boot(pod, node, record));
    let ready = BTreeSet::from_iter(ready.filter_map(|pod| pod.daemon()));
    let lagging = record.daemons.difference(&ready).filter_map(|daemon| {
        let pod = fleet.pods_on(&name).find(|pod| pod.daemon().as_ref() == Some(daemon));
        let daemon = match (pod, daemon) {
            (Some(pod), _) => pod.key.clone(),
            (None, Daemon::DaemonSet(_)) if turn.elapsed(since, DAEMON_PATIENCE) => return None,
            (None, Daemon::DaemonSet(key) | Daemon::StaticPod(key)) => key.clone(),
        };
        Some(Cause::DaemonNotReady { node: name.clone(), daemon })
    });
    let causes: Vec<_> = lagging.collect();
    if turn.elapsed(since, spec.min_ready) && causes.is_empty() { Ok(()) } else { Err(causes) }
}
