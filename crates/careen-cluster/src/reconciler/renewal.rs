//! Upgrades real machines in place, or renews their certificates, as a roll.

use careen_executor::Actor;
use careen_planner::{Command, Outcome, some_of};

use super::{
    changes::PoolChange,
    rolls::{Wanted, verdict},
    state::Reconciler,
};
use crate::{
    error::{Error, Result},
    machine::Machine,
    nodes::Nodes,
    providers::Provisioned,
    spec::{Role, Version},
};

impl Reconciler<'_> {
    pub(super) async fn renew(&self, change: &PoolChange, nodes: &Nodes) -> Result<()> {
        let wanted = Wanted::renewal(&change.pool, &change.renew);
        self.clear_the_way(&wanted, nodes).await?;
        let is_upgrade = self
            .context
            .machines()
            .iter()
            .any(|it| change.renew.contains(&it.name) && it.version != self.version_for(it));
        if is_upgrade && change.role == Role::ControlPlane {
            let say = |text| self.say(text);
            self.interruptibly(self.provider.upgrade_etcd(
                &self.context,
                &self.client,
                self.version,
                &say,
            ))
            .await?;
        }
        self.say(match is_upgrade {
            true => format!("upgrading {} to {}", some_of(&change.renew), self.version),
            false => format!("renewing the certificates of {}", some_of(&change.renew)),
        });
        verdict(
            self.with_session(async |session| {
                self.roll(session, &wanted, nodes, &Renewer(self)).await
            })
            .await?,
        )
    }

    fn version_for(&self, machine: &Machine) -> Version {
        if self.spec().version.is_met_by(machine.version) {
            machine.version
        } else {
            self.version
        }
    }

    async fn renew_machine(&self, machine: &Machine) -> Result<()> {
        let version = self.version_for(machine);
        let Provisioned {
            certificates_expire,
            ..
        } = self.provider.renew(&self.context, machine, version).await?;
        // Until its kubelet reports the version, the node's Ready is from before.
        self.until_nodes(
            [machine].into_iter(),
            &format!("at {version}"),
            |_, node| node.version() == Some(version),
        )
        .await?;
        self.change(|record| {
            if let Some(it) = record.machine_mut(&machine.name) {
                (it.version, it.renews_certificates, it.certificates_expire) =
                    (version, false, certificates_expire);
            }
        })
        .await
    }
}

struct Renewer<'r>(&'r Reconciler<'r>);

impl Actor for Renewer<'_> {
    async fn act(&self, command: Command, node: &str) -> Outcome {
        let this = self.0;
        let result = match (command, this.machine(node).await) {
            (_, None) => Err(Error::Unsupported(format!(
                "{node} is no machine of this cluster"
            ))),
            (Command::Action, Some(machine)) => this.renew_machine(&machine).await,
            (_, Some(machine)) if machine.role != Role::ControlPlane => Ok(()),

            (Command::GateBefore, _) => this.require_healthy_etcd(node).await,
            (Command::GateAfter, _) => this.require_healthy_etcd("").await,
        };
        result.map_or_else(
            |error| Outcome::Failed(error.to_string()),
            |()| Outcome::Done,
        )
    }
}
