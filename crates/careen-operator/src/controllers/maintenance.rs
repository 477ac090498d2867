//! `NodeMaintenance`: one node, in the state that the spec names.

use careen_plan::{
    Ending, Expect, MaintenanceRecord, NodeResult, Phase, PodPolicy, RollSpec, Selection, Stored,
};
use careen_roll::Commands;

use super::{Controller, Standing};
use crate::{
    Error, Result,
    resources::{Kind, MaintenanceSpec, Object, Reason, State},
    world::Node,
};

impl Controller<'_> {
    pub(super) async fn reconcile_maintenance(&self, object: &Object) -> Result<()> {
        let (spec, world): (MaintenanceSpec, _) = (object.spec()?, &self.operator.world);
        let (name, policy) = (&spec.node_name, spec.pods.policy()?);
        let why = spec
            .reason
            .iter()
            .fold(self.title(), |title, reason| format!("{title}: {reason}"));
        self.stand(|standing| {
            *standing = Standing {
                why,
                is_known: standing.is_known,
                ..Standing::default()
            }
        });
        let mut rivals = world
            .all(Kind::NodeMaintenance)
            .into_iter()
            .filter(|other| other.spec["nodeName"] == **name);
        if let Some(senior) = rivals.find(|other| other.is_senior_to(object)) {
            self.rest(
                Reason::Conflict,
                &format!(
                    "NodeMaintenance {} has node {name} already",
                    senior.metadata.name
                ),
            );
            return Ok(());
        }
        let Some(node) = world.node(name) else {
            self.rest(
                Reason::UnknownNode,
                &format!("there is no node named {name:?}"),
            );
            return Ok(());
        };
        if spec.state != State::RebootIfRequired && world.roll(&object.roll_name()).is_some() {
            return self.abort_roll().await;
        }
        match spec.state {
            State::Active => self.give_back(&node, "it is not held").await,
            State::RebootIfRequired => self.reboot_if_required(&node, policy).await,
            _ if !self
                .hold(&node, &object.metadata.name, spec.reason.clone())
                .await? =>
            {
                Ok(())
            }
            // A roll lets go of a held node, unless its action or reboot has begun.
            _ if let Some(record) = node.core.record.get()
                && matches!(record.phase, Phase::Acting | Phase::Acted) =>
            {
                self.rest(
                    Reason::InProgress,
                    &format!("it is out in roll {}", record.roll),
                );
                Ok(())
            }
            State::Cordoned => {
                self.stand(|standing| standing.planned = [name.clone()].into());
                self.rest(Reason::Reached, "it is cordoned");
                Ok(())
            }
            State::Drained => self.drain(name, policy).await,
        }
    }

    /// True once the cache shows the node closed.
    async fn hold(&self, node: &Node, name: &str, reason: Option<String>) -> Result<bool> {
        let stored = node.core.maintenance.get();
        // This also takes over the cordon of a roll, which would otherwise open the node.
        let is_ours =
            node.core.set_by_hand(true) != node.core || stored.is_some_and(|hold| hold.cordon);
        let hold = MaintenanceRecord {
            name: name.to_owned(),
            cordon: is_ours,
            reason,
        };
        if node.core.cordoned && stored == Some(&hold) {
            return Ok(true);
        }
        // Pods may have come while it was open, so it no longer counts as drained.
        self.rest(Reason::InProgress, "it is being cordoned");
        self.store_status().await?;
        self.operator
            .write_hold(node, true, Stored::Valid(hold))
            .await
            .map(|_| false)
    }

    async fn give_back(&self, node: &Node, message: &str) -> Result<()> {
        match (self.operator.release(node).await?, node.core.record.get()) {
            (true, _) if node.core.cordoned => self.rest(
                Reason::Reached,
                &format!("{message}; its cordon is someone else's"),
            ),
            (true, _) => self.rest(Reason::Reached, message),
            (false, Some(record)) => self.rest(
                Reason::InProgress,
                &format!("it is out in roll {}", record.roll),
            ),
            (false, None) => self.rest(Reason::InProgress, "it is being given back"),
        }
        Ok(())
    }

    async fn drain(&self, name: &str, policy: PodPolicy) -> Result<()> {
        if self.reason() != Some(Reason::Reached) {
            self.stand(|standing| standing.draining = Some(name.to_owned()));
            let (selection, policy) = (
                Selection::Names([name.to_owned()].into()),
                policy.for_a_drain(),
            );
            let work = async |session: &careen_roll::Session| {
                Ok(session
                    .prepare_drain(&selection, policy, None, None)
                    .await?
                    .run()
                    .await?)
            };
            let report = self
                .supervise(work, async |this, _, _| this.is_unchanged())
                .await;
            self.stand(|standing| standing.draining = None);
            match report?.outcome {
                Ending::Finished => self.rest(Reason::Reached, "it is drained"),
                Ending::Interrupted => return Ok(()),
                _ => return Err(self.blockage()),
            }
        }
        self.stand(|standing| standing.drained = Some(name.to_owned()));
        Ok(())
    }

    /// Once for each generation of the spec.
    async fn reboot_if_required(&self, node: &Node, policy: PodPolicy) -> Result<()> {
        let (name, roll) = (&node.core.name, self.object.borrow().roll_name());
        let is_begun = self.operator.world.roll(&roll).is_some();
        match (self.reason(), node.core.needs_reboot()) {
            (Some(Reason::Reached), _) => return self.operator.release(node).await.map(drop),
            (Some(Reason::Halted | Reason::Aborted), _) => return Ok(()),
            (_, None) if !is_begun => {
                self.rest(
                    Reason::NoReport,
                    &format!("no agent has reported whether {name} needs a reboot"),
                );
                return Ok(());
            }
            (_, Some(false)) if !is_begun => {
                return self.give_back(node, "it needs no reboot").await;
            }
            (Some(Reason::InProgress | Reason::Paused), _)
                if !is_begun && self.status.borrow().roll.is_some() =>
            {
                self.rest(Reason::Aborted, "its roll was aborted");
                return Ok(());
            }
            _ => {}
        }
        self.stand(|standing| standing.planned = [name.clone()].into());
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
        let work = async |session: &careen_roll::Session| {
            Ok(session
                .prepare_roll(spec, policy)
                .await?
                .run(Commands::default())
                .await?)
        };
        let report = self
            .supervise(work, async |this, _, _| this.is_unchanged())
            .await?;
        match report.outcome {
            Ending::Finished if report.count(NodeResult::Skipped) == 0 => {
                self.rest(Reason::Reached, "it needs no further reboot")
            }
            Ending::Finished | Ending::Incomplete => {
                return self.abort_roll().await.and(Err(self.blockage()));
            }
            Ending::Halted | Ending::Aborted | Ending::Interrupted => {}
        }
        Ok(())
    }

    /// For a run that has given up, and that is to be tried again later.
    fn blockage(&self) -> Error {
        Error::Blocked(
            self.status
                .borrow()
                .blockers
                .first()
                .map_or("the node did not empty".into(), |it| it.message.clone()),
        )
    }
}
