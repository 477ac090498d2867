use std::fmt;

use careen_forecast::Forecast;
use careen_planner::Report;

use crate::{key::Key, spec::Problems};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No variant holds a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Problems),
    #[error("there is no cluster {0}")]
    NotFound(Key),
    #[error("there is a cluster {0} already")]
    Exists(Key),
    #[error("another process is at work on cluster {0}")]
    Busy(Key),
    #[error("another process may have taken over cluster {0}, so this one has stopped")]
    OwnershipLost(Key),
    #[error("cluster {0} has been moved back to another manager; deleting it here only forgets it")]
    Elsewhere(Key),
    #[error("cluster {0} has changed since that version of it was read")]
    Stale(Key),
    #[error("cluster {0} is partly deleted; delete it again first")]
    Deleting(Key),
    #[error("{0}")]
    Unsupported(String),
    #[error("nothing was changed, because {}", .0.join("; and "))]
    Checks(Vec<String>),
    #[error("nothing was changed, because {}; `rollout.skipChecks: [plan]` tries all the same", first_blocker(.0.nodes.iter().map(|node| (&node.name, &node.blockers)), "would not drain"))]
    WouldBlock(Box<Forecast>),
    #[error("{}; the next apply tries again", first_blocker(.0.nodes.iter().map(|node| (&node.name, &node.blockers)), "did not get through its roll"))]
    Blocked(Box<Report>),
    #[error("it was interrupted, and goes on from here when it is asked for again")]
    Interrupted,
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("etcd is not healthy: {0}")]
    Etcd(String),
    #[error("timed out waiting for {0}")]
    Timeout(String),
    #[error("cannot {doing}: {cause}")]
    Cannot { doing: String, cause: String },
    #[error(transparent)]
    Bootstrap(#[from] careen_bootstrap::Error),
    /// The simulated cluster of the `sim` provider has failed.
    #[error(transparent)]
    Sim(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
    #[error(transparent)]
    Roll(#[from] careen_executor::Error),
    #[error(transparent)]
    Plugin(#[from] careen_executor::PluginError),
}

/// Describes the first node that has a blocker.
fn first_blocker<'a>(
    mut nodes: impl Iterator<Item = (&'a String, &'a Vec<careen_planner::Blocker>)>,
    what: &str,
) -> String {
    match nodes.find_map(|(name, blockers)| Some((name, &blockers.first()?.cause))) {
        Some((name, cause)) => format!("node {name} {what}: {cause}"),
        None => format!("a node {what}"),
    }
}

pub(crate) trait Doing<T> {
    fn doing(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Doing<T> for Result<T, E> {
    fn doing(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Cannot {
            doing: what.to_string(),
            cause: cause.to_string(),
        })
    }
}
