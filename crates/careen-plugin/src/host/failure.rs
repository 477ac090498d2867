use std::time::Duration;

/// Why a plugin gave no answer. Each reads on from the plugin's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("cannot start it: {0}")]
    Start(String),
    #[error("it is not a drain plugin: {0}")]
    Handshake(String),
    #[error("cannot reach it: {0}")]
    Unreachable(String),
    #[error("it crashed ({0})")]
    Crashed(String),
    #[error("it did not answer within {0:?}")]
    Hung(Duration),
    #[error("its PluginInfo is wrong: {0}")]
    Info(String),
    #[error("its Init failed: {0}")]
    Init(Box<Failure>),
    /// Its own error.
    #[error("{0}")]
    Said(String),
}
