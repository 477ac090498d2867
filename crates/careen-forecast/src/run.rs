//! Runs the planner against the model until it ends.

use std::time::Duration;

use careen_model::{
    Action, ClusterState, Ending, Lease, Node, PodPolicy, RollSpec, after, between,
};
use careen_planner::{
    Disposition, Note, Operation, Outcome, Planner, Report, Stage, Step, disposition,
};
use jiff::Timestamp;

use crate::{Assumptions, Forecast, chronicle::Chronicle, model::Model};

/// The time from a request until the planner sees its effect.
const ROUND_TRIP: Duration = Duration::from_millis(40);
/// With more than so many pods on the draining nodes, requests queue. A pass then takes this long
/// for each further pod, and serves all that has happened meanwhile.
const MANY_PODS: u32 = 200;
const TIME_PER_POD: Duration = Duration::from_micros(500);
/// A pause for the rate limit stays well below the planner's time limits.
const LONGEST_BACKLOG: Duration = Duration::from_secs(3);
/// A run with no time limit would wait for ever at a blocker. Its forecast waits this long.
const HORIZON: Duration = Duration::from_secs(30 * 60);
const ONE_YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub fn forecast(
    cluster: &ClusterState,
    mut operation: Operation,
    policy: &PodPolicy,
    assumptions: &Assumptions,
    now: Timestamp,
) -> Forecast {
    let mut model = Model::new(cluster.clone(), assumptions.clone(), now);
    model.ignores_pdbs = policy.disable_eviction;

    prepare(&mut model, &mut operation);
    let chronicle = Chronicle::new(cluster, policy, &operation, now);
    let mut planner = Planner::new(operation, policy.clone(), "forecast".into(), now);
    // The rate limit is accounted for at the end instead, which takes far fewer passes.
    planner.tuning.max_in_flight = usize::MAX;

    let mut run = Run {
        model,
        planner,
        chronicle,
        policy,
        began: now,
        requests: 0,
        requests_a_second: assumptions.requests_a_second,
    };
    let report = loop {
        if let Some(report) = run.pass() {
            break report;
        }
    };
    run.conclude(report)
}

struct Run<'a> {
    model: Model,
    planner: Planner,
    chronicle: Chronicle<'a>,
    policy: &'a PodPolicy,
    began: Timestamp,
    /// How many requests have gone to the API server.
    requests: usize,
    requests_a_second: f64,
}

impl Run<'_> {
    /// Returns the report once the run is over.
    fn pass(&mut self) -> Option<Report> {
        let now = self.model.now;
        let effects = self.planner.reconcile(&self.model.cluster, now);
        for note in &effects.notes {
            self.chronicle.note(note, &self.model);
            if let Note::Entered {
                node,
                stage: Stage::Draining,
            } = note
            {
                self.finish_awaited_work(node);
            }
        }
        if let Some(end) = effects.end {
            // `RollSpec::check_records` has ruled out what could halt a run that has the cluster to itself.
            return Some(end.unwrap_or(Report {
                outcome: Ending::Incomplete,
                ..Report::default()
            }));
        }

        let next_pass = if effects.steps.is_empty() {
            effects.wake_at.unwrap_or(after(now, HORIZON))
        } else {
            after(now, ROUND_TRIP)
        };
        for step in effects.steps {
            self.perform(step);
        }
        self.chronicle.observe(&mut self.model);

        let pause_ends = after(now, self.pause_for_rate_limit());
        self.advance_model(next_pass);
        while self.model.now < pause_ends {
            self.advance_model(pause_ends);
        }
        None
    }

    fn perform(&mut self, mut step: Step) {
        // Renewals would take two passes for every five seconds of a roll that may last for days.
        if let Step::WriteLease(lease) = &mut step {
            lease.renewed = after(lease.renewed, ONE_YEAR);
        }
        if step.goes_to_the_api_server() {
            self.requests += 1;
        }
        if let Some(outcome) = self.model.apply(&step) {
            self.planner.feed(&step, outcome, self.model.now);
        }
    }

    /// The model stops sooner than `limit` if something happens in it.
    fn advance_model(&mut self, limit: Timestamp) {
        for command in self.model.advance(limit) {
            self.planner.feed(&command, Outcome::Done, self.model.now);
        }
        self.chronicle.observe(&mut self.model);
    }

    /// Nobody can tell how long such a pod will run, so the forecast lists it and leaves its time out.
    fn finish_awaited_work(&mut self, node: &str) {
        let cluster = &self.model.cluster;
        let now = self.model.now;
        let work = cluster.pods_on(node).filter(|pod| pod.runs_to_completion);
        let awaited = work.filter(|pod| {
            matches!(
                disposition(cluster, self.policy, pod, now),
                Disposition::Awaited(_)
            )
        });
        for pod in Vec::from_iter(awaited.cloned()) {
            self.model.complete_after(&pod, Duration::ZERO);
        }
    }

    fn time_for_requests(&self) -> Duration {
        Duration::from_secs_f64(self.requests as f64 / self.requests_a_second)
    }

    /// The least time until the next pass. Time that the run would lose to its rate limit anyway
    /// is spent here, to save passes.
    fn pause_for_rate_limit(&self) -> Duration {
        let pods = u32::try_from(self.planner.pods_left()).unwrap_or(u32::MAX);
        let least = TIME_PER_POD * pods.saturating_sub(MANY_PODS);
        let backlog = between(self.model.now, after(self.began, self.time_for_requests()));
        backlog.min(least * 8).min(LONGEST_BACKLOG).max(least)
    }

    fn conclude(mut self, report: Report) -> Forecast {
        let ended = self.model.now;
        // The last replacements get time to start, to tell a short outage from a lasting one.
        let settled = after(ended, HORIZON);
        while self.model.now < settled {
            self.model.advance(settled);
            self.chronicle.observe(&mut self.model);
        }
        let time_for_requests = self.time_for_requests();
        // By now the model has a copy of nearly every pod, and the forecast needs as much memory again.
        drop(self.model);
        let mut forecast = self.chronicle.conclude(report, ended);
        forecast.stretch_to(time_for_requests);
        forecast
    }
}

/// Makes sure that the run begins at once, and that it ends.
fn prepare(model: &mut Model, operation: &mut Operation) {
    let plugin_lock = model.cluster.lease(Lease::PLUGINS);
    let holder = plugin_lock.and_then(|lease| lease.holder.clone());
    model.cluster.dead_holders.extend(holder);
    match operation {
        Operation::Drain { nodes, timeout } => {
            timeout.get_or_insert(HORIZON);
            for name in nodes {
                if let Some(node) = model.cluster.node(name) {
                    model.put_node(Node {
                        cordoned: true,
                        ..Node::clone(node)
                    });
                }
            }
        }
        Operation::Roll(spec) => prepare_roll(model, spec),
        Operation::Abort(_) | Operation::Guard(_) => {}
    }
}

fn prepare_roll(model: &mut Model, spec: &mut RollSpec) {
    spec.node_timeout.get_or_insert(HORIZON);
    spec.health_timeout.get_or_insert(HORIZON);
    // In the model, whatever is expected happens in a command, even if none is run in earnest.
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
    // The model's successors are copies of the old nodes, and cannot have the new labels.
    spec.replace.successors = Default::default();
    model.resume_launches(&spec.roll.name);
    if let Some(lease) = model.cluster.roll_lease(&spec.roll.name) {
        let mut lease = Lease::clone(lease);
        model.cluster.dead_holders.extend(lease.holder.clone());
        if let Some(record) = lease.roll.get_mut() {
            record.paused = false;
        }
        model.cluster.insert(lease);
    }
}
