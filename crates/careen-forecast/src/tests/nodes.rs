//! Nodes that a roll must not take, and what it accepts as a node that is back.

use std::{sync::Arc, time::Duration};

use careen_model::*;
use careen_planner::*;
use serde_json::{Value, json};

use super::{
    process::{Lag, Process, run, run_with},
    world::{
        World, command_and_reboot, expecting, kinds, merged, only_on, owned_by, pod, roll, start,
        tick,
    },
};
use crate::{model::Model, *};

const ETCD: (&str, &str) = ("node-role.kubernetes.io/etcd", "true");
const CONTROL_PLANE: (&str, &str) = ("node-role.kubernetes.io/control-plane", "true");

fn job(spec: RollSpec) -> Operation {
    Operation::Roll(Box::new(RollSpec {
        node_timeout: Some(Duration::from_secs(30)),
        ..spec
    }))
}

/// The report, and the nodes that were acted on.
fn roll_out(world: World, spec: RollSpec) -> (Report, Vec<String>) {
    let mut acted = Vec::new();
    let (report, _) = run(world, job(spec), |_, step| {
        if let Step::Run {
            node,
            command: Command::Action,
        } = step
        {
            acted.push(node.clone());
        }
        None
    });
    (report, acted)
}

#[test]
fn the_roles_of_every_distribution_and_virtual_nodes_are_left_out() {
    for (label, is_control_plane, is_virtual) in [
        (ETCD, true, false),
        (("node-role.kubernetes.io/master", ""), true, false),
        (
            ("node-role.kubernetes.io/controlplane", "true"),
            true,
            false,
        ),
        (("node-role.kubernetes.io/api-server", ""), true, false),
        (("node-role.kubernetes.io/arbiter", ""), true, false),
        (
            (
                "node.kubernetes.io/microk8s-controlplane",
                "microk8s-controlplane",
            ),
            true,
            false,
        ),
        (("node-role.kubernetes.io/etcd", "false"), false, false),
        (("eks.amazonaws.com/compute-type", "fargate"), false, true),
        (("eks.amazonaws.com/compute-type", "auto"), false, false),
        (("type", "virtual-kubelet"), false, true),
    ] {
        let world = World::new("aa").with_labels(0, &[label]);
        let node = world.cluster.node("n0").unwrap();
        assert_eq!(
            (node.is_control_plane(), node.is_virtual()),
            (is_control_plane, is_virtual),
            "{label:?}"
        );
        assert_eq!(
            roll_out(world, roll("r", "2")).1.contains(&"n0".into()),
            !is_control_plane && !is_virtual
        );
    }
}

#[test]
fn with_split_roles_each_component_is_required_only_where_it_belongs() {
    let component = |name: &str, node: &str| {
        let metadata = json!({
            "namespace": "kube-system", "labels": { "component": name }, "annotations": { "kubernetes.io/config.mirror": "" },
        });
        pod(
            &format!("{name}-{node}"),
            node,
            &json!({ "metadata": metadata }),
        )
    };
    let split = World::new("aaaa")
        .with_labels(0, &[ETCD])
        .with_labels(1, &[ETCD])
        .with_labels(2, &[CONTROL_PLANE])
        .with_labels(3, &[CONTROL_PLANE])
        .with::<Pod>(component("etcd", "n0"))
        .with::<Pod>(component("kube-apiserver", "n2"))
        .with::<Pod>(component("kube-apiserver", "n3"));
    let spec = RollSpec {
        include_control_plane: true,
        ..roll("r", "4")
    };

    let whole = split
        .clone()
        .with::<Pod>(component("etcd", "n1"))
        .forecast(spec.clone());
    assert_eq!(whole.outcome, Ending::Finished);
    assert!(
        whole
            .nodes
            .windows(2)
            .all(|pair| pair[0].end <= pair[1].start),
        "they go one at a time"
    );

    let (report, acted) = roll_out(split, spec);
    assert_eq!(
        acted,
        ["n1"],
        "only the member whose etcd is missing can go"
    );
    assert_eq!(
        report.nodes[0].blockers[0].cause.to_string(),
        "control-plane node n1 has no ready etcd pod"
    );
}

fn hold(node: &mut Node) {
    let record = MaintenanceRecord {
        name: "fan".into(),
        cordon: true,
        reason: Some("it is loud".into()),
    };
    *node = Node {
        maintenance: Stored::Valid(record),
        ..node.set_by_hand(true)
    };
}

