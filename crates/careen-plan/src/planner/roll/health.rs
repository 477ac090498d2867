//! Whether a node is fit to be opened after its action.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::Context;
use crate::{
    Cause, Expect, Fleet, Node, NodeRecord, Place, Pod, RollSpec, Selection, planner::turn::Turn, record::Daemon,
};

/// A DaemonSet that has put no pod on a Ready node for this long is gone, or no longer wants the node.
const DAEMON_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn ready_daemons(fleet: &Fleet, node: &Node) -> BTreeSet<Daemon> {
    fleet.pods_on(&node.name).filter(|pod| pod.is_serving()).filter_map(|pod| pod.daemon()).collect()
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
    let ready = ready_daemons(fleet, node);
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

/// The node that stands in for `name`: one marked as such, or else a new and healthy one, in the
/// same domain and selection, that stands in for no other.
pub(super) fn successor<'f>(
    turn: &mut Turn<'f>,
    context: &Context,
    name: &str,
    place: &Place,
    ready_since: &mut BTreeMap<String, Timestamp>,
) -> Option<&'f Arc<Node>> {
    let (fleet, spec) = (turn.fleet, context.spec);
    let replaced =
        |node: &'f Node| node.done_in(&spec.roll.name, &context.record.id).map(|done| done.replaces.as_deref());
    let newer = Vec::from_iter(fleet.youngest_nodes_first().take_while(|node| node.created > place.newest_node));
    newer.iter().copied().find(|node| replaced(node) == Some(Some(name))).or_else(|| {
        let is_selected = |node: &Node| matches!(spec.selection, Selection::Names(_)) || spec.selection.matches(node);
        let is_alike = |node: &Node| {
            (spec.topology_key.is_none() || spec.domain_of(node) == place.domain)
                && node.is_control_plane() == place.is_control_plane
                && (place.machine_owner.is_none() || node.machine_owner == place.machine_owner)
        };
        let new = newer.iter().rev().copied().filter(|node| replaced(node).is_none());
        new.filter(|node| is_selected(node) && is_alike(node)).find(|node| {
            let is_starting = |pod: &Arc<Pod>| pod.daemon().is_some() && !pod.is_serving();
            if !node.ready || node.cordoned || fleet.pods_on(&node.name).any(is_starting) {
                ready_since.remove(&node.uid);
                return false;
            }
            turn.elapsed(*ready_since.entry(node.uid.clone()).or_insert(turn.now), spec.min_ready)
        })
    })
}
