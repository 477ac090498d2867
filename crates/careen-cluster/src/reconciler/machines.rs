//! Makes and ends machines. Each is on record before it exists, and until it is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use careen_kube::Resource;
use careen_planner::some_of;
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use super::{
    changes::{PoolChange, compare},
    checks,
    state::Reconciler,
};
use crate::{
    api,
    error::{Doing, Error, Result},
    machine::{Machine, Phase},
    nodes::Node,
    providers::Provisioned,
    record::{Provisioning, Record},
    spec::{NodePool, Role},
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

    pub(super) fn new_machine(&self, pool: &NodePool, record: &Record) -> Machine {
        let mut version = self.version;
        // kubeadm can only join a member at the version that the others run.
        if pool.role == Role::ControlPlane && self.spec().provider.is_real() {
            let running = record
                .control_plane()
                .filter(|member| member.phase == Phase::Running);
            version = running
                .map(|member| member.version)
                .max()
                .unwrap_or(version);
        }
        Machine::new(pool, version, &record.machines)
    }

    /// Adds one member to the control plane, or all the machines that other pools lack.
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

    /// Replaces lost load balancers without a request to the API, which is behind them.
    pub(super) async fn restore_balancers(&self) -> Result<()> {
        let balancers = || {
            compare(self.spec(), &self.context.machines(), None)
                .into_iter()
                .find(|it| it.role == Role::LoadBalancer)
        };
        for name in balancers().iter().flat_map(|change| &change.remove) {
            self.destroy(name).await?;
        }
        self.grow(balancers().as_slice()).await
    }

    /// Creates these machines, and returns once their nodes take pods.
    pub(super) async fn bring_up(&self, names: &[String]) -> Result<()> {
        let names = BTreeSet::from_iter(names);
        self.choose_hosts(&names).await?;
        let record = self.record.lock().await.clone();
        let machines: Vec<_> = record
            .machines
            .iter()
            .filter(|machine| names.contains(&machine.name))
            .collect();
        let versions: BTreeSet<_> = machines
            .iter()
            .filter(|it| it.role.is_node())
            .map(|it| format!(" ({})", it.version))
            .collect();
        let versions = String::from_iter(versions);
        self.say(format!("adding {}{versions}", some_of(&names)));
        if let [member] = &machines[..]
            && member.role == Role::ControlPlane
            && record.has_booted()
        {
            self.require_healthy_etcd(&member.name).await?;
        }
        self.provider.refresh(&self.context).await?;

        let (mut created, failure) = self.create_all(&machines).await;
        let new_nodes = machines
            .iter()
            .copied()
            .filter(|machine| machine.role.is_node() && created.contains_key(&machine.name));
        self.until_nodes(new_nodes, "Ready", |machine, node| {
            node.takes_pods() || !self.can_become_ready(machine, &record)
        })
        .await?;
        self.change(|record| {
            for machine in &mut record.machines {
                if let Some(provisioned) = created.remove(&machine.name) {
                    machine.phase = Phase::Running;
                    machine.inheritance = None;
                    machine.api = provisioned.api;
                    machine.certificates_expire = provisioned.certificates_expire;
                }
            }
        })
        .await?;
        match failure {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    async fn choose_hosts(&self, names: &BTreeSet<&String>) -> Result<()> {
        for machine in self.context.machines() {
            if !names.contains(&machine.name) || machine.place.is_some() {
                continue;
            }
            // A provider that has no host for one machine has none for any.
            let Some(placement) = self.provider.place(&self.context, &machine).await? else {
                break;
            };
            self.change(|record| {
                if let Some(machine) = record.machine_mut(&machine.name) {
                    machine.place = Some(placement);
                }
            })
            .await?;
        }
        Ok(())
    }

    /// Returns the machines that were created, by name, and the first failure. One host's failure
    /// does not stop the others.
    async fn create_all(
        &self,
        machines: &[&Machine],
    ) -> (BTreeMap<String, Provisioned>, Option<Error>) {
        let creations = futures::stream::iter(machines).map(async |machine| {
            let result = self
                .provider
                .create(&self.context, &self.client, machine)
                .await;
            (machine.name.clone(), result)
        });
        let results: Vec<_> = creations.buffer_unordered(AT_ONCE).collect().await;
        let mut created = BTreeMap::new();
        let mut failure = None;
        for (name, result) in results {
            match result {
                Ok(provisioned) => {
                    created.insert(name, provisioned);
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        (created, failure)
    }

    /// A node is Ready only with a pod network. The user may have yet to install that, or it may
    /// need workers to run on.
    fn can_become_ready(&self, machine: &Machine, record: &Record) -> bool {
        let spec = self.spec();
        let has_workers = record
            .machines
            .iter()
            .any(|it| it.role == Role::LinuxWorker);
        let is_first = record.state == Provisioning::Creating && !has_workers;
        !spec.provider.is_real()
            || spec.network.is_built_in()
            || machine.replaces.is_some()
            || (spec.network.cni != "none" && !is_first)
    }

    /// Waits until `condition` holds for each machine's Node. `state` names it in the error.
    pub(super) async fn until_nodes(
        &self,
        machines: impl Iterator<Item = &Machine>,
        state: &str,
        condition: impl Fn(&Machine, &Node) -> bool,
    ) -> Result<()> {
        let mut pending: Vec<_> = machines.collect();
        let start = Instant::now();
        // Load balancers come before there is an API server to watch.
        if pending.is_empty() {
            return Ok(());
        }
        let nodes = self.informers.nodes::<Node>();
        loop {
            pending.retain(|machine| {
                let node = nodes.get(None, &machine.name);
                node.is_none_or(|node| !condition(machine, &node))
            });
            if pending.is_empty() {
                return Ok(());
            }
            if start.elapsed() > TIME_TO_BE_READY {
                let names = some_of(pending.iter().map(|it| &it.name));
                return Err(Error::Timeout(format!("{names} to be {state}")));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Checks every member, except for the one that is coming or going and those that are lost.
    pub(super) async fn require_healthy_etcd(&self, except: &str) -> Result<()> {
        let lost: Vec<_> = self
            .context
            .machines()
            .into_iter()
            .filter(|machine| machine.is_lost)
            .map(|it| it.name)
            .collect();
        checks::etcd(self.provider, &self.context, |member| {
            member == except || lost.iter().any(|it| it == member)
        })
        .await
    }

    /// The machine's node must have drained, or be gone.
    pub(super) async fn destroy(&self, name: &str) -> Result<()> {
        let Some(machine) = self.machine(name).await else {
            return Ok(());
        };
        if machine.role == Role::ControlPlane && machine.phase == Phase::Running {
            if !self.has_other_member(name, Machine::is_serving).await {
                return Err("it has the only copy of the cluster's data")
                    .doing(format_args!("remove {name}"));
            }
            self.require_healthy_etcd(name).await?;
        }
        self.change(|record| {
            if let Some(machine) = record.machine_mut(name) {
                machine.phase = Phase::Removing;
            }
        })
        .await?;
        self.provider.destroy(&self.context, &machine).await?;
        // The Node goes after the machine, whose kubelet would register it again.
        let has_api = self
            .has_other_member(name, |member| member.phase == Phase::Running)
            .await;
        if machine.role.is_node() && has_api {
            api::delete(&self.client, &Resource::NODES, name).await?;
        }
        self.change(|record| {
            record.machines.retain(|machine| machine.name != name);
            for machine in &mut record.machines {
                if machine.replaces.as_deref() == Some(name) {
                    machine.replaces = None;
                }
            }
        })
        .await?;
        self.say(format!("removed {name}"));
        Ok(())
    }

    async fn has_other_member(&self, name: &str, counts: impl Fn(&Machine) -> bool) -> bool {
        let record = self.record.lock().await;
        record
            .control_plane()
            .any(|member| member.name != name && counts(member))
    }
}
