//! A control plane of several members that outlives the program that made it.
//!
//! [`PersistentCluster`] only writes files that say what should run, and the folder's supervisor
//! runs it. So the caller can be killed at any point.

mod balancer;
mod cluster;
mod member;
mod processes;
mod settings;
mod supervisor;

pub use self::{cluster::PersistentCluster, member::Member, supervisor::supervise_cluster};
