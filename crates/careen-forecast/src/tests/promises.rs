//! Random clusters, rolled by one or two processes that lag, lose replies, crash and are interrupted.
//! The design's promises are checked after every request.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use careen_model::*;
use careen_planner::*;
use fastrand::Rng;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::{
    cloud::Cloud,
    faults::Faults,
    process::{Process, run_with},
    workloads::{self, Workloads},
    world::{World, command_and_reboot, roll, start, tick},
};
use crate::{model::Model, *};

/// `CAREEN_SEEDS` is shared among the eight simulations.
pub(super) fn seeds() -> Config {
    let cases =
        std::env::var("CAREEN_SEEDS").map_or(96, |seeds| seeds.parse::<u32>().unwrap().div_ceil(8));
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

proptest::proptest! {
    #![proptest_config(seeds())]

    #[test]
    fn a_roll_keeps_its_promises_and_finishes(seed: u64) {
        Simulation::new(seed).run(false);
    }

    #[test]
    fn an_abort_at_any_moment_puts_everything_back(seed: u64) {
        Simulation::new(seed).run(true);
    }

    #[test]
    fn a_node_is_rebooted_once_and_pods_leave_their_services_first(seed: u64, aborts: bool) {
        Simulation::new(seed).with_reboots_and_services().run(aborts);
    }

    #[test]
    fn plugins_get_one_node_at_a_time_and_every_post_drain(seed: u64, aborts: bool) {
        Simulation::new(seed).with_plugins().run(aborts);
    }

    #[test]
    fn no_surged_app_ends_up_worse_than_after_plain_evictions(seed: u64) {
        Simulation::new(seed).with_difficult_workloads().run_beside_plain_evictions();
    }

    #[test]
    fn a_node_gets_one_successor_and_an_abort_leaves_no_extra_machine(seed: u64, aborts: bool) {
        Simulation::new(seed).with_replacement().run(aborts);
    }
}

const ONE_AT_A_TIME: &str = "one-at-a-time";

struct Simulation {
    rng: Rng,
    model: Model,
    specs: Vec<RollSpec>,
    policy: PodPolicy,
    referee: Referee,
    workloads: Option<Workloads>,
    cloud: Option<Cloud>,
    processes_started: usize,
    /// By holder.
    faults: BTreeMap<String, Faults>,
    transcript: Option<String>,
}

struct Referee {
    before: ClusterState,
    limit: usize,
    /// The nodes that each roll has acted on, and those for which that is on record.
    acted: BTreeSet<(String, String)>,
    on_record: BTreeSet<(String, String)>,
    /// The boot from which each roll has rebooted each node, and the pods for that which exist.
    boots: BTreeMap<(String, String), String>,
    reboot_pods: BTreeSet<Key>,
    /// The nodes that each plugin has between its hooks.
    plugins: BTreeMap<String, BTreeSet<String>>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let limit = rng.usize(1..=3);
        let count = rng.usize(5..=7);
        let mut world = World::new(&String::from_iter((0..count).map(|_| rng.char('a'..='b'))));
        for index in 0..rng.usize(1..=4) {
            let name = format!("app{index}");
            let nodes = Vec::from_iter((0..rng.usize(1..=6)).map(|_| rng.usize(1..count)));
            let deployment = json!({ "spec": { "minReadySeconds": rng.u8(..3) } });
            world = if rng.u8(..3) == 0 {
                world.with_stateful_set(&name, &nodes)
            } else {
                world.with_deployment(&name, &nodes, deployment, json!({}))
            };
            if rng.bool() {
                world = world.with_pdb(&name, json!({ "maxUnavailable": 1 }));
            }
        }
        let cordoned = rng.bool();
        world = world.with_node(0, |node| node.cordoned = cordoned);
        let spec = |name| RollSpec {
            steer: rng.bool(),
            has_gate: rng.bool(),
            canaries: rng.usize(..2),
            ..roll(name, &limit.to_string())
        };
        let specs = ["one", "two"].map(spec)[..rng.usize(1..=2)].to_vec();
        let referee = Referee {
            before: world.cluster.clone(),
            limit,
            acted: BTreeSet::new(),
            on_record: BTreeSet::new(),
            boots: BTreeMap::new(),
            reboot_pods: BTreeSet::new(),
            plugins: BTreeMap::new(),
        };
        Self {
            model: Model::new(world.cluster, Assumptions::default(), start()),
            rng,
            specs,
            policy: PodPolicy::default(),
            referee,
            workloads: None,
            cloud: None,
            processes_started: 0,
            faults: BTreeMap::new(),
            transcript: None,
        }
    }

    fn with_plugins(mut self) -> Self {
        self.policy.plugins = [ONE_AT_A_TIME, "any"][self.rng.usize(..2)..]
            .iter()
            .map(|id| id.to_string())
            .collect();
        self.referee.plugins = self
            .policy
            .plugins
            .iter()
            .map(|id| (id.clone(), BTreeSet::new()))
            .collect();
        self
    }

    fn with_reboots_and_services(mut self) -> Self {
        for spec in &mut self.specs {
            spec.action = command_and_reboot();
        }
        let apps = (0..4).map(|index| format!("app{index}"));
        self.model.cluster = apps
            .fold(
                World {
                    cluster: self.model.cluster,
                },
                |world, app| world.with_service(&app, json!({})),
            )
            .cluster;
        self
    }

    fn with_replacement(mut self) -> Self {
        let surge = self.rng.usize(1..=3);
        self.specs.truncate(1);
        self.specs[0].action = Action::Replace(Provisioner::NodeGroup);
        self.specs[0].replace.max_surge = surge.to_string().parse().ok();
        self.cloud = Some(Cloud::new(&self.model.cluster, surge));
        let assumptions = Assumptions {
            boot: Duration::from_secs(self.rng.u64(1..5)),
            ..Assumptions::default()
        };
        self.model = Model::new(self.model.cluster, assumptions, start());
        self
    }

    /// Some nodes cannot be drained then, so the roll gives up on them soon.
    fn with_difficult_workloads(mut self) -> Self {
        let (world, workloads) = Workloads::add_to(
            World {
                cluster: self.model.cluster,
            },
            &mut self.rng,
        );
        self.referee.before = world.cluster.clone();
        self.model = Model::new(world.cluster, Assumptions::default(), start());
        self.workloads = Some(workloads);
        self.specs.truncate(1);
        // It protects local volumes, and leaves the nodes in place.
        self.specs[0].action = Action::Rehearsal(Box::new(Action::Replace(Provisioner::NodeGroup)));
        self.specs[0].node_timeout = Some(Duration::from_secs(60));
        self
    }

    fn run_beside_plain_evictions(mut self) {
        let world = World {
            cluster: self.model.cluster.clone(),
        };
        let mut workloads = self.workloads.clone().unwrap();
        let operation = Operation::Roll(Box::new(self.specs[0].clone()));
        let policy = PodPolicy {
            surge: false,
            ..PodPolicy::default()
        };
        let (_, mut plain) = run_with(
            world,
            operation,
            policy,
            |model| workloads.tick(model),
            |_, _| None,
        );
        workloads.settle(&mut plain);

        self.drive(false);
        // It ends a roll that has nodes left over.
        let mut abort = self.spawn(Operation::Abort(self.specs[0].roll.clone()));
        while abort.end.is_none() {
            self.pass(&mut abort);
            self.tick();
        }
        self.workloads.take().unwrap().settle(&mut self.model);
        self.referee
            .check_the_end(&self.model.cluster, &self.specs, true);
        workloads::assert_no_worse(&self.model.cluster, &plain.cluster);
    }

    fn tick(&mut self) {
        tick(&mut self.model);
        if let Some(workloads) = &mut self.workloads {
            workloads.tick(&mut self.model);
        }
        if let Some(cloud) = &mut self.cloud {
            cloud.tick(&mut self.model);
        }
    }

    fn spawn(&mut self, operation: Operation) -> Process {
        self.processes_started += 1;
        let mut process = Process::new(
            operation,
            self.policy.clone(),
            format!("process{}", self.processes_started),
            &self.model,
        );
        // Far fewer than in earnest, so that small clusters meet the limit too.
        process.planner.tuning.max_in_flight = [64, 1, 2][self.processes_started % 3];
        if self.transcript.is_some() {
            process.transcript = Some(Default::default());
        }
        process
    }

    fn spawn_roll(&mut self, index: usize) -> Process {
        self.spawn(Operation::Roll(Box::new(self.specs[index].clone())))
    }

    fn run(mut self, aborts: bool) {
        for end in self
            .drive(aborts)
            .iter()
            .filter_map(|process| process.end.as_ref())
            .filter(|_| !aborts)
        {
            assert!(
                end.as_ref()
                    .is_ok_and(|report| report.outcome == Ending::Finished),
                "{end:?}"
            );
        }
        match &self.cloud {
            Some(cloud) => cloud.check_the_end(&self.model, !aborts),
            None => self
                .referee
                .check_the_end(&self.model.cluster, &self.specs, aborts),
        }
    }

    /// Runs the rolls through their faults, until every process has ended.
    fn drive(&mut self, aborts: bool) -> Vec<Process> {
        let mut processes: Vec<_> = (0..self.specs.len())
            .map(|index| self.spawn_roll(index))
            .collect();
        let abort_at = if aborts {
            // Machines take longer to start than pods.
            self.rng
                .usize(..if self.cloud.is_some() { 300 } else { 150 })
        } else {
            usize::MAX
        };
        for ticks in 0.. {
            assert!(
                ticks < 20_000,
                "it does not end: {:#?}",
                Vec::from_iter(processes.iter().map(|p| p.planner.progress()))
            );
            for index in 0..self.specs.len() {
                let roll = self.specs[index].roll.clone();
                let has_begun = self
                    .referee
                    .acted
                    .iter()
                    .any(|(r, _)| *r == self.specs[index].roll.name);
                let is_over = has_begun && self.model.cluster.roll_lease(&roll.name).is_none();
                match (
                    &processes[index].end,
                    self.rng.u32(..if ticks < 600 { 150 } else { u32::MAX }),
                ) {
                    _ if ticks == abort_at => {
                        if self.rng.bool() || self.model.cluster.roll_lease(&roll.name).is_none() {
                            self.kill(&mut processes[index]);
                        }
                        processes.push(self.spawn(Operation::Abort(roll)));
                    }
                    _ if ticks > abort_at || is_over => {}
                    (end, dice)
                        if (end.is_none() && dice == 0) || processes[index].was_cut_short() =>
                    {
                        self.kill(&mut processes[index]);
                        processes[index] = self.spawn_roll(index);
                    }
                    (None, 1) => processes[index].interrupt(),
                    _ => {}
                }
            }
            processes.iter_mut().for_each(|process| self.pass(process));
            self.tick();
            let has_ended =
                |process: &Process| process.end.is_some() && (aborts || !process.was_cut_short());
            if processes.iter().all(has_ended) && (!aborts || ticks >= abort_at) {
                break;
            }
        }
        processes
    }

    /// Its successor knows at once that it died, as on the same machine.
    fn kill(&mut self, process: &mut Process) {
        self.model
            .cluster
            .dead_holders
            .insert(process.holder.clone());
        process.end.get_or_insert(Ok(Report::default()));
    }

    fn pass(&mut self, process: &mut Process) {
        let rng = &mut self.rng;
        let referee = &mut self.referee;
        let cloud = &mut self.cloud;
        let faults = self
            .faults
            .entry(process.holder.clone())
            .or_insert_with(|| Faults::random(rng));
        process.latency = faults.latency(rng);
        process.pass(&mut self.model, faults.lag(rng), |model, step| {
            let outage = Outcome::Unavailable {
                detail: "away".into(),
                retry_after: None,
            };
            let outcome = match (step, rng.u8(..faults.odds_of_loss)) {
                (Step::Run { node, command }, _) => {
                    if *command == Command::Action {
                        referee.check_action(&model.cluster, node);
                    }
                    return (rng.u32(..8), Outcome::Done);
                }
                (Step::AskGroup { node, call }, _) => {
                    if let GroupCall::EndMachine { .. } = **call {
                        referee
                            .acted
                            .insert((self.specs[0].roll.name.clone(), node.clone()));
                    }
                    let outcome = cloud.as_mut().unwrap().answer(model, node, call, rng);
                    return (rng.u32(..8), outcome);
                }
                (Step::CallPlugin(call), _) => {
                    let dice = rng.u8(..20);
                    // A call may fail before it has had its effect, or after.
                    let answer = (dice > 0)
                        .then(|| referee.answer(&model.cluster, call))
                        .filter(|_| dice > 1);
                    return (
                        rng.u32(..3),
                        answer.unwrap_or(Outcome::Failed("it crashed".into())),
                    );
                }
                (Step::Evict(pod), _) if !referee.is_prepared(pod.node.as_deref().unwrap()) => {
                    panic!("{step} is too early")
                }
                (_, 0) => outage,
                (_, dice) => {
                    referee.note(&model.cluster, step);
                    model
                        .apply(step)
                        .map(|outcome| if dice == 1 { outage } else { outcome })
                        .unwrap()
                }
            };
            referee.check(model);
            (rng.u32(..3), outcome)
        });
        if let (Some(whole), Some(own)) = (&mut self.transcript, &mut process.transcript) {
            whole.push_str(&std::mem::take(&mut own.text));
        }
    }
}

