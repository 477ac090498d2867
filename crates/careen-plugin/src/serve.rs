//! The plugin's end of the protocol.

use std::{
    env, fs,
    io::Write,
    net::SocketAddr,
    process::ExitCode,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use serde::de::DeserializeOwned;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Response, Status,
    codegen::tokio_stream::wrappers::UnixListenerStream,
    metadata::MetadataValue,
    service::Routes,
    transport::{Certificate, Identity, Server, ServerTlsConfig},
};
use tonic_health::ServingStatus;

use crate::{
    Answer, Plugin, Result,
    call::Call,
    config::parse_config,
    plugin::describe,
    wire::{
        self, brief,
        drain::{drain_service_server::*, *},
        go_plugin::{Empty, grpc_controller_server::*},
    },
};

/// go-plugin kills a plugin two seconds after asking it to stop.
const TIME_FOR_LAST_REPLIES: Duration = Duration::from_millis(500);

/// Serves a plugin until its host is through with it. Call it from a plain `main`: it starts a Tokio runtime.
///
/// With `CAREEN_PLUGIN_LISTEN` set to an address, it runs as a sidecar or a service instead, until
/// SIGTERM. `CAREEN_PLUGIN_CERT` and `CAREEN_PLUGIN_KEY` then name its TLS files, and
/// `CAREEN_PLUGIN_CLIENT_CA` the authority of its clients. Only on loopback may these be left out.
pub fn serve<P: Plugin<Config: DeserializeOwned>>() -> ExitCode {
    let served = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let served = runtime.block_on(run::<P>());
            runtime.shutdown_background();
            served
        });
    served.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("[ERROR] {}", describe(&*error));
        ExitCode::FAILURE
    })
}

async fn run<P: Plugin<Config: DeserializeOwned>>() -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter
        .set_service_status(wire::HEALTH_SERVICE, ServingStatus::Serving)
        .await;
    let routes =
        Routes::new(health).add_service(DrainServiceServer::new(Service::<P>(RwLock::default())));
    let is_hosted = env::var(wire::COOKIE.0).is_ok_and(|value| value == wire::COOKIE.1);
    let mut terminate = signal(SignalKind::terminate())?;
    let serving = async {
        match env::var("CAREEN_PLUGIN_LISTEN") {
            _ if is_hosted => for_a_host(routes).await,
            Ok(address) => as_a_service(routes, &address).await,
            Err(_) => Err(
                "this is a drain plugin, which a host must start; try `careen plugin check` on it"
                    .into(),
            ),
        }
    };
    tokio::select! {
        served = serving => served,
        _ = terminate.recv() => Ok(()),
    }
}

async fn for_a_host(routes: Routes) -> Result<()> {
    if let Some(mode) = wire::UNUSED_MODES
        .iter()
        .find(|mode| env::var_os(mode).is_some_and(|value| !value.is_empty()))
    {
        return Err(format!("the host has set {mode}, which drain plugins do not support").into());
    }
    // Ctrl-C is for the host, which still has hooks to call.
    let _ignored = signal(SignalKind::interrupt())?;
    let parent = env::var_os(wire::SOCKET_FOLDER).map_or_else(env::temp_dir, Into::into);
    let folder = wire::private_folder(&parent)?;
    let socket = folder.path().join("socket");
    let connections = UnixListenerStream::new(UnixListener::bind(&socket)?);
    writeln!(std::io::stdout(), "1|0|unix|{}|grpc|", socket.display())?;

    let shutdown = CancellationToken::new();
    let routes = routes.add_service(GrpcControllerServer::new(Controller(shutdown.clone())));
    let server = Server::builder()
        .add_routes(routes)
        .serve_with_incoming_shutdown(connections, shutdown.cancelled());
    tokio::select! {
        served = server => Ok(served?),
        () = async { shutdown.cancelled().await; tokio::time::sleep(TIME_FOR_LAST_REPLIES).await } => Ok(()),
    }
}

