//! Real hosts on this machine. Each is a systemd in namespaces of its own, with no container
//! engine.
//!
//! They need root, share the kernel, and are no security boundary. [`NamespaceHosts`] only writes
//! files that say which hosts should run, and the folder's supervisor boots them.

mod control;
mod layout;
mod relay;
mod supervisor;
mod tree;

pub use self::{
    control::NamespaceHosts,
    layout::{HostSpec, Network},
    supervisor::supervise_hosts,
    tree::base_tree,
};
