#![allow(
    unreachable_pub,
    dead_code,
    clippy::enum_variant_names,
    reason = "it is generated"
)]

pub(crate) use self::moc::cloudagent::kubernetes::*;

pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));

/// Fills a field that has no value. The Go client refuses to send back one that is empty, even to delete the cluster.
pub(crate) const UNSET: &str = "** Unset **";

pub(crate) mod moc {
    tonic::include_proto!("moc");

    pub(crate) mod cloudagent {
        pub(crate) mod kubernetes {
            tonic::include_proto!("moc.cloudagent.kubernetes");
        }
    }
}
