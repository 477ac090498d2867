//! Copies a snapshot of a cluster into a sandbox, so that a roll can be tried out there.
//!
//! Each pod is on the node where it was, under the real controllers and the real scheduler.

mod binaries;
mod copy;
mod scaling;
mod staging;

pub use self::{
    binaries::nearest_binaries,
    copy::ClusterCopy,
    scaling::{as_rehearsed, delays},
    staging::stage,
};
