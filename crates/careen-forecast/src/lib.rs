//! Says beforehand how a run will go, by running the real planner against a model of the cluster.
//! It also reads the snapshots from which such a forecast can be made offline.
//!
//! The planner's tests are here too, because they run it against the same model.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod answers;
mod assumptions;
mod capacity;
mod chronicle;
mod forecast;
mod model;
mod run;
mod seconds;
mod snapshot;
#[cfg(test)]
mod tests;

pub use answers::Answers;
pub use assumptions::Assumptions;
pub use capacity::{Unplaced, unplaced_apps};
pub use forecast::{
    Downtime, Forecast, NoRoom, NodeForecast, PodDisposition, PodForecast, Work, WorkDisposition,
};
pub use model::Startups;
pub use run::forecast;
pub use snapshot::{
    Essentials, InputError, ListedKind, Listing, ObjectError, Snapshot, SnapshotError, Unchecked,
    snapshot_kinds,
};
