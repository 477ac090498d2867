//! `ssh`: the user's own hosts, by the user's own `ssh`.

use std::{collections::BTreeMap, fs, net::Ipv4Addr};

use async_trait::async_trait;
use futures::{StreamExt, future::join_all};
use jiff::Timestamp;
use tokio::process::Command;

use super::{
    Site,
    kubeadm::{API_PORT, Endpoint, Facts, Host, Supply, Verb, keys},
};
use crate::{
    Error, NodePool, Problem, Result, Role, Spec,
    clusters::Observer,
    error::Doing,
    record::{Machine, Place},
};

/// Servers drop some of the connections past ten that are being set up, and a jump host gets them all.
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
        ssh.args(
            std::env::var_os("CAREEN_SSH_CONFIG")
                .into_iter()
                .flat_map(|file| ["-F".into(), file]),
        );
        // These go before the user's config, which has the say in all else.
        let options = [
            "BatchMode=yes",
            "StrictHostKeyChecking=yes",
            "ConnectTimeout=15",
            "ServerAliveInterval=5",
            "LogLevel=ERROR",
        ];
        ssh.args(options.map(|option| format!("-o{option}")))
            .args(["-T", "--", &self.host]);
        let words = ["sh", "-c", AS_ROOT, "sh"]
            .iter()
            .chain(words)
            .map(|word| format!("'{}'", word.replace('\'', r"'\''")));
        ssh.arg(words.collect::<Vec<_>>().join(" "));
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

