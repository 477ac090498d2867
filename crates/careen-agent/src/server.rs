//! Listens, and keeps each request's work going whatever its client does.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use careen_cluster::{Clusters, Key, ProviderName};
use tokio::{runtime::Handle, task::JoinHandle, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{
    Request, Response, Status,
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::{
    credentials,
    error::{Error, cannot},
    operations::Operations,
    wire::{
        DESCRIPTORS, KubernetesRequest, KubernetesResponse,
        kubernetes_agent_server::{KubernetesAgent, KubernetesAgentServer},
    },
};

/// A client that keeps a stream open must not keep the agent from stopping.
const TIME_FOR_LAST_REPLIES: Duration = Duration::from_secs(2);
const TIME_FOR_HANDSHAKE: Duration = Duration::from_secs(10);
/// That of an agent which has died.
const LOOK_FOR_WORK: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub enum Security {
    /// Clients may reach it by these names too, besides the machine's and its address.
    MutualTls { names: Vec<String> },
    /// Only on loopback.
    None,
}

pub struct Agent {
    server: Server,
    connections: TcpIncoming,
    address: SocketAddr,
    service: Service,
}

#[derive(Clone)]
struct Service {
    operations: Arc<Operations>,
    work: TaskTracker,
}

impl Agent {
    /// Once `stop` is cancelled, work under way puts back what it can, and goes on at the next start.
    pub fn bind(
        address: SocketAddr,
        security: Security,
        clusters: Clusters,
        provider: ProviderName,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let server = match security {
            Security::None if address.ip().is_loopback() => Server::builder(),
            Security::None => return Err(Error::NotLoopback(address)),
            Security::MutualTls { mut names } => {
                names.extend(
                    ["localhost", "127.0.0.1", "::1", &address.ip().to_string()].map(String::from),
                );
                names.extend(
                    rustix::system::uname()
                        .nodename()
                        .to_str()
                        .ok()
                        .filter(|name| name.is_ascii())
                        .map(String::from),
                );
                let authority = credentials::authority(clusters.folder())?;
                let own = authority
                    .issue_to_server(names)
                    .map_err(cannot("issue the agent's certificate"))?;
                let tls = ServerTlsConfig::new()
                    .identity(Identity::from_pem(own.certificate, own.key))
                    .client_ca_root(Certificate::from_pem(authority.certificate()))
                    .timeout(TIME_FOR_HANDSHAKE);
                Server::builder()
                    .tls_config(tls)
                    .map_err(cannot("set up TLS"))?
            }
        };
        let connections = TcpIncoming::bind(address)
            .map_err(cannot(format!("listen on {address}")))?
            .with_nodelay(Some(true));
        let address = connections.local_addr().unwrap_or(address);
        let service = Service {
            operations: Arc::new(Operations {
                clusters,
                provider,
                stop,
            }),
            work: TaskTracker::new(),
        };
        Ok(Self {
            server,
            connections,
            address,
            service,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn serve(mut self) -> Result<(), Error> {
        let (service, stop) = (self.service.clone(), self.service.operations.stop.clone());
        let keys = service.operations.clusters.keys().await?;
        let mut resumed = BTreeMap::from_iter(
            keys.into_iter()
                .map(|key| (key.clone(), service.resume(key))),
        );
        let take_over = async {
            loop {
                sleep(LOOK_FOR_WORK).await;
                resumed.retain(|_, work| !work.is_finished());
                let abandoned = service.operations.clusters.abandoned().await;
                for key in abandoned
                    .inspect_err(|error| tracing::warn!("cannot read the store: {error}"))
                    .unwrap_or_default()
                {
                    resumed
                        .entry(key.clone())
                        .or_insert_with(|| service.resume(key));
                }
            }
        };
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter
            .set_serving::<KubernetesAgentServer<Service>>()
            .await;
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = (self.server.add_service(health))
            .add_service(
                reflection()
                    .build_v1()
                    .map_err(cannot("set up reflection"))?,
            )
            .add_service(
                reflection()
                    .build_v1alpha()
                    .map_err(cannot("set up reflection"))?,
            )
            .add_service(KubernetesAgentServer::new(self.service));
        let finished = async || {
            stop.cancelled().await;
            service.work.close();
            service.work.wait().await;
        };
        tokio::select! {
            served = routes.serve_with_incoming_shutdown(self.connections, stop.cancelled()) => served.map_err(cannot("serve"))?,
            () = async { finished().await; sleep(TIME_FOR_LAST_REPLIES).await } => {}
            () = take_over => {}
        }
        finished().await;
        Ok(())
    }
}

impl Service {
    fn resume(&self, key: Key) -> JoinHandle<()> {
        self.on_a_thread(async move |operations| {
            if let Err(error) = operations.clusters.resume(&key, &operations.stop).await {
                tracing::warn!("cannot go on with cluster {key}: {error}");
                operations
                    .stop
                    .run_until_cancelled(sleep(PAUSE_AFTER_FAILURE))
                    .await;
            }
        })
    }

    /// It goes on if the handle is dropped, as it is when a client hangs up.
    fn on_a_thread<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Operations) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (operations, runtime) = (Arc::clone(&self.operations), Handle::current());
        self.work
            .spawn_blocking(move || runtime.block_on(work(&operations)))
    }
}

#[tonic::async_trait]
impl KubernetesAgent for Service {
    async fn invoke(
        &self,
        request: Request<KubernetesRequest>,
    ) -> Result<Response<KubernetesResponse>, Status> {
        let request = request.into_inner();
        let work = self.on_a_thread(async move |operations| {
            let result = operations.invoke(request).await;
            result.inspect_err(|status| tracing::warn!("{}", status.message()))
        });
        let kubernetess = work
            .await
            .map_err(|_| Status::internal("careen has a bug: Failed"))??;
        Ok(Response::new(KubernetesResponse {
            kubernetess,
            result: Some(true),
            error: String::new(),
        }))
    }
}
