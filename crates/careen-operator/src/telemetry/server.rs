//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use careen_kube::Client;
use tokio_util::task::AbortOnDropHandle;

use super::metrics::{Gauges, Metrics};
use crate::{Error, Result};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Probes {
    pub(crate) metrics: Metrics,
    client: Client,
    is_ready: AtomicBool,
    gauges: Mutex<Option<Gauges>>,
}

impl Probes {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            metrics: Metrics::new(),
            client,
            is_ready: AtomicBool::new(false),
            gauges: Mutex::default(),
        }
    }

    /// A replica on standby is ready too, or the leader's pod could never be surged.
    pub(crate) fn become_ready(&self) {
        self.is_ready.store(true, Ordering::Relaxed);
    }

    pub(crate) fn set_gauges(&self, gauges: Gauges) {
        *self.gauges.lock().unwrap_or_else(PoisonError::into_inner) = Some(gauges);
    }
}

pub(crate) async fn listen(
    address: SocketAddr,
    probes: Arc<Probes>,
) -> Result<AbortOnDropHandle<std::io::Result<()>>> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .map_err(|cause| Error::Listen { address, cause })?;
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "serving metrics and probes");
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/readyz", get(readiness))
        .route("/healthz", get("ok\n"))
        .with_state(probes);
    let serving = tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(AbortOnDropHandle::new(serving))
}

async fn metrics(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let gauges = probes.gauges.lock().unwrap_or_else(PoisonError::into_inner);
    let page = probes.metrics.render(gauges.as_ref(), &probes.client);
    ([(header::CONTENT_TYPE, OPEN_METRICS)], page)
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    if probes.is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "it has not reached the API server yet\n",
        )
    }
}