async fn as_a_service(routes: Routes, address: &str) -> Result<()> {
    let address: SocketAddr = address
        .parse()
        .map_err(|_| "CAREEN_PLUGIN_LISTEN must be an IP address and a port")?;
    let file = |name: &str| {
        let path = env::var_os(format!("CAREEN_PLUGIN_{name}"));
        path.map(|path| {
            fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        })
        .transpose()
    };
    let mut server =
        match (file("CERT")?, file("KEY")?, file("CLIENT_CA")?) {
            (Some(cert), Some(key), Some(clients)) => Server::builder().tls_config(
                ServerTlsConfig::new()
                    .identity(Identity::from_pem(cert, key))
                    .client_ca_root(Certificate::from_pem(clients)),
            )?,
            (None, None, None) if address.ip().is_loopback() => Server::builder(),
            _ => return Err(
                "set CAREEN_PLUGIN_CERT, _KEY and _CLIENT_CA; only on loopback may all be left out"
                    .into(),
            ),
        };
    let connections = tonic::transport::server::TcpIncoming::bind(address)?;
    eprintln!("[INFO] listening on {}", connections.local_addr()?);
    Ok(server
        .add_routes(routes)
        .serve_with_incoming(connections)
        .await?)
}

type Reply<T> = Result<Response<T>, Status>;

struct Controller(CancellationToken);

#[tonic::async_trait]
impl GrpcController for Controller {
    async fn shutdown(&self, _: Request<Empty>) -> Reply<Empty> {
        self.0.cancel();
        Ok(Response::new(Empty {}))
    }
}

/// Empty until `Init`.
struct Service<P>(RwLock<Option<Arc<P>>>);

impl<P: Plugin> Service<P> {
    async fn answer<T>(&self, call: Call<'_>, reply: impl FnOnce(Option<bool>) -> T) -> Reply<T> {
        let plugin = self
            .0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let plugin =
            plugin.ok_or_else(|| Status::failed_precondition("Init has not been called"))?;
        let answer = call.put_to(&*plugin).await.map_err(failure)?;
        let mut response = Response::new(reply(Some(answer == Answer::Yes)));
        if let Answer::No(reason) = answer {
            let reason = MetadataValue::from_bytes(brief(&reason).as_bytes());
            response
                .metadata_mut()
                .insert_bin(wire::REASON_HEADER, reason);
        }
        Ok(response)
    }
}

/// UNKNOWN is what a Go plugin's plain error becomes too.
fn failure(error: crate::Error) -> Status {
    Status::unknown(brief(&describe(&*error)))
}

#[tonic::async_trait]
impl<P: Plugin<Config: DeserializeOwned>> DrainService for Service<P> {
    async fn plugin_info(&self, _: Request<PluginInfoRequest>) -> Reply<PluginInfoResponse> {
        Ok(Response::new(PluginInfoResponse {
            id: Some(P::ID.into()),
            config_format: Some(ConfigFormat::Json.into()),
        }))
    }

    async fn init(&self, request: Request<InitRequest>) -> Reply<InitResponse> {
        let config = match request.get_ref().config().trim_ascii() {
            b"" | b"null" => b"{}",
            config => config,
        };
        let config = serde_json::from_slice(config)
            .map_err(|error| format!("the config is not JSON: {error}"));
        let config = config
            .and_then(|config| parse_config(&config))
            .map_err(Status::invalid_argument)?;
        let plugin = P::init(config).await.map_err(failure)?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(plugin));
        Ok(Response::new(InitResponse {}))
    }

    async fn is_supported(&self, _: Request<IsSupportedRequest>) -> Reply<IsSupportedResponse> {
        self.answer(Call::IsSupported, |supported| IsSupportedResponse {
            supported,
        })
        .await
    }

    async fn is_healthy(&self, _: Request<IsHealthyRequest>) -> Reply<IsHealthyResponse> {
        self.answer(Call::IsHealthy, |healthy| IsHealthyResponse { healthy })
            .await
    }

    async fn is_drain_ok(&self, request: Request<IsDrainOkRequest>) -> Reply<IsDrainOkResponse> {
        self.answer(Call::IsDrainOk(request.get_ref().node_name()), |ok| {
            IsDrainOkResponse { ok }
        })
        .await
    }

    async fn pre_drain(&self, request: Request<PreDrainRequest>) -> Reply<PreDrainResponse> {
        self.answer(Call::PreDrain(request.get_ref().node_name()), |_| {
            PreDrainResponse {}
        })
        .await
    }

    async fn post_drain(&self, request: Request<PostDrainRequest>) -> Reply<PostDrainResponse> {
        self.answer(Call::PostDrain(request.get_ref().node_name()), |_| {
            PostDrainResponse {}
        })
        .await
    }
}
