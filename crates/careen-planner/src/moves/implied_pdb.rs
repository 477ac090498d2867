//! Keeps count of what each app has lost, for the PDB that careen implies where an app has none.

use std::collections::BTreeSet;

use careen_model::{HardSpread, HashMap, Node, Phase, Pod, Uid, Workload, after};
use jiff::Timestamp;

use super::app_pods::AppPods;
use crate::{
    Cause, Unready,
    inputs::{Inputs, NextTime},
    requests::Requests,
};

/// The apps of which this run has moved a pod.
pub(super) struct DisplacedApps {
    /// Pods that were unready by then are not careen's doing.
    began: Timestamp,
    /// How many pods each app would have serving without careen.
    expected: HashMap<Uid, u32>,
}

impl DisplacedApps {
    pub(super) fn new(began: Timestamp) -> Self {
        Self {
            began,
            expected: HashMap::default(),
        }
    }

    /// An earlier process may have displaced any pod that has been waiting since the roll began.
    pub(super) fn inherit(&mut self, inputs: &Inputs, requests: &Requests, began: Timestamp) {
        self.began = began;
        for pod in inputs
            .cluster
            .unready_pods()
            .filter(|pod| pod.created > began)
        {
            self.track(inputs, requests, pod);
        }
    }

    /// Call it before a pod is moved. Returns whether its app's expected count has changed.
    pub(super) fn track(&mut self, inputs: &Inputs, requests: &Requests, pod: &Pod) -> bool {
        let Some(app) = inputs.cluster.app_of(pod) else {
            return false;
        };
        let known = self.expected.get(&app.uid).copied();
        if known == Some(app.replicas) {
            return false;
        }
        let so_far = known.unwrap_or_else(|| self.sound_pods(inputs, app));
        let expected = so_far
            .max(serving_pods(inputs, requests, app))
            .min(app.replicas);
        self.expected.insert(app.uid.clone(), expected);
        known != Some(expected)
    }

    /// The pods that are ready, or that would be but for a move. One that is still starting may be
    /// the work of the drain just before this one.
    fn sound_pods(&self, inputs: &Inputs, app: &Workload) -> u32 {
        let is_starting = |pod: &Pod| pod.created > self.began || !pod.is_failing(inputs.now);
        let is_sound =
            |pod: &Pod| pod.ready_since.is_some() || pod.deletion.is_some() || is_starting(pod);
        let pods = inputs.cluster.pods_of(app);
        pods.filter(|pod| !pod.is_finished() && is_sound(pod))
            .count() as u32
    }

    /// The blocker for a pod whose app has no PDB, and already lacks as many pods as it may.
    pub(super) fn implied_pdb<'c>(
        &self,
        inputs: &Inputs<'c>,
        pod: &Pod,
        count_serving: impl Fn(&'c Workload) -> u32,
    ) -> Option<Cause> {
        let cluster = inputs.cluster;
        if !pod.is_serving() || !cluster.pdbs_of(pod).is_empty() {
            return None;
        }
        let app = cluster.app_of(pod)?;
        let expected = *self.expected.get(&app.uid)?;
        let most_missing = inputs.policy.implied_max_unavailable(expected)?;
        let serving = count_serving(app);
        let mut missing = expected.saturating_sub(serving);
        if missing >= most_missing {
            missing = missing.saturating_sub(bound_to_node_of(inputs, app, pod));
        }
        if missing >= most_missing && serving > 1 {
            // Waiting for these would be for ever, because they wait for this drain to end.
            missing = missing.saturating_sub(awaiting_a_cordoned_node(inputs, app));
        }
        if missing < most_missing {
            return None;
        }
        let unready = cluster
            .pods_of(app)
            .find(|pod| pod.is_live() && !pod.is_serving());
        Some(Cause::ImpliedBudget {
            pod: pod.key.clone(),
            app: app.key.clone(),
            serving,
            expected,
            unready: unready.map(|pod| Unready {
                awaits_a_node: pod.is_unschedulable() && cluster.is_pinned(pod),
                ..Unready::of(pod)
            }),
        })
    }

