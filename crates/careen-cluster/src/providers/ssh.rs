//! `ssh`: the user's own hosts, by the user's own `ssh`.

use std::{collections::BTreeMap, fs, net::Ipv4Addr};

use async_trait::async_trait;
use futures::{StreamExt, future::join_all};
use jiff::Timestamp;
use tokio::process::Command;

use super::{
    context::ClusterContext,
    kubeadm::{API_PORT, Endpoint, Facts, Host, HostCommand, HostSource},
};
use crate::{
    error::{Doing, Error, Result},
    event::Observer,
    machine::{Machine, Placement},
    spec::{NodePool, Problem, Role, Spec},
    state_folder::{ADDRESS_FILE, write_privately},
};

/// By default, sshd drops some connections once ten are being set up, and a jump host gets them
/// all.
const AT_ONCE: usize = 8;
const AS_ROOT: &str = r#"[ "$(id -u)" = 0 ] && exec sh -c "$@"; exec sudo -n sh -c "$@""#;

pub(super) struct Ssh;

struct Destination {
    host: String,
    owner: String,
}

impl Host for Destination {
    fn name(&self) -> String {
        format!("host {}", self.host)
    }

    fn owner(&self) -> &str {
        &self.owner
    }

    fn shell(&self, words: &[&str]) -> Result<Command> {
        let mut ssh = Command::new("ssh");
        if let Some(config) = std::env::var_os("CAREEN_SSH_CONFIG") {
            ssh.arg("-F").arg(config);
        }
        // These override the user's config, which decides everything else.
        ssh.args([
            "-oBatchMode=yes",
            "-oStrictHostKeyChecking=yes",
            "-oConnectTimeout=15",
            "-oServerAliveInterval=5",
            "-oLogLevel=ERROR",
        ]);
        let quoted: Vec<_> = ["sh", "-c", AS_ROOT, "sh"]
            .iter()
            .chain(words)
            .map(|word| format!("'{}'", word.replace('\'', r"'\''")))
            .collect();
        ssh.args(["-T", "--", &self.host, &quoted.join(" ")]);
        Ok(ssh)
    }
}

async fn facts_of(host: &str) -> Result<Facts> {
    Facts::of(&Destination {
        host: host.to_owned(),
        owner: String::new(),
    })
    .await
}

async fn address_of(spec: &Spec, host: &str) -> Result<Ipv4Addr> {
    facts_of(host)
        .await?
        .address(spec)
        .ok_or("it has none in the nodes' network")
        .doing(format_args!("find the address of {host}"))
}

fn control_plane(spec: &Spec) -> Option<(usize, &NodePool)> {
    spec.node_pools
        .iter()
        .enumerate()
        .find(|(_, pool)| pool.role == Role::ControlPlane)
}

fn is_on(machine: &Machine, host: &str) -> bool {
    machine.host().is_some_and(|own| own == host)
}

/// A listed host that a change would take.
struct Candidate<'a> {
    /// The path of the host's entry in the spec.
    path: String,
    host: &'a str,
    role: Role,
}

/// Also adds a problem for each host that is listed in another pool than its machine is in.
fn candidates<'a>(
    spec: &'a Spec,
    machines: &[Machine],
    problems: &mut Vec<Problem>,
) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for (pool_index, pool) in spec.node_pools.iter().enumerate() {
        let mut free = Vec::new();
        for (index, host) in pool.hosts.iter().enumerate() {
            let path = format!("spec.nodePools[{pool_index}].hosts[{index}]");
            match machines.iter().find(|machine| is_on(machine, host)) {
                None => free.push(Candidate {
                    path,
                    host,
                    role: pool.role,
                }),
                Some(machine) if machine.pool != pool.name || machine.role != pool.role => {
                    let message =
                        "it is in another pool; take it out of that one in a change of its own";
                    problems.push(Problem::at(path, message));
                }
                Some(_) => {}
            }
        }
        let taken = pool.hosts.len() - free.len();
        free.truncate((pool.replicas as usize).saturating_sub(taken));
        candidates.extend(free);
    }
    candidates
}

