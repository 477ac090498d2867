//! One careen process. Its cache lags behind the model, and its requests and their replies take time.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use careen_model::*;
use careen_planner::*;
use jiff::Timestamp;

use super::{
    transcript::Transcript,
    world::{TICK, World, start, tick},
};
use crate::{model::Model, *};

/// Runs one process until it ends, with `serve` in place of the model where it answers.
pub(super) fn run(
    world: World,
    operation: Operation,
    serve: impl FnMut(&mut Model, &Step) -> Option<Outcome>,
) -> (Report, Model) {
    run_with(world, operation, PodPolicy::default(), |_| {}, serve)
}

/// `meanwhile` changes the cluster after each tick.
pub(super) fn run_with(
    world: World,
    operation: Operation,
    policy: PodPolicy,
    mut meanwhile: impl FnMut(&mut Model),
    mut serve: impl FnMut(&mut Model, &Step) -> Option<Outcome>,
) -> (Report, Model) {
    let mut model = Model::new(world.cluster, Assumptions::default(), start());
    let mut process = Process::new(operation, policy, "me".into(), &model);
    while process.end.is_none() {
        process.pass(&mut model, Lag::default(), |model, step| {
            (
                0,
                serve(model, step)
                    .or_else(|| model.apply(step))
                    .unwrap_or(Outcome::Done),
            )
        });
        tick(&mut model);
        meanwhile(&mut model);
    }
    (process.end.unwrap().unwrap(), model)
}

/// How many ticks each watch may be behind.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Lag {
    pub(super) pods: usize,
    pub(super) nodes: usize,
    pub(super) leases: usize,
    pub(super) pdbs: usize,
}

impl Lag {
    pub(super) fn of(ticks: usize) -> Self {
        Self {
            pods: ticks,
            nodes: ticks,
            leases: ticks,
            pdbs: ticks,
        }
    }
}

pub(super) struct Process {
    pub(super) holder: String,
    pub(super) planner: Planner,
    /// It decides on every pod in every pass, and must come to the same as the planner.
    oracle: Planner,
    pub(super) end: Option<Result<Report, Halt>>,
    /// How many ticks the requests of its next pass take to reach the server.
    pub(super) latency: u32,
    interrupted: bool,
    pub(super) cache: ClusterState,
    watches: Watches,
    pub(super) requests: Vec<(Timestamp, Step)>,
    replies: Vec<(Timestamp, Step, Outcome)>,
    pub(super) transcript: Option<Transcript>,
}

struct Watches {
    pods: Watch<Key, Pod>,
    jobs: Watch<Key, BatchJob>,
    nodes: Watch<String, Node>,
    leases: Watch<String, Lease>,
    pdbs: Watch<Key, Pdb>,
}

/// The states of one kind, from the one that the cache has on.
struct Watch<K, T> {
    states: VecDeque<BTreeMap<K, Arc<T>>>,
    key_of: fn(&T) -> K,
}

impl<K: Ord, T: Kind> Watch<K, T> {
    fn from<'a>(listed: impl Iterator<Item = &'a Arc<T>>, key_of: fn(&T) -> K) -> Self {
        let mut watch = Self {
            states: VecDeque::new(),
            key_of,
        };
        watch.push(listed);
        watch
    }

    fn push<'a>(&mut self, objects: impl Iterator<Item = &'a Arc<T>>) {
        let entries = objects.map(|object| ((self.key_of)(object), Arc::clone(object)));
        self.states.push_back(entries.collect());
    }

    fn deliver<'a>(
        &mut self,
        latest: impl Iterator<Item = &'a Arc<T>>,
        lag: usize,
        cache: &mut ClusterState,
    ) {
        self.push(latest);
        while self.states.len() > lag + 1 {
            let old = self.states.pop_front().unwrap();
            let new = &self.states[0];
            for (key, object) in &old {
                if !new.contains_key(key) {
                    Arc::clone(object).store(cache, false);
                }
            }
            for (key, object) in new {
                if old.get(key).is_none_or(|old| !Arc::ptr_eq(old, object)) {
                    Arc::clone(object).store(cache, true);
                }
            }
        }
    }
}

