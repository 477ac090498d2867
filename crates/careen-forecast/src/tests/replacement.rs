//! Rolls that replace nodes, with each successor first.

use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use serde_json::json;

use super::{
    process::{Lag, Process, run_with},
    world::{World, kinds, roll, start, tick},
};
use crate::{model::Model, *};

fn replacing(surge: &str, max_unavailable: &str) -> RollSpec {
    let mut spec = roll("replace", max_unavailable);
    spec.action = Action::Replace(Provisioner::NodeGroup);
    spec.replace.max_surge = surge.parse().ok();
    spec.health_timeout = Some(Duration::from_secs(90));
    spec
}

/// No node has room for another's pod.
fn full(zones: &str) -> World {
    let large =
        json!({ "spec": { "containers": [{ "resources": { "requests": { "cpu": "60" } } }] } });
    (0..zones.len()).fold(World::new(zones), |world, index| {
        world.with_deployment(&format!("app{index}"), &[index], json!({}), large.clone())
    })
}

/// Returns the report, and what was asked of the group that changes it.
fn replace(
    world: World,
    spec: RollSpec,
    meanwhile: impl FnMut(&mut Model),
    mut answer: impl FnMut(&str, &GroupCall) -> Option<Outcome>,
) -> (Report, Vec<String>) {
    let mut calls = Vec::new();
    let serve = |model: &mut Model, step: &Step| {
        let Step::AskGroup { node, call } = step else {
            return None;
        };
        match **call {
            GroupCall::Provision(_) => calls.push(format!("+{node}")),
            GroupCall::TakeBack { .. } => calls.push(format!("undo {node}")),
            GroupCall::EndMachine { .. } => calls.push(format!("-{node}")),
            _ => {}
        }
        let outcome = answer(node, call);
        if outcome.is_none() && matches!(**call, GroupCall::EndMachine { .. }) {
            model.end_machine(node);
            return Some(Outcome::Done);
        }
        outcome
    };
    let operation = Operation::Roll(Box::new(spec));
    let (report, _) = run_with(world, operation, PodPolicy::default(), meanwhile, serve);
    (report, calls)
}

type Edit = fn(&mut Node);

fn edit_successors(edit: Edit) -> impl FnMut(&mut Model) {
    move |model| {
        let successors = model
            .cluster
            .nodes()
            .filter(|node| node.name.contains("new"));
        for before in Vec::from_iter(successors.cloned()) {
            let mut node = Node::clone(&before);
            edit(&mut node);
            if node != *before {
                model.put_node(node);
            }
        }
    }
}

#[test]
fn a_plan_counts_the_room_of_the_successors() {
    let without = full("aab").forecast(replacing("0", "1"));
    assert_eq!(without.outcome, Ending::Incomplete);
    let with = full("aab").forecast(replacing("1", "1"));
    assert_eq!((with.outcome, with.downtime.len()), (Ending::Finished, 0));
}

#[test]
fn the_next_successors_boot_while_earlier_nodes_drain() {
    let (_, calls) = replace(full("aaa"), replacing("2", "1"), |_| {}, |_, _| None);
    assert_eq!(calls, ["+n0", "+n1", "-n0", "+n2", "-n1", "-n2"]);

    let seconds = |surge| {
        let assumptions = Assumptions {
            boot: Duration::from_secs(80),
            ..Assumptions::default()
        };
        let operation = Operation::Roll(Box::new(replacing(surge, "1")));
        forecast(
            &full("aaaa").cluster,
            operation,
            &PodPolicy::default(),
            &assumptions,
            start(),
        )
        .duration
        .as_secs_f64()
    };
    assert!(seconds("1") > 320.0 && (80.0..140.0).contains(&seconds("100%")));
}

#[test]
fn a_node_that_is_blocked_gets_no_successor() {
    let world = World::new("aa")
        .with_stateful_set("db", &[0])
        .with_pdb("db", json!({ "maxUnavailable": 0 }));
    let (report, calls) = replace(world, replacing("2", "1"), |_| {}, |_, _| None);
    assert_eq!(calls, ["+n1", "-n1"]);
    assert_eq!(report.nodes[0].result, NodeResult::LeftOver);
}

