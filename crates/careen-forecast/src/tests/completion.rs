//! Jobs, and other pods that run to completion.

use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use serde_json::{Value, json};

use super::{
    process::run_with,
    world::{World, cordoned, drain, kinds, pod, roll, start},
};
use crate::{model::Model, *};

fn first_pod(world: &World) -> Pod {
    Pod::clone(world.cluster.pod(&Key::new("ns", "job-0")).unwrap())
}

fn is_awaited(world: &World, policy: &PodPolicy) -> bool {
    matches!(
        disposition(&world.cluster, policy, &first_pod(world), start()),
        Disposition::Awaited(Cause::JobWouldFail { .. })
    )
}

#[test]
fn a_pod_is_awaited_if_its_eviction_would_fail_its_job() {
    let on_disruption = |action| json!({ "action": action, "onPodConditions": [{ "type": "DisruptionTarget", "status": "True" }] });
    let on_exit = |action, operator, code| json!({ "action": action, "onExitCodes": { "operator": operator, "values": [code] } });
    let with_rules = |limit, rules: &[Value]| json!({ "backoffLimit": limit, "podFailurePolicy": { "rules": rules } });
    let per_index = |limit| json!({ "backoffLimit": i32::MAX, "backoffLimitPerIndex": limit });
    for (spec, nodes, expected) in [
        (json!({ "backoffLimit": 0 }), &[0][..], true),
        (json!({ "backoffLimit": 1 }), &[0], false),
        // Evictions add up, but only those from nodes that are drained.
        (json!({ "backoffLimit": 1 }), &[0, 0], true),
        (json!({ "backoffLimit": 1 }), &[0, 1], false),
        (json!({ "backoffLimit": 1 }), &[0, 2], true),
        (with_rules(0, &[on_disruption("Ignore")]), &[0], false),
        (with_rules(6, &[on_disruption("FailJob")]), &[0], true),
        (with_rules(0, &[on_disruption("Count")]), &[0], true),
        (with_rules(6, &[on_exit("FailJob", "In", 42)]), &[0], false),
        (
            with_rules(
                6,
                &[on_exit("FailJob", "NotIn", 42), on_disruption("Ignore")],
            ),
            &[0],
            true,
        ),
        (
            with_rules(6, &[on_disruption("Ignore"), on_exit("FailJob", "In", 137)]),
            &[0],
            false,
        ),
        (with_rules(0, &[on_exit("Ignore", "In", 143)]), &[0], true),
        (per_index(0), &[0], true),
        (per_index(1), &[0, 0], false),
    ] {
        let world = World::new("aaa")
            .with_node(2, |node| node.cordoned = true)
            .with_job("job", nodes, spec.clone());
        assert_eq!(
            is_awaited(&world, &PodPolicy::default()),
            expected,
            "{spec} on {nodes:?}"
        );
        assert_eq!(
            is_awaited(&world, &PodPolicy::default().for_a_drain()),
            expected
        );
        assert!(!is_awaited(
            &world,
            &PodPolicy {
                ignore_holds: true,
                ..PodPolicy::default()
            }
        ));
    }

    let ignoring = World::new("a").with_job("job", &[0], with_rules(0, &[on_disruption("Ignore")]));
    let deleting = PodPolicy {
        disable_eviction: true,
        ..PodPolicy::default()
    };
    assert!(
        is_awaited(&ignoring, &deleting),
        "a deletion sets no condition"
    );

    let status = json!({ "failed": 1, "uncountedTerminatedPods": { "failed": ["u"] } });
    let worn =
        json!({ "metadata": { "uid": "job" }, "spec": { "backoffLimit": 2 }, "status": status });
    assert!(is_awaited(
        &World::new("a")
            .with_job("job", &[0], json!({}))
            .with::<BatchJob>(worn),
        &PodPolicy::default()
    ));

    let mut stuck = World::new("a").with_job("job", &[0], json!({ "backoffLimit": 0 }));
    let trouble = Some(Trouble::Container("ImagePullBackOff".into()));
    stuck.cluster.insert(Pod {
        phase: PodPhase::Pending,
        trouble,
        ..first_pod(&stuck)
    });
    assert!(
        !is_awaited(&stuck, &PodPolicy::default()),
        "it would never finish"
    );

    let mut retried = World::new("a").with_job("job", &[0], per_index(1));
    retried.cluster.insert(Pod {
        index_failures: 1,
        ..first_pod(&retried)
    });
    assert!(is_awaited(&retried, &PodPolicy::default()));
}

