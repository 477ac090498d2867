//! Answers the reconciler's calls, by a host source and the bootstrapper.

use std::{collections::BTreeSet, path::Path};

use async_trait::async_trait;
use careen_bootstrap::Lookup;
use careen_kube::Client;
use futures::StreamExt;

use super::{
    addons,
    bootstrapper::Bootstrapper,
    command::HostCommand,
    endpoint::server_of,
    facts::Facts,
    host_source::HostSource,
    keys::Keys,
    probe,
    releases::Release,
    review::{review_fields, review_version},
    software,
};
use crate::{
    error::{Error, Result},
    event::Observer,
    machine::{Machine, Placement},
    nodes::{Node, Nodes},
    providers::{
        binaries::fetch,
        context::ClusterContext,
        provider::{EtcdMember, Provider, Provisioned, Watchers},
    },
    spec::{Check, Problem, Role, Secret, Spec, Version},
    state_folder::private_folder,
};

const AT_ONCE: usize = 8;

pub(in crate::providers) struct Kubeadm<S>(pub(in crate::providers) S);

impl<S: HostSource> Kubeadm<S> {
    fn bootstrapper<'a>(&'a self, context: &'a ClusterContext) -> Bootstrapper<'a> {
        Bootstrapper {
            source: &self.0,
            context,
        }
    }
}

#[async_trait(?Send)]
impl<S: HostSource> Provider for Kubeadm<S> {
    fn only_records(&self, spec: &Spec) -> Vec<String> {
        self.0.only_records(spec)
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        let version_problem = review_version(spec).await;
        let mut problems = review_fields(spec);
        problems.extend(self.0.review(spec).await);
        problems.extend(version_problem);
        problems
    }

    async fn check_hosts(&self, context: &ClusterContext) -> Vec<Problem> {
        let mut problems = self.0.check_hosts(context).await;
        let version = context.spec().version;
        let mut to_upgrade = self.bootstrapper(context).nodes();
        to_upgrade.retain(|machine| machine.version.minor < version.minor);
        let checks = futures::stream::iter(to_upgrade).map(async |machine| {
            let host = self.0.host(context, &machine);
            // A host that cannot be reached stops the upgrade later, unless it is being given up.
            let Ok(facts) = Facts::of(&*host).await else {
                return Vec::new();
            };
            let problem = |why| Problem::at("spec.version", format!("{}: {why}", host.name()));
            facts
                .objections_to(version)
                .into_iter()
                .map(problem)
                .collect()
        });
        problems.extend(checks.buffered(AT_ONCE).concat().await);
        problems
    }

    async fn fetch_binaries(
        &self,
        spec: &Spec,
        version: Version,
        observer: &Observer,
    ) -> Result<Version> {
        self.0.prepare_images(spec, observer).await?;
        let version = fetch(&Lookup::for_nodes(&version.to_string()), observer).await?;
        // The user's folder may have any etcd.
        let etcd = software::binaries_of(version).await?.etcd()?.version;
        Release::of(version)
            .and_then(|release| release.check_etcd(&etcd))
            .map_err(Error::Unsupported)?;
        Ok(version)
    }

    async fn open(&self, context: &ClusterContext) -> Result<Secret> {
        private_folder(&context.folder)?;
        Keys::of(context)?.kubeconfig(context, &self.0.open(context).await?.server)
    }

    async fn lost(&self, context: &ClusterContext, nodes: &Nodes) -> Vec<String> {
        let checks = futures::stream::iter(context.machines()).map(async |machine| {
            let is_ready = nodes.get(&machine.name).is_some_and(Node::is_ready);
            let is_lost =
                machine.place.is_some() && self.0.is_lost(context, &machine, is_ready).await;
            if is_lost { Some(machine.name) } else { None }
        });
        checks
            .buffered(AT_ONCE)
            .filter_map(futures::future::ready)
            .collect()
            .await
    }

    async fn reaches(&self, context: &ClusterContext, machine: &Machine) -> bool {
        !matches!(
            Facts::of(&*self.0.host(context, machine)).await,
            Err(Error::Unreachable { .. })
        )
    }

    async fn place(
        &self,
        context: &ClusterContext,
        machine: &Machine,
    ) -> Result<Option<Placement>> {
        let taken: BTreeSet<_> = context
            .machines()
            .into_iter()
            .filter_map(|other| Some(other.place?.slot))
            .collect();
        let slot = (0..).find(|slot| !taken.contains(slot)).unwrap_or(0);
        Ok(Some(self.0.place(context, machine, slot).await?))
    }

