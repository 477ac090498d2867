//! What every store offers.

use async_trait::async_trait;

use crate::{error::Result, health::Health, key::Key, record::Record};

#[async_trait(?Send)]
pub(crate) trait Store: Send + Sync {
    /// Returns all keys, sorted.
    async fn keys(&self) -> Result<Vec<Key>>;
    /// Returns the keys of the clusters whose state is under way.
    async fn unfinished(&self) -> Result<Vec<Key>>;
    async fn get(&self, key: &Key) -> Result<Option<Record>>;

    /// Returns `None` if another process has claimed the cluster.
    async fn claim(&self, key: &Key) -> Result<Option<Box<dyn Claim>>>;
    async fn is_claimed(&self, key: &Key) -> Result<bool>;

    /// Notes a health that was just seen, and returns the last one that differed from it.
    async fn note_health(&self, key: &Key, health: Health) -> Result<Health>;
}

/// The right to change one cluster, until it is dropped or its process ends. A write is durable
/// once it returns.
#[async_trait(?Send)]
pub(crate) trait Claim {
    /// Reads the record, and also makes sure that the cluster's keys are in the state folder.
    async fn get(&self) -> Result<Option<Record>>;
    async fn put(&self, record: &Record) -> Result<()>;
    async fn remove(&self) -> Result<()>;

    /// Returns once another process may have taken the claim.
    async fn lost(&self) {
        std::future::pending().await
    }
}