#[test]
fn a_node_that_is_held_for_maintenance_is_left_over() {
    let (report, acted) = roll_out(World::new("aa").with_node(0, hold), roll("r", "1"));
    assert_eq!(
        (report.outcome, acted),
        (Ending::Incomplete, vec!["n1".to_owned()])
    );
    let message = report.nodes[0].blockers[0].cause.to_string();
    assert_eq!(
        message,
        "n0 is held for maintenance by NodeMaintenance fan: it is loud"
    );

    let own = RollSpec {
        is_for_maintenance: true,
        ..roll("r", "1")
    };
    assert_eq!(roll_out(World::new("a").with_node(0, hold), own).1, ["n0"]);
    assert_eq!(
        roll_out(
            World::new("aa").with_taint(0, "medik8s.io/drain"),
            roll("r", "1")
        )
        .1,
        ["n1"]
    );
}

#[test]
fn a_held_member_keeps_the_rest_of_the_control_plane_up() {
    let world = World::new("aaa")
        .with_labels(0, &[ETCD])
        .with_labels(1, &[ETCD])
        .with_node(0, hold);
    let (_, acted) = roll_out(
        world,
        RollSpec {
            include_control_plane: true,
            ..roll("r", "3")
        },
    );
    assert!(!acted.contains(&"n1".into()), "{acted:?}");
}

#[test]
fn a_node_that_is_held_after_its_reboot_failed_is_not_rebooted_by_the_next_run() {
    let spec = RollSpec {
        action: command_and_reboot(),
        health_timeout: Some(Duration::from_secs(5)),
        ..roll("r", "1")
    };
    let stay_up = |_: &mut Model, step: &Step| {
        matches!(step, Step::StartReboot { .. }).then_some(Outcome::Done)
    };
    let (_, model) = run(World::new("a"), job(spec.clone()), stay_up);
    let (report, _) = run(
        World {
            cluster: model.cluster,
        }
        .with_node(0, hold),
        job(spec),
        |_, step| {
            assert!(!matches!(step, Step::StartReboot { .. }));
            None
        },
    );
    assert_eq!(kinds(&report.nodes[0].blockers), ["maintenance"]);
}

#[test]
fn readiness_that_the_action_brought_about_before_its_reboot_is_doubted() {
    let mut model = Model::new(
        World::new("a").with_daemon("etcd", &[0]).cluster,
        Assumptions::default(),
        start(),
    );
    let spec = RollSpec {
        action: expecting(Expect::Reboot),
        ..roll("r", "1")
    };
    let mut process = Process::new(job(spec), PodPolicy::default(), "me".into(), &model);
    while process.end.is_none() {
        process.pass(&mut model, Lag::default(), |model, step| {
            let Step::Run { .. } = step else {
                return (0, model.apply(step).unwrap());
            };
            let daemon = Pod::clone(model.cluster.pods_on("n0").next().unwrap());
            model.put_pod(Pod {
                restarts: 1,
                ..daemon
            });
            (40, Outcome::Done)
        });
        tick(&mut model);
        if between(start(), model.now) == Duration::from_secs(8) {
            model.put_node(Node {
                boot_id: "new".into(),
                ..Node::clone(model.cluster.node("n0").unwrap())
            });
        }
    }
    assert_eq!(
        between(start(), model.now).as_secs() / 10 * 10,
        40,
        "ten seconds for the action, and thirty more"
    );
}

#[test]
fn a_node_that_comes_under_maintenance_while_it_drains_is_not_acted_on() {
    let world = World::new("aa").with_stateful_set("db", &[0]);
    let (report, model) = run(world, job(roll("r", "2")), |model, step| {
        assert!(!matches!(step, Step::Run { node, .. } if node == "n0"));
        if matches!(step, Step::Evict(_)) {
            let mut node = Node::clone(model.cluster.node("n0").unwrap());
            hold(&mut node);
            model.put_node(node);
        }
        None
    });
    assert_eq!(kinds(&report.nodes[0].blockers), ["maintenance"]);
    assert!(
        model.cluster.node("n0").unwrap().cordoned,
        "the cordon is the NodeMaintenance's now"
    );
}

#[test]
fn a_node_that_an_autoscaler_removes_counts_as_out_and_is_skipped() {
    for taint in ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"] {
        let world = || World::new("aaa").with_taint(2, taint);
        let (report, acted) = roll_out(world(), roll("r", "1"));
        assert_eq!(
            (kinds(&report.nodes[0].blockers), acted.len()),
            (vec!["noPlace".to_owned()], 0)
        );

        let (report, acted) = roll_out(world(), roll("r", "2"));
        assert_eq!(
            (report.outcome, report.nodes[2].result),
            (Ending::Finished, NodeResult::Skipped)
        );
        assert_eq!(acted, ["n0", "n1"]);

        let plan = world().forecast(roll("r", "1"));
        assert_eq!(
            (plan.outcome, plan.nodes[2].result),
            (Ending::Finished, NodeResult::Gone)
        );
    }
}