    /// A displaced app that is short of pods because they fail. With `accepts_lost_volumes`, a pod
    /// whose local volume went with its node is no failure, because the user expects that.
    pub(super) fn failing(
        &self,
        inputs: &Inputs,
        requests: &Requests,
        accepts_lost_volumes: bool,
    ) -> Option<Cause> {
        let cluster = inputs.cluster;
        let mut suspects = BTreeSet::new();
        for pod in cluster
            .unready_pods()
            .filter(|pod| pod.is_failing(inputs.now))
        {
            suspects.extend(cluster.app_of(pod).map(|app| &app.uid));
        }
        for workload in cluster.failing_workloads() {
            suspects.insert(workload.deployment().unwrap_or(&workload.uid));
        }
        suspects.into_iter().find_map(|uid| {
            let app = cluster.workload(uid)?;
            let expected = self.expected.get(uid)?;
            if serving_pods(inputs, requests, app) >= app.replicas.min(*expected) {
                return None;
            }
            let unready = failure_of(inputs, app, accepts_lost_volumes)?;
            Some(Cause::DisplacedFailing {
                app: app.key.clone(),
                unready,
            })
        })
    }

    /// When the next displaced pod that is still starting will count as failing.
    pub(super) fn next_failure_at(&self, inputs: &Inputs) -> Option<Timestamp> {
        let cluster = inputs.cluster;
        let mut next = NextTime::after(inputs.now);
        for pod in cluster.unready_pods().filter(|pod| pod.trouble.is_none()) {
            if cluster
                .app_of(pod)
                .is_some_and(|app| self.expected.contains_key(&app.uid))
            {
                next.add(after(pod.created, Pod::LONGEST_START));
            }
        }
        next.get()
    }
}

fn serving_pods(inputs: &Inputs, requests: &Requests, app: &Workload) -> u32 {
    AppPods::count(inputs, requests, app).serving
}

/// A pod of the app that fails, or else why the app cannot create one.
fn failure_of(
    inputs: &Inputs,
    app: &std::sync::Arc<Workload>,
    accepts_lost_volumes: bool,
) -> Option<Unready> {
    let cluster = inputs.cluster;
    let is_excused = |pod: &Pod| accepts_lost_volumes && cluster.has_lost_a_volume(pod);
    let mut unready = cluster
        .pods_of(app)
        .filter(|pod| pod.is_live() && !pod.is_serving());
    if let Some(pod) = unready.find(|pod| pod.is_failing(inputs.now) && !is_excused(pod)) {
        let is_out_for_now = |node: &&std::sync::Arc<Node>| {
            let phase = node.record.get().map(|record| record.phase);
            !matches!(phase, None | Some(Phase::Failed | Phase::Abandoned))
        };
        let mut returning = cluster.unusual_nodes().filter(is_out_for_now);
        return Some(Unready {
            awaits_a_node: pod.is_unschedulable()
                && returning.any(|node| pod.placement.selects(node)),
            ..Unready::of(pod)
        });
    }
    let mut controllers = cluster.replica_sets_of(app).chain([app]);
    let reason = controllers.find_map(|controller| controller.failure.clone())?;
    Some(Unready {
        pod: app.key.clone(),
        reason: Some(reason),
        awaits_a_node: false,
    })
}

/// The app's pending pods that can run only on this pod's node, and so wait for its drain to end.
fn bound_to_node_of(inputs: &Inputs, app: &Workload, pod: &Pod) -> u32 {
    let cluster = inputs.cluster;
    let Some(node) = cluster.node_of(pod) else {
        return 0;
    };
    let others = cluster.split_pods_of(app).others.into_iter();
    let pending = others.filter(|other| other.is_live() && other.node.is_none());
    pending
        .filter(|other| cluster.can_run_only_on(other, node))
        .count() as u32
}

/// The replacements that a hard spread keeps pending until a cordoned node is back.
fn awaiting_a_cordoned_node(inputs: &Inputs, app: &Workload) -> u32 {
    let cluster = inputs.cluster;
    let awaits =
        |pod: &Pod| HardSpread::all_of(cluster, pod).any(HardSpread::awaits_a_cordoned_node);
    let pending = cluster
        .pods_of(app)
        .filter(|pod| pod.is_live() && pod.is_unschedulable());
    pending.filter(|pod| awaits(pod)).count() as u32
}
