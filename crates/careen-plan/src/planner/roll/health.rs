//! Whether a node is fit to be opened after its action.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::heartbeat::Heartbeats;
use crate::{
    Cause, Expect, Fleet, Node, NodeRecord, Pod, RollSpec,
    planner::turn::Turn,
    record::{Daemon, Readiness},
};

/// A DaemonSet that has put no pod on a Ready node for this long is gone, or no longer wants the node.
pub(super) const DAEMON_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn ready_daemons(fleet: &Fleet, node: &Node) -> BTreeSet<Daemon> {
    fleet
        .pods_on(&node.name)
        .filter(|pod| pod.is_serving())
        .filter_map(|pod| pod.daemon())
        .collect()
}

pub(super) fn readiness_of_daemons(fleet: &Fleet, node: &Node) -> Vec<Readiness> {
    fleet
        .pods_on(&node.name)
        .filter(|pod| pod.daemon().is_some())
        .filter_map(|pod| pod.readiness())
        .collect()
}

/// What a roll remembers of the nodes that are coming back.
#[derive(Default)]
pub(super) struct Recoveries {
    /// Since when each has been Ready.
    pub(super) ready_since: BTreeMap<String, Timestamp>,
    heartbeats: Heartbeats,
    /// What its daemons showed while it last had its old boot ID.
    last_readiness: BTreeMap<String, Vec<Readiness>>,
}

impl Recoveries {
    /// Call it in each turn from the action on. An action may restart daemons before it reboots.
    pub(super) fn follow_daemons(&mut self, fleet: &Fleet, node: &Node, record: &NodeRecord) {
        if node.boot_id == record.boot_id {
            self.last_readiness
                .insert(node.name.clone(), readiness_of_daemons(fleet, node));
        }
    }

    /// A pod's status outlasts a reboot, and the kubelet may report the node before its pods.
    fn is_from_this_boot(
        &self,
        turn: &mut Turn,
        pod: &Pod,
        node: &Node,
        record: &NodeRecord,
        up_since: Timestamp,
    ) -> bool {
        let Some(readiness) = pod.readiness().filter(|_| node.boot_id != record.boot_id) else {
            return true;
        };
        // It may also report a pod first. So what showed under the old boot ID is only doubted, until the kubelet
        // has had time to correct it.
        let is_doubted = self
            .last_readiness
            .get(&node.name)
            .is_some_and(|last| last.contains(&readiness));
        !record.ready_before.contains(&readiness)
            && (!is_doubted || turn.elapsed(up_since, DAEMON_PATIENCE))
    }
}

/// The error lists what is missing. It is empty while only `--min-ready` has yet to pass.
pub(super) fn check(
    turn: &mut Turn,
    spec: &RollSpec,
    node: &Node,
    record: &NodeRecord,
    action_ended: Timestamp,
    recoveries: &mut Recoveries,
) -> Result<(), Vec<Cause>> {
    let name = node.name.clone();
    let may_be_going_down = spec.awaits_heartbeat && node.boot_id == record.boot_id;
    // Ready lingers after a machine has gone down, so it proves nothing until the expected change shows.
    let unmet = match spec.action.expect() {
        Some(Expect::Replacement) => Some(Cause::NotReplaced { node: name.clone() }),
        Some(Expect::Reboot) if node.boot_id == record.boot_id => {
            Some(Cause::NotRebooted { node: name.clone() })
        }
        _ if !node.ready => Some(Cause::NotReady { node: name.clone() }),
        _ if may_be_going_down
            && !recoveries
                .heartbeats
                .has_one_since(turn, &name, action_ended) =>
        {
            Some(Cause::NoHeartbeat { node: name.clone() })
        }
        _ => None,
    };
    if let Some(cause) = unmet {
        recoveries.ready_since.remove(&name);
        return Err(vec![cause]);
    }
    let since = *recoveries
        .ready_since
        .entry(name.clone())
        .or_insert(turn.now);
    let fleet = turn.fleet;
    let ready = fleet.pods_on(&name).filter(|pod| {
        pod.is_serving() && recoveries.is_from_this_boot(turn, pod, node, record, since)
    });
    let ready = BTreeSet::from_iter(ready.filter_map(|pod| pod.daemon()));
    let lagging = record.daemons.difference(&ready).filter_map(|daemon| {
        let pod = fleet
            .pods_on(&name)
            .find(|pod| pod.daemon().as_ref() == Some(daemon));
        let daemon = match (pod, daemon) {
            (Some(pod), _) => pod.key.clone(),
            (None, Daemon::DaemonSet(_)) if turn.elapsed(since, DAEMON_PATIENCE) => return None,
            (None, Daemon::DaemonSet(key) | Daemon::StaticPod(key)) => key.clone(),
        };
        Some(Cause::DaemonNotReady {
            node: name.clone(),
            daemon,
        })
    });
    let causes: Vec<_> = lagging.collect();
    if turn.elapsed(since, spec.min_ready) && causes.is_empty() {
        Ok(())
    } else {
        Err(causes)
    }
}