#[async_trait(?Send)]
impl Supply for Ssh {
    fn only_records(&self, spec: &Spec) -> Vec<String> {
        let mut fields = Vec::from_iter(
            spec.network
                .virtual_network
                .as_ref()
                .map(|_| "network.virtualNetwork".to_owned()),
        );
        let usual = NodePool::default();
        for (index, pool) in spec.node_pools.iter().enumerate() {
            let set = [
                ("image", pool.image != usual.image),
                ("size", pool.size != usual.size),
            ];
            fields.extend(
                set.into_iter()
                    .filter(|(_, is_set)| *is_set)
                    .map(|(field, _)| format!("nodePools[{index}].{field}")),
            );
        }
        fields
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        let (mut problems, mut seen) = (Vec::new(), Vec::new());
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
                let trouble = if seen.contains(&host) {
                    Some("it is listed twice")
                } else {
                    (!is_plain).then_some("expected HOST, USER@HOST or ssh://USER@HOST:PORT")
                };
                problems.extend(
                    trouble.map(|message| Problem::at(format!("{path}[{index}]"), message)),
                );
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

    /// Every host that would be taken, all at once.
    async fn survey(&self, site: &Site) -> Vec<Problem> {
        let (spec, machines) = (site.spec(), site.machines());
        let (mut problems, mut wanted) = (Vec::new(), Vec::new());
        for (index, pool) in spec.node_pools.iter().enumerate() {
            let user = |host: &str| machines.iter().find(|machine| is_on(machine, host));
            let listed = pool
                .hosts
                .iter()
                .enumerate()
                .map(|(at, host)| (format!("spec.nodePools[{index}].hosts[{at}]"), host));
            let (taken, free): (Vec<_>, Vec<_>) =
                listed.partition(|(_, host)| user(host).is_some());
            for (path, _) in taken.iter().filter(|(_, host)| {
                user(host).is_some_and(|it| (&it.pool, it.role) != (&pool.name, pool.role))
            }) {
                problems.push(Problem::at(
                    path,
                    "it is in another pool; take it out of that one in a change of its own",
                ));
            }
            let lacking = (pool.replicas as usize).saturating_sub(taken.len());
            wanted.extend(
                free.into_iter()
                    .take(lacking)
                    .map(|(path, host)| (path, host, pool.role)),
            );
        }
        if let (Some((index, pool)), None) = (control_plane(spec), spec.network.load_balancer_vip)
            && machines.iter().any(|it| {
                it.role == Role::ControlPlane
                    && it.place.is_some()
                    && !pool.hosts.iter().any(|host| is_on(it, host))
            })
        {
            problems.push(Problem::at(
                format!("spec.nodePools[{index}].hosts"),
                "with no loadBalancerVip the cluster has this host's address, so it cannot change",
            ));
        }
        let asked = futures::stream::iter(wanted).map(async |(path, host, role)| {
            (
                path,
                role,
                Timestamp::now(),
                facts_of(host).await,
                Timestamp::now(),
            )
        });
        let mut addresses = BTreeMap::from_iter(
            machines
                .iter()
                .filter_map(|it| Some((it.place.as_ref()?.address, it.name.clone()))),
        );
        let mut anchor = spec
            .network
            .load_balancer_vip
            .or(addresses.keys().next().copied());
        for (path, role, before, facts, after) in asked.buffered(AT_ONCE).collect::<Vec<_>>().await
        {
            let troubles = facts.map_or_else(
                |error| vec![error.to_string()],
                |facts| {
                    let twin = facts
                        .address(spec)
                        .and_then(|address| addresses.insert(address, path.clone()));
                    let twin = twin.map(|other| format!("it has the same address as {other}"));
                    anchor = anchor.or(facts.address(spec));
                    let is_afar = |other: &Ipv4Addr| {
                        spec.network.is_built_in()
                            && facts.network(spec).is_some_and(|own| !own.contains(other))
                    };
                    let afar = anchor.filter(is_afar).map(|other| {
                        format!("it is not in one network with {other}, which `cni: bridge` needs")
                    });
                    facts
                        .objections(spec, &site.id, role, before..=after)
                        .into_iter()
                        .chain(twin)
                        .chain(afar)
                        .collect()
                },
            );
            problems.extend(
                troubles
                    .into_iter()
                    .map(|message| Problem::at(&path, message)),
            );
        }
        problems
    }

    /// Silence alone proves nothing, so it also takes the user's word: the host is no longer listed.
    async fn is_lost(&self, site: &Site, machine: &Machine, node_is_ready: bool) -> bool {
        let is_listed = site
            .spec()
            .node_pools
            .iter()
            .flat_map(|pool| &pool.hosts)
            .any(|host| is_on(machine, host));
        !is_listed
            && !node_is_ready
            && matches!(
                Facts::of(&*self.host(site, machine)).await,
                Err(Error::Unreachable { .. })
            )
    }

    async fn obtain(&self, _: &Spec, _: &Observer) -> Result<()> {
        Ok(())
    }

    async fn open(&self, site: &Site) -> Result<Endpoint> {
        let (spec, file) = (site.spec(), site.folder.join(keys::ADDRESS));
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
                keys::write_privately(&file, address.to_string().as_bytes())?;
                address
            }
        };
        Ok(Endpoint {
            address,
            floats: spec.network.load_balancer_vip.is_some(),
            server: format!("https://{address}:{API_PORT}"),
        })
    }

    async fn place(&self, site: &Site, machine: &Machine, slot: u32) -> Result<Place> {
        let others = site.machines();
        let mut hosts = site
            .spec()
            .node_pools
            .iter()
            .filter(|pool| pool.name == machine.pool)
            .flat_map(|pool| &pool.hosts);
        let host = hosts.find(|host| !others.iter().any(|other| is_on(other, host)));
        let host = host
            .ok_or("all of its pool's are taken")
            .doing(format_args!("find a host for {}", machine.name))?;
        Ok(Place {
            slot,
            address: address_of(site.spec(), host).await?,
            host: Some(host.clone()),
        })
    }

    async fn acquire(&self, _: &Site, _: &Machine) -> Result<()> {
        Ok(())
    }

    fn host(&self, site: &Site, machine: &Machine) -> Box<dyn Host> {
        Box::new(Destination {
            host: machine.host().cloned().unwrap_or_default(),
            owner: site.owner_of(machine),
        })
    }

    async fn release(&self, site: &Site, machine: &Machine) -> Result<()> {
        match self.host(site, machine).run(Verb::Reset).await {
            Err(error @ Error::Unreachable { .. }) if machine.is_lost => {
                tracing::warn!("{error}; it is left as it is, so wipe it before it is used again");
                Ok(())
            }
            result => result.map(drop),
        }
    }

    /// A host that cannot be reached does not keep the others from being reset.
    async fn close(&self, site: &Site) -> Result<()> {
        let mut results = Vec::new();
        for some in site.machines().chunks(AT_ONCE) {
            results.extend(
                join_all(
                    some.iter()
                        .filter(|machine| machine.place.is_some())
                        .map(|machine| self.release(site, machine)),
                )
                .await,
            );
        }
        results.into_iter().collect()
    }
}
