//! Finds the Kubernetes binaries in the user's folder or the cache, or else fetches them from
//! conda-forge or the official releases.

mod conda;
mod etcd;
mod fetch;
mod inspect;
mod kubernetes;
mod lookup;
mod release;
#[cfg(test)]
mod tests;

pub use self::{etcd::Etcd, kubernetes::Binaries, lookup::Lookup, release::architecture};
