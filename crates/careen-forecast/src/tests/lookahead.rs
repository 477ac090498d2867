//! A roll does not start what it cannot finish, and does start what it could.

use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use serde_json::{Value, json};

use super::{
    process::run_with,
    world::{World, command_and_reboot, kinds, owned_by, roll, spread_over_zones, start},
};
use crate::model::Model;

/// What a roll did.
struct Run {
    report: Report,
    model: Model,
    /// Its writes to nodes and pods, and its evictions.
    writes: Vec<String>,
    seconds: u64,
}

impl Run {
    fn of(world: World, spec: RollSpec) -> Self {
        Self::with(world, spec, PodPolicy::default(), |_| {}, false)
    }

    /// `scales_up` is what the Events of a pending pod say.
    fn with(
        world: World,
        spec: RollSpec,
        policy: PodPolicy,
        meanwhile: impl FnMut(&mut Model),
        scales_up: bool,
    ) -> Self {
        let mut writes = Vec::new();
        let (report, model) = run_with(
            world,
            Operation::Roll(Box::new(spec)),
            policy,
            meanwhile,
            |_, step| {
                if matches!(
                    step,
                    Step::WriteNode { .. } | Step::WritePod { .. } | Step::Evict(_)
                ) {
                    writes.push(step.to_string());
                }
                matches!(step, Step::AskAutoscaler(_)).then_some(Outcome::Answer(scales_up))
            },
        );
        let seconds = between(start(), model.now).as_secs();
        Self {
            report,
            model,
            writes,
            seconds,
        }
    }

    fn evictions(&self) -> Vec<&str> {
        self.writes
            .iter()
            .filter_map(|it| it.strip_prefix("evict pod ns/"))
            .collect()
    }

    /// The message and the remedy of the first node's first blocker.
    fn refusal(&self) -> String {
        let cause = &self.report.nodes[0].blockers[0].cause;
        format!("{cause} → {}", cause.remedy())
    }

    #[track_caller]
    fn assert_refused_at_once(&self) {
        assert_eq!(
            (self.report.outcome, &self.writes),
            (Ending::Incomplete, &Vec::new())
        );
        assert!(self.seconds <= 2, "{} s", self.seconds);
    }
}

fn first_node() -> RollSpec {
    RollSpec {
        selection: Selection::Names(["n0".to_owned()].into()),
        ..roll("r", "1")
    }
}

/// Each pod takes one CPU.
fn with_cpus(cpus: &[&str]) -> World {
    let world = World::new(&"a".repeat(cpus.len()));
    cpus.iter().enumerate().fold(world, |world, (index, cpus)| {
        world.with_node(index, |node| {
            node.allocatable = serde_json::from_value(json!({ "cpu": cpus, "pods": 110 })).unwrap();
        })
    })
}

/// A one-replica Deployment and a one-pod StatefulSet, neither of which fits elsewhere.
fn full_cluster() -> World {
    with_cpus(&["2", "250m", "600m"])
        .with_web("web", &[0])
        .with_stateful_set("db", &[0])
}

fn anti_affinity(app: &str) -> Value {
    let term = json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": "kubernetes.io/hostname" });
    json!({ "spec": { "affinity": { "podAntiAffinity": { "required": [term] } } } })
}

fn in_a_cloud(world: World) -> World {
    let count = world.cluster.nodes().len();
    (0..count).fold(world, |world, index| {
        world.with_labels(index, &[("karpenter.sh/nodepool", "default")])
    })
}

fn add_node(model: &mut Model) {
    let node = World::new("aaaaaaaaaa").cluster.node("n9").unwrap().clone();
    model.put_node(Node {
        created: model.now,
        ..Node::clone(&node)
    });
}

#[test]
fn nothing_moves_where_a_last_pod_has_no_room_and_the_report_says_what_is_missing() {
    let run = Run::of(full_cluster(), first_node());
    run.assert_refused_at_once();
    assert_eq!(
        run.refusal(),
        "ns/web-0: its replacement finds no room: 1 node cordoned or down, 2 too full for its requests; \
         n2 lacks 400m cpu → make room for one more pod, or give --allow-downtime; --ignore-forecast tries it anyway"
    );
}

#[test]
fn the_other_nodes_go_on_and_the_roll_ends_within_seconds_of_them() {
    let run = Run::of(full_cluster(), roll("r", "1"));
    let results = Vec::from_iter(run.report.nodes.iter().map(|node| node.result));
    assert_eq!(
        results,
        [NodeResult::LeftOver, NodeResult::Done, NodeResult::Done]
    );
    assert!(
        run.evictions().is_empty() && run.seconds < 20,
        "{} s",
        run.seconds
    );
}

