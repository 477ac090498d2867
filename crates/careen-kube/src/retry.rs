use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::{Error, Result};

/// Long enough for a lone control plane to restart, which takes about a minute.
const PATIENCE: Duration = Duration::from_secs(180);

/// Repeats a request for up to three minutes while the API server is away, restarting or
/// throttling. The request must be safe to send twice: a reply can be lost after a write.
pub async fn patiently<T, F: Future<Output = Result<T>>>(
    mut request: impl FnMut() -> F,
) -> Result<T> {
    let start = tokio::time::Instant::now();
    let mut backoff = Backoff::new();
    loop {
        match request().await {
            Err(error) if error.is_transient() && start.elapsed() < PATIENCE => {
                backoff.wait(&error).await
            }
            result => return result,
        }
    }
}

/// Pauses that grow, with jitter, so that clients do not return to a server all at once.
pub(crate) struct Backoff(backon::ExponentialBackoff);

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(4);

    pub(crate) fn new() -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Self::LONGEST);
        Self(delays.with_jitter().without_max_times().build())
    }

    pub(crate) async fn wait(&mut self, error: &Error) {
        let delay = self.0.next().unwrap_or(Self::LONGEST);
        tokio::time::sleep(delay.max(error.retry_after().unwrap_or_default().min(PATIENCE))).await;
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use tokio::time::Instant;

    use super::*;
    use crate::Status;

    #[tokio::test(start_paused = true)]
    async fn it_stays_away_as_long_as_asked_and_returns_a_real_refusal() {
        let mut replies = [(429, Some(20)), (503, None), (403, None)].into_iter();
        let start = Instant::now();
        let result: Result<()> = patiently(|| {
            let (code, retry_after) = replies.next().unwrap();
            ready(Err(Status::parse(code, retry_after, b"").into()))
        })
        .await;
        assert!(result.unwrap_err().is_forbidden());
        assert_eq!(start.elapsed().as_secs(), 20);
    }

    #[tokio::test(start_paused = true)]
    async fn patience_ends() {
        let start = Instant::now();
        let result: Result<()> =
            patiently(|| ready(Err(Status::parse(503, None, b"").into()))).await;
        assert_eq!(result.unwrap_err().code(), Some(503));
        assert!((PATIENCE..PATIENCE + 3 * Backoff::LONGEST).contains(&start.elapsed()));
    }
}
