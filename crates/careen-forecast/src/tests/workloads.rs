//! Workloads on which a careless surge or eviction does harm, and what their controllers do in the simulation.

use std::time::Duration;

use careen_model::*;
use fastrand::Rng;
use serde_json::json;

use super::world::{World, merged, only_on, skew, spread_over_zones, start, tick};
use crate::model::Model;

/// Each new pod of this app is ready for a moment after each restart.
pub(super) const CRASHING: &str = "crashing";
pub(super) const SPREAD: &str = "spread";
/// Another controller's selector matches the pods of this app.
const COVETED: &str = "coveted";
const BACKOFF_LIMITS: [(&str, u32); 2] = [("fragile", 0), ("sturdy", 2)];

pub(super) fn volume_on(node: &str) -> String {
    format!("disk-of-{node}")
}

#[derive(Clone)]
pub(super) struct Workloads {
    rng: Rng,
}

impl Workloads {
    pub(super) fn add_to(mut world: World, rng: &mut Rng) -> (World, Self) {
        let count = world.cluster.nodes().len();
        let some_nodes =
            |rng: &mut Rng| Vec::from_iter((0..rng.usize(1..=4)).map(|_| rng.usize(1..count)));
        if rng.bool() {
            world = world
                .with_web(CRASHING, &some_nodes(rng))
                .with_service(CRASHING, json!({}));
        }
        world = world.with_web(COVETED, &some_nodes(rng));
        for (name, limit) in BACKOFF_LIMITS {
            world = world.with_job(name, &some_nodes(rng), json!({ "backoffLimit": limit }));
        }
        if rng.bool() {
            let node = format!("n{}", rng.usize(..count));
            let spec = merged(
                json!({ "local": {} }),
                &only_on("kubernetes.io/hostname", &[&node]),
            );
            world = world.with_volume(&volume_on(&node), spec);
        }
        let max_surge =
            json!({ "spec": { "strategy": { "rollingUpdate": { "maxSurge": rng.u8(1..=3) } } } });
        let spread_at_random = |_| {
            let nodes = Vec::from_iter((0..rng.usize(1..=7)).map(|_| rng.usize(..count)));
            world.clone().with_deployment(
                SPREAD,
                &nodes,
                max_surge.clone(),
                spread_over_zones(SPREAD, json!({})),
            )
        };
        let world = (0..)
            .map(spread_at_random)
            .find(|world| skew(&world.cluster, SPREAD) <= 1)
            .unwrap();
        (world, Self { rng: rng.fork() })
    }

    pub(super) fn tick(&mut self, model: &mut Model) {
        let now = model.now;
        for pod in super::world::sorted_pods(&model.cluster)
            .into_iter()
            .filter(|pod| pod.is_live())
        {
            match pod.labels["app"].as_str() {
                CRASHING if pod.created > start() => crash_loop(model, &pod),
                // It adopts the pod, and then has one too many.
                COVETED if pod.controller().is_none() => {
                    model.put_pod(Pod {
                        deletion: Some(Deletion {
                            due: now,
                            stopped: true,
                        }),
                        ..Pod::clone(&pod)
                    });
                }
                _ if pod.runs_to_completion && pod.is_serving() && self.rng.u8(..100) == 0 => {
                    model.complete_after(&pod, Duration::ZERO);
                }
                _ => {}
            }
        }
    }

    /// Lets the last replacements start.
    pub(super) fn settle(&mut self, model: &mut Model) {
        for _ in 0..60 {
            tick(model);
            self.tick(model);
        }
    }
}

/// Has a pod that has been ready for 0.7 s crash, and become ready again some seconds later.
pub(super) fn crash_loop(model: &mut Model, pod: &Pod) {
    let now = model.now;
    match (pod.ready_since, pod.container_started) {
        (Some(since), _) if between(since, now) >= Duration::from_millis(700) => {
            let restarts = pod.restarts + 1;
            model.put_pod(Pod {
                ready_since: None,
                restarts,
                container_started: Some(now),
                ..pod.clone()
            });
        }
        (None, Some(restarted)) if between(restarted, now) >= Duration::from_secs(5) => {
            model.put_pod(Pod {
                ready_since: Some(now),
                ..pod.clone()
            });
        }
        _ => {}
    }
}

pub(super) fn assert_no_job_has_failed(cluster: &ClusterState) {
    for (name, limit) in BACKOFF_LIMITS {
        assert!(
            cluster
                .jobs()
                .find(|job| job.key.name == name)
                .is_none_or(|job| job.failed <= limit),
            "Job {name} has failed"
        );
    }
}

/// The plain roll may halt before a node that the other one drains. If that node stays cordoned and is alone in
/// its zone, any eviction would have left a pod of the spread app pending.
fn was_spared(pod: &Pod, surged: &ClusterState, plain: &ClusterState) -> bool {
    let Some(node) = plain.node_of(pod) else {
        return false;
    };
    let zone = &node.labels[RollSpec::ZONE_LABEL];
    let in_zone = plain
        .nodes()
        .filter(|other| other.labels[RollSpec::ZONE_LABEL] == *zone);
    pod.labels["app"] == SPREAD
        && node.cordoned
        && in_zone.count() == 1
        && surged.pod(&pod.key).is_none()
}

pub(super) fn assert_no_worse(surged: &ClusterState, plain: &ClusterState) {
    for app in surged.workloads().filter(|app| app.is_deployment()) {
        let is_sound =
            |pod: &Pod| pod.is_serving() && (app.key.name != CRASHING || pod.created < start());
        let with = surged.pods_of(app).filter(|pod| is_sound(pod)).count();
        let without = plain
            .pods_of(app)
            .filter(|pod| is_sound(pod) && !was_spared(pod, surged, plain))
            .count();
        assert!(
            with >= without,
            "{} has {with} sound pods, and would have {without}",
            app.key
        );
    }
    if plain.pods().any(|pod| was_spared(pod, surged, plain)) {
        return;
    }
    // A zone whose only node stays cordoned loses its pods to any drain.
    let has_pending_pods = surged.unready_pods().any(|pod| pod.is_unschedulable());
    let most_skew = if has_pending_pods {
        skew(plain, SPREAD).max(1)
    } else {
        1
    };
    assert!(
        skew(surged, SPREAD) <= most_skew,
        "the spread is broken, and its skew would be {}",
        skew(plain, SPREAD)
    );
}
