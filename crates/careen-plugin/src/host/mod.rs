//! The host's end of the protocol: starts or reaches a plugin, calls it within deadlines, and keeps it alive.

mod check;
mod connection;
mod failure;
mod handshake;
mod logs;
mod process;
mod source;
mod supervisor;

pub use self::{
    check::{Finding, Verdict, check},
    failure::Failure,
    logs::{Log, TARGET as LOG_TARGET},
    source::{Deadlines, Launch, Source, Tls},
    supervisor::Hosted,
};
pub use crate::{call::Call, config::parse_config, plugin::describe, wire::brief};
