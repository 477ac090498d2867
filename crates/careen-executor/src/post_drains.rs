//! Reads, sends and drops pending PostDrain calls, outside a drain or a roll.

use careen_kube::{Resource, Selectors, patiently};
use careen_model::{
    ClusterState, Lease, PendingPostDrain, PendingPostDrains, PodPolicy, Stored, WatchedKind,
};
use serde::de::IgnoredAny;

use crate::{
    Result, Session,
    executor::{Executor, clean_up_only},
    perform::Performer,
    rights::{self, Access, Right},
    view::View,
};

impl Session {
    pub(crate) fn rights_to_leases(&self) -> Vec<Right> {
        rights::to(
            &["list", "watch", "create", "patch", "delete"],
            &[self.leases()],
        )
    }

    pub(crate) fn leases(&self) -> Resource {
        Resource::LEASES.in_namespace(&self.state_namespace)
    }

    async fn plugins_lease(&self) -> Result<Option<Lease>> {
        // A roll's rights include `list`, and not `get`.
        let lease = self
            .list::<Lease>(&self.leases(), &Selectors::named(Lease::PLUGINS))
            .await?
            .pop();
        let mut cluster = ClusterState::default();
        lease.iter().for_each(|lease| cluster.insert(lease.clone()));
        cluster.check_pending_post_drains()?;
        Ok(lease)
    }

    pub(crate) async fn pending_post_drains(&self) -> Result<Vec<PendingPostDrain>> {
        let lease = self.plugins_lease().await?;
        Ok(lease.as_ref().map(pending_in).unwrap_or_default())
    }

    pub async fn pending_post_drains_for(
        &self,
        nodes: &[&String],
    ) -> Result<Vec<PendingPostDrain>> {
        let mut pending = self.pending_post_drains().await?;
        pending.retain(|call| nodes.contains(&&call.node));
        Ok(pending)
    }

    /// Sends every PostDrain that is due to this session's plugins.
    pub async fn send_due_post_drains(&self) -> Result<()> {
        Access::open(&self.client)
            .await?
            .require(&self.rights_to_leases(), None)
            .await?;
        let mut view = View::new(&self.client);
        view.watch(WatchedKind::Node, Selectors::default());
        view.watch_leases(&self.state_namespace);
        view.sync(self).await?;
        let policy = PodPolicy {
            plugins: self.plugins.ids(),
            ..PodPolicy::default()
        };
        let executor = Executor {
            view,
            performer: Performer::new(self, None, &policy),
            policy,
            publishes_events: false,
        };
        executor.run(clean_up_only(), &()).await?;
        Ok(())
    }

    /// Drops the pending calls of a plugin that is gone for good, and returns them.
    pub async fn forget_post_drains(&self, plugin: &str) -> Result<Vec<PendingPostDrain>> {
        loop {
            let Some(lease) = self.plugins_lease().await? else {
                return Ok(Vec::new());
            };
            let (dropped, kept): (Vec<_>, Vec<_>) = pending_in(&lease)
                .into_iter()
                .partition(|call| call.plugin == plugin);
            if dropped.is_empty() {
                return Ok(dropped);
            }
            match self.write_pending(lease, kept).await {
                Ok(()) => return Ok(dropped),
                // Another run has changed the Lease meanwhile, so it is read again.
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Deletes the plugins' Lease if nothing is left in it.
    async fn write_pending(
        &self,
        mut lease: Lease,
        pending: Vec<PendingPostDrain>,
    ) -> careen_kube::Result<()> {
        let leases = self.leases();
        if pending.is_empty() && lease.holder.is_none() {
            let mut options = careen_kube::DeleteOptions::default();
            options.resource_version = Some(lease.version.clone());
            return patiently(|| self.client.delete(&leases, Lease::PLUGINS, &options)).await;
        }
        lease.pending_post_drains = Stored::Valid(PendingPostDrains { entries: pending });
        let patch = lease.manifest();
        let IgnoredAny = patiently(|| self.client.patch(&leases, Lease::PLUGINS, &patch)).await?;
        Ok(())
    }
}

fn pending_in(lease: &Lease) -> Vec<PendingPostDrain> {
    match lease.pending_post_drains.get() {
        Some(record) => record.entries.clone(),
        None => Vec::new(),
    }
}