impl Referee {
    fn check(&mut self, model: &Model) {
        let cluster = &model.cluster;
        let is_out = |node: &&std::sync::Arc<Node>| match node.record.get() {
            Some(record) => record.phase != Phase::Abandoned,
            None => node.cordoned && self.before.node(&node.name).is_some_and(|it| !it.cordoned),
        };
        let out: BTreeMap<_, _> = cluster
            .nodes()
            .filter(is_out)
            .map(|node| (&node.name, &node.labels[RollSpec::ZONE_LABEL]))
            .collect();
        assert!(out.len() <= self.limit, "too many are out: {out:?}");
        assert!(
            BTreeSet::from_iter(out.values()).len() <= 1,
            "zones are mixed: {out:?}"
        );
        for (node, record) in cluster
            .nodes()
            .filter_map(|node| Some((node, node.record.get()?)))
        {
            self.on_record.extend(
                (record.phase == Phase::Acted)
                    .then(|| (record.roll.name.clone(), node.name.clone())),
            );
        }
        for app in cluster.workloads().filter(|app| app.deployment().is_none()) {
            let count = |test: &dyn Fn(&Pod) -> bool| {
                cluster.pods_of(app).filter(|pod| test(pod)).count() as u32
            };
            let most_extra = app.max_surge_pods().unwrap_or(0);
            assert!(
                count(&Pod::is_live) <= app.replicas + most_extra,
                "{} has too many pods",
                app.key
            );
            // A marked pod can serve again at once.
            let may_serve = |pod: &Pod| {
                pod.is_serving()
                    || (pod.is_live()
                        && pod.is_marked_unready
                        && app.key.name == workloads::CRASHING)
            };
            if app.is_deployment() && app.key.name != workloads::SPREAD {
                assert!(
                    count(&may_serve) >= app.replicas,
                    "{} is below its replicas",
                    app.key
                );
            }
        }
        workloads::assert_no_job_has_failed(cluster);
    }