#[test]
fn a_node_that_is_tried_in_spite_of_the_forecast_still_costs_no_downtime() {
    let spec = RollSpec {
        ignores_forecast: true,
        node_timeout: Some(Duration::from_secs(100)),
        ..first_node()
    };
    let run = Run::of(full_cluster(), spec);
    assert!(run.writes.contains(&"write pod ns/web-0".to_owned()));
    assert_eq!(
        (run.report.outcome, run.evictions()),
        (Ending::Incomplete, Vec::new())
    );
}

#[test]
fn a_gate_gets_its_wait_and_may_make_room() {
    for (makes_room, outcome) in [(true, Ending::Finished), (false, Ending::Incomplete)] {
        let spec = RollSpec {
            has_gate: true,
            ..first_node()
        };
        let mut cordons = 0;
        let (report, _) = super::process::run(
            full_cluster(),
            Operation::Roll(Box::new(spec)),
            |model, step| {
                cordons += u32::from(matches!(step, Step::WriteNode { .. }));
                let Step::Run {
                    command: Command::GateBefore,
                    ..
                } = step
                else {
                    return None;
                };
                if between(start(), model.now).as_secs() < 60 {
                    return Some(Outcome::Failed("not yet".into()));
                }
                if makes_room {
                    add_node(model);
                }
                Some(Outcome::Done)
            },
        );
        assert_eq!((report.outcome, cordons > 0), (outcome, makes_room));
    }
}

#[test]
fn a_cluster_of_one_node_is_told_of_in_place_which_moves_nothing_and_waits_for_the_pods() {
    let world = World::new("a")
        .with_web("web", &[0])
        .with_stateful_set("db", &[0]);
    let run = Run::of(world.clone(), first_node());
    run.assert_refused_at_once();
    assert!(
        run.refusal()
            .contains("the cluster has no other node → give --in-place"),
        "{}",
        run.refusal()
    );

    let policy = PodPolicy {
        in_place: true,
        ..PodPolicy::default()
    };
    let spec = RollSpec {
        action: command_and_reboot(),
        ..first_node()
    };
    let assumptions = crate::Assumptions {
        action: Duration::from_secs(60),
        ..Default::default()
    };
    let plan = crate::forecast(
        &world.cluster,
        Operation::Roll(Box::new(spec)),
        &policy,
        &assumptions,
        start(),
    );
    let downtime = plan
        .downtime
        .iter()
        .map(|app| (app.duration.unwrap().as_secs(), &app.reason));
    assert_eq!(Vec::from_iter(downtime), [(62, &NoSurge::InPlace); 2]);
    assert_eq!(
        (plan.outcome, plan.duration.as_secs()),
        (Ending::Finished, 62)
    );
}

#[test]
fn a_hard_spread_that_would_leave_its_pdb_without_a_disruption_is_not_started() {
    let world = |extra: Value| {
        let spread =
            super::world::merged(json!({ "topologyKey": "kubernetes.io/hostname" }), &extra);
        World::new("aaa")
            .with_deployment(
                "web",
                &[0, 0, 0, 1, 1, 1, 2, 2, 2],
                json!({}),
                spread_over_zones("web", spread),
            )
            .with_pdb("web", json!({ "maxUnavailable": 1 }))
    };
    let run = Run::of(world(json!({})), roll("r", "1"));
    run.assert_refused_at_once();
    assert!(
        run.refusal().contains("→ set `nodeTaintsPolicy: Honor`"),
        "{}",
        run.refusal()
    );
    let remedied = Run::of(
        world(json!({ "nodeTaintsPolicy": "Honor" })),
        roll("r", "1"),
    );
    assert_eq!(remedied.report.outcome, Ending::Finished);
}

#[test]
fn a_joining_node_is_not_awaited_where_room_is_not_what_is_lacking() {
    let world = World::new("aaa")
        .with_stateful_set("db", &[0])
        .with_pdb("db", json!({ "minAvailable": 1 }))
        .with_node(2, |node| {
            node.ready = false;
            node.created = start();
        });
    Run::of(world, first_node()).assert_refused_at_once();
}

