//! The guard, under drainers that retry as the real ones do.

use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use fastrand::Rng;
use serde_json::json;

use super::{
    faults::Faults,
    process::{Lag, Process},
    promises::seeds,
    world::{TICK, World, cordoned, drain, sorted_pods, start, tick},
};
use crate::{model::Model, *};

const MAX_HOLD: Duration = Duration::from_secs(300);

fn spawn(model: &Model, holder: &str, observes: bool) -> Process {
    let spec = GuardSpec {
        max_hold: MAX_HOLD,
        observes,
    };
    Process::new(
        Operation::Guard(spec),
        PodPolicy::default(),
        holder.into(),
        model,
    )
}

fn request_for(pod: &Pod) -> EvictionRequest {
    EvictionRequest {
        pod: pod.key.clone(),
        ..EvictionRequest::default()
    }
}

/// Guards, and a drainer whose evictions go to the first of them.
struct Scene {
    model: Model,
    guards: Vec<Process>,
    username: &'static str,
    downtime: Duration,
}

impl Scene {
    fn new(world: World) -> Self {
        let model = Model::new(world.cluster, Assumptions::default(), start());
        Self {
            guards: vec![spawn(&model, "first", false)],
            model,
            username: "someone",
            downtime: Duration::ZERO,
        }
    }

    fn pod(&self, name: &str) -> Option<Pod> {
        let pod = self.model.cluster.pod(&Key::new("ns", name));
        pod.filter(|pod| pod.is_live()).map(|pod| Pod::clone(pod))
    }

    fn evict(&mut self, name: &str) -> Verdict {
        let pod = self.pod(name).unwrap();
        let request = EvictionRequest {
            username: self.username.into(),
            ..request_for(&pod)
        };
        let verdict = self.guards[0].review(&request, self.model.now);
        if verdict == Verdict::Pass {
            self.model.evict(&pod);
        }
        verdict
    }

    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            for guard in &mut self.guards {
                guard.pass(&mut self.model, Lag::default(), |model, step| {
                    (0, model.apply(step).unwrap())
                });
            }
            tick(&mut self.model);
            if !self.model.cluster.pods().any(|pod| pod.is_serving()) {
                self.downtime += TICK;
            }
        }
    }

    /// Returns after how many seconds the drainer finds the pod evicted.
    fn retry_every(&mut self, seconds: u32, name: &str) -> u32 {
        for elapsed in (0..1000).step_by(seconds as usize) {
            if self.pod(name).is_some() {
                self.evict(name);
            }
            if self.pod(name).is_none() {
                return elapsed;
            }
            self.wait(seconds);
        }
        panic!("{name} is still there");
    }

    fn surged_pods(&self) -> usize {
        self.model.cluster.surged_pods().count()
    }
}

/// Its pods take eight minutes to become ready.
fn with_slow_app(world: World) -> World {
    let since = |kind, time| json!({ "type": kind, "status": "True", "lastTransitionTime": time });
    let conditions = [
        since("PodScheduled", "2026-01-01T00:00:00Z"),
        since("Ready", "2026-01-01T00:08:00Z"),
    ];
    world.with_deployment(
        "web",
        &[0],
        json!({}),
        json!({ "status": { "conditions": conditions } }),
    )
}

#[test]
fn one_replica_whose_pdb_allows_no_disruption_moves_with_no_gap_before_the_next_retry() {
    let world = cordoned("aa")
        .with_web("web", &[0])
        .with_service("web", json!({}));
    let mut scene = Scene::new(world.with_pdb("web", json!({ "minAvailable": 1 })));
    assert_eq!(scene.retry_every(20, "web-0"), 20);
    assert_eq!(scene.downtime, Duration::ZERO);
}

#[test]
fn only_the_pod_that_was_asked_for_moves() {
    let mut scene = Scene::new(
        cordoned("aa")
            .with_web("web", &[0, 0])
            .with_web("other", &[0]),
    );
    assert_eq!(scene.evict("web-0"), Verdict::Hold);
    scene.wait(120);
    assert!(
        scene.pod("web-0").is_none()
            && scene.pod("web-1").is_some()
            && scene.pod("other-0").is_some()
    );
}

#[test]
fn all_else_passes_untouched() {
    let web = |world: World| world.with_web("web", &[0]);
    let labelled = |key: &str| {
        let pods = json!({ "metadata": { "labels": { key: "false" } } });
        cordoned("aa").with_deployment("web", &[0], json!({}), pods)
    };
    for (why, world) in [
        ("an open node", web(World::new("aa"))),
        (
            "a StatefulSet",
            cordoned("aa").with_stateful_set("web", &[0]),
        ),
        ("no guard", labelled("careen.dev/guard")),
        ("no surge", labelled("careen.dev/surge")),
        (
            "a dead node",
            web(cordoned("aa")).with_node(0, |node| node.ready = false),
        ),
        (
            "a dying node",
            web(cordoned("aa")).with_taint(0, "cloud.google.com/impending-node-termination"),
        ),
    ] {
        let mut scene = Scene::new(world);
        assert_eq!(scene.evict("web-0"), Verdict::Pass, "{why}");
        scene.wait(1);
        assert_eq!(scene.surged_pods(), 0, "{why}");
    }

    let mut scene = Scene::new(web(cordoned("aa")));
    let of_a_namesake = EvictionRequest {
        uid: Some("another".into()),
        ..request_for(&scene.pod("web-0").unwrap())
    };
    assert_eq!(
        scene.guards[0].review(&of_a_namesake, start()),
        Verdict::Pass
    );
}

