//! Clusters from one spec: the spec itself, its store, the reconciler and the providers.
//!
//! [`Clusters::propose`] compares a spec with what exists and checks the change. Running the
//! [`Proposal`] takes one step after another until nothing differs. Nodes leave only through
//! `careen-executor`, and a [provider](providers) only supplies machines.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod backup;
mod capi;
mod certificates;
mod clusters;
mod custody;
mod error;
mod images;
mod import;
mod job;
mod manifest;
mod nodes;
mod proposal;
mod providers;
mod reconciler;
mod record;
mod spec;
mod status;
mod store;

pub use backup::Restoration;
pub use careen_sandbox::{Authority, Identity};
pub use clusters::{Clusters, Event, Setup};
pub use custody::OWN_RECORD;
pub use error::{Error, Result};
pub use import::Discovery;
pub use job::Job;
pub use proposal::Proposal;
pub use providers::{Providers, Watchers};
pub use reconciler::{Changes, ContentChanges, PoolChange};
pub use record::{Key, Provisioning};
pub use spec::{
    CapiConfig, Cluster, Draft, Install, LARGEST_SPEC, NodePool, Precious, Problem, Problems,
    ProviderName, Role, Secret, Size, Spec, Strategy, Version, schema,
};
pub use status::{Health, MachineStatus, Status};
pub use store::{default_state_folder, private_folder};

/// Sixteen hexadecimal digits that stand for a text.
fn digest(text: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(text)
        .iter()
        .take(8)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
