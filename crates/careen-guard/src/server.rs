//! The HTTPS server that the API server sends its reviews to.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use careen_executor::Review;
use careen_planner::{EvictionRequest, Verdict};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use subtle::ConstantTimeEq;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{admission::AdmissionReview, telemetry::Telemetry};

/// A review of an eviction is about 1 KB, plus the names of the user's groups.
const LARGEST_REVIEW: usize = 256 * 1024;
/// Well within the webhook's `timeoutSeconds`.
const TIME_TO_DECIDE: Duration = Duration::from_secs(2);
const TIME_TO_SEND: Duration = Duration::from_secs(3);
/// Longer than Go's client keeps an idle connection, so that none is closed under a request.
const LONGEST_IDLE: Duration = Duration::from_secs(120);
/// An API server opens one for each eviction that is under way.
const MOST_CONNECTIONS: usize = 4096;

#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) acceptor: TlsAcceptor,
    /// The path of the webhook's URL. API servers send a webhook nothing else that proves who they are.
    pub(crate) secret: Arc<str>,
}

#[derive(Clone)]
pub(crate) struct Server {
    /// `None` until the webhook's configuration has been read.
    pub(crate) credentials: watch::Receiver<Option<Credentials>>,
    pub(crate) reviews: mpsc::Sender<Review>,
    pub(crate) telemetry: Arc<Telemetry>,
    /// The process is about to end.
    pub(crate) terminating: CancellationToken,
}

impl Server {
    pub(crate) async fn serve(self, listener: TcpListener) {
        let routes = Router::new()
            .route("/{secret}", post(admit))
            .with_state(self.clone());
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // It may be out of file descriptors.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let credentials = self.credentials.borrow().clone();
            if let Some(credentials) = credentials
                && connections.len() < MOST_CONNECTIONS
            {
                connections.spawn(serve_connection(
                    stream,
                    credentials.acceptor,
                    routes.clone(),
                ));
            }
        }
    }

    fn is_secret(&self, text: &str) -> bool {
        let credentials = self.credentials.borrow();
        credentials
            .as_ref()
            .is_some_and(|it| it.secret.as_bytes().ct_eq(text.as_bytes()).into())
    }

    /// `None` if the planner is too busy, or has ended.
    async fn ask_planner(&self, request: EvictionRequest) -> Option<Verdict> {
        let (verdict, answer) = oneshot::channel();
        self.reviews.try_send(Review { request, verdict }).ok()?;
        timeout(TIME_TO_DECIDE, answer).await.ok()?.ok()
    }
}

async fn serve_connection(stream: TcpStream, acceptor: TlsAcceptor, routes: Router) {
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(TIME_TO_SEND, acceptor.accept(stream)).await else {
        return;
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(LONGEST_IDLE);
    let _ = http
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}

async fn admit(State(server): State<Server>, request: Request) -> Response {
    if !server.is_secret(request.uri().path().trim_start_matches('/')) {
        return StatusCode::NOT_FOUND.into_response();
    }
    let body = match timeout(TIME_TO_SEND, to_bytes(request.into_body(), LARGEST_REVIEW)).await {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => return StatusCode::PAYLOAD_TOO_LARGE.into_response(),
        Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
    };
    let Ok(review) = serde_json::from_slice::<AdmissionReview>(&body) else {
        return (StatusCode::BAD_REQUEST, "that is no AdmissionReview\n").into_response();
    };
    let verdict = match review.eviction() {
        Some(eviction) => server.ask_planner(eviction).await,
        None => Some(Verdict::Pass),
    };
    server.telemetry.count_review(verdict);

    let answer = review.answer(verdict.unwrap_or(Verdict::Pass));
    let mut response = (
        [(header::CONTENT_TYPE, "application/json")],
        answer.to_string(),
    )
        .into_response();
    if server.terminating.is_cancelled() {
        // The next review then goes through the Service, to another replica.
        response
            .headers_mut()
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
