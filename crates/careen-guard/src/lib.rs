//! `careen guard`: a validating admission webhook on `pods/eviction`.
//!
//! The planner decides which evictions are held, and moves their pods. This crate is what is round
//! that: the HTTPS server, its certificate, the webhook's configuration, and the metrics.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod admission;
mod certificate;
mod configuration;
mod error;
mod registration;
mod removal;
mod server;
mod service;
mod telemetry;

pub use configuration::{CONFIGURATION_NAME, WebhookUrl};
pub use error::{Error, Result};
pub use removal::remove;
pub use service::{Guard, Settings};
