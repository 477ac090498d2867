use std::net::SocketAddr;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
    #[error(transparent)]
    Engine(#[from] careen_executor::Error),
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        address: SocketAddr,
        cause: std::io::Error,
    },
    #[error("cannot make a certificate or a secret: {0}")]
    Cryptography(String),
    #[error(
        "there is no ValidatingWebhookConfiguration careen-guard; the chart makes one, and so does --url"
    )]
    NoConfiguration,
    #[error("the chart's guard is installed in this cluster already")]
    InstalledByChart,
    #[error("the ValidatingWebhookConfiguration careen-guard names neither a Service nor a URL")]
    NoAddress,
}

impl Error {
    pub(crate) fn cryptography(cause: impl ToString) -> Self {
        Self::Cryptography(cause.to_string())
    }
}