#[test]
fn a_node_with_a_local_volume_is_not_destroyed() {
    let with = |source: Value, affinity: Value| {
        World::new("ab").with_volume("data", merged(source, &affinity))
    };
    let local = json!({ "local": {} });
    let host_path = json!({ "hostPath": {} });
    let csi = json!({ "csi": {} });
    let on_the_host = || only_on("kubernetes.io/hostname", &["n1"]);
    let claim = |metadata: Value| {
        let metadata = merged(json!({ "namespace": "ns", "name": "data" }), &metadata);
        json!({ "metadata": metadata, "spec": { "volumeName": "data" } })
    };
    let mounting =
        json!({ "spec": { "volumes": [{ "persistentVolumeClaim": { "claimName": "data" } }] } });
    let provisioned =
        claim(json!({ "annotations": { "volume.kubernetes.io/selected-node": "n1" } }));
    let ephemeral = claim(json!({ "ownerReferences": [{ "kind": "Pod", "controller": true }] }));
    let driver_label = "topology.topolvm.io/node";
    let cases = [
        (with(local.clone(), on_the_host()), &["n1"][..]),
        (
            with(local.clone(), on_the_host()).with::<Claim>(ephemeral),
            &[],
        ),
        (with(local, only_on(RollSpec::ZONE_LABEL, &["a"])), &["n0"]),
        (with(host_path.clone(), on_the_host()), &["n1"]),
        (
            with(host_path.clone(), json!({})).with::<Claim>(provisioned),
            &["n1"],
        ),
        (
            with(host_path.clone(), json!({})).with_deployment("web", &[0], json!({}), mounting),
            &["n0"],
        ),
        (with(host_path, json!({})), &["n0", "n1"]),
        (
            with(csi.clone(), only_on(driver_label, &["n1"]))
                .with_labels(1, &[(driver_label, "n1")]),
            &["n1"],
        ),
        (
            with(
                csi.clone(),
                only_on("kubernetes.io/hostname", &["n0", "n1"]),
            ),
            &[],
        ),
        (with(csi, only_on(RollSpec::ZONE_LABEL, &["a"])), &[]),
        (
            World::new("ab").with::<Volume>(
                json!({ "metadata": { "name": "unbound" }, "spec": { "hostPath": {} } }),
            ),
            &[],
        ),
    ];
    for (index, (world, expected)) in cases.into_iter().enumerate() {
        let destroying = RollSpec {
            action: Action::Rehearsal(Box::new(Action::Replace(Provisioner::NodeGroup))),
            ..roll("r", "1")
        };
        let nodes = world.forecast(destroying.clone()).nodes;
        let blocked = nodes
            .iter()
            .filter(|node| kinds(&node.blockers) == ["localVolume"] && node.start.is_none());
        assert_eq!(
            Vec::from_iter(blocked.map(|node| &node.name)),
            expected,
            "case {index}"
        );
        for spec in [
            RollSpec {
                delete_local_volumes: true,
                ..destroying
            },
            roll("r", "1"),
        ] {
            assert_eq!(
                world.forecast(spec).outcome,
                Ending::Finished,
                "case {index}"
            );
        }
    }
}

#[test]
fn a_pod_whose_volume_was_given_up_holds_back_its_own_app_and_no_other_node() {
    let on_disk = |index: usize| {
        let volumes =
            json!([{ "persistentVolumeClaim": { "claimName": format!("data-{index}") } }]);
        let metadata =
            json!({ "labels": { "app": "db" }, "ownerReferences": owned_by("StatefulSet", "db") });
        pod(
            &format!("db-{index}"),
            &format!("n{index}"),
            &json!({ "metadata": metadata, "spec": { "volumes": volumes } }),
        )
    };
    let world = (0..2).fold(
        World::new("aaa").with_stateful_set("db", &[0, 1]),
        |world, index| {
            let volume = only_on("kubernetes.io/hostname", &[&format!("n{index}")]);
            world
                .with_volume(&format!("data-{index}"), volume)
                .with::<Pod>(on_disk(index))
        },
    );
    let spec = RollSpec {
        action: expecting(Expect::Replacement),
        delete_local_volumes: true,
        ..roll("r", "1")
    };
    let results = Vec::from_iter(world.forecast(spec).nodes.iter().map(|node| node.result));
    assert_eq!(
        results,
        [NodeResult::Done, NodeResult::LeftOver, NodeResult::Done]
    );
}

