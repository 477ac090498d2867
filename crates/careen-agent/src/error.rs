#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("without TLS the agent listens only on loopback, and {0} is not")]
    NotLoopback(std::net::SocketAddr),
    #[error("cannot {doing}: {cause}")]
    Cannot { doing: String, cause: String },
    #[error(transparent)]
    Cluster(#[from] careen_cluster::Error),
}

pub(crate) fn cannot<E: ToString>(doing: impl ToString) -> impl FnOnce(E) -> Error {
    move |cause| Error::Cannot {
        doing: doing.to_string(),
        cause: cause.to_string(),
    }
}