    fn note(&mut self, cluster: &ClusterState, step: &Step) {
        match step {
            Step::StartReboot { node, pod, .. } => {
                self.reboot_pods.insert(pod.clone());
                let now = &cluster.node(&node.name).unwrap();
                // Otherwise the pod does nothing.
                if now.boot_id == node.boot_id {
                    assert!(
                        now.cordoned && cluster.pods_on(&node.name).count() == 0,
                        "{} is in use",
                        node.name
                    );
                    let key = (
                        now.record.get().unwrap().roll.name.clone(),
                        node.name.clone(),
                    );
                    assert_eq!(
                        *self.boots.entry(key).or_insert(node.boot_id.clone()),
                        node.boot_id,
                        "a second reboot"
                    );
                }
            }
            Step::EndReboot { pod, .. } => drop(self.reboot_pods.remove(pod)),
            Step::Evict(pod)
                if pod.is_detached()
                    && !cluster.services_of(pod).is_empty()
                    && cluster.pdbs_of(pod).is_empty() =>
            {
                assert!(!pod.is_serving(), "{} is still in its Service", pod.key);
            }
            _ => {}
        }
    }

    fn answer(
        &mut self,
        cluster: &ClusterState,
        PluginCall { plugin, call, node }: &PluginCall,
    ) -> Outcome {
        let out = self.plugins.get_mut(plugin).unwrap();
        match call {
            Call::IsDrainOk if plugin == ONE_AT_A_TIME && !out.is_empty() => {
                return Outcome::Veto(None);
            }
            Call::PreDrain => {
                let is_on_record = cluster
                    .pending_post_drains()
                    .iter()
                    .any(|pending| pending.node == *node && pending.plugin == *plugin);
                assert!(
                    is_on_record && cluster.node(node).unwrap().cordoned,
                    "PreDrain for {node} is too early"
                );
                out.insert(node.clone());
                assert!(
                    plugin != ONE_AT_A_TIME || out.len() == 1,
                    "the plugin has got {out:?}"
                );
            }
            Call::PostDrain => drop(out.remove(node)),
            _ => {}
        }
        Outcome::Done
    }

