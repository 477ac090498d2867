//! Listens, and keeps each request's work going whatever its client does.

use std::{collections::BTreeMap, net::SocketAddr, path::Path, sync::Arc, time::Duration};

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
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This often the agent looks for work that another agent has left by dying.
const TAKEOVER_PERIOD: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub enum Security {
    /// Clients may reach it by these names too, besides the machine's and its address.
    MutualTls { names: Vec<String> },
    /// This is allowed only on loopback.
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
            Security::MutualTls { names } => {
                let tls = mutual_tls(address, names, clusters.folder())?;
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
        let service = self.service.clone();
        let stop = service.operations.stop.clone();
        let mut resumed = BTreeMap::new();
        for key in service.operations.clusters.keys().await? {
            resumed.insert(key.clone(), service.resume(key));
        }
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter
            .set_serving::<KubernetesAgentServer<Service>>()
            .await;
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let reflection_v1 = reflection()
            .build_v1()
            .map_err(cannot("set up reflection"))?;
        let reflection_v1alpha = reflection()
            .build_v1alpha()
            .map_err(cannot("set up reflection"))?;
        let serving = self
            .server
            .add_service(health)
            .add_service(reflection_v1)
            .add_service(reflection_v1alpha)
            .add_service(KubernetesAgentServer::new(self.service))
            .serve_with_incoming_shutdown(self.connections, stop.cancelled());
        let finished = async || {
            stop.cancelled().await;
            service.work.close();
            service.work.wait().await;
        };
        let last_replies_sent = async {
            finished().await;
            sleep(TIME_FOR_LAST_REPLIES).await;
        };
        tokio::select! {
            served = serving => served.map_err(cannot("serve"))?,
            () = last_replies_sent => {}
            () = service.take_over_abandoned_work(resumed) => {}
        }
        finished().await;
        Ok(())
    }
}

fn mutual_tls(
    address: SocketAddr,
    mut names: Vec<String>,
    state_folder: &Path,
) -> Result<ServerTlsConfig, Error> {
    names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
    names.push(address.ip().to_string());
    if let Ok(hostname) = rustix::system::uname().nodename().to_str()
        && hostname.is_ascii()
    {
        names.push(hostname.to_owned());
    }
    let authority = credentials::authority(state_folder)?;
    let own = authority
        .issue_to_server(names)
        .map_err(cannot("issue the agent's certificate"))?;
    Ok(ServerTlsConfig::new()
        .identity(Identity::from_pem(own.certificate, own.key))
        .client_ca_root(Certificate::from_pem(authority.certificate()))
        .timeout(HANDSHAKE_TIMEOUT))
}

impl Service {
    /// Runs until it is dropped.
    async fn take_over_abandoned_work(&self, mut resumed: BTreeMap<Key, JoinHandle<()>>) {
        loop {
            sleep(TAKEOVER_PERIOD).await;
            resumed.retain(|_, work| !work.is_finished());
            match self.operations.clusters.abandoned().await {
                Ok(keys) => {
                    for key in keys {
                        resumed
                            .entry(key.clone())
                            .or_insert_with(|| self.resume(key));
                    }
                }
                Err(error) => tracing::warn!("cannot read the store: {error}"),
            }
        }
    }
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
        let operations = Arc::clone(&self.operations);
        let runtime = Handle::current();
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
