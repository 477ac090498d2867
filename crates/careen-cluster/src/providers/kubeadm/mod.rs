//! Real clusters, by kubeadm. It is one provider over any [`Supply`] of hosts.

mod addons;
mod config;
mod crew;
mod etcd;
mod etcd_upgrade;
mod facts;
mod files;
mod host;
mod images;
pub(crate) mod keys;
mod probe;
mod releases;
mod restore;
mod software;
mod upkeep;
mod verb;

use std::{collections::BTreeSet, net::Ipv4Addr, path::Path, time::Duration};

use async_trait::async_trait;
use careen_kube::Client;
use careen_sandbox::Lookup;
use futures::StreamExt;

use self::{
    crew::{Crew, server_of},
    keys::Keys,
    releases::Release,
};
pub(super) use self::{facts::Facts, host::Host, verb::Verb};
use super::{EtcdMember, Made, Provider, Site, Watchers};
use crate::{
    Error, Problem, ProviderName, Result, Role, Secret, Spec, Version,
    clusters::Observer,
    nodes::{Node, Nodes},
    record::{Machine, Phase, Place},
    spec::Check,
};

pub(super) const API_PORT: u16 = 6443;

const PATIENCE: Duration = Duration::from_secs(120);
const AT_ONCE: usize = 8;

/// Where the API is.
pub(super) struct Endpoint {
    /// For the nodes.
    pub(super) address: Ipv4Addr,
    /// The address is no host's own, and moves to whichever serves.
    pub(super) floats: bool,
    /// For this machine.
    pub(super) server: String,
}

/// Where hosts come from. The methods that [`Provider`] has too mean the same.
#[async_trait(?Send)]
pub(super) trait Supply: Send + Sync {
    fn only_records(&self, spec: &Spec) -> Vec<String>;
    async fn review(&self, spec: &Spec) -> Vec<Problem>;
    async fn survey(&self, _: &Site) -> Vec<Problem> {
        Vec::new()
    }
    async fn is_lost(&self, site: &Site, machine: &Machine, node_is_ready: bool) -> bool;
    async fn obtain(&self, spec: &Spec, observer: &Observer) -> Result<()>;
    async fn open(&self, site: &Site) -> Result<Endpoint>;
    async fn place(&self, site: &Site, machine: &Machine, slot: u32) -> Result<Place>;
    /// Has the machine's host up.
    async fn acquire(&self, site: &Site, machine: &Machine) -> Result<()>;
    fn host(&self, site: &Site, machine: &Machine) -> Box<dyn Host>;
    async fn release(&self, site: &Site, machine: &Machine) -> Result<()>;
    async fn close(&self, site: &Site) -> Result<()>;
}

pub(super) struct Kubeadm<S>(pub(super) S);

impl<S: Supply> Kubeadm<S> {
    fn at<'a>(&'a self, site: &'a Site) -> Crew<'a> {
        Crew {
            supply: &self.0,
            site,
        }
    }
}

/// For what fails until a program has started, or an election is over.
async fn persist<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let start = tokio::time::Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            result => return result,
        }
    }
}

fn review_fields(spec: &Spec) -> Vec<Problem> {
    let mut problems = addons::review(spec);
    let mut refuse =
        |field: &str, message: &str| problems.push(Problem::at(format!("spec.{field}"), message));
    if spec.cri != "containerd" {
        refuse(
            "cri",
            &format!("careen sets up containerd, and not {:?}", spec.cri),
        );
    }
    for (index, pool) in spec.node_pools.iter().enumerate() {
        match pool.role {
            Role::WindowsWorker => refuse(
                &format!("nodePools[{index}].type"),
                "this provider sets up its nodes with systemd and a shell, which Windows does not have",
            ),
            Role::LoadBalancer if pool.replicas == 0 => refuse(
                &format!("nodePools[{index}].replicas"),
                "the API is behind this pool, so it needs a machine",
            ),
            _ => {}
        }
    }
    let is_key = |key: &str| {
        !key.contains('\n')
            && ["ssh-", "ecdsa-", "sk-"]
                .iter()
                .any(|start| key.starts_with(start))
    };
    if spec
        .ssh_public_key
        .as_ref()
        .is_some_and(|key| !is_key(key.expose().trim()))
    {
        refuse("sshPublicKey", "expected one line, as in an id_ed25519.pub");
    }
    let is_host = |host: &str| {
        host.starts_with(char::is_alphanumeric)
            && host
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c))
    };
    if spec
        .container_registry
        .as_ref()
        .is_some_and(|registry| !is_host(registry.host()))
    {
        refuse(
            "containerRegistry.name",
            "expected a host, perhaps with a port, and with http:// if it has no TLS",
        );
    }
    if spec.network.load_balancer_mac.is_some() && spec.network.load_balancer_vip.is_none() {
        refuse("network.loadBalancerMac", "it needs a loadBalancerVip");
    }
    problems
}