    async fn create(
        &self,
        context: &ClusterContext,
        api: &Client,
        machine: &Machine,
    ) -> Result<Provisioned> {
        self.bootstrapper(context).create(api, machine).await
    }

    async fn renew(
        &self,
        context: &ClusterContext,
        machine: &Machine,
        version: Version,
    ) -> Result<Provisioned> {
        self.bootstrapper(context).renew(machine, version).await
    }

    async fn refresh(&self, context: &ClusterContext) -> Result<Vec<Error>> {
        let bootstrapper = self.bootstrapper(context);
        let endpoint = self.0.open(context).await?;
        let serving = context.machines().into_iter().filter(Machine::is_serving);
        let updates = futures::stream::iter(serving)
            .map(async |machine| bootstrapper.configure(&endpoint, &machine).await);
        let results: Vec<_> = updates.buffer_unordered(AT_ONCE).collect().await;
        let mut unreachable = Vec::new();
        for result in results {
            match result {
                Err(error @ Error::Unreachable { .. }) => unreachable.push(error),
                result => result?,
            }
        }
        Ok(unreachable)
    }

    async fn install_addons(&self, context: &ClusterContext) -> Result<()> {
        let bootstrapper = self.bootstrapper(context);
        let Some(member) = bootstrapper.members().pop() else {
            return Ok(());
        };
        addons::apply(
            context.spec(),
            &*bootstrapper.host(&member),
            &server_of(&member)?,
        )
        .await
    }

    async fn upgrade_etcd(
        &self,
        context: &ClusterContext,
        api: &Client,
        version: Version,
        say: &dyn Fn(String),
    ) -> Result<()> {
        self.bootstrapper(context)
            .upgrade_etcd(api, version, say)
            .await
    }

    async fn check_nodes(&self, context: &ClusterContext, api: &Client) -> Result<()> {
        let bootstrapper = self.bootstrapper(context);
        bootstrapper.sync_software().await?;
        bootstrapper.align_addons(api).await?;
        let spec = context.spec();
        if spec.network.cni == "none" || spec.rollout.skip_checks.contains(&Check::Network) {
            return Ok(());
        }
        probe::check_network(
            api,
            &Vec::from_iter(bootstrapper.nodes().into_iter().map(|machine| machine.name)),
        )
        .await
    }

    async fn destroy(&self, context: &ClusterContext, machine: &Machine) -> Result<()> {
        if machine.place.is_none() {
            return Ok(());
        }
        if machine.role == Role::ControlPlane {
            // This takes it out of the load balancers first.
            self.refresh(context).await?;
            let bootstrapper = self.bootstrapper(context);
            if !bootstrapper.members().is_empty() {
                bootstrapper.leave_etcd(machine).await?;
            }
        }
        self.0.release(context, machine).await
    }

    async fn ask(&self, context: &ClusterContext, member: &Machine, path: &str) -> Result<String> {
        match member.role {
            Role::LoadBalancer => {
                self.bootstrapper(context)
                    .host(member)
                    .run(HostCommand::IsServing)
                    .await
            }
            _ => self.bootstrapper(context).ask(member, path).await,
        }
    }

    async fn etcd_members(&self, context: &ClusterContext) -> Result<Vec<EtcdMember>> {
        self.bootstrapper(context).etcd_members().await
    }

    async fn snapshot_etcd(&self, context: &ClusterContext, file: &Path) -> Result<()> {
        self.bootstrapper(context).snapshot(file).await
    }

    async fn stage_restore(&self, context: &ClusterContext, snapshot: &Path) -> Result<Watchers> {
        self.bootstrapper(context).stage_restore(snapshot).await
    }

    async fn finish_restore(&self, context: &ClusterContext, watchers: Watchers) -> Result<()> {
        self.bootstrapper(context).finish_restore(watchers).await
    }

    async fn align_addons(&self, context: &ClusterContext, api: &Client) -> Result<()> {
        self.bootstrapper(context).align_addons(api).await
    }

    async fn load_images(&self, context: &ClusterContext, archive: &Path) -> Result<()> {
        self.bootstrapper(context)
            .on_each_node(async |_, host| {
                host.run(HostCommand::LoadImages(archive)).await?;
                Ok(())
            })
            .await
    }

    async fn close(&self, context: &ClusterContext) -> Result<()> {
        self.0.close(context).await
    }
}
