pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0:?} is not a Kubernetes version such as 1.34 or 1.34.3")]
    Version(String),
    #[error("cannot get the programs of Kubernetes {version}:{}", .attempts.iter().map(|line| format!("\n  {line}")).collect::<String>())]
    NoPrograms {
        version: String,
        attempts: Vec<String>,
    },
    #[error("cannot download {url}: {cause}")]
    Download { url: String, cause: String },
    #[error("{program} failed; its last words:\n{log}")]
    Program { program: String, log: String },
    #[error("cannot make certificates: {0}")]
    Certificates(#[from] rcgen::Error),
    #[error("cannot {doing}: {cause}")]
    Io {
        doing: String,
        cause: std::io::Error,
    },
    #[error("{0:?} is not a version of Kubernetes")]
    ClusterVersion(String),
    #[error("it is powered off")]
    MachineDown,
    #[error("timed out waiting for {0}")]
    Timeout(String),
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
}

pub(crate) trait Doing<T> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T>;
}

impl<T> Doing<T> for std::io::Result<T> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Io {
            doing: what.to_string(),
            cause,
        })
    }
}