    fn is_prepared(&self, node: &str) -> bool {
        self.plugins.values().all(|out| out.contains(node))
    }

    fn check_action(&mut self, cluster: &ClusterState, node: &str) {
        assert!(self.is_prepared(node), "the action on {node} is too early");
        let record = cluster.node(node).unwrap().record.get().unwrap();
        assert!(
            cluster.node(node).unwrap().cordoned
                && record.phase == Phase::Acting
                && cluster.pods_on(node).all(|pod| pod.is_finished())
        );
        assert!(
            cluster.volume(&workloads::volume_on(node)).is_none(),
            "{node} has a local volume"
        );
        let key = (record.roll.name.clone(), node.to_owned());
        assert!(!self.on_record.contains(&key), "{key:?} is acted on again");
        self.acted.insert(key);
    }

    fn check_the_end(&self, cluster: &ClusterState, specs: &[RollSpec], aborted: bool) {
        assert!(
            aborted || self.acted.len() == specs.len() * cluster.nodes().len(),
            "acted on only {:?}",
            self.acted
        );
        assert!(
            aborted
                || specs[0].action.reboot_pod().is_none()
                || self.boots.len() == self.acted.len(),
            "rebooted only {:?}",
            self.boots
        );
        assert_eq!(self.reboot_pods, BTreeSet::new());
        // A PostDrain that has failed to the last stays on record, and nothing else does.
        let is_pending = |plugin, node| {
            cluster
                .pending_post_drains()
                .iter()
                .any(|pending| (&pending.plugin, &pending.node) == (plugin, node))
        };
        assert!(
            self.plugins
                .iter()
                .all(|(plugin, out)| out.iter().all(|node| is_pending(plugin, node))),
            "{:?}",
            self.plugins
        );
        assert!(
            cluster
                .pending_post_drains()
                .iter()
                .all(|pending| aborted && pending.failure.is_some()),
            "{:?}",
            cluster.pending_post_drains()
        );
        assert_eq!(
            Vec::from_iter(
                cluster
                    .leases()
                    .map(|lease| &lease.name)
                    .filter(|_| cluster.pending_post_drains().is_empty())
            ),
            [""; 0]
        );
        assert_eq!(
            Vec::from_iter(cluster.surged_pods().map(|pod| pod.key.name.as_str())),
            [""; 0]
        );
        for node in cluster.nodes() {
            let stays_cordoned = aborted
                && node
                    .record
                    .get()
                    .is_some_and(|record| record.phase == Phase::Abandoned && record.touched);
            let node = if stays_cordoned {
                node.set_by_hand(false)
            } else {
                Node::clone(node)
            };
            let before = self.before.node(&node.name).unwrap();
            assert_eq!(
                Node {
                    version: before.version.clone(),
                    boot_id: before.boot_id.clone(),
                    cordoned: node.cordoned || (stays_cordoned && before.cordoned),
                    ..node
                },
                **before
            );
        }
    }
}

/// The requests of one simulation, of the kind that the seed selects.
pub(super) fn transcript_of(seed: u64) -> String {
    let mut simulation = match seed % 4 {
        0 => Simulation::new(seed),
        1 => Simulation::new(seed).with_reboots_and_services(),
        2 => Simulation::new(seed).with_plugins(),
        _ => Simulation::new(seed).with_difficult_workloads(),
    };
    simulation.transcript = Some(String::new());
    simulation.drive(seed.is_multiple_of(3));
    simulation.transcript.unwrap()
}
