//! Where the clusters' records are kept.

#[cfg(test)]
mod contract;
mod kubernetes;
mod lease;
mod lock;
mod packing;
mod sqlite;
mod traits;

pub(crate) use self::{
    kubernetes::{Entry, KubernetesClaim, KubernetesStore, Scope},
    sqlite::SqliteStore,
    traits::{Claim, Store},
};
