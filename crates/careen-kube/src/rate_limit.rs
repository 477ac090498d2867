use std::{fmt::Display, str::FromStr, sync::Mutex, time::Duration};

use tokio::time::Instant;

/// How fast a client may send: a steady rate, and how many requests may go at once after a pause.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RateLimit {
    qps: f64,
    burst: u32,
}

const DEFAULT: u16 = 100;
const LOWEST: u16 = 5;
const HIGHEST: u16 = 1000;

impl Default for RateLimit {
    fn default() -> Self {
        Self {
            qps: DEFAULT.into(),
            burst: DEFAULT.into(),
        }
    }
}

impl RateLimit {
    pub const QPS_VARIABLE: &str = "CAREEN_KUBE_API_QPS";
    pub const BURST_VARIABLE: &str = "CAREEN_KUBE_API_BURST";

    /// Reads both values as a user typed them. One that is not a number from 5 to 1000 logs a
    /// warning and gives the default of 100.
    pub fn parse(qps: Option<&str>, burst: Option<&str>) -> Self {
        Self {
            qps: valid_or_default("QPS", qps),
            burst: valid_or_default("burst", burst),
        }
    }

    /// Like [`parse`](Self::parse), from [`QPS_VARIABLE`](Self::QPS_VARIABLE) and
    /// [`BURST_VARIABLE`](Self::BURST_VARIABLE).
    pub fn from_env() -> Self {
        let read = |name| std::env::var(name).ok();
        Self::parse(
            read(Self::QPS_VARIABLE).as_deref(),
            read(Self::BURST_VARIABLE).as_deref(),
        )
    }

    pub fn qps(&self) -> f64 {
        self.qps
    }

    pub fn burst(&self) -> u32 {
        self.burst
    }
}

fn valid_or_default<T: FromStr + PartialOrd + From<u16> + Display>(
    what: &str,
    text: Option<&str>,
) -> T {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else {
        return DEFAULT.into();
    };
    text.parse().ok().filter(|value| (T::from(LOWEST)..=T::from(HIGHEST)).contains(value)).unwrap_or_else(|| {
        tracing::warn!("the API {what} {text:?} is not a number from {LOWEST} to {HIGHEST}; using {DEFAULT}");
        DEFAULT.into()
    })
}

/// A token bucket that serves callers in their order of arrival.
pub(crate) struct Limiter {
    interval: Duration,
    /// How far ahead of the steady rate a burst may run.
    slack: Duration,
    /// When the bucket would be full again.
    full_at: Mutex<Instant>,
}

impl Limiter {
    pub(crate) fn new(limit: RateLimit) -> Self {
        let interval = Duration::from_secs_f64(1.0 / limit.qps);
        Self {
            interval,
            slack: interval * limit.burst,
            full_at: Mutex::new(Instant::now()),
        }
    }

    pub(crate) async fn acquire(&self) {
        let wait = {
            let now = Instant::now();
            let mut full_at = self
                .full_at
                .lock()
                .unwrap_or_else(|poisoned| poisoned.into_inner());
            *full_at = now.max(*full_at) + self.interval;
            (*full_at - now).saturating_sub(self.slack)
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_outside_the_range_give_the_default_and_are_not_clamped() {
        for (text, qps, burst) in [
            ("5", 5.0, 5),
            ("1000", 1000.0, 1000),
            ("7.5", 7.5, 100),
            ("4", 100.0, 100),
            ("1001", 100.0, 100),
            ("-20", 100.0, 100),
            ("NaN", 100.0, 100),
            ("fast", 100.0, 100),
            ("", 100.0, 100),
        ] {
            assert_eq!(
                RateLimit::parse(Some(text), Some(text)),
                RateLimit { qps, burst },
                "{text}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let limiter = Limiter::new(RateLimit::parse(Some("10"), Some("5")));
        for _round in 0..2 {
            let start = Instant::now();
            for _ in 0..5 {
                limiter.acquire().await;
            }
            assert_eq!(start.elapsed(), Duration::ZERO);
            for _ in 0..20 {
                limiter.acquire().await;
            }
            assert_eq!(start.elapsed(), Duration::from_secs(2));
            // However long the pause, it buys one burst.
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
    }
}
