//! Leader election, as a compare-and-swap on a Lease. No clock is compared with another machine's.

use std::time::Duration;

use careen_kube::{Client, Informers, Resource, Selectors};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{Error, Result};

const NAME: &str = "careen-operator";
/// A rival takes over once the Lease has not changed for this long.
const DURATION: Duration = Duration::from_secs(15);
/// A leader stops this long after it sent its last renewal that got through, which is well before that.
const DEADLINE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(200);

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
    holder_identity: String,
}

pub(crate) struct Leadership {
    client: Client,
    leases: Resource,
    identity: String,
    version: String,
    renewed: Instant,
}

impl Leadership {
    /// Waits on a watch until this process leads. `on_standby` is called once it has seen the Lease.
    pub(crate) async fn win(
        client: Client,
        namespace: &str,
        on_standby: impl FnOnce(),
    ) -> Result<Self> {
        let client = client.past_the_rate_limit();
        let (informers, leases) = (
            Informers::new(client.clone()),
            Resource::LEASES.in_namespace(namespace),
        );
        let watch = informers.informer::<Lease>(leases.clone(), Selectors::named(NAME));
        watch.synced().await?;
        on_standby();
        let mut this = Self {
            client,
            leases,
            identity: careen_roll::identity(),
            version: String::new(),
            renewed: Instant::now(),
        };
        let (mut unchanged_since, mut has_existed) = (Instant::now(), false);
        loop {
            let lease = watch.get(Some(namespace), NAME).unwrap_or_default();
            if lease.metadata.resource_version != this.version {
                (this.version, unchanged_since) =
                    (lease.metadata.resource_version.clone(), Instant::now());
            }
            has_existed |= !this.version.is_empty();
            // A Lease that someone has deleted still has a leader, until that notices.
            let is_free =
                lease.spec.holder_identity.is_empty() && (!this.version.is_empty() || !has_existed);
            if is_free
                || lease.spec.holder_identity == this.identity
                || unchanged_since.elapsed() > DURATION
            {
                match this.write(true).await {
                    Ok(()) => return Ok(this),
                    Err(error)
                        if error.is_conflict()
                            || error.is_transient()
                            || (error.is_not_found() && !this.version.is_empty()) =>
                    {
                        sleep(RENEWAL / 3).await
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            sleep(TICK).await;
        }
    }

    async fn write(&mut self, holds: bool) -> careen_kube::Result<()> {
        let (sent, holder) = (Instant::now(), if holds { &*self.identity } else { "" });
        let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": format!("{:.6}", self.client.now()) });
        let lease =
            json!({ "metadata": { "name": NAME, "resourceVersion": self.version }, "spec": spec });
        let written: Lease = match self.version.is_empty() {
            true => self.client.create(&self.leases, &lease).await?,
            false => self.client.patch(&self.leases, NAME, &lease).await?,
        };
        (self.version, self.renewed) = (written.metadata.resource_version, sent);
        Ok(())
    }

    /// Returns only when the leadership is lost.
    pub(crate) async fn keep(&mut self) -> Error {
        loop {
            sleep_until(self.renewed + RENEWAL).await;
            let deadline = self.renewed + DEADLINE;
            // After a freeze, not even a renewal is sent.
            let renewal = if Instant::now() < deadline {
                timeout_at(deadline, self.renew()).await.ok()
            } else {
                None
            };
            match renewal {
                Some(Ok(())) => {}
                Some(Err(why)) => return Error::Deposed(why),
                None => {
                    return Error::Deposed(format!(
                        "it has not renewed that for {}s",
                        DEADLINE.as_secs()
                    ));
                }
            }
        }
    }

    async fn renew(&mut self) -> Result<(), String> {
        loop {
            match self.write(true).await {
                Ok(()) => return Ok(()),
                Err(error) if error.is_not_found() => return Err("it was deleted".into()),
                // The reply to an earlier renewal may have been lost.
                Err(error) if error.is_conflict() => {
                    match self.client.get::<Lease>(&self.leases, NAME).await {
                        Ok(lease) if lease.spec.holder_identity == self.identity => {
                            self.version = lease.metadata.resource_version
                        }
                        Ok(lease) => return Err(format!("{} has it", lease.spec.holder_identity)),
                        Err(_) => {}
                    }
                }
                Err(error) => tracing::warn!("cannot renew the leader's Lease: {error}"),
            }
            sleep(TICK).await;
        }
    }

    /// Spares the next leader the wait. It is only a courtesy, so it may fail.
    pub(crate) async fn resign(mut self) {
        let _ = timeout(RENEWAL, self.write(false)).await;
    }
}
