//! The extra machines of a roll with `--max-surge`.
//!
//! ```text
//! Requesting → Starting → Ready → InUse → Staying
//!      └──────────┴─────────┴───────┴──→ Unwanted → Draining → Ending
//! ```
//!
//! A successor has a life of its own beside its old node's. It is asked for while that node is
//! still pending, and the node gets a slot only once it is ready. `choice` puts the next ones on
//! record, `state` derives the state of each, and `driver` advances it.

mod choice;
mod driver;
mod groups;
mod matching;
mod requests;
mod start;
mod state;
mod take_back;

pub(super) use self::{
    choice::request_successors,
    driver::{Activity, SuccessorDriver, SuccessorMemory},
    matching::{find, profile_of},
    requests::{Check, check_if_outdated, request_of_slot, request_to_end},
};
