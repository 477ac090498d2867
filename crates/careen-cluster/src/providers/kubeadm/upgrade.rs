//! Upgrades a machine in place, and renews its certificates.

use super::{
    bootstrapper::Bootstrapper, command::HostCommand, config, retry::retry, software::Software,
};
use crate::{
    error::Result,
    machine::Machine,
    providers::provider::Provisioned,
    spec::{Role, Version},
};

impl Bootstrapper<'_> {
    async fn upgrade(&self, machine: &Machine, version: Version) -> Result<()> {
        let host = self.host(machine);
        let is_member = machine.role == Role::ControlPlane;
        if is_member {
            // kubeadm moves kube-proxy and CoreDNS to the new version on every node, along with the
            // last member.
            let software = Software::kubernetes(version, Role::LinuxWorker).await?;
            self.on_each_node(async |_, host| {
                software.deliver(host).await?;
                Ok(())
            })
            .await?;
        }
        Software::kubernetes(version, machine.role)
            .await?
            .deliver(&*host)
            .await?;
        let config = &config::upgrade(version);
        let is_first = is_member
            && self
                .members()
                .iter()
                .all(|member| member.version != version);
        let command = if is_first {
            HostCommand::UpgradeCluster { version, config }
        } else {
            HostCommand::UpgradeNode { version, config }
        };
        host.run(command).await?;
        Ok(())
    }

    pub(super) async fn renew(&self, machine: &Machine, version: Version) -> Result<Provisioned> {
        if machine.version != version {
            self.upgrade(machine, version).await?;
        }
        if machine.renews_certificates {
            self.host(machine)
                .run(HostCommand::RenewCertificates)
                .await?;
        }
        if machine.role == Role::ControlPlane {
            retry(async || self.ask(machine, "/readyz").await).await?;
        }
        self.describe(machine).await
    }
}
