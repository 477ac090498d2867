//! Keeps each node's binaries and images at what the cluster runs, and no more.

use std::collections::{BTreeMap, BTreeSet};

use careen_kube::Client;

use super::{
    addons,
    bootstrapper::Bootstrapper,
    command::HostCommand,
    host::Host,
    software::{Software, find_etcd, words},
};
use crate::{
    error::{Error, Result},
    machine::Machine,
    spec::{Role, Version},
};

/// The software of each version, for a member (`true`) or for a worker.
type Releases = BTreeMap<(Version, bool), Software>;

impl Bootstrapper<'_> {
    /// Skips a host that cannot be reached.
    pub(super) async fn sync_software(&self) -> Result<()> {
        let mut releases = Releases::new();
        let nodes = self.nodes();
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
            match self.sync_software_on(machine, host, &releases).await {
                Err(Error::Unreachable { .. }) => Ok(()),
                result => result,
            }
        })
        .await
    }

    /// Does nothing while the members are at several versions, because kubeadm has yet to move the
    /// add-ons.
    pub(super) async fn align_addons(&self, api: &Client) -> Result<()> {
        let versions: BTreeSet<_> = self.members().iter().map(|it| it.version).collect();
        match versions.first() {
            Some(version) if versions.len() == 1 => addons::follow(api, *version).await,
            _ => Ok(()),
        }
    }

    /// A node needs its own version, and the members' too, which kube-proxy and CoreDNS have.
    fn releases_for(&self, machine: &Machine) -> BTreeSet<(Version, bool)> {
        let mut releases = BTreeSet::from([(machine.version, machine.role == Role::ControlPlane)]);
        for member in self.members() {
            if member.version != machine.version {
                releases.insert((member.version, false));
            }
        }
        releases
    }

    async fn sync_software_on(
        &self,
        machine: &Machine,
        host: &dyn Host,
        releases: &Releases,
    ) -> Result<()> {
        let needed = self.releases_for(machine);
        let mut folders = Vec::new();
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
        host.run(HostCommand::KeepOnly(&words(&folders))).await?;
        Ok(())
    }
}
