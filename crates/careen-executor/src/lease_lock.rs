//! A lock that is a Lease, taken and renewed by compare-and-swap.
//!
//! The operator's leader election and the claims of a cluster store both use it. No clock is
//! compared with another machine's: see [`LeaseExpiry`].

use std::time::Duration;

use careen_kube::{Client, DeleteOptions, Error, Informers, Resource, Result, Selectors};
use careen_model::LeaseExpiry;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::holder;

/// How often a contender looks at the Lease.
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// How long a standby waits after its write has failed, so that its watch can catch up.
const PAUSE_AFTER_FAILED_WRITE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct LeaseTiming {
    /// A rival takes over once it has seen no renewal for this long.
    pub lease_duration: Duration,
    /// The holder gives up this long after it sent the last renewal that got through.
    pub renew_deadline: Duration,
    pub renew_period: Duration,
    /// A request that hangs on a dead connection must not keep the next one from being sent.
    pub renew_timeout: Duration,
    /// The pause after a renewal that failed.
    pub retry_period: Duration,
}

/// Why a holder no longer has its Lease.
#[derive(Debug, thiserror::Error)]
pub enum LeaseLost {
    #[error("it was deleted")]
    Deleted,
    #[error("{0} has it")]
    TakenBy(String),
    #[error("it has not renewed that for {}s", .0.as_secs())]
    NotRenewed(Duration),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lease {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    /// Empty if nobody holds the Lease.
    holder_identity: String,
    renew_time: Option<Timestamp>,
}

impl Lease {
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn holder(&self) -> &str {
        &self.spec.holder_identity
    }
}

/// One contender for one Lease.
#[derive(Clone)]
pub struct LeaseLock {
    client: Client,
    namespace: String,
    name: String,
    identity: String,
    timing: LeaseTiming,
}

/// A Lease that this process has taken. It stays held only while [`keep`](Self::keep) runs.
pub struct HeldLease {
    lock: LeaseLock,
    resource_version: String,
    /// When the last write that got through was sent.
    renewed: Instant,
}

impl LeaseLock {
    pub fn new(client: Client, namespace: &str, name: &str, timing: LeaseTiming) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            identity: holder::identity(),
            timing,
        }
    }

    /// Waits on a watch for as long as it takes. `on_standby` is called once the watch is in sync.
    pub async fn acquire(&self, on_standby: impl FnOnce()) -> Result<HeldLease> {
        let informers = Informers::new(self.client.clone());
        let watch = informers.informer::<Lease>(self.leases(), Selectors::named(&self.name));
        watch.synced().await?;
        on_standby();
        let mut expiry = LeaseExpiry::default();
        loop {
            let lease = watch.get(Some(&self.namespace), &self.name);
            let version = lease.as_deref().map(Lease::version);
            let seen = expiry.observe(version.map(String::from), Instant::now());
            let is_free = match &lease {
                Some(lease) => lease.holder().is_empty() || lease.holder() == self.identity,
                // A Lease that someone has deleted still has a holder, until that holder notices.
                None => !seen.was_renewed,
            };
            if is_free || seen.since.elapsed() > self.timing.lease_duration {
                match self.take(version).await {
                    Ok(held) => return Ok(held),
                    Err(error) => {
                        let was_deleted = error.is_not_found() && lease.is_some();
                        if !(error.is_conflict() || error.is_transient() || was_deleted) {
                            return Err(error);
                        }
                        sleep(PAUSE_AFTER_FAILED_WRITE).await;
                    }
                }
            }
            sleep(POLL_PERIOD).await;
        }
    }

    /// Waits only until it is clear whether the holder is alive, and returns `None` if it is.
    ///
    /// Any error ends the attempt, so the time for which the server is away counts against no
    /// holder. "Not found" means that the namespace is missing.
    pub async fn try_acquire(&self) -> Result<Option<HeldLease>> {
        let mut expiry = LeaseExpiry::default();
        loop {
            let asked = Instant::now();
            let lease = self.find().await?;
            let is_free = match &lease {
                Some(lease) => {
                    let seen = expiry.observe(lease.version().to_owned(), Instant::now());
                    // A new version may be our own write, or a holder's last, so it gets a second look.
                    let is_second_look = seen.since < asked;
                    if seen.was_renewed && is_second_look {
                        return Ok(None);
                    }
                    lease.holder() == self.identity
                        || holder::is_dead(lease.holder())
                        || asked > seen.since + self.timing.lease_duration
                }
                None => {
                    expiry = LeaseExpiry::default();
                    true
                }
            };
            if is_free {
                match self.take(lease.as_ref().map(Lease::version)).await {
                    Ok(held) => return Ok(Some(held)),
                    Err(error) if error.is_conflict() => {}
                    Err(error) if error.is_not_found() && lease.is_some() => {}
                    Err(error) => return Err(error),
                }
            }
            sleep(POLL_PERIOD).await;
        }
    }

    /// This trusts the time that the holder wrote, so it is good only for showing to a user.
    pub async fn looks_held(&self) -> Result<bool> {
        let Some(lease) = self.find().await? else {
            return Ok(false);
        };
        let oldest_valid = self.client.now() - self.timing.lease_duration;
        let is_fresh = lease.spec.renew_time.is_some_and(|it| it > oldest_valid);
        Ok(is_fresh && !holder::is_dead(lease.holder()))
    }

    fn leases(&self) -> Resource {
        Resource::LEASES.in_namespace(&self.namespace)
    }

    async fn find(&self) -> Result<Option<Lease>> {
        self.client.find(&self.leases(), &self.name).await
    }

    async fn take(&self, resource_version: Option<&str>) -> Result<HeldLease> {
        let sent = Instant::now();
        let written = self.write(&self.identity, resource_version).await?;
        Ok(HeldLease {
            lock: self.clone(),
            resource_version: written.metadata.resource_version,
            renewed: sent,
        })
    }

    /// Fails with a conflict unless the Lease has this resource version. `None` creates it.
    async fn write(&self, holder: &str, resource_version: Option<&str>) -> Result<Lease> {
        let lease = json!({
            "metadata": { "name": self.name, "resourceVersion": resource_version },
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self.timing.lease_duration.as_secs(),
                "renewTime": format!("{:.6}", self.client.now()),
            },
        });
        match resource_version {
            None => self.client.create(&self.leases(), &lease).await,
            Some(_) => self.client.patch(&self.leases(), &self.name, &lease).await,
        }
    }
}