#[test]
fn a_slow_replacement_is_waited_for_only_within_each_drainers_limit() {
    let open = || World::new("aa");
    let spot = [("karpenter.sh/capacity-type", "spot")];
    let handler = "system:serviceaccount:kube-system:aws-node-termination-handler";
    for (world, username, retry, expected) in [
        (cordoned("aa"), "kubectl", 5, 300),
        (
            open().with_taint(0, "karpenter.sh/disrupted"),
            "karpenter",
            10,
            300,
        ),
        (
            open()
                .with_taint(0, "karpenter.sh/disrupted")
                .with_labels(0, &spot),
            "karpenter",
            10,
            60,
        ),
        (
            open().with_taint(0, "ToBeDeletedByClusterAutoscaler"),
            "autoscaler",
            10,
            90,
        ),
        (cordoned("aa"), handler, 5, 60),
    ] {
        // The model would remove a node that has such a taint from the start.
        let mut scene = Scene::new(with_slow_app(open()));
        scene
            .model
            .put_node(Node::clone(world.cluster.node("n0").unwrap()));
        scene.wait(1);
        scene.username = username;
        assert_eq!(scene.retry_every(retry, "web-0"), expected, "{username}");
        // The replacement that has been starting is not lost.
        assert!(
            scene
                .model
                .cluster
                .pods()
                .any(|pod| pod.is_live() && pod.created < after(start(), Duration::from_secs(5)))
        );
    }
}

#[test]
fn a_replacement_that_cannot_come_ends_the_hold_early_and_a_later_drain_tries_again() {
    let world = cordoned("a").with_web("web", &[0]);
    assert_eq!(Scene::new(world.clone()).retry_every(5, "web-0"), 5);

    let mut scene = Scene::new(world.with_pdb("web", json!({ "minAvailable": 1 })));
    scene.evict("web-0");
    scene.wait(5);
    assert_eq!(scene.evict("web-0"), Verdict::Pass);
    let node = Node::clone(scene.model.cluster.node("n0").unwrap());
    scene.model.put_node(Node {
        cordoned: false,
        ..node.clone()
    });
    scene.wait(1);
    scene.model.put_node(Node {
        name: "n1".into(),
        uid: "n1".into(),
        cordoned: false,
        ..node.clone()
    });
    scene.model.put_node(node);
    scene.wait(1);
    assert_eq!(scene.retry_every(5, "web-0"), 5);
    assert_eq!(scene.downtime, Duration::ZERO);
}

#[test]
fn the_pod_goes_back_once_its_node_is_open_or_nobody_asks_or_the_guard_stops() {
    let open = |scene: &mut Scene| {
        let node = Node::clone(scene.model.cluster.node("n0").unwrap());
        scene.model.put_node(Node {
            cordoned: false,
            ..node
        });
    };
    let endings: [fn(&mut Scene); 3] = [
        open,
        |scene| scene.wait(60),
        |scene| scene.guards[0].interrupt(),
    ];
    for ending in endings {
        let mut scene = Scene::new(with_slow_app(cordoned("aa")));
        scene.evict("web-0");
        scene.wait(3);
        assert!(scene.pod("web-0").unwrap().is_detached());
        ending(&mut scene);
        scene.wait(3);
        assert!(scene.pod("web-0").is_some() && scene.surged_pods() == 0);
    }
}

#[test]
fn the_second_replica_takes_over_from_a_dead_one_on_the_same_clock() {
    let mut scene = Scene::new(with_slow_app(cordoned("aa")));
    scene.guards.push(spawn(&scene.model, "second", false));
    scene.evict("web-0");
    scene.wait(30);
    scene.guards.remove(0);
    assert!((270..=275).contains(&scene.retry_every(5, "web-0")));
}

#[test]
fn a_surge_goes_on_while_the_retries_come_to_the_other_replica() {
    let mut scene = Scene::new(with_slow_app(cordoned("aa")));
    scene.guards.push(spawn(&scene.model, "second", false));
    scene.evict("web-0");
    scene.wait(5);
    scene.guards.reverse();
    for _ in 0..10 {
        assert_eq!(scene.evict("web-0"), Verdict::Hold);
        scene.wait(20);
    }
    assert_eq!(
        scene.pod("web-0").unwrap().surge_record().unwrap().holder,
        "first"
    );
}

#[test]
fn only_the_time_for_which_a_pod_was_held_counts_against_a_later_drain() {
    let mut scene = Scene::new(with_slow_app(cordoned("aa")));
    scene.evict("web-0");
    scene.wait(400);
    assert_eq!(scene.retry_every(5, "web-0"), 240);
}

