//! What a new cluster needs before it has an API server, whether it is real or simulated.
//!
//! - [`Authority`] issues certificates and kubeconfigs.
//! - [`Binaries`] finds the binaries of a Kubernetes release, and downloads them if need be.
//! - [`ProcessGroup`] runs processes that end with the caller, and a [`Supervisor`] runs those that
//!   must outlive it.
//! - [`NamespaceHosts`] are real Linux hosts in namespaces of this machine.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod binaries;
mod certificates;
mod download;
mod error;
pub mod files;
mod hosts;
pub mod lock;
mod ports;
mod process_group;
pub mod supervisor;

pub use binaries::{Binaries, Etcd, Lookup, architecture};
pub use certificates::{Authority, Identity, signing_keys};
pub use download::{Progress, download};
pub use error::{Doing, Error, Result};
pub use hosts::{HostSpec, NamespaceHosts, Network, base_tree, supervise_hosts};
pub use ports::free_ports;
pub use process_group::ProcessGroup;
pub use supervisor::Supervisor;
