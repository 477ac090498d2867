use std::{fmt, fs, io, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How many lines of a failed process's log an error quotes.
const QUOTED_LINES: usize = 8;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0:?} is not a Kubernetes version such as 1.34 or 1.34.3")]
    Version(String),
    #[error("cannot get the binaries of Kubernetes {version}:\n  {}", .attempts.join("\n  "))]
    NoBinaries {
        version: String,
        attempts: Vec<String>,
    },
    #[error("cannot download {url}: {cause}")]
    Download { url: String, cause: String },
    #[error("{name} failed; its log ends with:\n{log}")]
    Process { name: String, log: String },
    #[error("cannot make certificates: {0}")]
    Certificates(#[from] rcgen::Error),
    #[error("cannot {doing}: {cause}")]
    Io { doing: String, cause: io::Error },
    #[error("it is powered off")]
    HostDown,
    #[error("timed out waiting for {0}")]
    Timeout(String),
}

impl Error {
    /// Reports that a process has failed, and quotes the end of its log file.
    pub fn from_log(process: &str, log_file: &Path) -> Self {
        let log = fs::read_to_string(log_file).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        Self::Process {
            name: process.to_owned(),
            log: lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n"),
        }
    }
}

/// Adds what was being done to an I/O error, which then reads "cannot WHAT: CAUSE".
pub trait Doing<T> {
    fn doing(self, what: impl fmt::Display) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Io {
            doing: what.to_string(),
            cause,
        })
    }
}
