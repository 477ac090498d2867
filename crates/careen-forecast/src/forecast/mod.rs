//! Says beforehand how a run will go, by running the real planner against a model of the cluster.

mod answers;
mod chronicle;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, Serializer};

pub use self::answers::Answers;
use self::chronicle::Chronicle;
use crate::{
    Action, Blocker, Ending, Fleet, Job, Key, Lease, Misfit, NoSurge, Node, NodeResult, Note,
    Outcome, Planner, PodPolicy, Report, Stage, Stay, Step, Stored, between,
    fate::{Fate, fate},
    model::Model,
    units::after,
};

/// From one request to the planner's seeing its effect.
const ROUND_TRIP: Duration = Duration::from_millis(40);
/// With many pods on the nodes under way, requests queue. A turn then takes this long for each, and serves all that has happened meanwhile.
const A_POD: Duration = Duration::from_micros(500);
const MANY_PODS: u32 = 200;
/// A rest for the rate limit stays well below the planner's time limits.
const LONGEST_BACKLOG: Duration = Duration::from_secs(3);
/// A run with no time limit would wait for ever at a blocker; its forecast waits this long.
const HORIZON: Duration = Duration::from_secs(30 * 60);

/// What the cluster cannot tell.
#[derive(Debug, Clone, Serialize)]
pub struct Assumptions {
    #[serde(rename = "actionSeconds", serialize_with = "seconds")]
    pub action: Duration,
    /// How long a pod takes to stop, within its grace period.
    #[serde(rename = "stopSeconds", serialize_with = "seconds")]
    pub stop: Duration,
    #[serde(rename = "detachSeconds", serialize_with = "seconds")]
    pub detach: Duration,
    /// careen's own limit. In a large cluster it is what a roll waits for.
    #[serde(skip)]
    pub requests_a_second: f64,
    /// False if the fleet is only a part of the cluster, so that there may be room out of sight.
    #[serde(skip)]
    pub judges_room: bool,
    #[serde(skip)]
    pub answers: Answers,
    /// The nodes that the action deletes. A successor joins first, when it is provisioned.
    #[serde(skip)]
    pub retirements: BTreeMap<String, Option<Node>>,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self {
            action: Duration::ZERO,
            stop: Duration::from_secs(1),
            detach: Duration::from_secs(2),
            requests_a_second: 100.0,
            judges_room: true,
            answers: Answers::default(),
            retirements: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub outcome: Ending,
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub duration: Duration,
    /// In the order in which they start; those that never do come last.
    pub nodes: Vec<NodeForecast>,
    pub downtime: Vec<Downtime>,
    pub no_room: Vec<NoRoom>,
    pub work: Vec<Work>,
    pub owed: Vec<Blocker>,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodeForecast {
    pub name: String,
    pub domain: Option<String>,
    pub result: NodeResult,
    /// These three count from the start of the run.
    #[serde(rename = "startSeconds", serialize_with = "optional_seconds")]
    pub start: Option<Duration>,
    #[serde(rename = "emptySeconds", serialize_with = "optional_seconds")]
    pub empty: Option<Duration>,
    #[serde(rename = "endSeconds", serialize_with = "optional_seconds")]
    pub end: Option<Duration>,
    pub pods: Vec<PodForecast>,
    pub blockers: Vec<Blocker>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PodForecast {
    pub pod: Key,
    #[serde(flatten)]
    pub fate: PodFate,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "fate", rename_all = "camelCase")]
pub enum PodFate {
    Surged,
    Evicted {
        reason: NoSurge,
    },
    Stays {
        reason: Stay,
    },
    /// careen will not evict it. The node's blockers say why.
    Refused,
    /// It is to run to completion, and nobody can tell when that will be.
    Awaited,
}

/// An app that will have no ready pod for a while.
#[derive(Debug, Clone, Serialize)]
pub struct Downtime {
    pub kind: String,
    pub app: Key,
    /// `None` if it is still down when the run has ended and the cluster has settled.
    #[serde(rename = "seconds", serialize_with = "optional_seconds")]
    pub duration: Option<Duration>,
    pub reason: NoSurge,
}

/// A running pod that would complete by itself, on a node that is drained.
#[derive(Debug, Clone, Serialize)]
pub struct Work {
    pub pod: Key,
    pub node: String,
    pub fate: WorkFate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkFate {
    /// Until it has finished.
    Awaited,
    /// For `--finish-wait` at most, and then it is cut short.
    GivenTime,
    CutShort,
}

/// A pod whose replacement will wait for a node.
#[derive(Debug, Clone, Serialize)]
pub struct NoRoom {
    pub pod: Key,
    /// How many nodes each rule excludes.
    pub nodes: BTreeMap<Misfit, usize>,
}

impl Forecast {
    fn stretch_to(&mut self, least: Duration) {
        if self.duration.is_zero() || least <= self.duration {
            return;
        }
        let factor = least.div_duration_f64(std::mem::replace(&mut self.duration, least));
        for time in self
            .nodes
            .iter_mut()
            .flat_map(|node| [&mut node.start, &mut node.empty, &mut node.end])
            .flatten()
        {
            *time = time.mul_f64(factor);
        }
    }

    /// Adds the forecast of a run that follows this one.
    pub fn absorb(&mut self, next: Self) {
        self.outcome = self.outcome.max(next.outcome);
        self.duration += next.duration;
        self.nodes.extend(next.nodes);
        self.downtime.extend(next.downtime);
        self.no_room.extend(next.no_room);
        self.work.extend(next.work);
        self.owed.extend(next.owed);
    }
}

pub fn forecast(
    fleet: &Fleet,
    mut job: Job,
    policy: &PodPolicy,
    assumptions: &Assumptions,
    now: Timestamp,
) -> Forecast {
    let mut model = Model::new(fleet.clone(), assumptions.clone(), now);
    model.ignores_budgets = policy.disable_eviction;
    set_the_scene(&mut model, &mut job);
    let mut chronicle = Chronicle::new(fleet, policy, &job, now);
    let mut planner = Planner::new(job, policy.clone(), "forecast".into(), now);
    // The limit on requests is reckoned with at the end, which takes far fewer turns.
    planner.most_in_flight = usize::MAX;
    let time_for =
        |requests: usize| Duration::from_secs_f64(requests as f64 / assumptions.requests_a_second);
    let mut requests = 0;
    let end = loop {
        let decision = planner.step(&model.fleet, model.now);
        decision
            .notes
            .iter()
            .for_each(|note| chronicle.note(note, model.now));
        for note in &decision.notes {
            if let Note::Entered {
                node,
                stage: Stage::Emptying,
            } = note
            {
                finish_awaited_work(&mut model, policy, node);
            }
        }
        if let Some(end) = decision.end {
            break end;
        }
        for step in &decision.steps {
            if let Some(outcome) = model.apply(&never_expiring(step)) {
                planner.feed(step, outcome, model.now);
            }
        }
        chronicle.observe(&mut model);
        requests += decision
            .steps
            .iter()
            .filter(|step| !matches!(step, Step::Run { .. } | Step::CallPlugin(_)))
            .count();
        let wake = if decision.steps.is_empty() {
            decision.wake
        } else {
            Some(after(model.now, ROUND_TRIP))
        };
        let backlog = between(model.now, after(now, time_for(requests)));
        let rested = after(model.now, rest(planner.pods_left(), backlog));
        let mut limit = wake.unwrap_or(after(model.now, HORIZON));
        loop {
            for step in model.advance(limit) {
                planner.feed(&step, Outcome::Done, model.now);
            }
            chronicle.observe(&mut model);
            if model.now >= rested {
                break;
            }
            limit = rested;
        }
    };
    let ended = model.now;
    // Let the last replacements start, to tell a short outage from a lasting one.
    while model.now < after(ended, HORIZON) {
        model.advance(after(ended, HORIZON));
        chronicle.observe(&mut model);
    }
    // `RollSpec::check_records` has ruled out what could halt a run that has the cluster to itself.
    let mut forecast = chronicle.conclude(
        end.unwrap_or(Report {
            outcome: Ending::Incomplete,
            ..Report::default()
        }),
        ended,
    );
    forecast.stretch_to(time_for(requests));
    forecast
}

/// Nobody can tell how long it will run, so the forecast lists it and leaves its time out.
fn finish_awaited_work(model: &mut Model, policy: &PodPolicy, node: &str) {
    let (fleet, now) = (&model.fleet, model.now);
    let work = fleet.pods_on(node).filter(|pod| pod.runs_to_completion);
    let awaited = Vec::from_iter(
        work.filter(|pod| matches!(fate(fleet, policy, pod, now), Fate::Awaited(_)))
            .cloned(),
    );
    for pod in awaited {
        model.complete_after(&pod, Duration::ZERO);
    }
}

/// Between two turns. Time that the run would lose to its rate limit anyway buys fewer turns.
fn rest(pods_under_way: usize, backlog: Duration) -> Duration {
    let least = A_POD
        * u32::try_from(pods_under_way)
            .unwrap_or(u32::MAX)
            .saturating_sub(MANY_PODS);
    backlog.min(least * 8).min(LONGEST_BACKLOG).max(least)
}

/// Renewals would take two turns for every five seconds of a roll that may last for days.
fn never_expiring(step: &Step) -> Step {
    match step {
        Step::WriteLease(lease) => Step::WriteLease(Box::new(Lease {
            renewed: after(lease.renewed, HORIZON * 48 * 365),
            ..Lease::clone(lease)
        })),
        other => other.clone(),
    }
}

/// Makes sure that the run begins at once, and ends.
fn set_the_scene(model: &mut Model, job: &mut Job) {
    let asking = model
        .fleet
        .leases
        .get(Lease::PLUGINS)
        .and_then(|lease| lease.holder.clone());
    model.fleet.dead_holders.extend(asking);
    match job {
        Job::Drain { nodes, timeout } => {
            timeout.get_or_insert(HORIZON);
            for node in nodes
                .iter()
                .filter_map(|name| model.fleet.node(name).cloned())
                .collect::<Vec<_>>()
            {
                model.put_node(Node {
                    cordoned: true,
                    ..Node::clone(&node)
                });
            }
        }
        Job::Roll(spec) => {
            spec.node_timeout.get_or_insert(HORIZON);
            spec.health_timeout.get_or_insert(HORIZON);
            // Whatever is expected happens in the action, even if someone else brings it about.
            model.expect = spec.action.expect();
            match &mut spec.action {
                Action::Await(expect) => {
                    spec.action = Action::Run {
                        expect: Some(*expect),
                    }
                }
                Action::Reboot { after_command, .. } => *after_command = true,
                _ => {}
            }
            if let Some(mut lease) = model
                .fleet
                .roll_lease(&spec.roll.name)
                .map(|lease| Lease::clone(lease))
            {
                model.fleet.dead_holders.extend(lease.holder.clone());
                if let Stored::Valid(record) = &mut lease.roll {
                    record.paused = false;
                }
                model.fleet.insert(lease);
            }
        }
        Job::Abort(_) => {}
    }
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((duration.as_secs_f64() * 10.0).round() / 10.0)
}

fn optional_seconds<S: Serializer>(
    duration: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match duration {
        Some(duration) => seconds(duration, serializer),
        None => serializer.serialize_none(),
    }
}
