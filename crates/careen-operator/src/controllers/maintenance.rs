//! `NodeMaintenance`: one node, in the state that the spec names.

use careen_plan::{
    Ending, Expect, MaintenanceRecord, NodeResult, Phase, PodPolicy, RollSpec, Selection, Stored,
};
use careen_roll::{Commands, Session};

use super::controller::Controller;
use crate::{
    Error, Result,
    caches::Node,
    operator::Activity,
    resources::{Kind, MaintenanceSpec, Object, Reason, State},
};

impl Controller<'_> {
    pub(super) async fn reconcile_maintenance(&self, object: &Object) -> Result<()> {
        let caches = &self.operator.caches;
        let spec: MaintenanceSpec = object.spec()?;
        let name = &spec.node_name;
        let policy = spec.pods.policy()?;
        let message = match &spec.reason {
            Some(reason) => format!("{}: {reason}", self.title()),
            None => self.title(),
        };
        self.update_activity(|activity| {
            *activity = Activity {
                message,
                is_known: activity.is_known,
                ..Activity::default()
            }
        });
        let older = caches
            .all(Kind::NodeMaintenance)
            .into_iter()
            .find(|other| other.node_name() == Some(name) && other.is_older_than(object));
        if let Some(older) = older {
            self.set_unblocked(
                Reason::Conflict,
                &format!(
                    "NodeMaintenance {} has node {name} already",
                    older.metadata.name
                ),
            );
            return Ok(());
        }
        let Some(node) = caches.node(name) else {
            self.set_unblocked(
                Reason::UnknownNode,
                &format!("there is no node named {name:?}"),
            );
            return Ok(());
        };
        if spec.state != State::RebootIfRequired && caches.roll(&object.roll_name()).is_some() {
            return self.abort_roll().await;
        }
        match spec.state {
            State::Active => self.uncordon(&node, "it is not held").await,
            State::RebootIfRequired => self.reboot_if_required(&node, policy).await,
            State::Cordoned | State::Drained => {
                self.take_out_of_service(&node, object, &spec, policy).await
            }
        }
    }

    async fn take_out_of_service(
        &self,
        node: &Node,
        object: &Object,
        spec: &MaintenanceSpec,
        policy: PodPolicy,
    ) -> Result<()> {
        let is_cordoned = self
            .cordon(node, &object.metadata.name, spec.reason.clone())
            .await?;
        if !is_cordoned {
            return Ok(());
        }
        // A roll lets go of a node under maintenance, unless its action or reboot has begun.
        if let Some(record) = node.core.record.get()
            && matches!(record.phase, Phase::Acting | Phase::Acted)
        {
            let message = format!("it is out in roll {}", record.roll);
            self.set_unblocked(Reason::InProgress, &message);
            return Ok(());
        }
        if spec.state == State::Drained {
            return self.drain(&spec.node_name, policy).await;
        }
        self.update_activity(|activity| activity.planned = [spec.node_name.clone()].into());
        self.set_unblocked(Reason::Reached, "it is cordoned");
        Ok(())
    }

    /// Returns true once the cache shows the node cordoned.
    async fn cordon(&self, node: &Node, name: &str, reason: Option<String>) -> Result<bool> {
        let stored = node.core.maintenance.get();
        // This also takes over the cordon of a roll, which would otherwise uncordon the node.
        let is_ours =
            node.core.set_by_hand(true) != node.core || stored.is_some_and(|it| it.cordon);
        let record = MaintenanceRecord {
            name: name.to_owned(),
            cordon: is_ours,
            reason,
        };
        if node.core.cordoned && stored == Some(&record) {
            return Ok(true);
        }
        // Pods may have come while it was uncordoned, so it no longer counts as drained.
        self.set_unblocked(Reason::InProgress, "it is being cordoned");
        self.store_status().await?;
        self.operator
            .write_maintenance(node, true, Stored::Valid(record))
            .await?;
        Ok(false)
    }

    async fn uncordon(&self, node: &Node, message: &str) -> Result<()> {
        match (self.operator.release(node).await?, node.core.record.get()) {
            (true, _) if node.core.cordoned => self.set_unblocked(
                Reason::Reached,
                &format!("{message}; its cordon is someone else's"),
            ),
            (true, _) => self.set_unblocked(Reason::Reached, message),
            (false, Some(record)) => self.set_unblocked(
                Reason::InProgress,
                &format!("it is out in roll {}", record.roll),
            ),
            (false, None) => self.set_unblocked(Reason::InProgress, "it is being uncordoned"),
        }
        Ok(())
    }

    async fn drain(&self, name: &str, policy: PodPolicy) -> Result<()> {
        if self.reason() != Some(Reason::Reached) {
            self.update_activity(|activity| activity.draining = Some(name.to_owned()));
            let selection = Selection::Names([name.to_owned()].into());
            let policy = policy.for_a_drain();
            let work = async |session: &Session| {
                let drain = session
                    .prepare_drain(&selection, policy, None, None)
                    .await?;
                Ok(drain.run().await?)
            };
            let report = self.supervise(work, async |_| self.is_unchanged()).await;
            self.update_activity(|activity| activity.draining = None);
            match report?.outcome {
                Ending::Finished => self.set_unblocked(Reason::Reached, "it is drained"),
                Ending::Interrupted => return Ok(()),
                _ => return Err(self.blocked_error()),
            }
        }
        self.update_activity(|activity| activity.drained = Some(name.to_owned()));
        Ok(())
    }

    /// This happens once for each generation of the spec.
    async fn reboot_if_required(&self, node: &Node, policy: PodPolicy) -> Result<()> {
        let name = &node.core.name;
        let roll = self.roll_name();
        let is_begun = self.operator.caches.roll(&roll).is_some();
        match (self.reason(), node.core.needs_reboot()) {
            (Some(Reason::Reached), _) => {
                self.operator.release(node).await?;
                return Ok(());
            }
            (Some(Reason::Halted | Reason::Aborted), _) => return Ok(()),
            (_, None) if !is_begun => {
                self.set_unblocked(
                    Reason::NoReport,
                    &format!("no agent has reported whether {name} needs a reboot"),
                );
                return Ok(());
            }
            (_, Some(false)) if !is_begun => {
                return self.uncordon(node, "it needs no reboot").await;
            }
            (Some(Reason::InProgress | Reason::Paused), _)
                if !is_begun && self.status.borrow().roll.is_some() =>
            {
                self.set_unblocked(Reason::Aborted, "its roll was aborted");
                return Ok(());
            }
            _ => {}
        }
        self.update_activity(|activity| activity.planned = [name.clone()].into());
        self.status.borrow_mut().roll = Some(roll);
        let spec = RollSpec {
            reboot: Some(self.operator.settings.reboot.clone()),
            expect: Some(Expect::Reboot),
            if_required: true,
            is_for_maintenance: true,
            keeps_failures: self.reason().is_some(),
            continues_only: is_begun,
            ..self.roll_spec(Selection::Names([name.clone()].into()))
        };
        let work = async |session: &Session| {
            let prepared = session.prepare_roll(spec, policy).await?;
            Ok(prepared.run(Commands::default()).await?)
        };
        let report = self.supervise(work, async |_| self.is_unchanged()).await?;
        match report.outcome {
            Ending::Finished if report.count(NodeResult::Skipped) == 0 => {
                self.set_unblocked(Reason::Reached, "it needs no further reboot")
            }
            Ending::Finished | Ending::Incomplete => {
                self.abort_roll().await?;
                return Err(self.blocked_error());
            }
            Ending::Halted | Ending::Aborted | Ending::Interrupted => {}
        }
        Ok(())
    }

    /// The error for a run that has given up. It is tried again after a backoff.
    fn blocked_error(&self) -> Error {
        match self.status.borrow().blockers.first() {
            Some(blocker) => Error::Blocked(blocker.message.clone()),
            None => Error::Blocked("the node did not drain".into()),
        }
    }
}