/// Without a virtual address, the cluster's address is that of its one member's host.
fn check_api_host_stays(spec: &Spec, machines: &[Machine]) -> Option<Problem> {
    let (index, pool) = control_plane(spec)?;
    let is_unlisted_member = |machine: &Machine| {
        machine.role == Role::ControlPlane
            && machine.place.is_some()
            && !pool.hosts.iter().any(|host| is_on(machine, host))
    };
    if spec.network.load_balancer_vip.is_some() || !machines.iter().any(is_unlisted_member) {
        return None;
    }
    Some(Problem::at(
        format!("spec.nodePools[{index}].hosts"),
        "with no loadBalancerVip the cluster has this host's address, so it cannot change",
    ))
}

/// The addresses of a cluster's machines, and of the candidates that have been checked so far.
struct Addresses {
    /// The machine's name or the candidate's path, by address.
    users: BTreeMap<Ipv4Addr, String>,
    /// With the built-in pod network, every host must be in one network with this address.
    reference: Option<Ipv4Addr>,
}

impl Addresses {
    fn of(spec: &Spec, machines: &[Machine]) -> Self {
        let users: BTreeMap<_, _> = machines
            .iter()
            .filter_map(|it| Some((it.place.as_ref()?.address, it.name.clone())))
            .collect();
        let lowest = users.keys().next().copied();
        let reference = spec.network.load_balancer_vip.or(lowest);
        Self { users, reference }
    }

    /// Adds a candidate's address, and returns what is wrong with it.
    fn add(&mut self, spec: &Spec, path: &str, facts: &Facts) -> Vec<String> {
        let Some(network) = facts.network(spec) else {
            return Vec::new();
        };
        let mut objections = Vec::new();
        if let Some(other) = self.users.insert(network.addr(), path.to_owned()) {
            objections.push(format!("it has the same address as {other}"));
        }
        let reference = *self.reference.get_or_insert(network.addr());
        if spec.network.is_built_in() && !network.contains(&reference) {
            objections.push(format!(
                "it is not in one network with {reference}, which `cni: bridge` needs"
            ));
        }
        objections
    }
}

