//! The loop that takes one step after another, until the cluster matches its spec.

use std::time::Duration;

use careen_kube::{Informers, patiently};
use futures::FutureExt;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    autoscaler,
    changes::{PoolChange, Step, compare, next_step},
    protection,
    state::Reconciler,
};
use crate::{
    api,
    clusters::Clusters,
    error::{Error, Result},
    machine::Machine,
    nodes::{self, Nodes},
    ownership::Ownership,
    providers::Provider,
    record::Record,
};

impl<'a> Reconciler<'a> {
    pub(crate) async fn converge(
        clusters: &'a Clusters,
        ownership: &'a Ownership<'a>,
        provider: &'a dyn Provider,
        record: &'a Mutex<Record>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let this = stop
            .run_until_cancelled(Self::open(clusters, ownership, provider, record, stop))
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
        ownership: &'a Ownership<'a>,
        provider: &'a dyn Provider,
        record: &'a Mutex<Record>,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let mut stored = record.lock().await;
        let context = clusters.context(&stored);
        let wanted = stored.cluster.spec.version;
        // A cluster keeps its patch release unless the spec names another.
        let running = stored
            .control_plane()
            .map(|machine| machine.version)
            .filter(|version| wanted.is_met_by(*version))
            .max();
        let version = provider
            .fetch_binaries(
                context.spec(),
                running.unwrap_or(wanted),
                &clusters.observer,
            )
            .await?;
        let kubeconfig = provider.open(&context).await?;
        let client = api::connect(&kubeconfig, None, None).await?;
        stored.kubeconfig = Some(kubeconfig);
        ownership.put(&stored).await?;
        Ok(Self {
            clusters,
            ownership,
            provider,
            context,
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
            let nodes = self.interruptibly(self.list_nodes()).await?;
            let mut machines = self.record.lock().await.machines.clone();
            if let Some(nodes) = &nodes {
                machines = self.check_protection(machines, nodes).await?;
                // The snapshot is taken before any new kind of machine joins, even one that only
                // adds to its pool.
                let is_risky =
                    |pool: &PoolChange| !pool.replace.is_empty() || !pool.renew.is_empty();
                if compare(self.spec(), &machines, None).iter().any(is_risky) {
                    self.interruptibly(self.take_snapshot()).await?;
                }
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
                (_, nodes) => return self.finish(&nodes.unwrap_or_default()).await,
            }
        }
    }

    /// Checks again for local volumes and holds, which may have come since the change was accepted.
    /// Returns the machines with their local claims.
    async fn check_protection(
        &self,
        machines: Vec<Machine>,
        nodes: &Nodes,
    ) -> Result<Vec<Machine>> {
        let session = self.clusters.session(self.client.clone(), &self.stop);
        let machines = self
            .interruptibly(protection::look_up(&session, machines))
            .await?;
        let changes = compare(self.spec(), &machines, Some(nodes));
        protection::check(self.spec(), &changes, &machines, nodes)?;
        Ok(machines)
    }

    /// Does what is left once the machines match the spec.
    async fn finish(&self, nodes: &Nodes) -> Result<()> {
        let provider = self.provider;
        self.end_earlier_rolls(None, nodes).await?;
        self.interruptibly(provider.install_addons(&self.context))
            .await?;
        let unreached = self.interruptibly(provider.refresh(&self.context)).await?;
        self.change(|record| record.snapshot = None).await?;
        self.interruptibly(self.install_contents().boxed_local())
            .await?;
        // The change is not complete until every host has heard of it.
        if let Some(error) = unreached.into_iter().next() {
            return Err(error);
        }
        self.interruptibly(provider.check_nodes(&self.context, &self.client))
            .await
    }

    /// Returns `None` until there is a control plane to ask.
    async fn list_nodes(&self) -> Result<Option<Nodes>> {
        if !self.record.lock().await.has_booted() {
            return Ok(None);
        }
        Ok(Some(patiently(|| nodes::list(&self.client)).await?))
    }
}
