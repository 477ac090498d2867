//! A surge does no harm that a plain eviction would not.

use careen_model::*;
use careen_planner::*;
use serde_json::{Value, json};

use super::{
    process::{run, run_with},
    workloads::crash_loop,
    world::{World, cordoned, drain, kinds, roll, skew, spread_over_zones, start},
};
use crate::model::Model;

#[test]
fn a_detached_pod_has_its_deployment_as_controller_and_gets_its_replica_set_back() {
    let world = cordoned("a").with_web("web", &[0]);
    let original = world.cluster.pod(&Key::new("ns", "web-0")).unwrap().clone();
    let mut controllers = Vec::new();
    let (_, model) = run(world, drain(5), |_, step| {
        if let Step::WritePod { after, .. } = step {
            controllers.extend(
                after
                    .controller()
                    .map(|owner| (owner.kind.to_string(), owner.block_owner_deletion)),
            );
        }
        None
    });
    assert_eq!(
        controllers,
        ["ReplicaSet", "Deployment", "ReplicaSet"].map(|kind| (kind.to_owned(), false))
    );
    assert_eq!(
        model.cluster.pod(&original.key).unwrap().owners,
        original.owners
    );
}

#[test]
fn the_last_good_pod_outlasts_a_replacement_that_crash_loops() {
    for service in [json!({}), json!({ "externalTrafficPolicy": "Local" })] {
        let world = cordoned("aa")
            .with_web("web", &[0])
            .with_service("web", service);
        let mut ticks_down = 0;
        let crash = |model: &mut Model| {
            ticks_down += u32::from(!model.cluster.pods().any(|pod| pod.is_serving()));
            for replacement in Vec::from_iter(
                model
                    .cluster
                    .pods_on("n1")
                    .filter(|pod| pod.is_live())
                    .cloned(),
            ) {
                crash_loop(model, &replacement);
            }
        };
        let (report, model) = run_with(world, drain(120), PodPolicy::default(), crash, |_, _| None);
        assert!(
            model
                .cluster
                .pod(&Key::new("ns", "web-0"))
                .unwrap()
                .is_serving()
        );
        assert_eq!(
            (report.outcome, ticks_down),
            (Ending::Incomplete, 0),
            "{:?}",
            kinds(&report.nodes[0].blockers)
        );
    }
}

#[test]
fn a_pod_is_marked_as_not_ready_only_where_that_helps() {
    let hook =
        |pre_stop: Value| json!({ "containers": [{}, { "lifecycle": { "preStop": pre_stop } }] });
    let command = |words: &[&str]| hook(json!({ "exec": { "command": words } }));
    let mut cut_short = command(&["sleep", "30"]);
    cut_short["terminationGracePeriodSeconds"] = 1.into();
    for (service, spec, is_marked) in [
        (
            json!({ "externalTrafficPolicy": "Cluster" }),
            json!({}),
            true,
        ),
        (
            json!({ "externalTrafficPolicy": "Local" }),
            json!({}),
            false,
        ),
        (
            json!({ "internalTrafficPolicy": "Local" }),
            json!({}),
            false,
        ),
        (json!({}), hook(json!({ "sleep": { "seconds": 2 } })), false),
        (json!({}), hook(json!({ "sleep": { "seconds": 1 } })), true),
        (json!({}), command(&["/bin/sleep", "5"]), false),
        (
            json!({}),
            command(&["sh", "-c", "touch /stop&&sleep 1m; nginx -s quit"]),
            false,
        ),
        (json!({}), command(&["sh", "-c", "sleep 0.5"]), true),
        (json!({}), command(&["sh", "-c", "sleep $DELAY"]), true),
        (json!({}), command(&["nosleep", "5"]), true),
        (json!({}), cut_short, true),
    ] {
        let pods = json!({ "spec": spec });
        let world = cordoned("aa")
            .with_deployment("web", &[0], json!({}), pods)
            .with_service("web", service.clone());
        let mut marks = 0;
        let (report, _) = run(world, drain(60), |_, step| {
            marks += u32::from(matches!(step, Step::MarkUnready(_)));
            None
        });
        assert_eq!(
            (report.outcome, marks),
            (Ending::Finished, is_marked.into()),
            "{service} {spec}"
        );
    }
}

