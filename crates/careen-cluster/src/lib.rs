//! Clusters from one spec: the spec itself, its store, the reconciler and the providers.
//!
//! [`Clusters::propose`] compares a spec with what exists and checks the change. Running the
//! [`Proposal`] takes one step after another until nothing differs. Nodes leave only through
//! `careen-roll`, and a [provider](providers) only supplies machines.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod backup;
mod certificates;
mod clusters;
mod error;
mod images;
mod import;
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
pub use clusters::{Clusters, Event};
pub use error::{Error, Result};
pub use import::Discovery;
pub use proposal::{Job, Proposal};
pub use providers::Providers;
pub use reconciler::{Changes, PoolChange};
pub use record::{Key, Provisioning};
pub use spec::{
    CapiConfig, Cluster, Draft, LARGEST_SPEC, NodePool, Problem, Problems, ProviderName, Role, Secret, Size, Spec,
    Strategy, Version, schema,
};
pub use status::{Health, MachineStatus, Status};
pub use store::{default_state_folder, private_folder};