#[test]
fn a_joining_node_is_awaited_only_by_pods_that_may_select_it() {
    let run_beside = |pool: &str, taint: &str| {
        let pods = json!({ "spec": { "nodeSelector": { "pool": "web" } } });
        let world = World::new("aa")
            .with_labels(0, &[("pool", "web")])
            .with_labels(1, &[("pool", pool)])
            .with_taint(1, taint)
            .with_deployment("web", &[0], json!({}), pods)
            .with_node(1, |node| {
                node.ready = false;
                node.created = start();
            });
        Run::of(world, first_node())
    };
    let not_ready = "node.kubernetes.io/not-ready";
    run_beside("gpu", not_ready).assert_refused_at_once();
    assert!(run_beside("web", not_ready).seconds >= 60);
    assert!(run_beside("", "node.cloudprovider.kubernetes.io/uninitialized").seconds >= 60);
}

#[test]
fn a_full_quota_is_foreseen() {
    let pods = json!({ "spec": { "containers": [{ "resources": { "requests": { "cpu": "1" }, "limits": { "cpu": "2" } } }] } });
    for (spec, full) in [
        (json!({ "hard": { "pods": "1" } }), Some("pods")),
        (json!({ "hard": { "count/pods": "1" } }), Some("count/pods")),
        (json!({ "hard": { "cpu": "1500m" } }), Some("cpu")),
        (
            json!({ "hard": { "requests.cpu": "2", "limits.cpu": "3" } }),
            Some("limits.cpu"),
        ),
        (
            json!({ "hard": { "pods": "2", "services": "0", "requests.memory": "0" } }),
            None,
        ),
        (
            json!({ "hard": { "pods": "1" }, "scopes": ["Terminating"] }),
            None,
        ),
    ] {
        let world = in_a_cloud(World::new("aa"))
            .with_deployment("web", &[0], json!({}), pods.clone())
            .with_pdb("web", json!({ "minAvailable": 1 }))
            .with::<ResourceQuota>(
                json!({ "metadata": { "namespace": "ns", "name": "team" }, "spec": spec }),
            );
        let run = Run::of(world, first_node());
        let Some(resource) = full else {
            assert_eq!(run.report.outcome, Ending::Finished, "{spec}");
            continue;
        };
        run.assert_refused_at_once();
        assert!(
            run.refusal()
                .contains(&format!("exceed {resource} in ResourceQuota team")),
            "{spec}"
        );
    }
}

#[test]
fn a_pdb_that_never_allows_a_disruption_is_tried_only_if_something_may_change_it() {
    let never = |world: World| world.with_pdb("db", json!({ "maxUnavailable": 0 }));
    let plain = || never(World::new("aa").with_stateful_set("db", &[0]));
    let spec = || RollSpec {
        node_timeout: Some(Duration::from_secs(5)),
        ..first_node()
    };
    let run = Run::of(plain(), spec());
    run.assert_refused_at_once();
    assert_eq!(kinds(&run.report.nodes[0].blockers), ["budget"]);

    let with_pod = |metadata: Value| {
        let metadata = super::world::merged(json!({ "labels": { "app": "db" } }), &metadata);
        never(plain().with::<Pod>(super::world::pod(
            "db-0",
            "n0",
            &json!({ "metadata": metadata }),
        )))
    };
    let mut owned_pdb = plain();
    let pdb = Pdb::clone(owned_pdb.cluster.pdb(&Key::new("ns", "db")).unwrap());
    owned_pdb.cluster.insert(Pdb {
        has_owner: true,
        ..pdb
    });
    for world in [
        owned_pdb,
        with_pod(json!({ "ownerReferences": owned_by("StrimziPodSet", "kafka") })),
        with_pod(json!({ "ownerReferences": owned_by("StatefulSet", "db"), "labels": { "spilo-role": "master" } })),
        plain().with::<StatefulSet>(json!({
            "metadata": { "namespace": "ns", "name": "db", "uid": "db", "ownerReferences": owned_by("Elasticsearch", "logs") },
        })),
    ] {
        assert_eq!(Run::of(world, spec()).evictions(), ["db-0"]);
    }
}

