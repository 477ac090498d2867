//! A claim on a cluster as a Lease, which a task renews in the background.

use std::time::Duration;

use careen_executor::{HeldLease, LeaseLock, LeaseTiming};
use careen_kube::{Client, Resource, Result, patiently};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::timeout;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

/// A holder that cannot renew stops after this long, five seconds before a rival may take over.
pub(super) const DEADLINE: Duration = Duration::from_secs(15);
const TIME_TO_RELEASE: Duration = Duration::from_secs(4);

pub(super) struct Lease {
    pub(super) client: Client,
    pub(super) namespace: String,
    pub(super) name: String,
}

/// The Lease is renewed until this is dropped, and then deleted.
pub(super) struct LeaseGuard {
    pub(super) holder: String,
    pub(super) lost: CancellationToken,
    _release: DropGuard,
}

impl Lease {
    fn lock(&self, renew_deadline: Duration) -> LeaseLock {
        let timing = LeaseTiming {
            lease_duration: Duration::from_secs(20),
            renew_deadline,
            renew_period: Duration::from_secs(2),
            renew_timeout: Duration::from_secs(5),
            retry_period: Duration::from_secs(2),
        };
        LeaseLock::new(self.client.clone(), &self.namespace, &self.name, timing)
    }

    /// This trusts the time that the holder wrote, so it is good only for showing to a user.
    pub(super) async fn looks_held(&self) -> Result<bool> {
        let lock = self.lock(DEADLINE);
        patiently(|| lock.looks_held()).await
    }

    /// Returns `None` if its holder is alive. The Lease is lost after `renew_deadline` with no renewal.
    pub(super) async fn take(
        self,
        renew_deadline: Duration,
        tasks: &TaskTracker,
    ) -> Result<Option<LeaseGuard>> {
        let lock = self.lock(renew_deadline);
        let Some(held) = patiently(|| self.try_acquire(&lock)).await? else {
            return Ok(None);
        };
        let lost = CancellationToken::new();
        let release = CancellationToken::new();
        let guard = LeaseGuard {
            holder: held.identity().to_owned(),
            lost: lost.clone(),
            _release: release.clone().drop_guard(),
        };
        tasks.spawn(hold_until_released(held, lost, release));
        Ok(Some(guard))
    }

    async fn try_acquire(&self, lock: &LeaseLock) -> Result<Option<HeldLease>> {
        loop {
            match lock.try_acquire().await {
                Err(error) if error.is_not_found() => self.create_namespace().await?,
                result => return result,
            }
            // An API server's cache may not have the new namespace yet.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn create_namespace(&self) -> Result<()> {
        let namespace = json!({ "metadata": { "name": self.namespace } });
        let created: Result<IgnoredAny> =
            self.client.create(&Resource::NAMESPACES, &namespace).await;
        match created {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}

async fn hold_until_released(
    mut held: HeldLease,
    lost: CancellationToken,
    release: CancellationToken,
) {
    // Failed renewals are not reported, because a cluster's own API is away during its upgrade.
    let loss = release.run_until_cancelled(held.keep(|_| {})).await;
    if loss.is_some() {
        lost.cancel();
        // Until the work has stopped, nobody is invited to take over.
        release.cancelled().await;
    }
    // This only spares the next holder a wait, so it may fail.
    let _ = timeout(TIME_TO_RELEASE, held.delete()).await;
}