enum Renewal {
    Done,
    Lost(LeaseLost),
}

impl HeldLease {
    /// The name under which this process holds the Lease.
    pub fn identity(&self) -> &str {
        &self.lock.identity
    }

    /// Renews the Lease, and returns only when it is lost. `on_error` hears of each failed renewal.
    pub async fn keep(&mut self, on_error: impl Fn(&Error)) -> LeaseLost {
        let timing = self.lock.timing;
        let mut next_attempt = self.renewed + timing.renew_period;
        loop {
            let deadline = self.renewed + timing.renew_deadline;
            sleep_until(next_attempt.min(deadline)).await;
            // A process that was frozen past its deadline must not even send a renewal.
            let now = Instant::now();
            if now >= deadline {
                return LeaseLost::NotRenewed(timing.renew_deadline);
            }
            let give_up = deadline.min(now + timing.renew_timeout);
            next_attempt = match timeout_at(give_up, self.renew()).await {
                Ok(Ok(Renewal::Done)) => self.renewed + timing.renew_period,
                Ok(Ok(Renewal::Lost(why))) => return why,
                Ok(Err(error)) => {
                    on_error(&error);
                    Instant::now() + timing.retry_period
                }
                Err(_timed_out) => Instant::now() + timing.retry_period,
            };
        }
    }

    async fn renew(&mut self) -> Result<Renewal> {
        let mut taken = self.lock.take(Some(&self.resource_version)).await;
        // The reply to an earlier renewal may have been lost, and then the Lease is still ours.
        if taken.as_ref().is_err_and(Error::is_conflict) {
            let Some(lease) = self.lock.find().await? else {
                return Ok(Renewal::Lost(LeaseLost::Deleted));
            };
            if lease.holder() != self.identity() {
                let rival = lease.spec.holder_identity;
                return Ok(Renewal::Lost(LeaseLost::TakenBy(rival)));
            }
            taken = self.lock.take(Some(lease.version())).await;
        }
        match taken {
            Ok(renewed) => {
                *self = renewed;
                Ok(Renewal::Done)
            }
            Err(error) if error.is_not_found() => Ok(Renewal::Lost(LeaseLost::Deleted)),
            Err(error) => Err(error),
        }
    }

    /// Releases the Lease by clearing its holder, which is what [`LeaseLock::acquire`] waits for.
    pub async fn vacate(self) -> Result<()> {
        self.lock.write("", Some(&self.resource_version)).await?;
        Ok(())
    }

    /// Releases the Lease by deleting it, which is what [`LeaseLock::try_acquire`] looks for.
    /// A Lease that a rival has taken is left alone.
    pub async fn delete(self) -> Result<()> {
        let lock = &self.lock;
        while let Some(lease) = lock.find().await?
            && lease.holder() == lock.identity
        {
            let mut options = DeleteOptions::default();
            options.resource_version = Some(lease.metadata.resource_version);
            match lock
                .client
                .delete(&lock.leases(), &lock.name, &options)
                .await
            {
                Err(error) if error.is_conflict() => {}
                result => return result,
            }
        }
        Ok(())
    }
}
