use careen_model::{Halt, InPlaceReplacement, SelectionError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    InPlace(#[from] InPlaceReplacement),
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error("this needs rights that you do not have: {}", .0.join(", "))]
    MissingRights(Vec<String>),
    #[error(
        "this cluster does not serve evictions; --disable-eviction deletes pods instead, whatever their PodDisruptionBudgets say"
    )]
    NoEviction,
    #[error("cannot read {resource} {name}, so careen cannot tell what is safe: {cause}")]
    Undecodable {
        resource: String,
        name: String,
        cause: careen_kube::Error,
    },
    #[error("cannot list {resource}: {cause}")]
    List {
        resource: String,
        cause: careen_kube::Error,
    },
    #[error("cannot {verb} node {node}: {cause}")]
    Cordon {
        verb: &'static str,
        node: String,
        cause: careen_kube::Error,
    },
    #[error("there is no roll{} in namespace {namespace}", .name.iter().map(|name| format!(" named {name:?}")).collect::<String>())]
    NoRoll {
        name: Option<String>,
        namespace: String,
    },
    #[error("there are several rolls, so name one: {}", .0.join(", "))]
    SeveralRolls(Vec<String>),
    #[error("{0}; nothing was changed, because the plugin would take the node to be still drained")]
    PostDrainPending(Box<careen_planner::Cause>),
    #[error(
        "no node reports whether it needs a reboot; that takes the agent of the operator's chart"
    )]
    NoReports,
    #[error("cannot reboot from a pod: {0}")]
    CannotReboot(String),
    #[error("cannot replace node {node}: {why}")]
    CannotReplace { node: String, why: String },
    #[error("{0}")]
    NodeGroup(String),
    #[error("interrupted before anything was changed")]
    Interrupted,
    #[error(
        "a pod has arrived on the node, and the API server did not list its namespace in time; drain again"
    )]
    LatePod,
}

impl Error {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Kube(error) if error.is_forbidden())
    }
}