/// The action removes `n0`, and `newcomer` joins. Returns after how many seconds that counted as its successor.
fn time_to_be_replaced(newcomer: World) -> Option<u64> {
    let pool = ("eks.amazonaws.com/nodegroup", "web");
    let world = World::new("a")
        .with_labels(0, &[pool])
        .with_taint(0, "dedicated")
        .with_daemon("cni", &[0]);
    let health_timeout = Some(Duration::from_secs(60));
    let spec = RollSpec {
        action: expecting(Expect::Replacement),
        health_timeout,
        ..roll("r", "1")
    };
    let (report, model) = run(world, job(spec), |model, step| {
        let Step::Run { .. } = step else { return None };
        Arc::clone(model.cluster.node("n0").unwrap()).store(&mut model.cluster, false);
        model.put_node(Node {
            created: model.now,
            ..Node::clone(newcomer.cluster.node("n1").unwrap())
        });
        newcomer
            .cluster
            .pods()
            .for_each(|pod| drop(model.put_pod(Pod::clone(pod))));
        Some(Outcome::Done)
    });
    (report.outcome == Ending::Finished).then(|| between(start(), model.now).as_secs() / 10 * 10)
}

#[test]
fn a_successor_is_of_the_same_pool_with_no_new_taint_and_its_daemons_ready() {
    let of_pool = |pool| World::new("aa").with_labels(1, &[("eks.amazonaws.com/nodegroup", pool)]);
    let alike = || of_pool("web").with_daemon("cni", &[1]);
    let cases = [
        (alike(), Some(0)),
        (alike().with_taint(1, "dedicated"), Some(0)),
        (
            alike().with_taint(1, "node.cilium.io/agent-not-ready"),
            None,
        ),
        (of_pool("batch").with_daemon("cni", &[1]), None),
        (World::new("aa").with_daemon("cni", &[1]), None),
        // After so long, the DaemonSet is taken not to want the node.
        (of_pool("web"), Some(30)),
    ];
    for (index, (newcomer, expected)) in cases.into_iter().enumerate() {
        assert_eq!(time_to_be_replaced(newcomer), expected, "case {index}");
    }
}

#[test]
fn a_daemon_must_show_readiness_from_the_new_boot() {
    for (restarts, expect) in [
        (true, Some(Expect::Reboot)),
        (false, Some(Expect::Reboot)),
        (false, None),
    ] {
        let spec = RollSpec {
            action: Action::Run { expect },
            health_timeout: Some(Duration::from_secs(60)),
            ..roll("r", "1")
        };
        let restart = |model: &mut Model| {
            if restarts && between(start(), model.now) == Duration::from_secs(10) {
                let daemon = Pod::clone(model.cluster.pods_on("n0").next().unwrap());
                model.put_pod(Pod {
                    ready_since: Some(model.now),
                    ..daemon
                });
            }
        };
        let world = World::new("a").with_daemon("cni", &[0]);
        let (report, model) = run_with(
            world,
            job(spec),
            PodPolicy::default(),
            restart,
            |model, step| {
                let Step::Run { .. } = step else { return None };
                model.put_node(Node {
                    boot_id: "new".into(),
                    ..Node::clone(model.cluster.node("n0").unwrap())
                });
                Some(Outcome::Done)
            },
        );
        assert!(between(start(), model.now).as_secs() >= 10);
        assert_eq!(
            kinds(&report.nodes[0].blockers),
            if restarts {
                &[][..]
            } else {
                &["daemonNotReady"]
            }
        );
    }
}

#[test]
fn a_gate_that_hangs_is_named() {
    let limit = Some(Duration::from_secs(20));
    let gated = || RollSpec {
        has_gate: true,
        ..roll("r", "1")
    };
    for (hangs, spec) in [
        (
            Command::GateBefore,
            RollSpec {
                node_timeout: limit,
                ..gated()
            },
        ),
        (
            Command::GateBefore,
            RollSpec {
                timeout: limit,
                ..gated()
            },
        ),
        (
            Command::GateAfter,
            RollSpec {
                health_timeout: limit,
                ..gated()
            },
        ),
    ] {
        let mut model = Model::new(World::new("a").cluster, Assumptions::default(), start());
        let mut process = Process::new(
            Operation::Roll(Box::new(spec)),
            PodPolicy::default(),
            "me".into(),
            &model,
        );
        while process.end.is_none() {
            assert!(model.now < after(start(), Duration::from_secs(60)));
            process.pass(&mut model, Lag::default(), |model, step| match step {
                Step::Run { command, .. } if *command == hangs => (10_000, Outcome::Done),
                _ => (0, model.apply(step).unwrap_or(Outcome::Done)),
            });
            tick(&mut model);
        }
        let blockers = &process.end.unwrap().unwrap().nodes[0].blockers;
        assert_eq!(
            blockers[0].cause.to_string(),
            "the gate for n0 has not answered"
        );
    }
}
