pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Blocked(String),
    #[error("{0} is turned off; the chart's value {1} turns it on")]
    TurnedOff(&'static str, &'static str),
    #[error("cannot watch {kind}, perhaps because its CRD is not installed: {cause}")]
    Watch {
        kind: String,
        cause: careen_kube::Error,
    },
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        address: std::net::SocketAddr,
        cause: std::io::Error,
    },
    #[error("it no longer holds the leader's Lease: {0}")]
    Deposed(String),
    #[error("cannot install the seccomp filter that keeps the agent from the host's sockets: {0}")]
    Seccomp(String),
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
    #[error(transparent)]
    Roll(#[from] careen_roll::Error),
    #[error(transparent)]
    Plugin(#[from] careen_roll::PluginError),
    #[error(transparent)]
    Cluster(#[from] careen_cluster::Error),
}
