//! Takes a pool's nodes away as a roll, with the pool as their node group.

use async_trait::async_trait;
use careen_executor::{APPLY_LABEL, GroupError, InGroup, NodeGroup, Session};
use careen_kube::{Resource, patiently};
use careen_model::{Ending, Selection};
use careen_planner::{MachineReport, MachineRequest, Report, some_of};

use super::{
    changes::PoolChange,
    rolls::{Wanted, pod_policy, verdict},
    state::Reconciler,
};
use crate::{
    error::{Error, Result},
    machine::Machine,
    nodes::{Node, Nodes},
    spec::Role,
};

impl Reconciler<'_> {
    pub(super) async fn retire(&self, change: &PoolChange, nodes: &Nodes) -> Result<()> {
        let wanted = Wanted::retirement(&change.pool, change.retiring());
        self.clear_the_way(&wanted, nodes).await?;
        let verbs = [("replacing", &change.replace), ("removing", &change.remove)];
        verbs
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .for_each(|(verb, names)| self.say(format!("{verb} {}", some_of(*names))));

        let retirer = Retirer {
            reconciler: self,
            change,
        };
        let down = change
            .retiring()
            .find(|name| nodes.get(*name).is_some_and(|node| !node.is_ready()));
        let report = self.with_session(async |session| match down {
            Some(name) => {
                retirer
                    .drain_and_destroy(
                        session,
                        name,
                        nodes.get(name).is_some_and(Node::is_cordoned),
                    )
                    .await
            }
            None => self.roll(session, &wanted, nodes, &InGroup(retirer)).await,
        });
        verdict(report.await?)
    }
}

struct Retirer<'r> {
    reconciler: &'r Reconciler<'r>,
    change: &'r PoolChange,
}

impl Retirer<'_> {
    /// A roll passes over a node that is down, and a drain does not.
    async fn drain_and_destroy(
        &self,
        session: &Session,
        name: &str,
        was_cordoned: bool,
    ) -> Result<Report> {
        let this = self.reconciler;
        let selection = Selection::Names([name.to_owned()].into());
        this.interruptibly(self.make_way(name)).await?;

        let drain = session.prepare_drain(
            &selection,
            pod_policy(this.spec()),
            this.spec().rollout.node_timeout(),
            None,
        );
        let report = drain.await?.run().await?;
        if report.outcome == Ending::Finished {
            this.destroy(name).await?;
        } else if !was_cordoned {
            session.set_cordon(&selection, false, None).await?;
        }
        Ok(report)
    }

    async fn make_way(&self, name: &str) -> Result<()> {
        let this = self.reconciler;
        if !self.change.retiring().any(|retiring| retiring == name) {
            return Err(Error::Unsupported(format!(
                "{name} has the label {APPLY_LABEL}, but is not to go"
            )));
        }
        // Before the successor is on record too, because from then on the version cannot be taken back.
        self.check_etcd(name).await?;
        if let (Some(pool), Some(old)) = (this.pool(&self.change.pool), this.machine(name).await)
            && self.change.replace.contains(&old.name)
        {
            let nodes = Resource::NODES;
            let inheritance = patiently(|| this.client.get::<Node>(&nodes, name))
                .await?
                .inheritance(&old);
            let successor = this.change(|record| {
                if let Some(begun) = record
                    .machines
                    .iter()
                    .find(|machine| machine.replaces.as_ref() == Some(&old.name))
                {
                    return begun.name.clone();
                }
                let machine = this.new_machine(pool, record);
                let name = machine.name.clone();
                record.machines.push(Machine {
                    replaces: Some(old.name),
                    inheritance: Some(inheritance),
                    ..machine
                });
                name
            });
            this.bring_up(&[successor.await?]).await?;
            self.check_etcd(name).await?;
        }
        Ok(())
    }

    async fn check_etcd(&self, name: &str) -> Result<()> {
        if self.change.role == Role::ControlPlane {
            self.reconciler.require_healthy_etcd(name).await
        } else {
            Ok(())
        }
    }
}

#[async_trait(?Send)]
impl NodeGroup for Retirer<'_> {
    /// The cluster's own record has the successor, so the request's token is not needed.
    async fn provision(&self, node: &str, _: &MachineRequest) -> Result<MachineReport, GroupError> {
        let result = self.make_way(node).await;
        result.map_err(|error| GroupError::Failed(error.to_string()))?;
        Ok(MachineReport::default())
    }

    async fn end_machine(
        &self,
        _: &MachineRequest,
        node: &careen_model::Node,
    ) -> Result<(), GroupError> {
        let name = &node.name;
        if self.reconciler.machine(name).await.is_none() {
            return Err(GroupError::Failed(format!(
                "{name} is no machine of this cluster"
            )));
        }
        let result = self.reconciler.destroy(name).await;
        result.map_err(|error| GroupError::Failed(error.to_string()))
    }
}
