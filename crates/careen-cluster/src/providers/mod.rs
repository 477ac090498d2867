//! Providers supply machines. The reconciler decides which to make, in what order, and when a node
//! may go.

mod binaries;
mod context;
mod kubeadm;
mod local;
mod provider;
mod registry;
mod sim;
mod ssh;

pub(crate) use self::{
    context::ClusterContext,
    kubeadm::keys,
    provider::{Provider, Provisioned, needs_real_machines},
};
pub use self::{
    provider::Watchers,
    registry::{Providers, supervise},
};
