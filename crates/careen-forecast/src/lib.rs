//! Says beforehand how a run will go, by running the real planner against a model of the cluster.
//! It also checks each app's readiness for a drain, and reads the snapshots and manifests from which
//! both can be done offline.
//!
//! The planner's tests are here too, because they run it against the same model.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod answers;
mod assumptions;
mod capacity;
mod check;
mod chronicle;
mod files;
mod forecast;
mod manifests;
mod metadata;
mod model;
mod run;
mod seconds;
mod snapshot;
#[cfg(test)]
mod tests;

pub use answers::Answers;
pub use assumptions::Assumptions;
pub use capacity::{Unplaced, unplaced_apps};
pub use check::{
    AppOwner, Change, ChangeAction, Check, CheckReport, CheckedApp, Downtime as AppDowntime,
    Effect, Finding, FindingKind, FindingStatus,
};
pub use files::{FileError, InputError, ObjectError};
pub use forecast::{
    Downtime, Forecast, NoRoom, NodeForecast, PodDisposition, PodForecast, Work, WorkDisposition,
};
pub use manifests::{Applied, ManifestError, Manifests};
pub use metadata::{MetadataIndex, ObjectMetadata};
pub use model::Startups;
pub use run::forecast;
pub use snapshot::{
    Essentials, ListedKind, Listing, Snapshot, SnapshotError, Unchecked, snapshot_kinds,
};
