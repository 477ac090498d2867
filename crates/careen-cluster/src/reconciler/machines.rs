//! Makes and ends machines. Each is on record before it exists, and until it is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use careen_kube::Resource;
use careen_planner::some_of;
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use super::{PoolChange, Reconciler, checks, compare};
use crate::{
    Error, NodePool, Provisioning, Result, Role,
    error::Doing,
    nodes::{self, Node},
    providers::Made,
    record::{Machine, Phase, Record},
};

const AT_ONCE: usize = 32;
const TIME_TO_BE_READY: Duration = Duration::from_secs(10 * 60);

impl Reconciler<'_> {
    pub(super) fn pool(&self, name: &str) -> Option<&NodePool> {
        self.spec().node_pools.iter().find(|pool| pool.name == name)
    }

    pub(super) async fn machine(&self, name: &str) -> Option<Machine> {
        self.record
            .lock()
            .await
            .machines
            .iter()
            .find(|machine| machine.name == name)
            .cloned()
    }

    /// kubeadm has a member join at the version that the others run.
    pub(super) fn new_machine(&self, pool: &NodePool, record: &Record) -> Machine {
        let members = record
            .control_plane()
            .filter(|member| member.phase == Phase::Running)
            .map(|member| member.version);
        let running = members
            .max()
            .filter(|_| pool.role == Role::ControlPlane && self.spec().provider.is_real());
        Machine::new(pool, running.unwrap_or(self.version), &record.machines)
    }

    /// The control plane gets one member, and workers get all that they lack.
    pub(super) async fn grow(&self, changes: &[PoolChange]) -> Result<()> {
        let most = if changes
            .iter()
            .any(|change| change.role == Role::ControlPlane)
        {
            1
        } else {
            usize::MAX
        };
        let mut names: Vec<_> = changes
            .iter()
            .flat_map(|change| change.finish.clone())
            .take(most)
            .collect();
        let wanted = changes
            .iter()
            .flat_map(|change| std::iter::repeat_n(self.pool(&change.pool), change.add))
            .flatten();
        self.change(|record| {
            for pool in wanted.take(most - names.len()) {
                let machine = self.new_machine(pool, record);
                names.push(machine.name.clone());
                record.machines.push(machine);
            }
        })
        .await?;
        self.bring_up(&names).await
    }

    /// It needs no API, which is behind them.
    pub(super) async fn restore_balancers(&self) -> Result<()> {
        let balancers = || {
            compare(self.spec(), &self.site.machines(), None)
                .into_iter()
                .find(|it| it.role == Role::LoadBalancer)
        };
        for name in balancers().iter().flat_map(|change| &change.remove) {
            self.destroy(name).await?;
        }
        self.grow(balancers().as_slice()).await
    }

    /// Returns once their nodes take pods.
    pub(super) async fn bring_up(&self, names: &[String]) -> Result<()> {
        let names = BTreeSet::from_iter(names);
        for machine in self
            .site
            .machines()
            .iter()
            .filter(|machine| names.contains(&machine.name) && machine.place.is_none())
        {
            // A provider without places has none for any machine.
            let Some(place) = self.provider.place(&self.site, machine).await? else {
                break;
            };
            self.change(|record| {
                record
                    .machine_mut(&machine.name)
                    .map(|it| it.place = Some(place))
            })
            .await?;
        }
        let record = self.record.lock().await.clone();
        let machines: Vec<_> = record
            .machines
            .iter()
            .filter(|machine| names.contains(&machine.name))
            .collect();
        let versions = BTreeSet::from_iter(
            machines
                .iter()
                .filter(|it| it.role.is_node())
                .map(|it| format!(" ({})", it.version)),
        );
        self.say(format!(
            "adding {}{}",
            some_of(&names),
            String::from_iter(versions)
        ));
        if let (true, [member]) = (record.has_booted(), &machines[..])
            && member.role == Role::ControlPlane
        {
            self.require_healthy_etcd(&member.name).await?;
        }
        self.provider.refresh(&self.site).await?;
        let creations = futures::stream::iter(&machines).map(async |machine| {
            (
                &machine.name,
                self.provider
                    .create(&self.site, &self.client, machine)
                    .await,
            )
        });
        // One host's failure does not cut off the others.
        let (mut made, mut failure) = (BTreeMap::new(), None);
        for (name, result) in creations
            .buffer_unordered(AT_ONCE)
            .collect::<Vec<_>>()
            .await
        {
            match result {
                Ok(machine) => drop(made.insert(name, machine)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let nodes = machines
            .iter()
            .copied()
            .filter(|machine| machine.role.is_node() && made.contains_key(&machine.name));
        self.until_nodes(nodes, "Ready", |machine, node| {
            node.takes_pods() || !self.awaits_network(machine, &record)
        })
        .await?;
        self.change(|record| {
            for machine in &mut record.machines {
                if let Some(Made {
                    api,
                    certificates_expire,
                }) = made.remove(&machine.name)
                {
                    (machine.phase, machine.inheritance) = (Phase::Running, None);
                    (machine.api, machine.certificates_expire) = (api, certificates_expire);
                }
            }
        })
        .await?;
        failure.map_or(Ok(()), Err)
    }

    /// A node is Ready only with a pod network. The user may have yet to install that, or it may need workers to run on.
    fn awaits_network(&self, machine: &Machine, record: &Record) -> bool {
        let (spec, has_workers) = (
            self.spec(),
            record
                .machines
                .iter()
                .any(|it| it.role == Role::LinuxWorker),
        );
        let is_first = record.state == Provisioning::Creating && !has_workers;
        !spec.provider.is_real()
            || spec.network.is_built_in()
            || machine.replaces.is_some()
            || (spec.network.cni != "none" && !is_first)
    }

    pub(super) async fn until_nodes(
        &self,
        machines: impl Iterator<Item = &Machine>,
        state: &str,
        is_so: impl Fn(&Machine, &Node) -> bool,
    ) -> Result<()> {
        let (mut late, start): (Vec<_>, _) = (machines.collect(), Instant::now());
        // Load balancers come before there is an API server to watch.
        if late.is_empty() {
            return Ok(());
        }
        let nodes = self.informers.nodes::<Node>();
        loop {
            late.retain(|machine| {
                nodes
                    .get(None, &machine.name)
                    .is_none_or(|node| !is_so(machine, &node))
            });
            match late[..] {
                [] => return Ok(()),
                _ if start.elapsed() > TIME_TO_BE_READY => {
                    return Err(Error::Timeout(format!(
                        "{} to be {state}",
                        some_of(late.iter().map(|it| &it.name))
                    )));
                }
                _ => sleep(Duration::from_millis(50)).await,
            }
        }
    }

    /// Every member but the one that is coming or going, and those that are lost.
    pub(super) async fn require_healthy_etcd(&self, except: &str) -> Result<()> {
        let lost: Vec<_> = self
            .site
            .machines()
            .into_iter()
            .filter(|machine| machine.is_lost)
            .map(|it| it.name)
            .collect();
        checks::etcd(self.provider, &self.site, |member| {
            member == except || lost.iter().any(|it| it == member)
        })
        .await
    }

    /// Only for a machine whose node has drained, or is gone.
    pub(super) async fn destroy(&self, name: &str) -> Result<()> {
        let Some(machine) = self.machine(name).await else {
            return Ok(());
        };
        if machine.role == Role::ControlPlane && machine.phase == Phase::Running {
            if !self
                .record
                .lock()
                .await
                .control_plane()
                .any(|it| it.name != name && it.phase == Phase::Running && !it.is_lost)
            {
                return Err("it has the only copy of the cluster's data")
                    .doing(format_args!("remove {name}"));
            }
            self.require_healthy_etcd(name).await?;
        }
        self.change(|record| {
            record
                .machine_mut(name)
                .map(|it| it.phase = Phase::Removing)
        })
        .await?;
        self.provider.destroy(&self.site, &machine).await?;
        // After the machine, whose kubelet would register it again.
        if machine.role.is_node()
            && self
                .record
                .lock()
                .await
                .control_plane()
                .any(|it| it.name != name && it.phase == Phase::Running)
        {
            nodes::delete(&self.client, &Resource::NODES, name).await?;
        }
        self.change(|record| {
            record.machines.retain(|machine| machine.name != name);
            record
                .machines
                .iter_mut()
                .for_each(|machine| drop(machine.replaces.take_if(|old| old == name)));
        })
        .await?;
        self.say(format!("removed {name}"));
        Ok(())
    }
}