#[test]
fn a_replacement_that_fails_late_still_gets_time_for_another_try() {
    let mut scene = Scene::new(with_slow_app(cordoned("aa")));
    for _ in 0..2 {
        scene.evict("web-0");
        scene.wait(50);
    }
    let replacement = scene.model.cluster.unready_pods().next().unwrap().clone();
    let trouble = Some(Trouble::Container("ErrImagePull".into()));
    scene.model.put_pod(Pod {
        trouble,
        ..Pod::clone(&replacement)
    });
    assert_eq!(scene.retry_every(5, "web-0"), 35);
}

#[test]
fn an_observer_changes_nothing_and_measures_the_downtime() {
    let mut scene = Scene::new(cordoned("aa").with_web("web", &[0]));
    scene.guards = vec![spawn(&scene.model, "observer", true)];
    scene.guards[0].transcript = Some(Default::default());
    assert_eq!(scene.evict("web-0"), Verdict::Pass);
    scene.wait(10);
    let text = &scene.guards[0].transcript.as_ref().unwrap().text;
    assert!(
        text.contains("would have been held") && text.contains("its app was down for 2."),
        "{text}"
    );
}

proptest::proptest! {
    #![proptest_config(seeds())]

    #[test]
    fn two_guards_and_a_drain_keep_a_deployments_bounds_together(seed: u64) {
        simulate(Rng::with_seed(seed));
    }
}

/// Someone evicts the pods of `n1` through either guard, while `careen drain` drains `n0`. The
/// guards lag, lose requests and replies, and are killed.
fn simulate(mut rng: Rng) {
    let mut world = cordoned("aaaa").with_node(1, |node| node.cordoned = true);
    for app in ["web", "api"] {
        let nodes = Vec::from_iter((0..rng.usize(1..=4)).map(|_| rng.usize(..3)));
        world = world.with_web(app, &nodes).with_service(app, json!({}));
        if rng.bool() {
            world = world.with_pdb(app, json!({ "minAvailable": nodes.len() }));
        }
    }
    let mut model = Model::new(world.cluster, Assumptions::default(), start());
    let mut processes = vec![spawn(&model, "a", false), spawn(&model, "b", false)];
    processes.push(Process::new(
        drain(3000),
        PodPolicy::default(),
        "drain".into(),
        &model,
    ));
    let mut faults = [(); 3].map(|()| Faults::random(&mut rng));
    // A hold that times out may cost an app a pod, as with no guard.
    let mut has_passed = false;
    for ticks in 0.. {
        assert!(ticks < 10_000, "it does not end");
        if ticks < 200 && rng.usize(..60) == 0 {
            let index = rng.usize(..2);
            if rng.bool() {
                model
                    .cluster
                    .dead_holders
                    .insert(processes[index].holder.clone());
            }
            processes[index] = spawn(&model, &format!("restarted{ticks}"), false);
        }
        let pods = sorted_pods(&model.cluster);
        let to_evict = pods
            .iter()
            .filter(|pod| pod.is_live() && pod.node.as_deref() == Some("n1"));
        for pod in to_evict.filter(|_| ticks % 20 == 0) {
            if processes[rng.usize(..2)].review(&request_for(pod), model.now) == Verdict::Pass {
                assert!(
                    model.now >= after(start(), MAX_HOLD),
                    "{} passes too early",
                    pod.key
                );
                has_passed = true;
                model.evict(pod);
            }
        }
        for (process, faults) in processes.iter_mut().zip(&mut faults) {
            process.latency = faults.latency(&mut rng);
            process.pass(&mut model, faults.lag(&mut rng), |model, step| {
                let dice = rng.u8(..faults.odds_of_loss);
                let outcome = (dice > 0)
                    .then(|| model.apply(step).unwrap())
                    .filter(|_| dice > 1);
                let lost = Outcome::Unavailable {
                    detail: "away".into(),
                    retry_after: None,
                };
                (rng.u32(..3), outcome.unwrap_or(lost))
            });
            assert_within_bounds(&model.cluster, has_passed);
        }
        tick(&mut model);
        let is_drained = ["n0", "n1"]
            .iter()
            .all(|node| model.cluster.pods_on(node).next().is_none());
        if is_drained && model.cluster.surged_pods().next().is_none() {
            break;
        }
    }
}

fn assert_within_bounds(cluster: &ClusterState, may_be_short: bool) {
    for app in cluster.workloads().filter(|app| app.is_deployment()) {
        let live = cluster.pods_of(app).filter(|pod| pod.is_live()).count() as u32;
        let serving = cluster.pods_of(app).filter(|pod| pod.is_serving()).count() as u32;
        assert!(
            live <= app.replicas + app.max_surge_pods().unwrap(),
            "{} has too many pods",
            app.key
        );
        assert!(
            may_be_short || serving >= app.replicas,
            "{} is below its replicas",
            app.key
        );
    }
}
