//! Golden outputs of seeded plans and runs. A diff here is a change in behaviour, so read it
//! before you accept it with `INSTA_UPDATE=always cargo test`.

use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    process::{Lag, Process},
    transcript::Transcript,
    world::{
        World, command_and_reboot, expecting, owned_by, pod, roll, sorted_pods, spread_over_zones,
        start, tick,
    },
};
use crate::{model::Model, *};

#[test]
fn plans() {
    for seed in 0..8 {
        insta::assert_snapshot!(format!("plan-{seed}"), Scenario::random(seed).plan());
    }
}

#[test]
fn requests_of_runs_with_faults() {
    for seed in 0..8 {
        insta::assert_snapshot!(format!("run-{seed}"), Scenario::random(seed).run());
    }
}

/// Two rolls side by side, with crashes and aborts.
#[test]
fn requests_of_simulations() {
    // These seeds give a short run of each kind of simulation.
    for seed in [0, 3, 6, 9] {
        insta::assert_snapshot!(
            format!("simulation-{seed}"),
            super::promises::transcript_of(seed)
        );
    }
}

/// A small cluster with something of everything, and what is to be done to it.
pub(super) struct Scenario {
    rng: Rng,
    world: World,
    operation: Operation,
    policy: PodPolicy,
}

fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}

fn seconds_or_none(rng: &mut Rng, seconds: u64) -> Option<Duration> {
    one_in(rng, 4).then_some(Duration::from_secs(seconds))
}

impl Scenario {
    pub(super) fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let zones: String = (0..rng.usize(2..=4)).map(|_| rng.char('a'..='b')).collect();
        let mut world = World::new(&zones);
        for index in 0..rng.usize(1..=4) {
            world = add_random_app(world, &format!("app{index}"), &mut rng);
        }
        if one_in(&mut rng, 4) {
            world = world.with_taint(1, "dedicated");
        }
        let operation = if one_in(&mut rng, 4) {
            world = world.with_node(0, |node| node.cordoned = true);
            Operation::Drain {
                nodes: vec!["n0".into()],
                timeout: Some(Duration::from_secs(200)),
            }
        } else {
            Operation::Roll(Box::new(random_roll(&mut rng)))
        };
        let policy = PodPolicy {
            surge: !one_in(&mut rng, 5),
            allow_downtime: one_in(&mut rng, 6),
            disable_eviction: one_in(&mut rng, 12),
            finish_wait: seconds_or_none(&mut rng, 9),
            plugins: Vec::from_iter(one_in(&mut rng, 5).then(|| "plugin".to_owned())),
            ..PodPolicy::default()
        };
        Self {
            rng,
            world,
            operation,
            policy,
        }
    }

    /// The forecast's JSON, with a line for each node and for each other field.
    pub(super) fn plan(self) -> String {
        let assumptions = Assumptions::default();
        let plan = forecast(
            &self.world.cluster,
            self.operation,
            &self.policy,
            &assumptions,
            start(),
        );
        let mut lines = Vec::new();
        for (name, value) in json!(plan).as_object().unwrap() {
            match value {
                Value::Array(items) => lines.extend(items.iter().map(|it| format!("{name}: {it}"))),
                _ => lines.push(format!("{name}: {value}")),
            }
        }
        lines.join("\n")
    }

    /// Runs the job while requests fail, watches lag, and other parties change the cluster.
    pub(super) fn run(self) -> String {
        let Self {
            mut rng,
            world,
            operation,
            policy,
        } = self;
        let mut model = Model::new(world.cluster, Assumptions::default(), start());
        let spawn = |holder: &str, model: &Model| {
            let mut process = Process::new(operation.clone(), policy.clone(), holder.into(), model);
            process.transcript = Some(Transcript::default());
            process
        };
        let mut process = spawn("first", &model);
        process.planner.tuning.max_in_flight = [64, 64, 16, 2][rng.usize(..4)];
        let odds_of_failure = [1000, 20, 4][rng.usize(..3)];
        let refuses_pod_writes = one_in(&mut rng, 10);
        let mut text = String::new();
        for _ in 0..4000 {
            let lag = Lag::of(rng.usize(..3));
            process.pass(&mut model, lag, |model, step| {
                let is_refused = refuses_pod_writes && matches!(step, Step::WritePod { .. });
                let outcome = if is_refused || one_in(&mut rng, odds_of_failure) {
                    fail(model, step, &mut rng)
                } else {
                    serve(model, step, &operation)
                };
                (rng.u32(..2), outcome)
            });
            if process.end.is_some() {
                break;
            }
            tick(&mut model);
            match rng.u32(..1500) {
                0 => process.interrupt(),
                1..4 if process.holder == "first" => {
                    text = process.transcript.take().unwrap().text + "it is killed\n";
                    if rng.bool() {
                        model.cluster.dead_holders.insert(process.holder.clone());
                    }
                    process = spawn("second", &model);
                }
                4..16 => interfere(&mut model, &mut rng),
                _ => {}
            }
        }
        text + &process.transcript.unwrap().text
    }
}

