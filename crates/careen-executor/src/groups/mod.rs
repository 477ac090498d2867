//! Node groups: what makes a node's successor, and ends its machine.

#[cfg(feature = "aws")]
mod aws;
mod cluster_api;
mod commands;
mod dispatch;

mod outdated;

pub(crate) use self::dispatch::NodeGroups;
