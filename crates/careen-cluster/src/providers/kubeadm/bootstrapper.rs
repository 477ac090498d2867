//! Runs commands on the hosts of one cluster. Its larger tasks each have a file of their own.

use futures::{StreamExt, future::ready};
use serde_json::Value;

use super::{
    archive::pack,
    command::HostCommand,
    endpoint::{Endpoint, server_of},
    files,
    host::Host,
    host_source::HostSource,
};
use crate::{
    error::{Doing, Result},
    machine::Machine,
    providers::{context::ClusterContext, provider::Provisioned},
    spec::Role,
};

const AT_ONCE: usize = 8;

/// Sets up and maintains the hosts of one cluster.
pub(super) struct Bootstrapper<'a> {
    pub(super) source: &'a dyn HostSource,
    pub(super) context: &'a ClusterContext,
}

impl Bootstrapper<'_> {
    pub(super) fn host(&self, machine: &Machine) -> Box<dyn Host> {
        self.source.host(self.context, machine)
    }

    /// Returns the control plane's machines that have joined, and are not leaving.
    pub(super) fn members(&self) -> Vec<Machine> {
        let mut machines = self.context.machines();
        machines.retain(|it| it.role == Role::ControlPlane && it.is_serving());
        machines
    }

    pub(super) async fn ask(&self, member: &Machine, path: &str) -> Result<String> {
        self.host(member)
            .run(HostCommand::Get {
                server: &server_of(member)?,
                path,
            })
            .await
    }

    /// Returns the members and workers that have joined, and are not leaving. The oldest is first.
    pub(super) fn nodes(&self) -> Vec<Machine> {
        let mut machines = self.context.machines();
        machines.retain(|it| it.role.is_node() && it.is_serving());
        machines
    }

    /// Does the work on every node, even if it fails on one, and returns the first error.
    pub(super) async fn on_each_node(
        &self,
        work: impl AsyncFn(&Machine, &dyn Host) -> Result<()>,
    ) -> Result<()> {
        let results = futures::stream::iter(self.nodes())
            .map(async |machine| work(&machine, &*self.host(&machine)).await);
        results
            .buffer_unordered(AT_ONCE)
            .fold(Ok(()), |first, next| ready(first.and(next)))
            .await
    }
}

impl Bootstrapper<'_> {
    pub(super) async fn describe(&self, machine: &Machine) -> Result<Provisioned> {
        if machine.role != Role::ControlPlane {
            return Ok(Provisioned::default());
        }
        let printed = self
            .host(machine)
            .run(HostCommand::CertificateExpiry)
            .await?;
        let report: Value = printed.parse().doing("read when certificates expire")?;
        let certificates = report["certificates"].as_array().into_iter().flatten();
        let expiries = certificates
            // Only the first member has super-admin.conf.
            .filter(|it| it["missing"] != true)
            .filter_map(|it| it["expirationDate"].as_str()?.parse().ok());
        Ok(Provisioned {
            api: Some(server_of(machine)?),
            certificates_expire: expiries.min(),
        })
    }

    /// Writes the files that follow from the spec and the other machines, and restarts what uses
    /// them.
    pub(super) async fn configure(&self, endpoint: &Endpoint, machine: &Machine) -> Result<()> {
        let machines = self.context.machines();
        let files = pack(&files::for_host(
            self.context.spec(),
            endpoint,
            machine,
            &machines,
        )?)?;
        let command = HostCommand::Configure {
            address: machine.placement()?.address,
            files: &files,
        };
        self.host(machine).run(command).await?;
        Ok(())
    }
}
