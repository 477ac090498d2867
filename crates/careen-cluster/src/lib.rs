//! Clusters from one spec: the spec itself, its store, the reconciler and the providers.
//!
//! [`Clusters::propose`] compares a spec with what exists and checks the change. Running the
//! [`Proposal`] takes one step after another until nothing differs. Nodes leave only through
//! `careen-executor`, and a [provider](providers) only supplies machines.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod api;
mod backup;
mod capi;
mod certificates;
mod clusters;
mod constants;
mod digest;
mod error;
mod event;
mod health;
mod images;
mod import;
mod installed;
mod installer;
mod job;
mod key;
mod machine;
mod manifest;
mod node_settings;
mod nodes;
mod ownership;
mod proposal;
mod providers;
mod reconciler;
mod record;
mod spec;
mod state_folder;
mod status;
mod store;

pub use backup::Restoration;
pub use clusters::{Clusters, Setup};
pub use error::{Error, Result};
pub use event::Event;
pub use health::Health;
pub use import::Discovery;
pub use installed::ContentChanges;
pub use job::Job;
pub use key::Key;
pub use manifest::StatefulKind;
pub use ownership::OWN_RECORD;
pub use proposal::Proposal;
pub use providers::{Providers, Watchers, supervise};
pub use reconciler::{Changes, PoolChange};
pub use record::Provisioning;
pub use spec::{
    CapiConfig, Cluster, Install, NodePool, Problem, Problems, ProviderName, Role, Secret, Size,
    Spec, Strategy, Version,
    reading::{Draft, LARGEST_SPEC},
    schema,
};
pub use state_folder::{default_state_folder, private_folder};
pub use status::{MachineStatus, Status};