impl Process {
    pub(super) fn new(
        operation: Operation,
        policy: PodPolicy,
        holder: String,
        model: &Model,
    ) -> Self {
        let cluster = &model.cluster;
        let mut oracle = Planner::new(operation.clone(), policy.clone(), holder.clone(), model.now);
        oracle.tuning.takes_shortcuts = false;
        Self {
            planner: Planner::new(operation, policy, holder.clone(), model.now),
            oracle,
            holder,
            end: None,
            latency: 0,
            interrupted: false,
            cache: cluster.clone(),
            watches: Watches {
                pods: Watch::from(cluster.pods(), |pod| pod.key.clone()),
                jobs: Watch::from(cluster.jobs(), |operation| operation.key.clone()),
                nodes: Watch::from(cluster.nodes(), |node| node.name.clone()),
                leases: Watch::from(cluster.leases(), |lease| lease.name.clone()),
                pdbs: Watch::from(cluster.pdbs(), |pdb| pdb.key.clone()),
            },
            requests: Vec::new(),
            replies: Vec::new(),
            transcript: None,
        }
    }

    pub(super) fn interrupt(&mut self) {
        self.interrupted = true;
        self.planner.stop();
        self.oracle.stop();
    }

    pub(super) fn review(&mut self, request: &EvictionRequest, now: Timestamp) -> Verdict {
        self.oracle.review(&self.cache, request, now);
        self.planner.review(&self.cache, request, now)
    }

    /// It has ended on an interrupt, with work left.
    pub(super) fn was_cut_short(&self) -> bool {
        self.interrupted
            && matches!(&self.end, Some(Ok(report)) if report.outcome != Ending::Finished)
    }

    /// One reconcile pass. `serve` answers each step that reaches the server, and says after how many ticks.
    pub(super) fn pass(
        &mut self,
        model: &mut Model,
        lag: Lag,
        mut serve: impl FnMut(&mut Model, &Step) -> (u32, Outcome),
    ) {
        if self.end.is_some() {
            return;
        }
        self.watch(&model.cluster, lag);
        let now = model.now;
        for (_, step, outcome) in self.replies.extract_if(.., |(due, ..)| *due <= now) {
            self.oracle.feed(&step, outcome.clone(), now);
            self.planner.feed(&step, outcome, now);
        }
        let effects = self.reconcile(now);
        if let Some(transcript) = &mut self.transcript {
            transcript.pass(&effects, &self.planner.progress());
        }
        self.end = effects.end;
        self.requests
            .extend(effects.steps.into_iter().map(|step| match step {
                Step::Run { .. } | Step::CallPlugin(_) => (now, step),
                _ => (after(now, TICK * self.latency), step),
            }));
        for (_, step) in self
            .requests
            .extract_if(.., |(due, _)| *due <= now && self.end.is_none())
        {
            let (ticks, outcome) = serve(model, &step);
            if let Some(transcript) = &mut self.transcript {
                transcript.request(now, &step, &outcome);
            }
            self.replies.push((after(now, TICK * ticks), step, outcome));
        }
    }

    fn reconcile(&mut self, now: Timestamp) -> Effects {
        self.oracle.tuning.max_in_flight = self.planner.tuning.max_in_flight;
        let effects = self.planner.reconcile(&self.cache, now);
        let expected = self.oracle.reconcile(&self.cache, now);
        assert_eq!(
            (
                &effects.steps,
                &effects.notes,
                &effects.end,
                self.planner.progress()
            ),
            (
                &expected.steps,
                &expected.notes,
                &expected.end,
                self.oracle.progress()
            ),
            "a pod's last decision was reused though one of its inputs or timers has changed"
        );
        effects
    }

    pub(super) fn watch(&mut self, cluster: &ClusterState, lag: Lag) {
        let cache = &mut self.cache;
        let watches = &mut self.watches;
        watches.pods.deliver(cluster.pods(), lag.pods, cache);
        watches.jobs.deliver(cluster.jobs(), lag.pods, cache);
        watches.nodes.deliver(cluster.nodes(), lag.nodes, cache);
        watches.leases.deliver(cluster.leases(), lag.leases, cache);
        watches.pdbs.deliver(cluster.pdbs(), lag.pdbs, cache);
        cache.dead_holders.clone_from(&cluster.dead_holders);
    }
}
