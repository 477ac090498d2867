//! The cluster's objects with their indexes.
//!
//! Every index follows each change as it is stored. A reconcile pass then costs what is under way,
//! and not what the cluster holds.

mod apps;
mod cluster;
mod leases;
mod namespace;
mod nodes;
mod occupancy;
mod pod_list;
mod quotas;
mod storage;
mod store;
mod usage;
mod volumes;

pub use self::{
    apps::{App, SplitPods},
    cluster::ClusterState,
    leases::Whereabouts,
    namespace::SelectorOnHash,
    quotas::ExceededQuota,
    store::Kind,
};
pub(crate) use self::{nodes::Topology, occupancy::Candidate};
