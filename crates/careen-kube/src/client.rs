//! The connection: every request passes through here for its rate limit, deadline and credentials.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, header};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    ConnectOptions, Error, RateLimit, Result, Status,
    clock::{Clock, Sample, uptime},
    config::{self, Settings},
    credentials,
    error::root_cause,
    proxy::Proxy,
    rate_limit::Limiter,
    tls, transport,
};

const JSON: &str = "application/json";
const USER_AGENT: &str = concat!("careen/", env!("CARGO_PKG_VERSION"));

/// After a renewal that did not help, a run of 401s must not start the plugin for each one.
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);

/// A connection to one cluster. Clones share it, and its rate limit.
#[derive(Clone)]
pub struct Client(Arc<Inner>, Pace);

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Limited,
    AtOnce,
}

struct Inner {
    config: kube::Config,
    proxy: Option<Proxy>,
    context: String,
    session: Mutex<Session>,
    rate_limit: RateLimit,
    limiter: Limiter,
    timeout: Duration,
    page_size: u32,
    clock: std::sync::Mutex<Clock>,
    /// Each has a clone of this.
    steady_clock_users: Arc<()>,
    counts: std::sync::Mutex<BTreeMap<(String, u16), u64>>,
}

/// A transport with one set of credentials.
#[derive(Clone)]
struct Session {
    transport: kube::Client,
    expires: Option<Timestamp>,
    opened: Instant,
    after_rejection: bool,
}

impl Session {
    async fn open(
        config: &kube::Config,
        proxy: Option<&Proxy>,
        after_rejection: bool,
    ) -> Result<Self> {
        let mut config = config.clone();
        let expires = credentials::resolve(&mut config.auth_info).await?;
        credentials::trim_token_file(&mut config.auth_info);
        let transport = transport::open(&config, proxy)?;
        Ok(Self {
            transport,
            expires,
            opened: Instant::now(),
            after_rejection,
        })
    }
}

pub(crate) struct Request {
    method: Method,
    url: String,
    body: Bytes,
    format: &'static str,
    accept: &'static str,
}

impl Request {
    pub(crate) fn get(url: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            url: url.into(),
            body: Bytes::new(),
            format: JSON,
            accept: JSON,
        }
    }

    pub(crate) fn with_body(
        method: Method,
        url: String,
        body: &impl serde::Serialize,
    ) -> Result<Self> {
        let body = serde_json::to_vec(body).map_err(|error| Error::Request(error.to_string()))?;
        let format = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            JSON
        };
        Ok(Self {
            method,
            url,
            body: body.into(),
            format,
            accept: JSON,
        })
    }

    pub(crate) fn preferring_protobuf(self, prefers: bool) -> Self {
        Self {
            accept: if prefers {
                crate::protobuf::ACCEPT
            } else {
                JSON
            },
            ..self
        }
    }

    pub(crate) fn strategic(self) -> Self {
        Self {
            format: "application/strategic-merge-patch+json",
            ..self
        }
    }

    pub(crate) fn applied(self) -> Self {
        Self {
            format: "application/apply-patch+yaml",
            ..self
        }
    }

    fn to_http(&self) -> Result<http::Request<Body>> {
        http::Request::builder()
            .method(&self.method)
            .uri(&self.url)
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, self.format)
            .body(self.body.clone().into())
            .map_err(|error| Error::Request(error.to_string()))
    }
}

impl Client {
    /// Loads the configuration and the credentials. It sends no request.
    pub async fn connect(options: &ConnectOptions) -> Result<Self> {
        tls::install_provider();
        let Settings {
            config,
            proxy,
            context,
        } = config::load(options)?;
        let rate_limit = options.rate_limit.unwrap_or_else(RateLimit::from_env);
        Ok(Self(
            Arc::new(Inner {
                session: Mutex::new(Session::open(&config, proxy.as_ref(), false).await?),
                context: context.unwrap_or_else(|| server_of(&config)),
                config,
                proxy,
                limiter: Limiter::new(rate_limit),
                rate_limit,
                timeout: options.request_timeout,
                page_size: options.page_size,
                steady_clock_users: Arc::default(),
                clock: std::sync::Mutex::new(Clock::new(Timestamp::now(), uptime())),
                counts: std::sync::Mutex::default(),
            }),
            Pace::Limited,
        ))
    }

    /// The kubeconfig context in use, or the server's URL if the options name a cluster of their own.
    pub fn context(&self) -> &str {
        &self.0.context
    }

    /// The API server's URL.
    pub fn server(&self) -> String {
        server_of(&self.0.config)
    }

    /// The API server's time, to within about a second. Until the first reply, it is the local time.
    ///
    /// It goes on while the machine sleeps, and takes no notice when the local clock is set, so it also measures
    /// durations. It steps only if the server's time has moved by more than five seconds, and stays there.
    pub fn now(&self) -> Timestamp {
        self.0
            .clock
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .read(uptime())
    }