#[async_trait(?Send)]
impl<S: Supply> Provider for Kubeadm<S> {
    fn only_records(&self, spec: &Spec) -> Vec<String> {
        self.0.only_records(spec)
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        let has_cgroup_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let version = match Release::of(spec.version) {
            Err(message) => Some(Problem::at("spec.version", message)),
            Ok(release)
                if release.needs_cgroup_v2
                    && spec.provider == ProviderName::Local
                    && !has_cgroup_v2 =>
            {
                Some(Problem::at(
                    "spec.version",
                    format!(
                        "this machine has cgroup v1, and {} needs cgroup v2",
                        spec.version
                    ),
                ))
            }
            Ok(_) => super::unobtainable(&Lookup::for_nodes(&spec.version.to_string())).await,
        };
        [
            review_fields(spec),
            self.0.review(spec).await,
            Vec::from_iter(version),
        ]
        .concat()
    }

    async fn survey(&self, site: &Site) -> Vec<Problem> {
        let (mut problems, version) = (self.0.survey(site).await, site.spec().version);
        let upgraded = self
            .at(site)
            .nodes()
            .into_iter()
            .filter(|machine| machine.version.minor < version.minor);
        let checks = futures::stream::iter(upgraded).map(async |machine| {
            let host = self.0.host(site, &machine);
            // One that cannot be reached stops the upgrade later, unless it is being given up.
            let objections = Facts::of(&*host)
                .await
                .map(|facts| facts.objections_to(version))
                .unwrap_or_default();
            Vec::from_iter(
                objections
                    .iter()
                    .map(|why| Problem::at("spec.version", format!("{}: {why}", host.name()))),
            )
        });
        problems.extend(checks.buffered(AT_ONCE).concat().await);
        problems
    }

    async fn obtain(&self, spec: &Spec, version: Version, observer: &Observer) -> Result<Version> {
        self.0.obtain(spec, observer).await?;
        let version = super::fetch(&Lookup::for_nodes(&version.to_string()), observer).await?;
        // The user's folder may have any etcd.
        let etcd = software::programs_of(version).await?.etcd()?.version;
        Release::of(version)
            .and_then(|release| release.check_etcd(&etcd))
            .map_err(Error::Unsupported)?;
        Ok(version)
    }

    async fn open(&self, site: &Site) -> Result<Secret> {
        crate::private_folder(&site.folder)?;
        Keys::of(site)?.kubeconfig(site, &self.0.open(site).await?.server)
    }

    async fn lost(&self, site: &Site, nodes: &Nodes) -> Vec<String> {
        let checks = futures::stream::iter(site.machines()).map(async |machine| {
            let is_ready = nodes.get(&machine.name).is_some_and(Node::is_ready);
            (machine.place.is_some() && self.0.is_lost(site, &machine, is_ready).await)
                .then_some(machine.name)
        });
        checks
            .buffered(AT_ONCE)
            .filter_map(futures::future::ready)
            .collect()
            .await
    }

    async fn reaches(&self, site: &Site, machine: &Machine) -> bool {
        !matches!(
            Facts::of(&*self.0.host(site, machine)).await,
            Err(Error::Unreachable { .. })
        )
    }

