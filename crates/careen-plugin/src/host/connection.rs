//! One life of a plugin: a process or a connection, from its start to its end.

use std::{
    error::Error as _,
    io,
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_util::{either::Either, task::AbortOnDropHandle};
use tonic::{
    Code, Request, Response, Status,
    transport::{Channel, Endpoint},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{
    failure::Failure,
    logs::{Log, Partial},
    process::{MOMENT, Process, describe_exit},
    source::{Address, Deadlines, Launch, Source, Tls, bare},
};
use crate::{
    Answer,
    call::Call,
    wire::{
        self, brief,
        drain::{drain_service_client::DrainServiceClient, *},
        go_plugin::{
            Empty, grpc_controller_client::GrpcControllerClient, grpc_stdio_client::GrpcStdioClient,
        },
    },
};

/// What go-plugin gives a plugin between `Shutdown` and the kill.
pub(super) const TIME_TO_EXIT: Duration = Duration::from_secs(2);
/// An id goes into records and onto terminals.
const LONGEST_ID: usize = 128;

pub(super) struct Connection {
    channel: Channel,
    deadlines: Deadlines,
    /// How often the channel has wanted a socket. It gets only one.
    dials: Arc<AtomicUsize>,
    process: Option<Process>,
    _printing: Option<AbortOnDropHandle<()>>,
}

pub(super) struct Info {
    pub(super) id: String,
    pub(super) wants_yaml: bool,
}

impl Connection {
    pub(super) async fn open(launch: &Launch, log: &Arc<Log>) -> Result<Self, Failure> {
        let (process, address, tls) = match &launch.source {
            Source::Program(program) => {
                let (process, address) = Process::start(program, launch, log).await?;
                (Some(process), address, None)
            }
            Source::Service(address, tls) => (None, address.clone(), tls.as_ref()),
        };
        let dials = Arc::default();
        let limit = launch.deadlines.question;
        let dialled = timeout(limit, dial(address, tls, Arc::clone(&dials))).await;
        let channel = dialled
            .map_err(|_| Failure::Hung(limit))?
            .map_err(Failure::Unreachable)?;
        let printing = process
            .as_ref()
            .map(|_| tokio::spawn(relay_printing(channel.clone(), Arc::clone(log))));
        Ok(Self {
            channel,
            deadlines: launch.deadlines,
            dials,
            process,
            _printing: printing.map(AbortOnDropHandle::new),
        })
    }

    pub(super) async fn info(&mut self) -> Result<Info, Failure> {
        let mut client = DrainServiceClient::new(self.channel.clone());
        let limit = self.deadlines.question;
        let info = match self
            .finish(
                limit,
                client.plugin_info(request(PluginInfoRequest {}, limit)),
            )
            .await
        {
            Err(Failure::Said(cause)) => return Err(Failure::Info(cause)),
            reply => reply?.into_inner(),
        };
        let id = info.id().to_owned();
        if id.is_empty() || id.len() > LONGEST_ID || id.contains(char::is_control) {
            return Err(Failure::Info(format!(
                "an id has 1 to {LONGEST_ID} printable characters"
            )));
        }
        match info.config_format() {
            ConfigFormat::Unspecified => Err(Failure::Info(
                "its config format is neither YAML nor JSON".into(),
            )),
            format => Ok(Info {
                id,
                wants_yaml: format == ConfigFormat::Yaml,
            }),
        }
    }

    pub(super) async fn init(&mut self, info: &Info, config: &Value) -> Result<(), Failure> {
        let is_empty = config.is_null() || config.as_object().is_some_and(|map| map.is_empty());
        let text = match info.wants_yaml {
            _ if is_empty => "{}".to_owned(),
            true => serde_saphyr::to_string(config)
                .map_err(|error| Failure::Start(error.to_string()))?,
            false => config.to_string(),
        };
        let mut client = DrainServiceClient::new(self.channel.clone());
        let limit = self.deadlines.question;
        let reply = self
            .finish(
                limit,
                client.init(request(
                    InitRequest {
                        config: Some(text.into()),
                    },
                    limit,
                )),
            )
            .await;
        reply
            .map(drop)
            .map_err(|failure| Failure::Init(Box::new(failure)))
    }

    pub(super) async fn call(&mut self, call: Call<'_>) -> Result<Answer, Failure> {
        let mut client = DrainServiceClient::new(self.channel.clone());
        let limit = self.deadlines.of(call);
        let node_name = call.node().map(String::from);
        let reply = async {
            Ok(match call {
                Call::IsSupported => client
                    .is_supported(request(IsSupportedRequest {}, limit))
                    .await?
                    .map(|reply| reply.supported()),
                Call::IsHealthy => client
                    .is_healthy(request(IsHealthyRequest {}, limit))
                    .await?
                    .map(|reply| reply.healthy()),
                Call::IsDrainOk(_) => client
                    .is_drain_ok(request(IsDrainOkRequest { node_name }, limit))
                    .await?
                    .map(|reply| reply.ok()),
                Call::PreDrain(_) => client
                    .pre_drain(request(PreDrainRequest { node_name }, limit))
                    .await?
                    .map(|_| true),
                Call::PostDrain(_) => client
                    .post_drain(request(PostDrainRequest { node_name }, limit))
                    .await?
                    .map(|_| true),
            })
        };
        let reply = self.finish(limit, reply).await?;
        let reason = reply
            .metadata()
            .get_bin(wire::REASON_HEADER)
            .and_then(|value| value.to_bytes().ok());
        let reason = brief(&String::from_utf8_lossy(&reason.unwrap_or_default()));
        Ok(if reply.into_inner() {
            Answer::Yes
        } else {
            Answer::No(reason)
        })
    }

    pub(super) async fn check_health(&mut self) -> Result<(), Failure> {
        let mut client = HealthClient::new(self.channel.clone());
        let limit = self.deadlines.question;
        let service = wire::HEALTH_SERVICE.to_owned();
        self.finish(
            limit,
            client.check(request(HealthCheckRequest { service }, limit)),
        )
        .await
        .map(drop)
    }

    /// Waits for a reply, and tells a plugin's own error from a hang and from a crash.
    async fn finish<T>(
        &mut self,
        limit: Duration,
        reply: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<Response<T>, Failure> {
        let start = Instant::now();
        let status = match timeout(limit, reply).await {
            Ok(Ok(reply)) => return Ok(reply),
            // Both ends watch the deadline, and either may be the first to give up.
            Ok(Err(status)) if start.elapsed() < limit.mul_f64(0.98) => status,
            _ => return Err(Failure::Hung(limit)),
        };
        // Only a status that was made on this side has a source.
        let Some(source) = status.source() else {
            return Err(Failure::Said(match status.message() {
                _ if status.code() == Code::Unimplemented => {
                    "it does not implement this call".into()
                }
                "" => format!("gRPC status {:?}", status.code()),
                message => brief(message),
            }));
        };
        let cause = root_cause(source);
        match async { self.process.as_mut()?.exit_within(MOMENT).await }.await {
            Some(status) => Err(Failure::Crashed(describe_exit(status))),
            None => Err(Failure::Unreachable(cause)),
        }
    }

    /// How its process ended, if it has.
    pub(super) fn exit(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.exit()
    }

    /// Whether the last call found the socket closed, and so was never sent.
    pub(super) fn was_closed(&self) -> bool {
        self.dials.load(Ordering::Relaxed) > 1
    }

    /// Asks a process to stop, and then ends it. Returns its status if it stopped by itself. A service is left running.
    pub(super) async fn close(self) -> Option<ExitStatus> {
        let mut process = self.process?;
        // A Go plugin stops its server inside this call, so the reply may be lost.
        let mut controller = GrpcControllerClient::new(self.channel);
        let _ = timeout(TIME_TO_EXIT, controller.shutdown(Empty {})).await;
        drop((controller, self._printing));
        let status = process.exit_within(TIME_TO_EXIT).await;
        process.kill().await;
        status
    }
}

fn request<T>(message: T, limit: Duration) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(limit);
    request
}

/// The channel never reconnects: what answers next may be a new process, which has had no `Init`.
async fn dial(
    address: Address,
    tls: Option<&Tls>,
    dials: Arc<AtomicUsize>,
) -> Result<Channel, String> {
    let endpoint = match (&address, tls) {
        (Address::Unix(_), _) => Ok(Endpoint::from_static("http://unused")),
        (Address::Tcp { host, port }, None) => {
            Endpoint::from_shared(format!("http://{host}:{port}"))
        }
        (Address::Tcp { host, port }, Some(tls)) => {
            let tls = tls.load(host)?;
            Endpoint::from_shared(format!("https://{host}:{port}"))
                .and_then(|endpoint| endpoint.tls_config(tls))
        }
    };
    let connector = tower::service_fn(move |_| {
        let address = address.clone();
        let is_first = dials.fetch_add(1, Ordering::Relaxed) == 0;
        async move {
            Ok::<_, io::Error>(TokioIo::new(match address {
                _ if !is_first => return Err(io::Error::other("the connection was closed")),
                Address::Unix(path) => Either::Left(UnixStream::connect(path).await?),
                Address::Tcp { host, port } => {
                    let stream = TcpStream::connect((bare(&host), port)).await?;
                    stream.set_nodelay(true)?;
                    Either::Right(stream)
                }
            }))
        }
    });
    async { endpoint?.connect_with_connector(connector).await }
        .await
        .map_err(|error| root_cause(&error))
}

/// After its handshake, all that a Go plugin prints comes this way, and it blocks unless someone reads.
async fn relay_printing(channel: Channel, log: Arc<Log>) {
    let Ok(mut stream) = GrpcStdioClient::new(channel).stream_stdio(Empty {}).await else {
        return;
    };
    let mut partials = [Partial::default(), Partial::default()];
    while let Ok(Some(piece)) = stream.get_mut().message().await {
        log.take(&mut partials[usize::from(piece.channel == 1)], &piece.data);
    }
}

/// The outer errors only name the layers that it passed through.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
        .to_string()
}
