//! Takes a pool's nodes away as a roll: it provisions the successor, and its action ends the machine.

use careen_executor::{APPLY_LABEL, Actor, Session};
use careen_kube::{Resource, patiently};
use careen_model::{Ending, Selection};
use careen_planner::{Command, Outcome, Report, some_of};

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
            None => self.roll(session, &wanted, nodes, &retirer).await,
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
        this.interruptibly(self.check_etcd(name)).await?;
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

impl Actor for Retirer<'_> {
    async fn act(&self, command: Command, node: &str) -> Outcome {
        let result = match command {
            Command::Provision => self.make_way(node).await,
            Command::GateBefore => self.check_etcd(node).await,
            Command::Action if self.reconciler.machine(node).await.is_some() => {
                self.reconciler.destroy(node).await
            }
            Command::Action => Err(Error::Unsupported(format!(
                "{node} is no machine of this cluster"
            ))),
            // Only a Node that has outlived its machine comes this far.
            Command::GateAfter => Err(Error::Timeout(format!(
                "the Node {node} to be gone; it may have a finalizer"
            ))),
        };
        result.map_or_else(
            |error| Outcome::Failed(error.to_string()),
            |()| Outcome::Done,
        )
    }
}
