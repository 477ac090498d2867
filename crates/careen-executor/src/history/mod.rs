//! The history of a roll over all its runs: who ran it, and what happened to each node.
//!
//! No decision depends on it, so a roll goes on whether or not it can be stored.

mod options;
mod record;
mod recorder;
mod store;

pub use self::{
    record::{AppDowntime, Attempt, NodeHistory, RollHistory, Run, Software},
    recorder::{HistoryOptions, Recorder},
    store::HistoryError,
};
