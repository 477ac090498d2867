//! The guard's life: it syncs, registers, answers reviews, and hands over when it is stopped.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use careen_executor::{PreparedGuard, Review, Session};
use careen_kube::Client;
use careen_model::PodPolicy;
use careen_planner::GuardSpec;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    configuration::WebhookUrl,
    error::{Error, Result},
    registration::{self, Registration},
    server::Server,
    telemetry::Telemetry,
};

/// Past this many reviews that wait for the planner, an eviction passes.
const LONGEST_QUEUE: usize = 10_000;
/// While a Service has no ready pod, it still uses those that are stopping. This is for the next guard to start.
const SHORTEST_HANDOVER: Duration = Duration::from_secs(10);
/// How long it then goes on with the pods that it holds. The chart's grace period leaves time to reattach the rest.
const TIME_TO_FINISH: Duration = Duration::from_secs(20);

pub struct Settings {
    pub listen: SocketAddr,
    pub metrics: Option<SocketAddr>,
    /// With one, the guard makes the webhook's configuration itself, and deletes it when it stops.
    pub url: Option<WebhookUrl>,
    pub spec: GuardSpec,
    pub policy: PodPolicy,
    pub renewal_period: Duration,
}

impl Settings {
    pub const MAX_HOLD: Duration = Duration::from_secs(5 * 60);
    /// Of the certificate.
    pub const RENEWAL_PERIOD: Duration = Duration::from_secs(24 * 60 * 60);
}

/// It is in sync, and the API server sends it reviews. They pass until it is [run](Self::run).
pub struct Guard {
    settings: Settings,
    client: Client,
    engine: PreparedGuard,
    reviews: mpsc::Receiver<Review>,
    registration: Registration,
    telemetry: Arc<Telemetry>,
    /// The user's signal.
    stop: CancellationToken,
    stop_engine: CancellationToken,
    _servers: JoinSet<()>,
}

async fn bind(address: SocketAddr, what: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|cause| Error::Listen { address, cause })?;
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "serving {what}");
    Ok(listener)
}

impl Guard {
    pub async fn start(session: &Session, settings: Settings) -> Result<Self> {
        let telemetry = Arc::new(Telemetry::new());
        let mut servers = JoinSet::new();
        if let Some(address) = settings.metrics {
            let serving = axum::serve(
                bind(address, "metrics and probes").await?,
                Arc::clone(&telemetry).routes(),
            );
            servers.spawn(async { drop(serving.await) });
        }
        let (credentials_sender, credentials) = watch::channel(None);
        let (review_sender, reviews) = mpsc::channel(LONGEST_QUEUE);
        let server = Server {
            credentials,
            reviews: review_sender,
            telemetry: Arc::clone(&telemetry),
            terminating: session.stop.clone(),
        };
        servers.spawn(server.serve(bind(settings.listen, "the webhook").await?));

        let observer = Arc::clone(&telemetry);
        let engine_session = Session {
            stop: CancellationToken::new(),
            observer: Arc::new(move |update| observer.observe(update)),
            ..session.clone()
        };
        let preparing = engine_session.prepare_guard(settings.spec, settings.policy.clone());
        let engine = session.stop.run_until_cancelled(preparing).await;
        let engine = engine.ok_or(careen_executor::Error::Interrupted)??;

        let client = session.client.past_the_rate_limit();
        if let Some(url) = &settings.url {
            registration::create_for_url(&client, url).await?;
        }
        Ok(Self {
            registration: Registration::start(&client, credentials_sender).await?,
            settings,
            client,
            engine,
            reviews,
            telemetry,
            stop: session.stop.clone(),
            stop_engine: engine_session.stop,
            _servers: servers,
        })
    }

    /// Runs until the session is stopped, or the webhook's configuration is deleted. It leaves no pod detached.
    pub async fn run(self) -> Result<()> {
        self.telemetry.become_ready();
        tracing::info!("guarding");
        let is_outside = self.settings.url.is_some();
        let engine = async {
            let result = self.engine.run(self.reviews).await;
            self.stop_engine.cancel();
            result
        };
        let lifetime = async {
            let result = tokio::select! {
                Err(error) = self.registration.keep(self.settings.renewal_period) => Err(error),
                () = until_handed_over(&self.stop, &self.telemetry, is_outside) => Ok(()),
                () = self.stop_engine.cancelled() => Ok(()),
            };
            self.stop_engine.cancel();
            if is_outside {
                registration::delete(&self.client).await?;
            }
            result
        };
        let (engine, lifetime) = tokio::join!(engine, lifetime);
        engine?;
        lifetime
    }
}

/// A replica is stopped when its own node is drained, which is just when it holds that node's pods.
async fn until_handed_over(stop: &CancellationToken, telemetry: &Telemetry, is_alone: bool) {
    stop.cancelled().await;
    if is_alone {
        return;
    }
    sleep(SHORTEST_HANDOVER).await;
    let finished = async {
        while telemetry.is_holding() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    let _ = timeout(TIME_TO_FINISH, finished).await;
}
