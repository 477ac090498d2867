//! Says from the present state whether a node's drain could finish.
//!
//! A drain does not need room for every pod. An app may be short of pods until the node is back, as
//! far as its PodDisruptionBudget (PDB) allows. So `needs` works out how many replacements must find
//! a node, and `trial` places them by the scheduler's rules.
//!
//! A wrong refusal would be worse than `kubectl drain`. So wherever something may yet change by
//! itself, or a rule is unknown, the answer is that the drain could finish.

mod needs;
mod questions;
mod trial;

pub(crate) use self::trial::{Lookahead, no_room_for_surge};
pub use self::{
    questions::{no_room_after_eviction, obstacles_on},
    trial::Obstacle,
};
