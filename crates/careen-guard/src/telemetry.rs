//! The guard's log lines, and `/metrics`, `/healthz` and `/readyz`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use careen_executor::Update;
use careen_planner::{GuardNote, Note, Verdict};
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub(crate) struct Telemetry {
    is_ready: AtomicBool,
    passed: Counter,
    undecided: Counter,
    held: Counter,
    given_up: Counter,
    holding: Gauge,
    seconds_held: Histogram,
    would_hold: Counter,
    avoidable_downtime: Counter<f64>,
}

impl Telemetry {
    pub(crate) fn new() -> Self {
        Self {
            is_ready: AtomicBool::new(false),
            passed: Counter::default(),
            undecided: Counter::default(),
            held: Counter::default(),
            given_up: Counter::default(),
            holding: Gauge::default(),
            seconds_held: Histogram::new(exponential_buckets(1.0, 2.0, 10)),
            would_hold: Counter::default(),
            avoidable_downtime: Counter::default(),
        }
    }

    pub(crate) fn become_ready(&self) {
        self.is_ready.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.holding.get() > 0
    }

    /// With `None` the planner has not answered in time.
    pub(crate) fn count_review(&self, verdict: Option<Verdict>) {
        if verdict != Some(Verdict::Hold) {
            self.passed.inc();
        }
        if verdict.is_none() {
            self.undecided.inc();
        }
    }

    pub(crate) fn observe(&self, update: Update) {
        match update {
            Update::Note(Note::Guard { pod, what, .. }) => {
                self.count(what);
                tracing::info!(%pod, "{what}");
            }
            Update::Note(Note::Reattached { pod }) => {
                tracing::info!(%pod, "it is its ReplicaSet's again")
            }
            Update::Note(Note::Stranded { pod, cause }) => {
                tracing::warn!(%pod, "it stays detached: {cause}")
            }
            Update::Note(Note::Blocked { blocker, .. }) => tracing::warn!("{}", blocker.cause),
            _ => {}
        }
    }

    fn count(&self, note: &GuardNote) {
        match note {
            GuardNote::Held { .. } => {
                self.held.inc();
                self.holding.inc();
            }
            GuardNote::Ended { held_for, end } => {
                self.holding.dec();
                self.given_up.inc_by(end.is_given_up().into());
                self.seconds_held.observe(held_for.as_secs_f64());
            }
            GuardNote::WouldHold => {
                self.would_hold.inc();
            }
            GuardNote::WouldHaveSaved { downtime } => {
                self.avoidable_downtime.inc_by(downtime.as_secs_f64());
            }
        }
    }

    fn render(&self) -> String {
        let mut registry = Registry::with_prefix("careen_guard");
        registry.register("passed", "Evictions that have passed", self.passed.clone());
        registry.register(
            "undecided",
            "Those that passed because the guard was too slow",
            self.undecided.clone(),
        );
        registry.register("held", "Pods that were held", self.held.clone());
        registry.register(
            "given_up",
            "Holds that ended with no replacement",
            self.given_up.clone(),
        );
        registry.register("holding", "Pods that are held now", self.holding.clone());
        registry.register(
            "hold_duration_seconds",
            "How long pods were held",
            self.seconds_held.clone(),
        );
        registry.register(
            "would_hold",
            "Pods that would have been held",
            self.would_hold.clone(),
        );
        registry.register(
            "avoidable_downtime_seconds",
            "Downtime that those holds would have saved",
            self.avoidable_downtime.clone(),
        );
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode(&mut page, &registry);
        page
    }

    pub(crate) fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(metrics))
            .route("/readyz", get(readiness))
            .route("/healthz", get("ok\n"))
            .with_state(self)
    }
}

async fn metrics(State(telemetry): State<Arc<Telemetry>>) -> impl IntoResponse {
    let open_metrics = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, open_metrics)], telemetry.render())
}

async fn readiness(State(telemetry): State<Arc<Telemetry>>) -> (StatusCode, &'static str) {
    if telemetry.is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "it is not in sync and registered yet\n",
        )
    }
}
