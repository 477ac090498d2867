use std::{collections::BTreeMap, time::Duration};

use careen_kube::Client;
use careen_plan::{Ending, Stage, between};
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

use crate::resources::Obstacle;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) evictions: Counter,
    pub(crate) surges: Counter,
    stages: Family<Labels, Histogram>,
    runs: Family<Labels, Histogram>,
}

/// How things stand. Only the leader has one.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) nodes: BTreeMap<String, i64>,
    pub(crate) blockers: Vec<Obstacle>,
    /// Those that are held, and those that have expired.
    pub(crate) detached: [i64; 2],
}

fn word(value: impl Serialize) -> String {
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

    pub(crate) fn note_stage(&self, stage: Stage, time: Duration) {
        self.stages
            .get_or_create(&vec![("stage", word(stage))])
            .observe(time.as_secs_f64());
    }

    pub(crate) fn note_run(&self, outcome: Ending, time: Duration) {
        self.runs
            .get_or_create(&vec![("outcome", word(outcome))])
            .observe(time.as_secs_f64());
    }

    /// In the OpenMetrics text format.
    pub(super) fn render(&self, snapshot: Option<&Snapshot>, client: &Client) -> String {
        let [nodes, blockers, ages, detached] =
            [(); 4].map(|()| Family::<Labels, Gauge>::default());
        let (leader, requests) = (
            Gauge::<i64>::default(),
            Family::<Labels, Counter>::default(),
        );
        if let Some(snapshot) = snapshot {
            leader.set(1);
            for (phase, count) in &snapshot.nodes {
                nodes
                    .get_or_create(&vec![("phase", phase.clone())])
                    .set(*count);
            }
            for Obstacle {
                node, kind, since, ..
            } in &snapshot.blockers
            {
                blockers.get_or_create(&vec![("kind", kind.clone())]).inc();
                let oldest = ages
                    .get_or_create(&vec![
                        ("kind", kind.clone()),
                        ("node", node.clone().unwrap_or_default()),
                    ])
                    .clone();
                oldest.set(
                    oldest
                        .get()
                        .max(between(*since, client.now()).as_secs().cast_signed()),
                );
            }
            for (is_expired, count) in [false, true].into_iter().zip(snapshot.detached) {
                detached
                    .get_or_create(&vec![("expired", is_expired.to_string())])
                    .set(count);
            }
        }
        for ((method, code), count) in client.request_counts() {
            requests
                .get_or_create(&vec![("method", method), ("code", code.to_string())])
                .inc_by(count);
        }
        let (mut registry, mut page) = (Registry::with_prefix("careen"), String::new());
        registry.register("leader", "Whether this replica leads", leader);
        registry.register("nodes", "Nodes by phase", nodes);
        registry.register("blockers", "Blockers by kind", blockers);
        registry.register(
            "blocker_age_seconds",
            "The age of a node's oldest blocker of a kind",
            ages,
        );
        registry.register(
            "detached_pods",
            "Pods that a surge has taken from their ReplicaSet",
            detached,
        );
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
        // Writing to a String cannot fail.
        let _ = text::encode(&mut page, &registry);
        page
    }
}
