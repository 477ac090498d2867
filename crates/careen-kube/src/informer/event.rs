use std::sync::Arc;

use crate::Error;

/// What happened to a cache.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T> {
    Added(Arc<T>),
    Updated {
        old: Arc<T>,
        new: Arc<T>,
    },
    /// The last state that was cached. Also sent for a deletion that a broken watch missed.
    Deleted(Arc<T>),
    /// The events so far add up to the whole collection. Sent once.
    Synced,
    /// The object does not decode as `T`. The cache keeps what it had, and the watch goes on.
    Undecodable {
        name: String,
        error: Error,
    },
}
