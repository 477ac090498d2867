//! Leader election: the replica that holds one Lease leads, and the others stand by.

use std::time::Duration;

use careen_executor::{HeldLease, LeaseLock, LeaseTiming};
use careen_kube::Client;
use tokio::time::timeout;

use crate::{Error, Result};

const LEASE_NAME: &str = "careen-operator";
/// A leader that cannot renew stops five seconds before a rival may take over.
const TIMING: LeaseTiming = LeaseTiming {
    lease_duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    renew_period: Duration::from_secs(3),
    renew_timeout: Duration::from_secs(10),
    retry_period: Duration::from_millis(200),
};
const TIME_TO_RESIGN: Duration = Duration::from_secs(3);

pub(crate) struct Leadership(HeldLease);

impl Leadership {
    /// Waits until this process leads. `on_standby` is called once it has seen the Lease.
    pub(crate) async fn win(
        client: Client,
        namespace: &str,
        on_standby: impl FnOnce(),
    ) -> Result<Self> {
        let lock = LeaseLock::new(client.past_the_rate_limit(), namespace, LEASE_NAME, TIMING);
        Ok(Self(lock.acquire(on_standby).await?))
    }

    /// Returns only when the leadership is lost.
    pub(crate) async fn keep(&mut self) -> Error {
        let warn = |error: &careen_kube::Error| {
            tracing::warn!("cannot renew the leader's Lease: {error}");
        };
        Error::Deposed(self.0.keep(warn).await.to_string())
    }

    /// Spares the next leader the wait. It is only a courtesy, so it may fail.
    pub(crate) async fn resign(self) {
        let _ = timeout(TIME_TO_RESIGN, self.0.vacate()).await;
    }
}
