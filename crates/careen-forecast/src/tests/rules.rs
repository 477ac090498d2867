use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use serde_json::json;

use super::{
    process::{Lag, Process, run},
    world::{World, cordoned, drain, owned_by, pod, roll, start, tick},
};
use crate::{model::Model, *};

/// The nodes in the order in which they start, such as "n0 n2 | n1": a bar where one had to end first.
fn waves(forecast: &Forecast) -> String {
    let started: Vec<_> = forecast
        .nodes
        .iter()
        .filter(|node| node.start.is_some())
        .collect();
    let waves = started.chunk_by(|a, b| b.start < a.end);
    Vec::from_iter(waves.map(|wave| Vec::from_iter(wave.iter().map(|node| &*node.name)).join(" ")))
        .join(" | ")
}

fn control_plane(node: &mut Node) {
    node.labels.insert(
        "node-role.kubernetes.io/control-plane".into(),
        String::new(),
    );
}

#[test]
fn nodes_are_admitted_in_this_order() {
    let masters = || {
        World::new("aaaa")
            .with_node(2, control_plane)
            .with_node(3, control_plane)
    };
    let blocked = World::new("aab")
        .with_stateful_set("db", &[0])
        .with_pdb("db", json!({ "maxUnavailable": 0 }));
    for (world, spec, expected) in [
        (World::new("aaa"), roll("r", "1"), "n0 | n1 | n2"),
        (World::new("abab"), roll("r", "4"), "n0 n2 | n1 n3"),
        (
            World::new("abab"),
            RollSpec {
                topology_key: None,
                ..roll("r", "3")
            },
            "n0 n1 n2 | n3",
        ),
        (
            World::new("aaaabb"),
            roll("r", "50%"),
            "n0 n1 | n2 n3 | n4 | n5",
        ),
        (
            World::new("aaaa"),
            RollSpec {
                canaries: 1,
                ..roll("r", "3")
            },
            "n0 | n1 n2 n3",
        ),
        (
            World::new("aaa").with_node(0, |node| node.ready = false),
            roll("r", "1"),
            "n1 | n2",
        ),
        (
            World::new("aaa").with_node(2, |node| node.cordoned = true),
            roll("r", "1"),
            "n0 | n1 | n2",
        ),
        (blocked.clone(), roll("r", "2"), "n1 | n2"),
        (
            blocked,
            RollSpec {
                ignores_forecast: true,
                ..roll("r", "2")
            },
            "n1 | n2 | n0",
        ),
        (masters(), roll("r", "4"), "n0 n1"),
        (
            masters(),
            RollSpec {
                include_control_plane: true,
                ..roll("r", "4")
            },
            "n2 | n3 | n0 n1",
        ),
        (
            masters().with_node(3, |node| node.ready = false),
            RollSpec {
                include_control_plane: true,
                ..roll("r", "4")
            },
            "",
        ),
    ] {
        assert_eq!(waves(&world.forecast(spec)), expected);
    }
}

#[test]
fn waits_that_the_user_asked_for_add_up() {
    let seconds = |spec| World::new("aa").forecast(spec).duration.as_secs();
    let base = seconds(roll("r", "1"));
    let minute = Duration::from_secs(60);
    assert_eq!(
        seconds(RollSpec {
            pause_between: minute,
            ..roll("r", "1")
        }),
        base + 60
    );
    assert_eq!(
        seconds(RollSpec {
            min_ready: minute,
            ..roll("r", "1")
        }),
        base + 120
    );
    assert_eq!(
        seconds(RollSpec {
            lb_wait: Some(minute),
            ..roll("r", "1")
        }),
        base + 120
    );
    for expect in [Expect::Reboot, Expect::Replacement] {
        let forecast = World::new("aa").forecast(RollSpec {
            action: Action::Run {
                expect: Some(expect),
            },
            ..roll("r", "1")
        });
        assert_eq!(
            (forecast.outcome, waves(&forecast).as_str()),
            (Ending::Finished, "n0 | n1")
        );
    }
}

