//! A claim as a Lease. Whether one has lapsed is told by watching it, so no clock is compared with another machine's.

use std::time::Duration;

use careen_kube::{Client, DeleteOptions, Resource, Result, patiently};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

/// A rival takes over once it has seen no renewal for this long.
const DURATION: Duration = Duration::from_secs(20);
/// A holder that stops this long after its last renewal has stopped before that.
pub(super) const DEADLINE: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Lease {
    pub(super) client: Client,
    pub(super) namespace: String,
    pub(super) name: String,
}

/// The Lease is renewed until this is dropped, and then deleted.
pub(super) struct Tenure {
    pub(super) holder: String,
    pub(super) lost: CancellationToken,
    _release: DropGuard,
}

fn holder_of(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

impl Lease {
    fn resource(&self) -> Resource {
        Resource::LEASES.in_namespace(&self.namespace)
    }

    async fn find(&self) -> Result<Option<Value>> {
        self.client.find(&self.resource(), &self.name).await
    }

    /// Only for showing: this does go by the server's clock.
    pub(super) async fn looks_held(&self) -> Result<bool> {
        Ok(patiently(|| self.find()).await?.is_some_and(|lease| {
            let renewed = lease["spec"]["renewTime"]
                .as_str()
                .and_then(|time| time.parse::<Timestamp>().ok());
            renewed.is_some_and(|time| time > self.client.now() - DURATION)
                && !careen_roll::is_dead(holder_of(&lease))
        }))
    }

    /// `None` if its holder is alive. The tenure is lost after `patience` with no renewal.
    pub(super) async fn take(
        self,
        patience: Duration,
        tasks: &TaskTracker,
    ) -> Result<Option<Tenure>> {
        let holder = careen_roll::identity();
        let Some(renewed) = patiently(|| self.contend(&holder)).await? else {
            return Ok(None);
        };
        let (lost, release) = (CancellationToken::new(), CancellationToken::new());
        let tenure = Tenure {
            holder: holder.clone(),
            lost: lost.clone(),
            _release: release.clone().drop_guard(),
        };
        tasks.spawn(async move {
            if release
                .run_until_cancelled(self.keep(&holder, renewed, patience))
                .await
                .is_some()
            {
                lost.cancel();
                // Until the work has stopped, nobody is invited to take over.
                release.cancelled().await;
            }
            // It only spares the next holder a wait, so it may fail.
            let _ = timeout(2 * RENEWAL, async {
                while self
                    .release(&holder)
                    .await
                    .is_err_and(|it| it.is_conflict())
                {}
            })
            .await;
        });
        Ok(Some(tenure))
    }

    /// An error starts the watch anew, so the time for which the server was away counts against nobody.
    async fn contend(&self, holder: &str) -> Result<Option<Instant>> {
        let (mut last, mut unchanged_since, mut is_alive) = (None, Instant::now(), false);
        loop {
            let (asked, found) = (Instant::now(), self.find().await?);
            if found != last {
                (is_alive, unchanged_since) = (last.is_some(), Instant::now());
            } else if is_alive {
                return Ok(None);
            }
            let is_free = |lease: &Value| {
                holder_of(lease) == holder
                    || careen_roll::is_dead(holder_of(lease))
                    || asked > unchanged_since + DURATION
            };
            if found.as_ref().is_none_or(is_free) {
                match self.write(holder, found.as_ref()).await {
                    Ok(()) => return Ok(Some(asked)),
                    Err(error) if error.is_not_found() && found.is_none() => {
                        self.make_namespace().await?
                    }
                    Err(error) if error.is_conflict() || error.is_not_found() => {}
                    Err(error) => return Err(error),
                }
            }
            last = found;
            sleep(POLL).await;
        }
    }

    async fn make_namespace(&self) -> Result<()> {
        match self
            .client
            .create::<IgnoredAny>(
                &Resource::NAMESPACES,
                &json!({ "metadata": { "name": self.namespace } }),
            )
            .await
        {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn write(&self, holder: &str, over: Option<&Value>) -> Result<()> {
        let metadata = json!({ "name": self.name, "resourceVersion": over.map(|it| &it["metadata"]["resourceVersion"]) });
        let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": format!("{:.6}", self.client.now()) });
        let lease = json!({ "metadata": metadata, "spec": spec });
        let IgnoredAny = match over {
            None => self.client.create(&self.resource(), &lease).await?,
            Some(_) => {
                self.client
                    .patch(&self.resource(), &self.name, &lease)
                    .await?
            }
        };
        Ok(())
    }

    /// Returns only when the Lease is lost.
    async fn keep(&self, holder: &str, mut renewed: Instant, patience: Duration) {
        loop {
            sleep(RENEWAL).await;
            let (sent, deadline) = (Instant::now(), renewed + patience);
            let renewal = async {
                match self
                    .find()
                    .await?
                    .filter(|lease| holder_of(lease) == holder)
                {
                    Some(lease) => self.write(holder, Some(&lease)).await.map(|()| true),
                    None => Ok(false),
                }
            };
            // A request that hangs on a dead connection must not keep the next one from being sent.
            match timeout_at(deadline.min(sent + DURATION / 4), renewal).await {
                Ok(Ok(true)) => renewed = sent,
                Ok(Ok(false)) => return,
                _ if Instant::now() >= deadline => return,
                _ => {}
            }
        }
    }

    async fn release(&self, holder: &str) -> Result<()> {
        let Some(lease) = self
            .find()
            .await?
            .filter(|lease| holder_of(lease) == holder)
        else {
            return Ok(());
        };
        let mut options = DeleteOptions::default();
        options.resource_version = lease["metadata"]["resourceVersion"]
            .as_str()
            .map(String::from);
        self.client
            .delete(&self.resource(), &self.name, &options)
            .await
    }
}
