//! One careen process. Its cache lags behind the model, and its requests and their replies take time.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    transcript::Transcript,
    world::{TICK, World, start, tick},
};
use crate::{model::Model, units::after, *};

/// Runs one process until it ends, with `serve` in place of the model where it answers.
pub(super) fn run(
    world: World,
    job: Operation,
    serve: impl FnMut(&mut Model, &Step) -> Option<Outcome>,
) -> (Report, Model) {
    run_with(world, job, PodPolicy::default(), |_| {}, serve)
}

/// `meanwhile` changes the cluster after each tick.
pub(super) fn run_with(
    world: World,
    job: Operation,
    policy: PodPolicy,
    mut meanwhile: impl FnMut(&mut Model),
    mut serve: impl FnMut(&mut Model, &Step) -> Option<Outcome>,
) -> (Report, Model) {
    let mut model = Model::new(world.cluster, Assumptions::default(), start());
    let mut process = Process::new(job, policy, "me".into(), &model);
    while process.end.is_none() {
        process.turn(&mut model, Lag::default(), |model, step| {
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
    pub(super) budgets: usize,
}

impl Lag {
    pub(super) fn of(ticks: usize) -> Self {
        Self {
            pods: ticks,
            nodes: ticks,
            leases: ticks,
            budgets: ticks,
        }
    }
}

pub(super) struct Process {
    pub(super) holder: String,
    pub(super) planner: Planner,
    pub(super) end: Option<Result<Report, Halt>>,
    /// How many ticks the requests of its next turn take to reach the server.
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
    jobs: Watch<String, BatchJob>,
    nodes: Watch<String, Node>,
    leases: Watch<String, Lease>,
    budgets: Watch<Key, Pdb>,
}

/// The states of one kind, from the one that the cache has on.
struct Watch<K, T>(VecDeque<BTreeMap<K, Arc<T>>>);

impl<K: Ord + Clone, T: Kind> Watch<K, T> {
    fn from(listed: &BTreeMap<K, Arc<T>>) -> Self {
        Self(VecDeque::from([listed.clone()]))
    }

    fn deliver(&mut self, latest: &BTreeMap<K, Arc<T>>, lag: usize, cache: &mut ClusterState) {
        self.0.push_back(latest.clone());
        while self.0.len() > lag + 1 {
            let (old, new) = (self.0.pop_front().unwrap(), &self.0[0]);
            let gone = old.iter().filter(|(key, _)| !new.contains_key(key));
            gone.for_each(|(_, object)| Arc::clone(object).store(cache, false));
            let changed = new
                .iter()
                .filter(|(key, object)| old.get(key).is_none_or(|old| !Arc::ptr_eq(old, object)));
            changed.for_each(|(_, object)| Arc::clone(object).store(cache, true));
        }
    }
}

impl Process {
    pub(super) fn new(job: Operation, policy: PodPolicy, holder: String, model: &Model) -> Self {
        let cluster = &model.cluster;
        Self {
            planner: Planner::new(job, policy, holder.clone(), model.now),
            holder,
            end: None,
            latency: 0,
            interrupted: false,
            cache: cluster.clone(),
            watches: Watches {
                pods: Watch::from(&cluster.pods),
                jobs: Watch::from(&cluster.jobs),
                nodes: Watch::from(&cluster.nodes),
                leases: Watch::from(&cluster.leases),
                budgets: Watch::from(&cluster.budgets),
            },
            requests: Vec::new(),
            replies: Vec::new(),
            transcript: None,
        }
    }

    pub(super) fn interrupt(&mut self) {
        self.interrupted = true;
        self.planner.stop();
    }

    /// It has ended on an interrupt, with work left.
    pub(super) fn was_cut_short(&self) -> bool {
        self.interrupted
            && matches!(&self.end, Some(Ok(report)) if report.outcome != Ending::Finished)
    }

    /// One turn. `serve` answers each step that reaches the server, and says after how many ticks.
    pub(super) fn turn(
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
            self.planner.feed(&step, outcome, now);
        }
        let effects = self.planner.reconcile(&self.cache, now);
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

    pub(super) fn watch(&mut self, cluster: &ClusterState, lag: Lag) {
        let (
            cache,
            Watches {
                pods,
                jobs,
                nodes,
                leases,
                budgets,
            },
        ) = (&mut self.cache, &mut self.watches);
        pods.deliver(&cluster.pods, lag.pods, cache);
        jobs.deliver(&cluster.jobs, lag.pods, cache);
        nodes.deliver(&cluster.nodes, lag.nodes, cache);
        leases.deliver(&cluster.leases, lag.leases, cache);
        budgets.deliver(&cluster.budgets, lag.budgets, cache);
        cache.dead_holders.clone_from(&cluster.dead_holders);
    }
}
