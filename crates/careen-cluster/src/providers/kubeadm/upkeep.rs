//! Keeps each node's programs and images at what the cluster runs, and no more.

use std::collections::{BTreeMap, BTreeSet};

use careen_kube::Client;

use super::{
    Crew, Host, Verb, addons,
    software::{Software, find_etcd, words},
};
use crate::{Error, Result, Role, Version, record::Machine};

/// By version, and by whether it is for a member.
type Releases = BTreeMap<(Version, bool), Software>;

impl Crew<'_> {
    /// A host that cannot be reached is passed over.
    pub(super) async fn keep_up(&self) -> Result<()> {
        let (mut releases, nodes) = (Releases::new(), self.nodes());
        for (version, is_member) in
            BTreeSet::from_iter(nodes.iter().flat_map(|node| self.releases_for(node)))
        {
            let role = if is_member {
                Role::ControlPlane
            } else {
                Role::LinuxWorker
            };
            releases.insert(
                (version, is_member),
                Software::kubernetes(version, role).await?,
            );
        }
        self.on_each_node(async |machine, host| {
            match self.keep_up_on(machine, host, &releases).await {
                Err(Error::Unreachable { .. }) => Ok(()),
                result => result,
            }
        })
        .await
    }

    /// While the members are at several versions, kubeadm has yet to move the add-ons.
    pub(super) async fn align_addons(&self, api: &Client) -> Result<()> {
        match Vec::from_iter(BTreeSet::from_iter(
            self.members().iter().map(|member| member.version),
        ))[..]
        {
            [version] => addons::follow(api, version).await,
            _ => Ok(()),
        }
    }

    /// Its own, and the members', whose version kube-proxy and CoreDNS have.
    fn releases_for(&self, machine: &Machine) -> BTreeSet<(Version, bool)> {
        let others = self
            .members()
            .into_iter()
            .map(|member| member.version)
            .filter(|it| *it != machine.version);
        others
            .map(|version| (version, false))
            .chain([(machine.version, machine.role == Role::ControlPlane)])
            .collect()
    }

    async fn keep_up_on(
        &self,
        machine: &Machine,
        host: &dyn Host,
        releases: &Releases,
    ) -> Result<()> {
        let (needed, mut folders) = (self.releases_for(machine), Vec::new());
        for ((version, _), software) in releases.iter().filter(|(key, _)| needed.contains(key)) {
            folders.extend(software.deliver(host).await?);
            if *version == machine.version {
                software.install(host).await?;
            }
        }
        if machine.role == Role::ControlPlane {
            // An etcd that is down cannot say which image it needs, so then nothing is removed.
            let Ok(version) = self.etcd_version_of(machine).await else {
                return Ok(());
            };
            let software = Software::etcd(&find_etcd(&version).await?);
            folders.extend(software.deliver(host).await?);
            software.install(host).await?;
        }
        host.run(Verb::KeepOnly(&words(&folders))).await.map(drop)
    }
}