#[test]
fn a_pod_is_evicted_plainly_where_a_surge_could_break_its_spread() {
    for (zones, nodes, extra, is_surged) in [
        ("aabb", &[0, 2][..], json!({}), false),
        (
            "aabb",
            &[0, 2],
            json!({ "whenUnsatisfiable": "ScheduleAnyway" }),
            true,
        ),
        // Without its hash label, the scheduler does not count the detached pod.
        (
            "aabb",
            &[0, 2],
            json!({ "matchLabelKeys": ["pod-template-hash"] }),
            true,
        ),
        ("aabb", &[0], json!({}), true),
        ("aabb", &[0, 1, 2], json!({}), true),
        ("aabc", &[0, 2], json!({}), true),
        ("aabc", &[0, 2, 3], json!({}), false),
        ("aabb", &[0, 2, 3], json!({ "maxSkew": 2 }), false),
        ("aabb", &[0, 2], json!({ "maxSkew": 2 }), true),
    ] {
        let World { cluster } = World::new(zones).with_deployment(
            "web",
            nodes,
            json!({}),
            spread_over_zones("web", extra.clone()),
        );
        let why_not = may_surge(
            &cluster,
            &PodPolicy::default(),
            cluster.pod(&Key::new("ns", "web-0")).unwrap(),
        )
        .err();
        assert_eq!(
            why_not,
            (!is_surged).then_some(NoSurge::Spread),
            "{zones} {nodes:?} {extra}"
        );
    }
}

#[test]
fn replacements_that_only_the_cordoned_node_can_take_do_not_hold_up_its_drain() {
    let pods = spread_over_zones("web", json!({}));
    let world = World::new("abc").with_deployment("web", &[0, 0, 1, 1, 2, 2], json!({}), pods);
    let plan = world.forecast(roll("r", "1"));
    assert_eq!((plan.outcome, plan.downtime.len()), (Ending::Finished, 0));
    assert!(plan.duration.as_secs() < 60, "{:?}", plan.duration);
}

#[test]
fn a_pending_pod_of_its_spread_does_not_send_an_app_to_zero() {
    let pods = spread_over_zones("web", json!({}));
    let mut world = cordoned("ab")
        .with_deployment("web", &[0, 1], json!({}), pods)
        .with_taint(1, "full");
    let sibling = Pod::clone(world.cluster.pod(&Key::new("ns", "web-1")).unwrap());
    world.cluster.insert(Pod {
        node: None,
        ready_since: None,
        ..sibling
    });
    let (report, model) = run(world, drain(120), |_, _| None);
    assert!(
        model
            .cluster
            .pod(&Key::new("ns", "web-0"))
            .unwrap()
            .is_serving(),
        "{report:?}"
    );
}

#[test]
fn a_spread_that_held_before_a_roll_holds_after_it() {
    let generous = json!({ "spec": { "strategy": { "rollingUpdate": { "maxSurge": "100%" } } } });
    for nodes in [&[0, 2][..], &[0, 0, 2], &[0, 0, 0, 2, 3]] {
        let pods = spread_over_zones("web", json!({}));
        let world = World::new("aabb").with_deployment("web", nodes, generous.clone(), pods);
        let (report, model) = run(world, Operation::Roll(Box::new(roll("r", "1"))), |_, _| {
            None
        });
        assert_eq!(
            (report.outcome, skew(&model.cluster, "web")),
            (Ending::Finished, nodes.len() % 2),
            "{nodes:?}"
        );
        assert!(
            model
                .cluster
                .pods()
                .filter(|pod| pod.is_live())
                .all(|pod| pod.created > start())
        );
    }
}
