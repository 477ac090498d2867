//! MOC's `KubernetesAgent` gRPC service: its messages to the cluster spec, and back.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod credentials;
mod error;
mod failure;
mod operations;
mod reply;
mod request;
mod server;
#[cfg(test)]
mod tests;
mod wire;

pub use credentials::Credentials;
pub use error::Error;
pub use server::{Agent, Security};
