//! The commands that need Linux and the feature `all-commands`. Other builds have `../absent.rs` in place of this.

mod cluster;
mod demo;
mod guard;
mod operator;

use clap::Subcommand;

pub(crate) use self::{
    cluster::{
        AgentCommand, AgentFlags, ClusterCommand, ClusterFlags, StateFlag, StoreKind,
        key as cluster_key,
    },
    demo::DemoFlags,
    guard::{GuardCommand, GuardFlags},
    operator::{OperatorCommand, OperatorFlags, SentinelFlags},
};
use super::RehearseFlags;

#[derive(Subcommand)]
pub(crate) enum ExtraCommand {
    /// Run a roll on a copy of the cluster, on this machine; exits 3 if it blocks
    Rehearse(Box<RehearseFlags>),
    /// Create, scale, upgrade and delete clusters from a spec
    Cluster(ClusterFlags),
    /// Create and change clusters over gRPC, as the KubernetesAgent service of Microsoft's on-premises cloud
    Agent(AgentFlags),
    /// Run rolls from custom resources, in the cluster or outside it
    Operator(OperatorFlags),
    /// Keep apps up whoever drains their node: a webhook that starts each evicted pod's replacement first
    Guard(GuardFlags),
    /// Plan and roll a small cluster that runs on this machine
    Demo(DemoFlags),
}

impl ExtraCommand {
    pub(crate) fn is_rehearsal(&self) -> bool {
        matches!(self, Self::Rehearse(_))
    }

    pub(crate) fn is_service(&self) -> bool {
        matches!(self, Self::Operator(_) | Self::Guard(_))
    }
}

#[cfg(test)]
#[path = "../absent.rs"]
#[allow(dead_code, reason = "only its tests run in this build")]
mod absent;