    async fn place(&self, site: &Site, machine: &Machine) -> Result<Option<Place>> {
        let taken = BTreeSet::from_iter(
            site.machines()
                .into_iter()
                .filter_map(|other| Some(other.place?.slot)),
        );
        self.0
            .place(
                site,
                machine,
                (0..).find(|slot| !taken.contains(slot)).unwrap_or(0),
            )
            .await
            .map(Some)
    }

    async fn create(&self, site: &Site, api: &Client, machine: &Machine) -> Result<Made> {
        self.at(site).create(api, machine).await
    }

    async fn renew(&self, site: &Site, machine: &Machine, version: Version) -> Result<Made> {
        self.at(site).renew(machine, version).await
    }

    async fn refresh(&self, site: &Site) -> Result<Vec<Error>> {
        let (crew, endpoint) = (self.at(site), self.0.open(site).await?);
        let running = site
            .machines()
            .into_iter()
            .filter(|machine| machine.phase == Phase::Running && !machine.is_lost);
        let results = futures::stream::iter(running)
            .map(async |machine| crew.configure(&endpoint, &machine).await);
        let errors = results
            .buffer_unordered(AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .filter_map(Result::err);
        let (unreachable, others): (Vec<_>, Vec<_>) =
            errors.partition(|error| matches!(error, Error::Unreachable { .. }));
        others.into_iter().next().map_or(Ok(unreachable), Err)
    }

    async fn furnish(&self, site: &Site) -> Result<()> {
        let crew = self.at(site);
        let Some(member) = crew.members().pop() else {
            return Ok(());
        };
        addons::apply(site.spec(), &*crew.host(&member), &server_of(&member)?).await
    }

    async fn upgrade_etcd(
        &self,
        site: &Site,
        api: &Client,
        version: Version,
        say: &dyn Fn(String),
    ) -> Result<()> {
        self.at(site).upgrade_etcd(api, version, say).await
    }

    async fn check_nodes(&self, site: &Site, api: &Client) -> Result<()> {
        let crew = self.at(site);
        crew.keep_up().await?;
        crew.align_addons(api).await?;
        let spec = site.spec();
        if spec.network.cni == "none" || spec.rollout.skip_checks.contains(&Check::Network) {
            return Ok(());
        }
        probe::check_network(
            api,
            &Vec::from_iter(crew.nodes().into_iter().map(|machine| machine.name)),
        )
        .await
    }

    async fn destroy(&self, site: &Site, machine: &Machine) -> Result<()> {
        if machine.role == Role::ControlPlane && machine.place.is_some() {
            // The load balancer lets go of it first.
            self.refresh(site).await?;
            if !self.at(site).members().is_empty() {
                self.at(site).leave_etcd(machine).await?;
            }
        }
        if machine.place.is_some() {
            self.0.release(site, machine).await
        } else {
            Ok(())
        }
    }

    async fn ask(&self, site: &Site, member: &Machine, path: &str) -> Result<String> {
        match member.role {
            Role::LoadBalancer => self.at(site).host(member).run(Verb::IsServing).await,
            _ => self.at(site).ask(member, path).await,
        }
    }

    async fn etcd_members(&self, site: &Site) -> Result<Vec<EtcdMember>> {
        self.at(site).etcd_members().await
    }

    async fn snapshot_etcd(&self, site: &Site, file: &Path) -> Result<()> {
        self.at(site).snapshot(file).await
    }

    async fn stage_restore(&self, site: &Site, snapshot: &Path) -> Result<Watchers> {
        self.at(site).stage_restore(snapshot).await
    }

    async fn finish_restore(&self, site: &Site, watchers: Watchers) -> Result<()> {
        self.at(site).finish_restore(watchers).await
    }

    async fn align_addons(&self, site: &Site, api: &Client) -> Result<()> {
        self.at(site).align_addons(api).await
    }

    async fn load_images(&self, site: &Site, archive: &Path) -> Result<()> {
        self.at(site)
            .on_each_node(async |_, host| host.run(Verb::LoadImages(archive)).await.map(drop))
            .await
    }

    async fn close(&self, site: &Site) -> Result<()> {
        self.0.close(site).await
    }
}