#[async_trait(?Send)]
impl HostSource for Ssh {
    fn only_records(&self, spec: &Spec) -> Vec<String> {
        let mut fields = Vec::new();
        if spec.network.virtual_network.is_some() {
            fields.push("network.virtualNetwork".to_owned());
        }
        let default = NodePool::default();
        for (index, pool) in spec.node_pools.iter().enumerate() {
            if pool.image != default.image {
                fields.push(format!("nodePools[{index}].image"));
            }
            if pool.size != default.size {
                fields.push(format!("nodePools[{index}].size"));
            }
        }
        fields
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut seen = Vec::new();
        for (index, pool) in spec.node_pools.iter().enumerate() {
            let path = format!("spec.nodePools[{index}].hosts");
            if pool.hosts.len() < pool.replicas as usize {
                problems.push(Problem::at(
                    &path,
                    format!("{} replicas need as many hosts", pool.replicas),
                ));
            }
            for (index, host) in pool.hosts.iter().enumerate() {
                let is_plain = !host.starts_with('-')
                    && host
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "@.:/_-[]".contains(c));
                let path = format!("{path}[{index}]");
                if seen.contains(&host) {
                    problems.push(Problem::at(path, "it is listed twice"));
                } else if !is_plain {
                    problems.push(Problem::at(
                        path,
                        "expected HOST, USER@HOST or ssh://USER@HOST:PORT",
                    ));
                }
                seen.push(host);
            }
        }
        let needs_address = spec.node_pools.iter().any(|pool| {
            pool.role == Role::LoadBalancer || pool.role == Role::ControlPlane && pool.replicas > 1
        });
        if needs_address && spec.network.load_balancer_vip.is_none() {
            problems.push(Problem::at(
                "spec.network.loadBalancerVip",
                "several members, or a load balancer, need a free address on the hosts' network",
            ));
        }
        problems
    }

    /// Asks every host that would be taken, so that all problems are reported at once.
    async fn check_hosts(&self, context: &ClusterContext) -> Vec<Problem> {
        let spec = context.spec();
        let machines = context.machines();
        let mut problems = Vec::new();
        let candidates = candidates(spec, &machines, &mut problems);
        problems.extend(check_api_host_stays(spec, &machines));

        let questions = futures::stream::iter(candidates).map(async |candidate| {
            let before = Timestamp::now();
            let facts = facts_of(candidate.host).await;
            (candidate, facts, before..=Timestamp::now())
        });
        let answers: Vec<_> = questions.buffered(AT_ONCE).collect().await;
        let mut addresses = Addresses::of(spec, &machines);
        for (candidate, facts, asked) in answers {
            let objections = match facts {
                Ok(facts) => {
                    let mut objections = facts.objections(spec, &context.id, candidate.role, asked);
                    objections.extend(addresses.add(spec, &candidate.path, &facts));
                    objections
                }
                Err(error) => vec![error.to_string()],
            };
            for message in objections {
                problems.push(Problem::at(&candidate.path, message));
            }
        }
        problems
    }

    /// Silence alone proves nothing, so the user must also have taken the host off the list.
    async fn is_lost(
        &self,
        context: &ClusterContext,
        machine: &Machine,
        node_is_ready: bool,
    ) -> bool {
        let mut listed = context.spec().node_pools.iter().flat_map(|it| &it.hosts);
        if node_is_ready || listed.any(|host| is_on(machine, host)) {
            return false;
        }
        let facts = Facts::of(&*self.host(context, machine)).await;
        matches!(facts, Err(Error::Unreachable { .. }))
    }

    async fn prepare_images(&self, _: &Spec, _: &Observer) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &ClusterContext) -> Result<Endpoint> {
        let spec = context.spec();
        let file = context.folder.join(ADDRESS_FILE);
        let known = spec
            .network
            .load_balancer_vip
            .or_else(|| fs::read_to_string(&file).ok()?.parse().ok());
        let address = match known {
            Some(address) => address,
            None => {
                let first = control_plane(spec)
                    .and_then(|(_, pool)| pool.hosts.first())
                    .map_or("", String::as_str);
                let address = address_of(spec, first).await?;
                write_privately(&file, address.to_string().as_bytes())?;
                address
            }
        };
        Ok(Endpoint {
            address,
            floats: spec.network.load_balancer_vip.is_some(),
            server: format!("https://{address}:{API_PORT}"),
        })
    }

    async fn place(
        &self,
        context: &ClusterContext,
        machine: &Machine,
        slot: u32,
    ) -> Result<Placement> {
        let others = context.machines();
        let mut hosts = context
            .spec()
            .node_pools
            .iter()
            .filter(|pool| pool.name == machine.pool)
            .flat_map(|pool| &pool.hosts);
        let host = hosts.find(|host| !others.iter().any(|other| is_on(other, host)));
        let host = host
            .ok_or("all of its pool's are taken")
            .doing(format_args!("find a host for {}", machine.name))?;
        Ok(Placement {
            slot,
            address: address_of(context.spec(), host).await?,
            host: Some(host.clone()),
        })
    }

    async fn acquire(&self, _: &ClusterContext, _: &Machine) -> Result<()> {
        Ok(())
    }

    fn host(&self, context: &ClusterContext, machine: &Machine) -> Box<dyn Host> {
        Box::new(Destination {
            host: machine.host().cloned().unwrap_or_default(),
            owner: context.owner_of(machine),
        })
    }

    async fn release(&self, context: &ClusterContext, machine: &Machine) -> Result<()> {
        match self.host(context, machine).run(HostCommand::Reset).await {
            Err(error @ Error::Unreachable { .. }) if machine.is_lost => {
                tracing::warn!("{error}; it is left as it is, so wipe it before it is used again");
                Ok(())
            }
            Err(error) => Err(error),
            Ok(_) => Ok(()),
        }
    }

    /// A host that cannot be reached does not keep the others from being reset.
    async fn close(&self, context: &ClusterContext) -> Result<()> {
        let mut results = Vec::new();
        for batch in context.machines().chunks(AT_ONCE) {
            let placed = batch.iter().filter(|machine| machine.place.is_some());
            let resets = placed.map(|machine| self.release(context, machine));
            results.extend(join_all(resets).await);
        }
        results.into_iter().collect()
    }
}