    /// For as long as the result is kept, [`Self::now`] does not step when a server's clock does.
    #[doc(hidden)]
    pub fn keep_clock_steady(&self) -> impl Send + use<> {
        Arc::clone(&self.0.steady_clock_users)
    }

    /// How many requests it has sent, by HTTP method and status. The status is 0 where no answer came.
    pub fn request_counts(&self) -> BTreeMap<(String, u16), u64> {
        self.0
            .counts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// For the renewal of a Lease, which must not wait behind other requests.
    #[doc(hidden)]
    #[must_use]
    pub fn past_the_rate_limit(&self) -> Self {
        Self(Arc::clone(&self.0), Pace::AtOnce)
    }

    pub fn rate_limit(&self) -> RateLimit {
        self.0.rate_limit
    }

    pub(crate) fn page_size(&self) -> u32 {
        self.0.page_size
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        serde_json::from_slice(&self.fetch(request).await?).map_err(|error| Error::decode(&error))
    }

    pub(crate) async fn fetch(&self, request: Request) -> Result<Bytes> {
        let body = self.open_in_turn(request).await?;
        self.in_time(body.collect_bytes()).await
    }

    pub(crate) async fn open_in_turn(&self, request: Request) -> Result<Body> {
        if self.1 == Pace::Limited {
            self.0.limiter.acquire().await;
        }
        self.open(request).await
    }

    /// `None` at its end.
    pub(crate) async fn read_on(&self, body: &mut Body) -> Result<Option<Bytes>> {
        let frame = self
            .in_time(async { body.frame().await.transpose() })
            .await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Sends a request and returns the body unread. Watches come straight here, past the rate limit.
    pub(crate) async fn open(&self, request: Request) -> Result<Body> {
        let session = self.session(None).await?;
        let mut response = self.send(&session, &request).await?;
        if response.status() == http::StatusCode::UNAUTHORIZED {
            let renewed = self.session(Some(session.opened)).await?;
            response = self.send(&renewed, &request).await?;
        }
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            if request.method != Method::GET && !request.url.ends_with("/selfsubjectaccessreviews")
            {
                tracing::debug!("wrote: {} {}", request.method, request.url);
            }
            return Ok(body);
        }
        let retry_after = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Status::parse(
            head.status.as_u16(),
            retry_after,
            &self.in_time(body.collect_bytes()).await?,
        )
        .into())
    }

    async fn send(&self, session: &Session, request: &Request) -> Result<http::Response<Body>> {
        let sent = uptime();
        let response = self
            .in_time(session.transport.send(request.to_http()?))
            .await;
        if let Ok(response) = &response {
            self.follow_date(response, sent);
        }
        let key = (
            request.method.to_string(),
            response
                .as_ref()
                .map_or(0, |response| response.status().as_u16()),
        );
        *self
            .0
            .counts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_default() += 1;
        response
    }

    fn follow_date(&self, response: &http::Response<Body>, sent: SignedDuration) {
        // Locked first, so that samples and readings come in the order of their uptimes.
        let mut clock = self.0.clock.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sample) = Sample::of(response, sent) {
            clock.follow(&sample, Arc::strong_count(&self.0.steady_clock_users) > 1);
        }
    }

    /// The current session, renewed first if it has expired or is the one that was `rejected`.
    async fn session(&self, rejected: Option<Instant>) -> Result<Session> {
        let mut session = self.0.session.lock().await;
        let rested = session.opened.elapsed() > RENEWAL_PAUSE;
        let rejected = rejected == Some(session.opened) && (rested || !session.after_rejection);
        // A plugin runs here, and goes by the local clock when it decides whether to issue anew.
        let expired = rested
            && session
                .expires
                .is_some_and(|expires| expires <= Timestamp::now());
        if rejected || expired {
            *session = Session::open(&self.0.config, self.0.proxy.as_ref(), rejected).await?;
        }
        Ok(session.clone())
    }

    async fn in_time<T>(&self, work: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.0.timeout, work).await {
            Ok(result) => result.map_err(|error| self.unreachable(root_cause(&error))),
            Err(_) => Err(self.unreachable(format!("no answer within {:?}", self.0.timeout))),
        }
    }

    pub(crate) fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable {
            server: self.server(),
            cause,
        }
    }
}

/// Without any user name or password that the URL holds.
fn server_of(config: &kube::Config) -> String {
    let url = &config.cluster_url;
    let port = url
        .port()
        .map(|port| format!(":{port}"))
        .unwrap_or_default();
    let scheme = url.scheme_str().unwrap_or("https");
    let host = url.host().unwrap_or_default();
    format!(
        "{scheme}://{host}{port}{}",
        url.path().trim_end_matches('/')
    )
}
