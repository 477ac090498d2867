use std::time::Duration;

use careen_kube::Client;
use careen_plan::{Ending, Phase, Stage, between};
use jiff::Timestamp;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use serde::Serialize;

use crate::resources::BlockerStatus;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) evictions: Counter,
    pub(crate) surges: Counter,
    stages: Family<Labels, Histogram>,
    runs: Family<Labels, Histogram>,
}

/// The current values of the gauges. Only the leader has them.
#[derive(Default)]
pub(crate) struct Gauges {
    /// One entry for each node.
    pub(crate) nodes: Vec<NodePhase>,
    pub(crate) blockers: Vec<BlockerStatus>,
    pub(crate) held_detached_pods: i64,
    pub(crate) expired_detached_pods: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum NodePhase {
    Idle,
    Pending,
    Maintenance,
    #[serde(untagged)]
    InRoll(Phase),
}

/// A label's value is spelt as in the JSON output.
fn label_value(value: impl Serialize) -> String {
    serde_json::json!(value)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let histograms = || {
            Family::new_with_constructor(
                (|| Histogram::new(exponential_buckets(1.0, 3.0, 10))) as fn() -> _,
            )
        };
        Self {
            evictions: Counter::default(),
            surges: Counter::default(),
            stages: histograms(),
            runs: histograms(),
        }
    }

    pub(crate) fn observe_stage(&self, stage: Stage, time: Duration) {
        self.stages
            .get_or_create(&vec![("stage", label_value(stage))])
            .observe(time.as_secs_f64());
    }

    pub(crate) fn observe_run(&self, outcome: Ending, time: Duration) {
        self.runs
            .get_or_create(&vec![("outcome", label_value(outcome))])
            .observe(time.as_secs_f64());
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub(super) fn render(&self, gauges: Option<&Gauges>, client: &Client) -> String {
        let mut registry = Registry::with_prefix("careen");
        register_gauges(&mut registry, gauges, client.now());
        let requests = Family::<Labels, Counter>::default();
        for ((method, code), count) in client.request_counts() {
            let labels = vec![("method", method), ("code", code.to_string())];
            requests.get_or_create(&labels).inc_by(count);
        }
        registry.register(
            "stage_duration_seconds",
            "How long nodes were in each stage",
            self.stages.clone(),
        );
        registry.register(
            "run_duration_seconds",
            "How long drains and rolls took",
            self.runs.clone(),
        );
        registry.register(
            "evictions",
            "Pods that were evicted or deleted",
            self.evictions.clone(),
        );
        registry.register(
            "surges",
            "Pods whose replacement was started first",
            self.surges.clone(),
        );
        registry.register(
            "api_requests",
            "Requests to the API server; the code is 0 where it did not answer",
            requests,
        );
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode(&mut page, &registry);
        page
    }
}

fn register_gauges(registry: &mut Registry, gauges: Option<&Gauges>, now: Timestamp) {
    let leader = Gauge::<i64>::default();
    registry.register("leader", "Whether this replica leads", leader.clone());
    let mut family = |name: &str, help: &str| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    };
    let nodes = family("nodes", "Nodes by phase");
    let blockers = family("blockers", "Blockers by kind");
    let ages = family(
        "blocker_age_seconds",
        "The age of a node's oldest blocker of a kind",
    );
    let detached = family(
        "detached_pods",
        "Pods that a surge has taken from their ReplicaSet",
    );
    let Some(gauges) = gauges else {
        return;
    };

    leader.set(1);
    for phase in &gauges.nodes {
        nodes
            .get_or_create(&vec![("phase", label_value(phase))])
            .inc();
    }
    for blocker in &gauges.blockers {
        let kind = ("kind", label_value(&blocker.kind));
        let node = ("node", blocker.node.clone().unwrap_or_default());
        blockers.get_or_create(&vec![kind.clone()]).inc();
        let age = between(blocker.since, now).as_secs().cast_signed();
        let oldest = ages.get_or_create(&vec![kind, node]).clone();
        oldest.set(oldest.get().max(age));
    }
    for (is_expired, count) in [
        (false, gauges.held_detached_pods),
        (true, gauges.expired_detached_pods),
    ] {
        let labels = vec![("expired", is_expired.to_string())];
        detached.get_or_create(&labels).set(count);
    }
}