fn runner(annotations: Value) -> Value {
    pod(
        "runner",
        "n0",
        &json!({ "metadata": { "annotations": annotations }, "spec": { "restartPolicy": "Never" } }),
    )
}

/// The first node's pods complete after 20 s. Returns the report, and the pods that are left.
fn run_while_it_completes(
    world: World,
    operation: Operation,
    policy: PodPolicy,
) -> (Report, Vec<String>) {
    let complete = |model: &mut Model| {
        if between(start(), model.now) == Duration::from_secs(20) {
            for pod in Vec::from_iter(model.cluster.pods_on("n0").cloned()) {
                assert!(model.cluster.node("n0").unwrap().cordoned);
                model.complete_after(&pod, Duration::ZERO);
            }
        }
    };
    let (report, model) = run_with(world, operation, policy, complete, |_, _| None);
    (
        report,
        model
            .cluster
            .pods_on("n0")
            .map(|pod| pod.key.name.to_string())
            .collect(),
    )
}

#[test]
fn work_is_awaited_on_a_cordoned_node_and_left_there_once_it_has_finished() {
    let fragile = |world: World| world.with_job("job", &[0], json!({ "backoffLimit": 0 }));
    let held =
        World::new("aa").with::<Pod>(runner(json!({ "karpenter.sh/do-not-disrupt": "true" })));
    let rolling = || Operation::Roll(Box::new(roll("r", "1")));
    let patient = PodPolicy {
        finish_wait: Some(Duration::from_secs(30)),
        ..PodPolicy::default()
    };
    for (world, job, policy, expected) in [
        (
            fragile(World::new("aa")),
            rolling(),
            PodPolicy::default(),
            "job-0",
        ),
        (
            fragile(cordoned("aa")),
            drain(60),
            PodPolicy::default().for_a_drain(),
            "job-0",
        ),
        (held, rolling(), PodPolicy::default(), "runner"),
        (
            cordoned("aa").with::<Pod>(runner(json!({}))),
            drain(60),
            patient.for_a_drain(),
            "runner",
        ),
    ] {
        let (report, left) = run_while_it_completes(world, job, policy);
        assert_eq!(
            (report.outcome, left),
            (Ending::Finished, vec![expected.to_owned()])
        );
    }
}

#[test]
fn the_wait_for_work_ends_with_its_time_limit() {
    let fragile = cordoned("aa").with_job("job", &[0], json!({ "backoffLimit": 0 }));
    let (report, left) = run_while_it_completes(fragile, drain(10), PodPolicy::default());
    assert_eq!(
        (kinds(&report.nodes[0].blockers), left.len()),
        (vec!["jobWouldFail".to_owned()], 1)
    );

    let sturdy = cordoned("aa").with_job("job", &[0], json!({ "backoffLimit": 6 }));
    let policy = PodPolicy {
        finish_wait: Some(Duration::from_secs(10)),
        ..PodPolicy::default()
    };
    let mut evicted = Vec::new();
    run_with(
        sturdy,
        drain(60),
        policy,
        |_| {},
        |model, step| {
            evicted.extend(
                matches!(step, Step::Evict(_)).then(|| between(start(), model.now).as_secs()),
            );
            None
        },
    );
    assert_eq!(evicted, [10]);
}

#[test]
fn a_plan_lists_the_work_that_is_awaited_and_the_work_that_is_cut_short() {
    let World { cluster } = World::new("aa")
        .with_job("fragile", &[0], json!({ "backoffLimit": 0 }))
        .with_job("sturdy", &[0], json!({ "backoffLimit": 6 }));
    for (finish_wait, other) in [
        (None, WorkDisposition::CutShort),
        (Some(Duration::from_secs(60)), WorkDisposition::GivenTime),
    ] {
        let policy = PodPolicy {
            finish_wait,
            ..PodPolicy::default()
        };
        let found = forecast(
            &cluster,
            Operation::Roll(Box::new(roll("r", "1"))),
            &policy,
            &Assumptions::default(),
            start(),
        );
        let work = Vec::from_iter(
            found
                .work
                .iter()
                .map(|work| (work.pod.name.as_str(), work.disposition)),
        );
        assert_eq!(
            work,
            [("fragile-0", WorkDisposition::Awaited), ("sturdy-0", other)]
        );
        assert_eq!((found.outcome, found.downtime.len()), (Ending::Finished, 0));
    }
}
