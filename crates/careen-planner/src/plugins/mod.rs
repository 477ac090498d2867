//! The drain plugins' say in what happens to a node. `drain` and `roll` both come here.
//!
//! Calls go one at a time, and only from the process that has the plugin `lock`. It first sends the
//! PostDrains that are due (`post_drains`), and then takes one node through a `round` of questions
//! and PreDrains. So whatever a plugin is asked, it has been told of every node that has gone or
//! come back.

mod coordinator;
mod lock;
mod post_drains;
mod refusals;
mod retry;
mod round;

pub(crate) use self::{
    coordinator::{Consent, Plugins, RunEnd},
    round::Candidate,
};
