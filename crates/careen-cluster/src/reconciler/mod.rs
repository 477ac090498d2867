//! The one reconciler. It looks, takes the next step, and looks again, so it can be cut off anywhere.

pub(crate) mod autoscaler;
mod changes;
pub(crate) mod checks;
mod contents;
mod machines;
pub(crate) mod protection;
mod renewal;
mod retirement;
mod rolls;
mod snapshot;

use std::time::Duration;

use careen_kube::{Client, Informers, patiently};
use futures::FutureExt;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::changes::{Step, next_step};
pub(crate) use self::{changes::compare, contents::Installed};
pub use self::{
    changes::{Changes, PoolChange},
    contents::ContentChanges,
};
use crate::{
    Clusters, Error, Result, Spec,
    custody::Custody,
    nodes::{self, Nodes},
    providers::{Provider, Site},
    record::Record,
    spec::Version,
};

pub(crate) struct Reconciler<'a> {
    clusters: &'a Clusters,
    custody: &'a Custody<'a>,
    provider: &'a dyn Provider,
    site: Site,
    record: &'a Mutex<Record>,
    client: Client,
    informers: Informers,
    /// What new machines get.
    version: Version,
    stop: CancellationToken,
}

impl<'a> Reconciler<'a> {
    pub(crate) async fn converge(
        clusters: &'a Clusters,
        custody: &'a Custody<'a>,
        provider: &'a dyn Provider,
        record: &'a Mutex<Record>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let this = stop
            .run_until_cancelled(Self::open(clusters, custody, provider, record, stop))
            .await;
        let this = this.ok_or(Error::Interrupted)??;
        let result = this.take_steps().await;
        if !record.lock().await.has_booted() {
            return result;
        }
        let limit = if result.is_ok() {
            Duration::MAX
        } else {
            autoscaler::AFTER_FAILURE
        };
        let restored =
            autoscaler::restore_within(limit, &this.client, &|text| this.say(text)).await;
        if let (Err(_), Err(error)) = (&result, &restored) {
            tracing::warn!("an autoscaler may stay paused until the next apply: {error}");
        }
        result.and(restored)
    }

    async fn open(
        clusters: &'a Clusters,
        custody: &'a Custody<'a>,
        provider: &'a dyn Provider,
        record: &'a Mutex<Record>,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let mut stored = record.lock().await;
        let (site, wanted) = (clusters.site(&stored), stored.cluster.spec.version);
        // A cluster keeps its patch release unless the spec names another.
        let running = stored
            .control_plane()
            .map(|machine| machine.version)
            .filter(|version| wanted.is_met_by(*version))
            .max();
        let version = provider
            .obtain(site.spec(), running.unwrap_or(wanted), &clusters.observer)
            .await?;
        let kubeconfig = provider.open(&site).await?;
        let client = nodes::connect(&kubeconfig, None, None).await?;
        stored.kubeconfig = Some(kubeconfig);
        custody.put(&stored).await?;
        Ok(Self {
            clusters,
            custody,
            provider,
            site,
            record,
            informers: Informers::new(client.clone()),
            client,
            version,
            stop: stop.clone(),
        })
    }

    async fn take_steps(&self) -> Result<()> {
        loop {
            if self.record.lock().await.is_cut_off() {
                self.interruptibly(self.restore_balancers()).await?;
            }
            let nodes = self.interruptibly(self.look()).await?;
            let mut machines = self.record.lock().await.machines.clone();
            if let Some(nodes) = &nodes {
                let session = self.clusters.session(self.client.clone(), &self.stop);
                machines = self
                    .interruptibly(protection::look_up(&session, machines))
                    .await?;
                // A claim may have been bound since the change was checked.
                protection::check(
                    self.spec(),
                    &compare(self.spec(), &machines, Some(nodes)),
                    &machines,
                    nodes,
                )?;
            }
            // Before the first machine of a new kind joins, even one that only adds to its pool.
            let is_risky = |pool: &PoolChange| !pool.replace.is_empty() || !pool.renew.is_empty();
            if nodes.is_some() && compare(self.spec(), &machines, None).iter().any(is_risky) {
                self.interruptibly(self.take_snapshot()).await?;
            }
            let step = next_step(self.spec(), &machines, nodes.as_ref());
            match (step, nodes) {
                (Some(Step::Destroy(names)), _) => {
                    for name in names {
                        self.interruptibly(self.destroy(&name)).await?;
                    }
                }
                (Some(Step::Grow(pools)), _) => self.interruptibly(self.grow(&pools)).await?,
                (Some(Step::Retire(pool)), Some(nodes)) => {
                    self.retire(&pool, &nodes).boxed_local().await?
                }
                (Some(Step::Renew(pool)), Some(nodes)) => {
                    self.renew(&pool, &nodes).boxed_local().await?
                }
                (_, nodes) => {
                    self.end_earlier_rolls(None, &nodes.unwrap_or_default())
                        .await?;
                    self.interruptibly(self.provider.furnish(&self.site))
                        .await?;
                    let unreached = self
                        .interruptibly(self.provider.refresh(&self.site))
                        .await?;
                    self.change(|record| record.snapshot = None).await?;
                    self.interruptibly(self.install_contents().boxed_local())
                        .await?;
                    // The change is not complete until every host has heard of it.
                    if let Some(error) = unreached.into_iter().next() {
                        return Err(error);
                    }
                    return self
                        .interruptibly(self.provider.check_nodes(&self.site, &self.client))
                        .await;
                }
            }
        }
    }

    /// `None` until there is a control plane to ask.
    async fn look(&self) -> Result<Option<Nodes>> {
        let has_booted = self.record.lock().await.has_booted();
        Ok(if has_booted {
            Some(patiently(|| nodes::list(&self.client)).await?)
        } else {
            None
        })
    }

    fn spec(&self) -> &Spec {
        self.site.spec()
    }

    /// It is stored before this returns.
    async fn change<T>(&self, edit: impl FnOnce(&mut Record) -> T) -> Result<T> {
        let mut record = self.record.lock().await;
        let result = edit(&mut record);
        self.site.follow(&record);
        self.custody.put(&record).await.map(|()| result)
    }

    /// For work that leaves nothing to put back.
    async fn interruptibly<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop
            .run_until_cancelled(work)
            .await
            .ok_or(Error::Interrupted)?
    }

    fn say(&self, text: String) {
        self.clusters.say(&self.site.cluster.key(), &text);
    }
}
