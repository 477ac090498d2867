//! What `local` and `ssh` each add to the kubeadm provider.

use async_trait::async_trait;

use super::{endpoint::Endpoint, host::Host};
use crate::{
    error::Result,
    event::Observer,
    machine::{Machine, Placement},
    providers::context::ClusterContext,
    spec::{Problem, Spec},
};

/// Where hosts come from. The methods that [`Provider`] has too mean the same.
#[async_trait(?Send)]
pub(in crate::providers) trait HostSource: Send + Sync {
    fn only_records(&self, spec: &Spec) -> Vec<String>;
    async fn review(&self, spec: &Spec) -> Vec<Problem>;
    async fn check_hosts(&self, _: &ClusterContext) -> Vec<Problem> {
        Vec::new()
    }
    /// Whether the machine is surely dead. To drop a node that still runs could start a
    /// StatefulSet's pod twice.
    async fn is_lost(
        &self,
        context: &ClusterContext,
        machine: &Machine,
        node_is_ready: bool,
    ) -> bool;
    /// Fetches or builds the operating system images that the spec's hosts boot from.
    async fn prepare_images(&self, spec: &Spec, observer: &Observer) -> Result<()>;
    async fn open(&self, context: &ClusterContext) -> Result<Endpoint>;
    async fn place(
        &self,
        context: &ClusterContext,
        machine: &Machine,
        slot: u32,
    ) -> Result<Placement>;
    /// Makes sure that the machine's host is up.
    async fn acquire(&self, context: &ClusterContext, machine: &Machine) -> Result<()>;
    fn host(&self, context: &ClusterContext, machine: &Machine) -> Box<dyn Host>;
    async fn release(&self, context: &ClusterContext, machine: &Machine) -> Result<()>;
    async fn close(&self, context: &ClusterContext) -> Result<()>;
}