#[test]
fn a_plan_names_the_rule_that_leaves_no_room() {
    let zone = RollSpec::ZONE_LABEL;
    let lone =
        |spec| World::new("ab").with_deployment("web", &[0], json!({}), json!({ "spec": spec }));
    let required = |kind: &str, rule| {
        lone(
            json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": rule } } }),
        )
    };
    let in_zone_a = json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": zone, "operator": "In", "values": ["a"] }] }] });
    let of_agent =
        json!([{ "labelSelector": { "matchLabels": { "app": "agent" } }, "topologyKey": zone }]);
    let agent = |node, spec| {
        let metadata = json!({ "labels": { "app": "agent" }, "ownerReferences": owned_by("DaemonSet", "agent") });
        pod(
            "agent",
            node,
            &json!({ "metadata": metadata, "spec": spec }),
        )
    };
    let port = json!({ "containers": [{ "ports": [{ "hostPort": 80 }] }] });
    let spread = json!([{ "maxSkew": 1, "topologyKey": zone, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {} }]);
    let on_volume = lone(json!({ "volumes": [{ "persistentVolumeClaim": { "claimName": "c" } }] }))
        .with::<Claim>(json!({ "metadata": { "namespace": "ns", "name": "c" }, "spec": { "volumeName": "v", "accessModes": ["ReadWriteMany"] } }))
        .with::<Volume>(json!({ "metadata": { "name": "v" }, "spec": { "nodeAffinity": { "required": in_zone_a } } }));
    let taint = serde_json::from_value(json!({ "key": "gpu", "effect": "NoSchedule" })).unwrap();
    for (world, rule) in [
        (
            lone(
                json!({ "initContainers": [{ "resources": { "requests": { "cpu": "100001m" } } }] }),
            ),
            Misfit::Requests,
        ),
        (
            lone(json!({})).with_node(1, |node| node.taints.push(taint)),
            Misfit::Taint,
        ),
        (
            lone(json!({ "nodeSelector": { zone: "a" } })),
            Misfit::NodeSelector,
        ),
        (required("nodeAffinity", in_zone_a), Misfit::NodeSelector),
        (
            required("podAffinity", of_agent.clone()).with::<Pod>(agent("n0", json!({}))),
            Misfit::Affinity,
        ),
        (
            required("podAntiAffinity", of_agent).with::<Pod>(agent("n1", json!({}))),
            Misfit::AntiAffinity,
        ),
        (
            lone(port.clone()).with::<Pod>(agent("n1", port)),
            Misfit::HostPort,
        ),
        (
            lone(json!({ "topologySpreadConstraints": spread })).with_web("other", &[1, 1]),
            Misfit::Spread,
        ),
        (on_volume, Misfit::VolumeTopology),
    ] {
        let forecast = world.forecast(RollSpec {
            selection: Selection::Names(["n0".into()].into()),
            ..roll("r", "1")
        });
        assert_eq!(
            forecast.no_room[0].nodes,
            [(Misfit::Cordoned, 1), (rule, 1)].into()
        );
        assert!(
            matches!(forecast.nodes[0].blockers[0].cause, Cause::NoRoom { .. }),
            "{rule:?}: {forecast:?}"
        );
        assert_eq!(
            (forecast.outcome, forecast.downtime.len()),
            (Ending::Incomplete, 0)
        );
    }
}

