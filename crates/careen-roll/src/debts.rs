//! The PostDrain calls that are owed, outside a drain or a roll.

use careen_kube::{Resource, Selectors, patiently};
use careen_plan::{Debt, Debts, Fleet, Job, Lease, PodPolicy, Stored, WatchedKind};
use serde::de::IgnoredAny;

use crate::{
    Result, Session,
    executor::Executor,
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
        let mut fleet = Fleet::default();
        lease.iter().for_each(|lease| fleet.insert(lease.clone()));
        fleet.check_debts()?;
        Ok(lease)
    }

    pub(crate) async fn debts(&self) -> Result<Vec<Debt>> {
        Ok(self
            .plugins_lease()
            .await?
            .and_then(|lease| Some(lease.debts.get()?.owed.clone()))
            .unwrap_or_default())
    }

    pub async fn debts_for(&self, nodes: &[&String]) -> Result<Vec<Debt>> {
        Ok(self
            .debts()
            .await?
            .into_iter()
            .filter(|debt| nodes.contains(&&debt.node))
            .collect())
    }

    /// Sends every PostDrain that is due to this session's plugins.
    pub async fn pay_debts(&self) -> Result<()> {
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
        // Every run does this, even one with no nodes.
        executor
            .run(
                Job::Drain {
                    nodes: Vec::new(),
                    timeout: None,
                },
                &(),
            )
            .await
            .map(drop)
    }

    /// Drops what is owed to a plugin that is gone for good, and returns it.
    pub async fn forget_debts(&self, plugin: &str) -> Result<Vec<Debt>> {
        let leases = self.leases();
        loop {
            let Some(mut lease) = self.plugins_lease().await? else {
                return Ok(Vec::new());
            };
            let debts = lease
                .debts
                .get()
                .into_iter()
                .flat_map(|debts| debts.owed.clone());
            let (dropped, owed): (Vec<_>, Vec<_>) = debts.partition(|debt| debt.plugin == plugin);
            let mut options = careen_kube::DeleteOptions::default();
            options.resource_version = Some(lease.version.clone());
            let is_spent = owed.is_empty() && lease.holder.is_none();
            lease.debts = Stored::Valid(Debts { owed });
            let patch = lease.manifest();
            let written = match is_spent {
                _ if dropped.is_empty() => Ok(()),
                true => patiently(|| self.client.delete(&leases, Lease::PLUGINS, &options)).await,
                false => patiently(|| self.client.patch(&leases, Lease::PLUGINS, &patch))
                    .await
                    .map(|IgnoredAny| ()),
            };
            match written {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                result => return Ok(result.map(|()| dropped)?),
            }
        }
    }
}
