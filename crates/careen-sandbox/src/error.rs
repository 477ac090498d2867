pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0:?} is not a version of Kubernetes")]
    ClusterVersion(String),
    #[error("timed out waiting for {0}")]
    Timeout(String),
    #[error(transparent)]
    Bootstrap(#[from] careen_bootstrap::Error),
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
}
