//! Tries a step again while the cluster starts up.

use std::time::Duration;

use crate::error::Result;

const TIMEOUT: Duration = Duration::from_secs(120);

/// Retries work that fails until a process has started, or an election is over.
pub(super) async fn retry<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let start = tokio::time::Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < TIMEOUT => tokio::time::sleep(Duration::from_secs(1)).await,
            result => return result,
        }
    }
}