#[test]
fn a_node_is_tried_where_the_model_lacks_a_rule_or_room_may_come() {
    let job = |world: World| world.with_job("batch", &[1], json!({}));
    let other = |world: World| world.with_stateful_set("other", &[1]);
    for (pods, occupy, is_tried) in [
        (json!({}), other as fn(World) -> World, false),
        (json!({}), job, true),
        (json!({ "schedulerName": "volcano" }), other, true),
        (
            json!({ "resourceClaims": [{ "name": "gpu" }] }),
            other,
            true,
        ),
        (json!({ "priority": 100 }), other, true),
        (
            json!({ "priority": 100, "preemptionPolicy": "Never" }),
            other,
            false,
        ),
    ] {
        let world = occupy(with_cpus(&["1", "1"])).with_deployment(
            "web",
            &[0],
            json!({}),
            json!({ "spec": pods }),
        );
        let run = Run::of(
            world,
            RollSpec {
                node_timeout: Some(Duration::from_secs(5)),
                ..first_node()
            },
        );
        assert_eq!(!run.writes.is_empty(), is_tried, "{pods}");
    }
}

#[test]
fn under_an_autoscaler_one_pod_is_surged_as_a_probe_and_nothing_is_evicted_until_room_comes() {
    let world = in_a_cloud(full_cluster().with_stateful_set("replicated", &[0, 1, 2]));
    let mut has_node_come = false;
    let scale_up = |model: &mut Model| {
        if between(start(), model.now).as_secs() < 120 {
            assert!(model.cluster.pods().all(|pod| pod.is_live()));
            assert!(
                model
                    .cluster
                    .surged_pods()
                    .all(|pod| pod.key.name == "web-0")
            );
        } else if !std::mem::replace(&mut has_node_come, true) {
            add_node(model);
        }
    };
    let run = Run::with(world, first_node(), PodPolicy::default(), scale_up, true);
    assert_eq!(
        (run.report.outcome, run.evictions().len()),
        (Ending::Finished, 3)
    );
}

#[test]
fn a_probe_that_brings_no_node_ends_the_roll_and_is_not_repeated_in_its_pool() {
    let world = in_a_cloud(with_cpus(&["2", "2"]))
        .with_web("web", &[0])
        .with_stateful_set("db", &[0])
        .with_web("api", &[1])
        .with_stateful_set("queue", &[1]);
    let run = Run::of(world, roll("r", "1"));
    assert_eq!(
        (run.report.outcome, run.evictions()),
        (Ending::Incomplete, Vec::new())
    );
    assert!(
        !run.writes.contains(&"write node n1".to_owned()) && run.seconds < 40,
        "{} s",
        run.seconds
    );
    assert!(run.model.cluster.nodes().all(|node| !node.cordoned));
}

#[test]
fn a_node_that_is_coming_for_one_replacement_counts_for_the_others() {
    let mut world = in_a_cloud(with_cpus(&["30", "0"]));
    for index in 0..30 {
        world = world.with_web(&format!("web{index:02}"), &[0]);
    }
    let mut nominated = None;
    let mut reattached = 0;
    let scale_up = |model: &mut Model| {
        if between(start(), model.now).as_secs() == 200 && model.cluster.node("n9").is_none() {
            add_node(model);
        }
    };
    let operation = Operation::Drain {
        nodes: vec!["n0".into()],
        timeout: None,
    };
    let world = world.with_node(0, |node| node.cordoned = true);
    let (report, _) = run_with(
        world,
        operation,
        PodPolicy::default(),
        scale_up,
        |_, step| match step {
            // Only the Event for the last of them has got through.
            Step::AskAutoscaler(pod) if pod.key.name.starts_with("web29") => Some(Outcome::Answer(
                *nominated.get_or_insert(pod.uid.clone()) == pod.uid,
            )),
            Step::WritePod { after, .. } => {
                reattached += u32::from(after.surge_record().is_none());
                None
            }
            _ => None,
        },
    );
    assert_eq!((report.outcome, reattached), (Ending::Finished, 0));
}

#[test]
fn no_surge_is_tried_that_cannot_fit() {
    let world =
        World::new("aaa").with_deployment("web", &[0, 1, 2], json!({}), anti_affinity("web"));
    let run = Run::of(world.clone(), roll("r", "1"));
    assert_eq!(
        (run.report.outcome, run.evictions().len()),
        (Ending::Finished, 3)
    );
    assert!(
        !run.writes.iter().any(|it| it.starts_with("write pod")) && run.seconds < 20,
        "{} s",
        run.seconds
    );

    // Without the model, the scheduler's word ends the wait. An autoscaler gets its time.
    let blind = || RollSpec {
        ignores_forecast: true,
        ..first_node()
    };
    assert!(Run::of(world.clone(), blind()).seconds < 10);
    assert!((30..40).contains(&Run::of(in_a_cloud(world), first_node()).seconds));
}