#[test]
fn requests_are_summed_as_the_scheduler_does() {
    let app = |cpu: &str| json!({ "resources": { "requests": { "cpu": cpu, "memory": "1" } } });
    let sidecar = |cpu: &str| json!({ "restartPolicy": "Always", "resources": { "requests": { "cpu": cpu } } });
    for (spec, expected) in [
        (
            json!({ "containers": [app("1"), app("2")], "overhead": { "cpu": "1" } }),
            [4, 2],
        ),
        (
            json!({ "containers": [app("1")], "initContainers": [app("5"), sidecar("2")] }),
            [5, 1],
        ),
        (
            json!({ "containers": [app("1")], "initContainers": [sidecar("2"), app("5")] }),
            [7, 1],
        ),
        (
            json!({ "containers": [app("4")], "initContainers": [app("5"), sidecar("2")] }),
            [6, 1],
        ),
        (
            json!({ "containers": [app("1")], "resources": { "requests": { "cpu": "8" } }, "overhead": { "cpu": "1" } }),
            [9, 1],
        ),
    ] {
        let pod: Pod = serde_json::from_value(pod("p", "n0", &json!({ "spec": spec }))).unwrap();
        assert_eq!(
            ["cpu", "memory"].map(|name| pod.placement.requests.get(&name.into()) / 1000),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn a_pod_that_was_broken_before_holds_nothing_up() {
    let broken = json!({ "metadata": { "ownerReferences": owned_by("StatefulSet", "db") }, "status": { "conditions": [] } });
    let world = World::new("aaa")
        .with_stateful_set("db", &[0, 1, 2])
        .with::<Pod>(pod("db-0", "n0", &broken));
    let forecast = world.forecast(roll("r", "3"));
    assert_eq!(forecast.outcome, Ending::Finished);
}

#[test]
fn a_shut_budget_is_asked_with_a_long_backoff() {
    let world = cordoned("aa")
        .with_stateful_set("db", &[0])
        .with_pdb("db", json!({ "maxUnavailable": 0 }));
    let mut asked = Vec::new();
    run(world, drain(400), |model, step| {
        asked.extend(
            matches!(step, Step::Evict(_)).then(|| between(start(), model.now).as_secs() / 10 * 10),
        );
        None
    });
    assert_eq!(asked, [0, 10, 30, 70, 150, 270, 390]);
}

#[test]
fn a_node_is_not_empty_until_the_server_agrees() {
    let unseen: Pod = serde_json::from_value(pod("late", "n0", &json!({}))).unwrap();
    let recount = |_: &mut Model, step: &Step| {
        matches!(step, Step::ListPods { .. }).then(|| Outcome::Pods(vec![unseen.clone()]))
    };
    assert_eq!(
        run(cordoned("a"), drain(60), recount).0.outcome,
        Ending::Incomplete
    );
    assert_eq!(
        run(cordoned("a"), drain(60), |_, _| None).0.outcome,
        Ending::Finished
    );
}

#[test]
fn a_refused_patch_falls_back_to_a_plain_eviction_only_if_the_app_stays_up() {
    for (nodes, expected) in [(&[0, 1][..], Ending::Finished), (&[0], Ending::Incomplete)] {
        let refuse = |_: &mut Model, step: &Step| {
            matches!(step, Step::WritePod { .. }).then(|| Outcome::Webhook("no".into()))
        };
        assert_eq!(
            run(cordoned("aa").with_web("web", nodes), drain(200), refuse)
                .0
                .outcome,
            expected
        );
    }
}

#[test]
fn a_node_whose_gate_fails_afterwards_is_closed_again() {
    let spec = RollSpec {
        has_gate: true,
        health_timeout: Some(Duration::from_secs(30)),
        ..roll("r", "1")
    };
    let (report, model) = run(
        World::new("aa"),
        Operation::Roll(Box::new(spec)),
        |model, step| {
            let Step::Run {
                node,
                command: Command::GateAfter,
            } = step
            else {
                return None;
            };
            assert!(!model.cluster.node(node).unwrap().cordoned);
            Some(Outcome::Failed("no".into()))
        },
    );
    assert_eq!(
        (report.outcome, report.nodes[0].result),
        (Ending::Halted, NodeResult::Failed)
    );
    assert_eq!(
        Vec::from_iter(model.cluster.nodes().map(|node| node.cordoned)),
        [true, false]
    );
}

#[test]
fn a_failed_canary_halts_the_roll_whatever_else_may_fail() {
    let spec = RollSpec {
        canaries: 1,
        max_failures: 5,
        ..roll("r", "3")
    };
    let fail = |_: &mut Model, step: &Step| {
        matches!(step, Step::Run { .. }).then(|| Outcome::Failed("no".into()))
    };
    let (report, _) = run(World::new("aaa"), Operation::Roll(Box::new(spec)), fail);
    assert_eq!(
        (report.outcome, report.count(NodeResult::Failed)),
        (Ending::Halted, 1)
    );
}

/// Takes node `index` down when the first step that `when` matches is sent, and returns the nodes acted on.
fn acted_on_after_outage(
    world: World,
    spec: RollSpec,
    index: usize,
    when: fn(&Step) -> bool,
) -> Vec<String> {
    let mut acted = Vec::new();
    let spec = RollSpec {
        node_timeout: Some(Duration::from_secs(30)),
        ..spec
    };
    run(world, Operation::Roll(Box::new(spec)), |model, step| {
        let node = Node::clone(model.cluster.node(&format!("n{index}")).unwrap());
        if when(step) && node.ready {
            model.put_node(Node {
                ready: false,
                ..node
            });
        }
        if let Step::Run {
            node,
            command: Command::Action,
        } = step
        {
            acted.push(node.clone());
        }
        None
    });
    acted
}

#[test]
fn a_place_is_given_up_if_another_node_goes_down_before_the_cordon() {
    let at_the_gate = |step: &Step| matches!(step, Step::Run { .. });
    assert_eq!(
        acted_on_after_outage(
            World::new("aa"),
            RollSpec {
                has_gate: true,
                ..roll("r", "1")
            },
            1,
            at_the_gate
        ),
        [""; 0]
    );
}

#[test]
fn a_control_plane_node_is_not_acted_on_if_another_goes_down_while_it_empties() {
    let world = World::new("aa")
        .with_node(0, control_plane)
        .with_node(1, control_plane);
    let spec = RollSpec {
        include_control_plane: true,
        ..roll("r", "2")
    };
    assert_eq!(
        acted_on_after_outage(world, spec, 1, |step| matches!(step, Step::ListPods { .. })),
        [""; 0]
    );
}

#[test]
fn a_replacement_that_an_earlier_drain_left_starting_counts_against_the_implied_budget() {
    let metadata = json!({ "creationTimestamp": "2026-01-01T11:59:59Z", "ownerReferences": owned_by("StatefulSet", "db") });
    let starting = pod(
        "db-1",
        "n1",
        &json!({ "metadata": metadata, "status": { "conditions": [] } }),
    );
    let (report, _) = run(
        cordoned("aa")
            .with_stateful_set("db", &[0, 1])
            .with::<Pod>(starting),
        drain(60),
        |model, step| {
            assert!(
                !matches!(step, Step::Evict(_))
                    || model
                        .cluster
                        .pod(&Key::new("ns", "db-1"))
                        .unwrap()
                        .is_serving()
            );
            None
        },
    );
    assert_eq!(report.outcome, Ending::Finished);
}

#[test]
fn a_critical_webhook_backend_moves_once() {
    let critical = json!({ "spec": { "priorityClassName": "system-cluster-critical" } });
    let hook = json!({ "namespace": "ns", "name": "hook" });
    let world = cordoned("aa")
        .with_deployment("hook", &[0], json!({}), critical)
        .with_stateful_set("db", &[0])
        .with::<Service>(json!({ "metadata": hook, "spec": { "selector": { "app": "hook" } } }))
        .with::<Webhooks>(
            json!({ "metadata": {}, "webhooks": [{ "clientConfig": { "service": hook } }] }),
        );
    let mut patches = 0;
    let (report, _) = run(world, drain(60), |_, step| {
        patches += u32::from(
            matches!(step, Step::WritePod { before, after } if !(before.is_detached() && after.is_detached())),
        );
        None
    });
    assert_eq!(
        (report.outcome, patches),
        (Ending::Finished, 2),
        "a claim and a detach, and no give-back"
    );
}

/// A cluster in which a drain was killed just after it detached a pod.
fn after_a_crash() -> World {
    let mut model = Model::new(
        cordoned("aa").with_web("web", &[0]).cluster,
        Assumptions::default(),
        start(),
    );
    let mut process = Process::new(drain(60), PodPolicy::default(), "killed".into(), &model);
    while !model.cluster.surged_pods().any(|pod| pod.is_detached()) {
        process.pass(&mut model, Lag::default(), |model, step| {
            (0, model.apply(step).unwrap())
        });
    }
    model.cluster.dead_holders.insert(process.holder);
    World {
        cluster: model.cluster,
    }
}

#[test]
fn a_run_that_cannot_surge_still_gets_past_a_pod_that_a_crash_left_detached() {
    for may_patch_pods in [true, false] {
        let policy = PodPolicy {
            surge: false,
            may_patch_pods,
            ..PodPolicy::default()
        };
        let forecast = forecast(
            &after_a_crash().cluster,
            drain(60),
            &policy,
            &Assumptions::default(),
            start(),
        );
        assert_eq!(forecast.outcome, Ending::Finished);
    }
}

#[test]
fn a_pod_that_cannot_be_given_back_does_not_keep_a_run_from_ending() {
    let refuse = |_: &mut Model, step: &Step| {
        matches!(step, Step::WritePod { .. }).then(|| Outcome::Webhook("no".into()))
    };
    let (_, model) = run(
        after_a_crash(),
        Operation::Drain {
            nodes: Vec::new(),
            timeout: None,
        },
        refuse,
    );
    assert_eq!(model.cluster.surged_pods().count(), 1);
}

#[test]
fn an_old_pod_serves_until_its_replacement_has_been_ready_for_min_ready_seconds() {
    let world = cordoned("aa").with_deployment(
        "web",
        &[0],
        json!({ "spec": { "minReadySeconds": 20 } }),
        json!({}),
    );
    let mut evicted = Vec::new();
    run(world, drain(60), |model, step| {
        evicted
            .extend(matches!(step, Step::Evict(_)).then(|| between(start(), model.now).as_secs()));
        None
    });
    assert_eq!(
        evicted,
        [22],
        "two seconds to start, and twenty to be available"
    );
}

#[test]
fn a_plan_lets_what_is_in_motion_come_to_rest() {
    let going = json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:10:30Z" } });
    let attachment = json!({ "metadata": { "name": "a" }, "spec": { "nodeName": "n0", "source": { "persistentVolumeName": "v" } } });
    let World { cluster } = World::new("a")
        .with::<Pod>(pod("going", "n0", &going))
        .with::<Attachment>(attachment);
    let outcome = |now| {
        forecast(
            &cluster,
            Operation::Roll(Box::new(roll("r", "1"))),
            &PodPolicy::default(),
            &Assumptions::default(),
            now,
        )
        .outcome
    };
    assert_eq!(outcome(cluster.last_change()), Ending::Finished);
    assert_eq!(
        outcome(start()),
        Ending::Incomplete,
        "hours later, the same pod is stuck"
    );
}

#[test]
fn a_scheduler_that_has_not_seen_the_cordon_is_waited_out() {
    // The planner sees the node cordoned throughout; the model's scheduler sees it uncordoned for 40 s.
    let mut model = Model::new(
        World::new("a").with_stateful_set("db", &[0]).cluster,
        Assumptions::default(),
        start(),
    );
    let mut planner = Planner::new(drain(600), PodPolicy::default(), "me".into(), start());
    let mut evictions = 0;
    let report = loop {
        let closed = Node {
            cordoned: true,
            ..Node::clone(model.cluster.node("n0").unwrap())
        };
        let mut seen = model.cluster.clone();
        seen.insert(closed.clone());
        if between(start(), model.now).as_secs() == 40 {
            model.put_node(closed);
        }
        let effects = planner.reconcile(&seen, model.now);
        for step in &effects.steps {
            evictions += u32::from(matches!(step, Step::Evict(_)));
            planner.feed(step, model.apply(step).unwrap(), model.now);
        }
        match effects.end {
            Some(end) => break end.unwrap(),
            None => tick(&mut model),
        }
    };
    assert_eq!((report.outcome, evictions), (Ending::Finished, 5));
}

#[test]
fn no_more_moves_begin_than_the_rate_limit_can_soon_serve() {
    let apps = (0..100).map(|index| format!("app{index}"));
    let world = apps.fold(World::new("aa"), |world, name| {
        world.with_deployment(&name, &[0], json!({}), json!({}))
    });
    let World { cluster } = world.with_node(0, |node| node.cordoned = true);
    let mut planner = Planner::new(drain(600), PodPolicy::default(), "me".into(), start());
    let first = planner.reconcile(&cluster, start()).steps;
    assert_eq!(
        (
            first.len(),
            planner.reconcile(&cluster, start()).steps.len()
        ),
        (64, 0)
    );
    assert!(
        planner.progress().under_way[0]
            .blockers
            .iter()
            .any(|blocker| blocker.cause == Cause::RateLimit)
    );

    first[..10]
        .iter()
        .for_each(|step| planner.feed(step, Outcome::Done, start()));
    assert_eq!(planner.reconcile(&cluster, start()).steps.len(), 10);
}

#[test]
fn a_forecast_is_no_shorter_than_its_requests_take() {
    let World { cluster } = World::new("aa").with_deployment("web", &[0], json!({}), json!({}));
    let seconds = |requests_a_second| {
        let assumptions = Assumptions {
            requests_a_second,
            ..Assumptions::default()
        };
        forecast(
            &cluster,
            drain(600),
            &PodPolicy::default(),
            &assumptions,
            start(),
        )
        .duration
        .as_secs()
    };
    // A claim, a detachment, an eviction and a recount.
    assert_eq!((seconds(100.0), seconds(0.01)), (3, 400));
}

#[test]
fn probes_of_shut_budgets_leave_room_for_an_eviction_that_may_go() {
    let world = (0..100)
        .map(|index| format!("db{index}"))
        .fold(World::new("aa"), |world, name| {
            world
                .with_stateful_set(&name, &[0])
                .with_pdb(&name, json!({ "maxUnavailable": 0 }))
        });
    let World { cluster } = world
        .with_stateful_set("free", &[0, 1])
        .with_node(0, |node| node.cordoned = true);
    let mut planner = Planner::new(drain(600), PodPolicy::default(), "me".into(), start());
    let first = planner.reconcile(&cluster, start()).steps;
    assert_eq!(
        (
            first.len(),
            planner.reconcile(&cluster, start()).steps.len()
        ),
        (5, 0)
    );
    assert!(matches!(&first[4], Step::Evict(pod) if pod.key.name.starts_with("free")));

    planner.feed(&first[0], Outcome::Pdb("no".into()), start());
    assert_eq!(planner.reconcile(&cluster, start()).steps.len(), 1);
}

#[test]
fn a_long_queue_of_requests_does_not_change_what_a_forecast_finds() {
    let apps = (0..300).map(|index| format!("app{index}"));
    let world = apps.fold(World::new("aaaaa"), |world, name| {
        world.with_deployment(&name, &[0], json!({}), json!({}))
    });
    let assumptions = Assumptions {
        requests_a_second: 5.0,
        judges_room: false,
        ..Assumptions::default()
    };
    let found = forecast(
        &world.cluster,
        drain(600),
        &PodPolicy::default(),
        &assumptions,
        start(),
    );
    assert_eq!((found.outcome, found.downtime.len()), (Ending::Finished, 0));
    assert!(
        found.nodes[0]
            .pods
            .iter()
            .all(|pod| pod.disposition == PodDisposition::Surged)
    );
    // Three requests for each pod, and a recount.
    assert_eq!(found.duration.as_secs(), 901 / 5);
}
