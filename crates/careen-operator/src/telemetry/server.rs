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
    routing::get,
};
use careen_kube::Client;
use tokio_util::task::AbortOnDropHandle;

use super::{Metrics, Snapshot};
use crate::{Error, Result};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Probes {
    pub(crate) metrics: Metrics,
    client: Client,
    is_ready: AtomicBool,
    snapshot: Mutex<Option<Snapshot>>,
}

impl Probes {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            metrics: Metrics::new(),
            client,
            is_ready: AtomicBool::new(false),
            snapshot: Mutex::default(),
        }
    }

    /// A replica on standby is ready too, or the leader's pod could never be surged.
    pub(crate) fn become_ready(&self) {
        self.is_ready.store(true, Ordering::Relaxed);
    }

    pub(crate) fn show(&self, snapshot: Snapshot) {
        *self.snapshot.lock().unwrap_or_else(PoisonError::into_inner) = Some(snapshot);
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
    let metrics = async |State(probes): State<Arc<Probes>>| {
        let snapshot = probes
            .snapshot
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        (
            [(header::CONTENT_TYPE, OPEN_METRICS)],
            probes.metrics.render(snapshot.as_ref(), &probes.client),
        )
    };
    let readiness =
        async |State(probes): State<Arc<Probes>>| match probes.is_ready.load(Ordering::Relaxed) {
            true => (StatusCode::OK, "ok\n"),
            false => (
                StatusCode::SERVICE_UNAVAILABLE,
                "it has not reached the API server yet\n",
            ),
        };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/readyz", get(readiness))
        .route("/healthz", get("ok\n"));
    Ok(AbortOnDropHandle::new(tokio::spawn(
        axum::serve(listener, routes.with_state(probes)).into_future(),
    )))
}
