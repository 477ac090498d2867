//! Makes and ends machines. Each is on record before it exists, and until it is gone.

use std::{collections::BTreeSet, time::Duration};

use careen_kube::{DeleteOptions, Resource, patiently};
use careen_plan::some_of;
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};

use super::{PoolChange, Reconciler, checks};
use crate::{
    Error, NodePool, Result, Role,
    nodes::Node,
    record::{Machine, Phase},
};

const AT_ONCE: usize = 32;
const TIME_TO_BE_READY: Duration = Duration::from_secs(10 * 60);

impl Reconciler<'_> {
    pub(super) fn pool(&self, name: &str) -> Option<&NodePool> {
        self.spec().node_pools.iter().find(|pool| pool.name == name)
    }

    pub(super) async fn machine(&self, name: &str) -> Option<Machine> {
        self.record.lock().await.machines.iter().find(|machine| machine.name == name).cloned()
    }

    /// The control plane gets one member, and workers get all that they lack.
    pub(super) async fn grow(&self, changes: &[PoolChange]) -> Result<()> {
        let most = if changes.iter().any(|change| change.role == Role::ControlPlane) { 1 } else { usize::MAX };
        let mut names: Vec<_> = changes.iter().flat_map(|change| change.finish.clone()).take(most).collect();
        let wanted =
            changes.iter().flat_map(|change| std::iter::repeat_n(self.pool(&change.pool), change.add)).flatten();
        self.change(|record| {
            for pool in wanted.take(most - names.len()) {
                let machine = Machine::new(pool, self.version, &record.machines);
                names.push(machine.name.clone());
                record.machines.push(machine);
            }
        })
        .await?;
        self.bring_up(&names).await
    }

    /// Returns once their nodes take pods.
    pub(super) async fn bring_up(&self, names: &[String]) -> Result<()> {
        let (names, record) = (BTreeSet::from_iter(names), self.record.lock().await.clone());
        let machines: Vec<_> = record.machines.iter().filter(|machine| names.contains(&machine.name)).collect();
        self.say(format!(
            "adding {} ({})",
            some_of(&names),
            some_of(BTreeSet::from_iter(machines.iter().map(|it| it.version)))
        ));
        if let (true, [member]) = (record.has_booted(), &machines[..])
            && member.role == Role::ControlPlane
        {
            self.require_healthy_etcd(&member.name).await?;
        }
        let creations = futures::stream::iter(&machines).map(async |machine| {
            Ok::<_, Error>((machine.name.clone(), self.provider.create(&self.site, &self.client, machine).await?))
        });
        let mut apis: std::collections::BTreeMap<_, _> = creations.buffer_unordered(AT_ONCE).try_collect().await?;
        self.until_ready(&names).await?;
        self.change(|record| {
            for machine in &mut record.machines {
                if let Some(api) = apis.remove(&machine.name) {
                    (machine.phase, machine.api, machine.inheritance) = (Phase::Running, api, None);
                }
            }
        })
        .await
    }

    async fn until_ready(&self, names: &BTreeSet<&String>) -> Result<()> {
        let (nodes, start) = (self.informers.nodes::<Node>(), Instant::now());
        loop {
            let late: Vec<_> =
                names.iter().filter(|name| nodes.get(None, name).is_none_or(|node| !node.takes_pods())).collect();
            match late[..] {
                [] => return Ok(()),
                _ if start.elapsed() > TIME_TO_BE_READY => {
                    return Err(Error::Timeout(format!("{} to be Ready", some_of(late))));
                }
                _ => sleep(Duration::from_millis(50)).await,
            }
        }
    }

    /// Every member but the one that is coming or going.
    pub(super) async fn require_healthy_etcd(&self, except: &str) -> Result<()> {
        checks::etcd(self.provider, &self.site, |member| member == except).await
    }

    /// Only for a machine whose node has drained, or is gone.
    pub(super) async fn destroy(&self, name: &str) -> Result<()> {
        let Some(machine) = self.machine(name).await else { return Ok(()) };
        if machine.role == Role::ControlPlane && machine.phase == Phase::Running {
            self.require_healthy_etcd(name).await?;
        }
        self.change(|record| {
            record.machines.iter_mut().filter(|it| it.name == name).for_each(|it| it.phase = Phase::Removing)
        })
        .await?;
        self.provider.destroy(&self.site, &machine).await?;
        // After the machine, whose kubelet would register it again.
        let (nodes, options) = (Resource::NODES, DeleteOptions::default());
        match patiently(|| self.client.delete(&nodes, name, &options)).await {
            Err(error) if error.is_not_found() => {}
            deleted => deleted?,
        }
        self.change(|record| {
            record.machines.retain(|machine| machine.name != name);
            record.machines.iter_mut().for_each(|machine| drop(machine.replaces.take_if(|old| old == name)));
        })
        .await?;
        self.say(format!("removed {name}"));
        Ok(())
    }
}
