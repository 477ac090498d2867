//! What happens next, and why not. There is no I/O here, no clock and no async.
//!
//! A [`Planner`] looks at the cluster's state and the time, and returns [`Step`]s. Whoever carries
//! them out feeds each [`Outcome`] back and asks again. `careen-executor` does that against a
//! cluster, and `careen-forecast` against a model of one.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod blocker;
mod board;
mod completion;
mod disposition;
mod drain;
mod draining;
mod group_call;
mod guard;
mod inputs;
mod lease_holder;
mod lookahead;
mod moves;
mod outbox;
mod pdb_rules;
mod planner;
mod plugins;
mod report;
mod requests;
mod roll;
mod step;
mod surge_rules;

pub use blocker::{
    Blocker, Cause, OptionName, PdbLimit, Remedy, RoomForecast, RoomHint, Unready, some_of,
};
pub use disposition::{Disposition, Stay, app_key_of, disposition, is_left_alone, objections_to};
pub use group_call::{GroupCall, GroupReport, MachineReport, MachineRequest};
pub use guard::{EvictionRequest, GuardNote, GuardSpec, HoldEnd, Verdict};
pub use inputs::Tuning;
pub use lease_holder::LeaseState;
pub use lookahead::{Obstacle, no_room_after_eviction, obstacles_on};
pub use pdb_rules::refusal_by_pdb;
pub use planner::{Effects, Operation, Planner};
pub use report::{NodeProgress, NodeReport, NodeResult, Note, Progress, Report, Stage};
pub use step::{Cached, Call, Command, Outcome, PluginCall, Step};
pub use surge_rules::{NoSurge, may_surge};