#[test]
fn a_successor_that_cannot_take_the_pods_is_taken_back() {
    let edits: [(Edit, &str); 3] = [
        (|node| node.ready = false, "is not Ready"),
        (
            |node| drop(node.labels.insert(RollSpec::ZONE_LABEL.into(), "b".into())),
            "is in another zone",
        ),
        (
            |node| {
                node.taints =
                    serde_json::from_value(json!([{ "key": "cni", "effect": "NoSchedule" }]))
                        .unwrap()
            },
            "has the taint cni",
        ),
    ];
    for (edit, reason) in edits {
        let (report, calls) = replace(
            full("aa"),
            replacing("1", "1"),
            edit_successors(edit),
            |_, _| None,
        );
        assert_eq!(calls, ["+n0", "undo n0"], "{reason}");
        let blockers = &report.nodes[0].blockers;
        assert_eq!(kinds(blockers), ["noSuccessor"]);
        let message = blockers[0].cause.to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_successor_that_joins_while_its_group_is_too_busy_to_end_it_is_drained_first() {
    let mut spec = replacing("1", "1");
    spec.health_timeout = Some(Duration::from_secs(20));
    let assumptions = Assumptions {
        // The take-back begins with a look-up of the machine, which may wait out a backoff of 10 s.
        boot: Duration::from_secs(35),
        ..Assumptions::default()
    };
    let mut model = Model::new(full("a").cluster, assumptions, start());
    let mut process = Process::new(
        Operation::Roll(Box::new(spec)),
        PodPolicy::default(),
        "me".into(),
        &model,
    );
    let mut refusals = 0;
    while process.end.is_none() {
        process.pass(&mut model, Lag::default(), |model, step| {
            if let Step::AskGroup { call, .. } = step
                && let GroupCall::TakeBack { .. } = **call
            {
                let Some(successor) = model.cluster.nodes().find(|node| node.name != "n0") else {
                    refusals += 1;
                    return (0, Outcome::Answer(false));
                };
                assert!(successor.cordoned);
            }
            (0, model.apply(step).unwrap())
        });
        tick(&mut model);
    }
    assert!(refusals > 0);
    assert!(model.launched.is_empty());
}

#[test]
fn a_machine_is_still_ended_if_someone_deletes_the_slot_table() {
    let delete = |model: &mut Model| {
        if model.cluster.node("n0").is_some_and(|node| node.cordoned)
            && let Some(lease) = model.cluster.lease(Lease::SLOT_TABLE).cloned()
        {
            lease.store(&mut model.cluster, false);
        }
    };
    let (_, calls) = replace(World::new("a"), replacing("0", "1"), delete, |_, _| None);
    assert_eq!(calls, ["-n0"]);
}

#[test]
fn an_outdated_successor_halts_the_roll_however_many_failures_are_allowed() {
    let mut spec = replacing("1", "1");
    spec.replace.outdated = true;
    spec.max_failures = 5;
    let is_outdated = |_: &str, call: &GroupCall| {
        matches!(call, GroupCall::IsOutdated(_)).then_some(Outcome::Answer(true))
    };
    let (report, calls) = replace(full("aa"), spec, |_| {}, is_outdated);
    assert_eq!(calls, ["+n0", "undo n0"]);
    assert_eq!(kinds(&report.nodes[0].blockers), ["outdatedSuccessor"]);
}

#[test]
fn the_successor_of_a_failed_node_still_counts_as_an_extra_machine() {
    let mut spec = replacing("1", "2");
    spec.max_failures = 5;
    let refuses = |_: &str, call: &GroupCall| {
        matches!(call, GroupCall::EndMachine { .. }).then(|| Outcome::Failed("no".into()))
    };
    let (report, calls) = replace(full("aa"), spec, |_| {}, refuses);
    assert_eq!(calls, ["+n0", "-n0"]);
    assert_eq!(kinds(&report.nodes[1].blockers), ["surgeUsedUp"]);
}

#[test]
fn cluster_autoscaler_is_kept_from_a_successor_only_until_its_old_node_is_gone() {
    let mut marks = Vec::new();
    let watch = |model: &mut Model| {
        let mut nodes = model.cluster.nodes();
        if let Some(successor) = nodes.find(|node| node.name.contains("new")) {
            let old = model.cluster.node("n0");
            marks.push((
                old.map(|it| it.cordoned),
                successor.has_mark(Mark::ClusterAutoscaler),
            ));
        }
    };
    replace(full("a"), replacing("1", "1"), watch, |_, _| None);
    assert!(marks.contains(&(Some(true), true)) && !marks.contains(&(Some(true), false)));
    assert_eq!(marks.last(), Some(&(None, false)));
}
