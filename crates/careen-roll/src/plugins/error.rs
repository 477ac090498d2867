use std::path::PathBuf;

#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum PluginError {
    #[error("{}: {cause}", file.display())]
    Config { file: PathBuf, cause: String },
    #[error("plugin {plugin}: {cause}")]
    Unusable { plugin: String, cause: String },
    #[error("plugins {first} and {second} both have the id {id}")]
    SameId {
        id: String,
        first: String,
        second: String,
    },
}
