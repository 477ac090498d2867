//! Whether a node is fit to be uncordoned after its action.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use careen_model::{ClusterState, Daemon, Expect, Node, NodeRecord, Phase, Pod, Readiness, after};
use jiff::Timestamp;

use super::{
    heartbeat::{Heartbeat, Heartbeats},
    view::RollView,
};
use crate::{Cause, inputs::Inputs, outbox::Outbox};

/// A DaemonSet that has put no pod on a Ready node for this long is gone, or no longer wants the node.
pub(super) const DAEMON_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn ready_daemons(cluster: &ClusterState, node: &Node) -> BTreeSet<Daemon> {
    let serving = cluster.pods_on(&node.name).filter(|pod| pod.is_serving());
    serving.filter_map(|pod| pod.daemon()).collect()
}

/// What the pods show that must be ready again after the action: the daemons and other per-node
/// pods, or with `--in-place` all pods that are meant to keep running.
pub(super) fn readiness_of_pods(inputs: &Inputs, node: &Node) -> Vec<Readiness> {
    let stays = |pod: &Pod| {
        let is_left_running =
            (inputs.policy.in_place || pod.is_per_node()) && !pod.runs_to_completion;
        pod.daemon().is_some() || is_left_running
    };
    let pods = inputs.cluster.pods_on(&node.name).filter(|pod| stays(pod));
    pods.filter_map(|pod| pod.readiness()).collect()
}

pub(super) enum Health {
    Healthy,
    /// The list is empty while only `--min-ready` has yet to pass.
    Unhealthy(Vec<Cause>),
}

/// What a roll remembers of the nodes that are coming back.
#[derive(Default)]
pub(super) struct Recoveries {
    /// Since when each node has been Ready, by its name.
    ready_since: BTreeMap<String, Timestamp>,
    /// Since when each possible successor has been fit for pods, by its UID.
    pub(super) successors_fit_since: BTreeMap<String, Timestamp>,
    heartbeats: Heartbeats,
    /// What each node's daemons showed while it last had its old boot ID.
    last_readiness: BTreeMap<String, Vec<Readiness>>,
}

impl Recoveries {
    /// Call it in each pass, because an action may restart daemons before it reboots the node.
    pub(super) fn follow_daemons(&mut self, view: &RollView, name: &str) {
        let cluster = view.inputs.cluster;
        if let Some(node) = cluster.node(name)
            && let Some(record) = node.record_of(&view.spec.roll)
            && matches!(record.phase, Phase::Acting | Phase::Acted)
            && node.boot_id == record.boot_id
        {
            self.last_readiness
                .insert(node.name.clone(), readiness_of_pods(view.inputs, node));
        }
    }

    pub(super) fn check(
        &mut self,
        view: &RollView,
        out: &mut Outbox,
        node: &Node,
        record: &NodeRecord,
        action_ended: Timestamp,
    ) -> Health {
        let inputs = view.inputs;
        if let Some(cause) = self.await_node(view, out, node, record, action_ended) {
            self.ready_since.remove(&node.name);
            return Health::Unhealthy(vec![cause]);
        }
        let since = *self
            .ready_since
            .entry(node.name.clone())
            .or_insert(inputs.now);
        let patience_ends = after(since, DAEMON_PATIENCE);
        let min_ready_ends = after(since, view.spec.min_ready);
        out.wake_at(patience_ends);
        out.wake_at(min_ready_ends);

        let causes =
            self.missing_daemons(inputs.cluster, node, record, inputs.is_past(patience_ends));
        if causes.is_empty() && inputs.is_past(min_ready_ends) {
            Health::Healthy
        } else {
            Health::Unhealthy(causes)
        }
    }

    /// A node stays Ready for a while after its machine has gone down. So that condition proves
    /// nothing until the expected change shows.
    fn await_node(
        &mut self,
        view: &RollView,
        out: &mut Outbox,
        node: &Node,
        record: &NodeRecord,
        action_ended: Timestamp,
    ) -> Option<Cause> {
        let name = node.name.clone();
        let has_old_boot_id = node.boot_id == record.boot_id;
        match view.spec.action.expect() {
            Some(Expect::Replacement) => return Some(Cause::NotReplaced { node: name }),
            Some(Expect::Reboot) if has_old_boot_id => {
                return Some(Cause::NotRebooted { node: name });
            }
            _ => {}
        }
        if !node.ready {
            return Some(Cause::NotReady { node: name });
        }
        if !view.spec.awaits_heartbeat || !has_old_boot_id {
            return None;
        }
        match self.heartbeats.poll(out, &name, action_ended) {
            Heartbeat::Seen | Heartbeat::Unknowable => None,
            Heartbeat::Awaited => Some(Cause::NoHeartbeat { node: name }),
        }
    }

    /// A blocker for each daemon, and each pod that stayed in place, that was ready before and is not now.
    fn missing_daemons(
        &self,
        cluster: &ClusterState,
        node: &Node,
        record: &NodeRecord,
        is_patience_over: bool,
    ) -> Vec<Cause> {
        let pods = || cluster.pods_on(&node.name);
        let is_ready = |pod: &Pod| {
            pod.is_serving() && !self.is_left_from_last_boot(pod, node, record, is_patience_over)
        };
        let ready: BTreeSet<_> = pods()
            .filter(|pod| is_ready(pod))
            .filter_map(|pod| pod.daemon())
            .collect();
        let mut causes = Vec::new();
        for daemon in record.daemons.difference(&ready) {
            let pod = pods().find(|pod| pod.daemon().as_ref() == Some(daemon));
            let key = match (pod, daemon) {
                (Some(pod), _) => &pod.key,
                (None, Daemon::DaemonSet(_)) if is_patience_over => continue,
                (None, Daemon::DaemonSet(key) | Daemon::StaticPod(key)) => key,
            };
            causes.push(Cause::DaemonNotReady {
                node: node.name.clone(),
                daemon: key.clone(),
            });
        }
        let was_ready = |pod: &Pod| record.ready_before.iter().any(|it| it.uid == pod.uid);
        for pod in pods().filter(|pod| pod.daemon().is_none() && pod.is_live()) {
            if was_ready(pod) && !is_ready(pod) {
                causes.push(Cause::DaemonNotReady {
                    node: node.name.clone(),
                    daemon: pod.key.clone(),
                });
            }
        }
        causes
    }

    /// A pod's status outlasts a reboot, and the kubelet may report the node before its pods.
    fn is_left_from_last_boot(
        &self,
        pod: &Pod,
        node: &Node,
        record: &NodeRecord,
        is_patience_over: bool,
    ) -> bool {
        let Some(readiness) = pod.readiness() else {
            return false;
        };
        if node.boot_id == record.boot_id {
            return false;
        }
        // The kubelet may also report a pod first. So what showed under the old boot ID is
        // distrusted only until the kubelet has had time to correct it.
        let was_seen_before = self
            .last_readiness
            .get(&node.name)
            .is_some_and(|last| last.contains(&readiness));
        record.ready_before.contains(&readiness) || (was_seen_before && !is_patience_over)
    }
}