fn random_roll(rng: &mut Rng) -> RollSpec {
    let mut spec = roll("r", &rng.usize(1..=2).to_string());
    spec.node_timeout = Some(Duration::from_secs([50, 200][rng.usize(..2)]));
    spec.health_timeout = Some(Duration::from_secs(40));
    spec.timeout = seconds_or_none(rng, 30);
    spec.lb_wait = seconds_or_none(rng, 3);
    spec.min_ready = seconds_or_none(rng, 2).unwrap_or_default();
    spec.pause_between = seconds_or_none(rng, 4).unwrap_or_default();
    spec.max_failures = rng.usize(..3);
    spec.has_gate = one_in(rng, 3);
    spec.steer = one_in(rng, 5);
    match rng.u8(..6) {
        0 => spec.action = expecting(Expect::Reboot),
        1 => spec.action = expecting(Expect::Replacement),
        2 => spec.action = command_and_reboot(),
        3 => spec.awaits_heartbeat = true,
        _ => {}
    }
    spec
}

fn add_random_app(mut world: World, name: &str, rng: &mut Rng) -> World {
    let count = world.cluster.nodes().len();
    let nodes: Vec<_> = (0..rng.usize(1..=5)).map(|_| rng.usize(..count)).collect();
    let held = json!({ "metadata": { "annotations": { "karpenter.sh/do-not-disrupt": "true" } } });
    let pods = match rng.u8(..24) {
        0..3 => spread_over_zones(name, json!({})),
        3 => spread_over_zones(name, json!({ "topologyKey": "kubernetes.io/hostname" })),
        4..6 => json!({ "spec": { "priorityClassName": "system-cluster-critical" } }),
        6 => json!({ "spec": { "tolerations": [{ "operator": "Exists" }] } }),
        7 => json!({ "spec": { "volumes": [{ "name": "scratch", "emptyDir": {} }] } }),
        8 => {
            json!({ "spec": { "containers": [{ "resources": { "requests": { "cpu": "60" } } }] } })
        }
        9 => held,
        _ => json!({}),
    };
    let deployment = json!({ "spec": {
        "minReadySeconds": ([0, 0, 3][rng.usize(..3)]),
        "strategy": { "rollingUpdate": { "maxSurge": ([1, 1, 3, 0][rng.usize(..4)]) } },
    }});
    world = match rng.u8(..10) {
        0..2 => world.with_stateful_set(name, &nodes),
        2 => return world.with_job(name, &nodes, json!({ "backoffLimit": rng.u8(..4) })),
        3 => return world.with_daemon(name, &Vec::from_iter(0..count)),
        _ => world.with_deployment(name, &nodes, deployment, pods),
    };
    if one_in(rng, 12) {
        let mut next = json!({ "namespace": "ns", "name": "next", "uid": format!("{name}-next") });
        next["ownerReferences"] = owned_by("Deployment", name);
        world = world.with::<ReplicaSet>(json!({ "metadata": next }));
    }
    if one_in(rng, 30) {
        world = world.with::<Pod>(pod(&format!("{name}-unmanaged"), "n0", &json!({})));
    }
    if rng.bool() {
        world = world.with_service(name, json!({}));
        if one_in(rng, 4) {
            let service = json!({ "namespace": "ns", "name": name });
            let webhooks = json!([{ "clientConfig": { "service": service } }]);
            world = world
                .with::<Webhooks>(json!({ "metadata": { "uid": name }, "webhooks": webhooks }));
        }
    }
    match rng.u8(..10) {
        0 => world.with_pdb(name, json!({ "maxUnavailable": 0 })),
        1..3 => world.with_pdb(name, json!({ "minAvailable": 1 })),
        3..6 => world.with_pdb(name, json!({ "maxUnavailable": 1 })),
        _ => world,
    }
}

fn serve(model: &mut Model, step: &Step, operation: &Operation) -> Outcome {
    if let Operation::Roll(spec) = operation {
        model.expect = match spec.action {
            Action::Reboot { .. } => None,
            _ => spec.action.expect(),
        };
    }
    model.apply(step).unwrap_or(Outcome::Done)
}

fn fail(model: &mut Model, step: &Step, rng: &mut Rng) -> Outcome {
    let away = Outcome::Unavailable {
        detail: "away".into(),
        retry_after: None,
    };
    match (step, rng.u8(..4)) {
        (Step::CallPlugin(_), 0..2) => Outcome::Veto(None),
        (Step::Run { .. } | Step::CallPlugin(_), _) => Outcome::Failed("it failed".into()),
        (Step::WritePod { .. } | Step::MarkUnready(_) | Step::Evict(_), 0) => {
            Outcome::Webhook("not now".into())
        }
        (Step::WriteNode { .. } | Step::IsCurrent(_) | Step::GetPod(_), 0) => {
            Outcome::Failed("forbidden".into())
        }
        (_, 1) => {
            model.apply(step);
            away
        }
        _ => away,
    }
}

/// Someone uncordons or deletes a node, a node goes down or comes back, or a pod stops being ready.
fn interfere(model: &mut Model, rng: &mut Rng) {
    let nodes: Vec<_> = model.cluster.nodes().cloned().collect();
    let mut pods = sorted_pods(&model.cluster);
    pods.retain(|pod| pod.is_serving());
    match (rng.u8(..8), rng.choice(nodes), rng.choice(pods)) {
        (0, Some(node), _) => model.put_node(node.set_by_hand(false)),
        (1, Some(node), _) => model.put_node(Node {
            ready: !node.ready,
            ..Node::clone(&node)
        }),
        (2, Some(node), _) => node.store(&mut model.cluster, false),
        (3..6, _, Some(pod)) => {
            model.put_pod(Pod {
                ready_since: None,
                ..Pod::clone(&pod)
            });
        }
        (6, _, Some(pod)) => {
            model.put_pod(Pod {
                restarts: 1,
                ready_since: Some(model.now),
                ..Pod::clone(&pod)
            });
        }
        _ => {}
    }
}