#[test]
fn the_replacements_that_a_drain_needs_get_the_last_room() {
    // The first app's replacement would take the only room, though that app can do without.
    let world = with_cpus(&["2", "2"])
        .with_web("api", &[0, 1])
        .with_web("web", &[0]);
    let run = Run::of(world, first_node());
    assert_eq!(run.report.outcome, Ending::Finished);
    assert!(run.seconds < 15, "{} s", run.seconds);
}

#[test]
fn a_large_pod_does_not_keep_a_small_one_from_its_only_node() {
    let large =
        json!({ "spec": { "containers": [{ "resources": { "requests": { "cpu": "2500m" } } }] } });
    let on_ssd = json!({ "spec": { "nodeSelector": { "disk": "ssd" } } });
    let world = with_cpus(&["4", "3", "16"])
        .with_labels(0, &[("disk", "ssd")])
        .with_labels(1, &[("disk", "ssd")])
        .with_deployment("large", &[0], json!({}), large)
        .with_deployment("small", &[0], json!({}), on_ssd);
    assert_eq!(
        Run::of(world, first_node()).report.outcome,
        Ending::Finished
    );
}

#[test]
fn an_ephemeral_volume_does_not_tie_a_replacement_to_the_node() {
    let pods = json!({ "spec": { "volumes": [{ "name": "scratch", "ephemeral": {} }] } });
    let world = World::new("aa")
        .with_deployment("web", &[0], json!({}), pods)
        .with_volume(
            "web-0-scratch",
            super::world::only_on("kubernetes.io/hostname", &["n0"]),
        );
    assert_eq!(
        Run::of(world, first_node()).report.outcome,
        Ending::Finished
    );
}

#[test]
fn a_pod_that_is_bound_to_its_node_is_forecast_as_down_and_is_waited_for() {
    let pods = json!({ "spec": { "nodeSelector": { "kubernetes.io/hostname": "n0" }, "tolerations": [{ "operator": "Exists" }] } });
    let world = World::new("aa").with_deployment("web", &[0], json!({}), pods);
    let plan = world.forecast(RollSpec {
        action: command_and_reboot(),
        ..first_node()
    });
    assert_eq!(
        (
            plan.downtime[0].duration.unwrap().as_secs(),
            &plan.downtime[0].reason
        ),
        (12, &NoSurge::InPlace)
    );
    assert_eq!(plan.duration.as_secs(), 12);
}

#[test]
fn in_place_the_next_member_waits_for_one_that_was_replaced_during_its_reboot() {
    let world = World::new("aa")
        .with_stateful_set("db", &[0, 1])
        .with_node(1, |node| {
            node.allocatable = serde_json::from_value(json!({ "cpu": 1, "pods": 110 })).unwrap();
        });
    let policy = PodPolicy {
        in_place: true,
        ..PodPolicy::default()
    };
    let mut actions = 0;
    let (report, _) = run_with(
        world,
        Operation::Roll(Box::new(roll("r", "1"))),
        policy,
        |_| {},
        |model, step| {
            if let Step::Run { node, .. } = step {
                actions += 1;
                assert_eq!(
                    model.cluster.pods().filter(|pod| pod.is_serving()).count(),
                    2
                );
                let pod = model.cluster.pods_on(node).next().unwrap().clone();
                model.evict(&pod);
            }
            None
        },
    );
    assert_eq!((report.outcome, actions), (Ending::Finished, 2));
}

#[test]
fn nodes_that_fit_only_one_at_a_time_go_one_at_a_time() {
    let world = with_cpus(&["1", "1", "1"])
        .with_web("api", &[0])
        .with_web("web", &[1]);
    let at_most_one = |model: &mut Model| {
        let has_pods = |node: &Node| model.cluster.pods_on(&node.name).next().is_some();
        assert!(
            model
                .cluster
                .nodes()
                .filter(|node| node.cordoned && has_pods(node))
                .count()
                <= 1
        );
    };
    for has_gate in [false, true] {
        let spec = RollSpec {
            has_gate,
            ..roll("r", "2")
        };
        let run = Run::with(
            world.clone(),
            spec,
            PodPolicy::default(),
            at_most_one,
            false,
        );
        assert_eq!(run.report.outcome, Ending::Finished);
        assert!(run.seconds < 30, "{} s", run.seconds);
    }
}

#[test]
fn a_node_does_not_wait_for_pods_that_can_run_only_on_it() {
    let pinned = json!({
        "metadata": { "labels": { "app": "db" }, "ownerReferences": owned_by("StatefulSet", "db") },
        "spec": { "nodeSelector": { "kubernetes.io/hostname": "n0" } },
    });
    let mut world = World::new("aa").with_stateful_set("db", &[0, 0, 0]);
    for index in 0..3 {
        world = world.with::<Pod>(super::world::pod(&format!("db-{index}"), "n0", &pinned));
    }
    let run = Run::of(world, first_node());
    assert_eq!(
        (run.report.outcome, run.evictions().len()),
        (Ending::Finished, 3)
    );
    assert!(run.seconds < 10, "{} s", run.seconds);
}

#[test]
fn nodes_with_a_primary_go_last_wherever_it_is_by_then() {
    let primary = |name: &str, node: &str, role: &str| {
        let metadata = json!({ "labels": { "spilo-role": role }, "ownerReferences": owned_by("DaemonSet", "db") });
        super::world::pod(name, node, &json!({ "metadata": metadata }))
    };
    let order = |spec: RollSpec, fails_over: bool| {
        let world = World::new("aabb")
            .with::<Pod>(primary("db-0", "n0", "master"))
            .with_labels(1, &[("tier", "edge")]);
        let fail_over = |model: &mut Model| {
            if fails_over && model.cluster.node("n1").unwrap().cordoned {
                for pod in [
                    primary("db-0", "n0", "replica"),
                    primary("db-2", "n2", "master"),
                ] {
                    model.put_pod(serde_json::from_value(pod).unwrap());
                }
            }
        };
        let mut nodes = Run::with(world, spec, PodPolicy::default(), fail_over, false).writes;
        nodes.dedup();
        nodes[..4].join(" ").replace("write node ", "")
    };
    assert_eq!(order(roll("r", "1"), false), "n1 n2 n3 n0");
    assert_eq!(order(roll("r", "1"), true), "n1 n0 n3 n2");
    let last = vec!["tier=edge".parse().unwrap()];
    assert_eq!(
        order(
            RollSpec {
                last,
                ..roll("r", "1")
            },
            false
        ),
        "n2 n3 n0 n1"
    );
}

proptest::proptest! {
    #![proptest_config(super::promises::seeds())]

    /// On nearly full clusters with placement rules, where nothing fails that could not be foreseen.
    #[test]
    fn a_node_that_is_left_over_has_cost_no_app_any_downtime(seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let world = random_full_cluster(&mut rng);
        let spec = RollSpec {
            node_timeout: Some(Duration::from_secs(100)),
            ignores_forecast: rng.u8(..4) == 0,
            ..first_node()
        };
        let apps = world.cluster.serving_apps().len();
        let mut was_an_app_down = false;
        let watch = |model: &mut Model| was_an_app_down |= model.cluster.serving_apps().len() < apps;
        let run = Run::with(world, spec, PodPolicy::default(), watch, false);
        assert!(run.report.outcome == Ending::Finished || !was_an_app_down, "{:?}", run.writes);
    }
}

fn random_full_cluster(rng: &mut fastrand::Rng) -> World {
    let count = rng.usize(2..=4);
    let mut world = World::new(&"a".repeat(count));
    for index in 0..rng.usize(2..=6) {
        let name = format!("app{index}");
        let mut nodes = Vec::from_iter((0..rng.usize(1..=3)).map(|_| rng.usize(..count)));
        let pods = match rng.u8(..6) {
            0 => {
                nodes.sort();
                nodes.dedup();
                anti_affinity(&name)
            }
            1 => json!({ "spec": { "priorityClassName": "system-cluster-critical" } }),
            _ => json!({}),
        };
        world = match rng.u8(..4) {
            0 => world.with_stateful_set(&name, &nodes),
            _ => world
                .with_deployment(&name, &nodes, json!({}), pods)
                .with_service(&name, json!({})),
        };
        world = match rng.u8(..5) {
            0 => world.with_pdb(&name, json!({ "maxUnavailable": 1 })),
            1 => world.with_pdb(&name, json!({ "minAvailable": 1 })),
            _ => world,
        };
    }
    for index in 0..count {
        let cpus = world.cluster.pods_on(&format!("n{index}")).count() + rng.usize(..3);
        world = world.with_node(index, |node| {
            node.allocatable = serde_json::from_value(json!({ "cpu": cpus, "pods": 110 })).unwrap();
        });
    }
    if rng.u8(..3) == 0 {
        in_a_cloud(world)
    } else {
        world
    }
}
