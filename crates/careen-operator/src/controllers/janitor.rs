//! Cleans up after objects that are gone, and after commands that were killed. So no object needs a finalizer for that.

use std::time::Duration;

use careen_kube::{Resource, patiently};
use careen_plan::{MaintenanceRecord, NodeRecord, Phase, Stored, between};
use careen_roll::OPERATOR_PREFIX;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Error, Result,
    operator::{Operator, TICK},
    resources::Kind,
    world::Node,
};

const TIME_TO_COME_BACK: Duration = Duration::from_secs(30 * 60);
const AFTER_FAILURE: Duration = Duration::from_secs(15);

pub(crate) async fn work(operator: &Operator) {
    tokio::join!(
        repeat(|| operator.abort_orphaned_rolls()),
        repeat(|| operator.release_orphaned_nodes()),
        repeat(|| operator.settle_expired_pods()),
    );
}

async fn repeat<F: Future<Output = Result<()>>>(chore: impl Fn() -> F) {
    loop {
        sleep(TICK).await;
        if let Err(error) = Box::pin(chore()).await {
            tracing::warn!("cannot clean up: {error}");
            sleep(AFTER_FAILURE).await;
        }
    }
}

impl Operator {
    async fn abort_orphaned_rolls(&self) -> Result<()> {
        for lease in self.world.leases.list() {
            let Some(roll) = lease
                .roll_name()
                .filter(|roll| roll.starts_with(OPERATOR_PREFIX))
            else {
                continue;
            };
            let has_object = || {
                Kind::ALL
                    .into_iter()
                    .flat_map(|kind| self.world.all(kind))
                    .any(|it| it.roll_name() == roll)
            };
            if !self.standings.borrow().contains_key(roll) && !has_object() {
                self.abort(roll).await?;
            }
        }
        Ok(())
    }

    async fn release_orphaned_nodes(&self) -> Result<()> {
        for node in self
            .world
            .nodes
            .list()
            .iter()
            .filter(|node| node.core.maintenance.get().is_some())
        {
            let name = &node.core.name;
            // A drain that is still putting pods back keeps its node a little longer.
            let is_draining = self
                .standings
                .borrow()
                .values()
                .any(|standing| standing.draining.as_ref() == Some(name));
            if !is_draining
                && self
                    .world
                    .all(Kind::NodeMaintenance)
                    .iter()
                    .all(|it| it.spec["nodeName"] != **name)
            {
                self.release(node).await?;
            }
        }
        Ok(())
    }

    async fn settle_expired_pods(&self) -> Result<()> {
        if self.world.detached.list().iter().any(|pod| {
            pod.surge_record()
                .is_some_and(|it| it.expires <= self.client.now())
        }) {
            tracing::info!("settling detached pods whose holder has expired");
            self.session().reattach_abandoned_pods().await?;
            // One that is refused stays, and shows in the metrics.
            sleep(AFTER_FAILURE).await;
        }
        Ok(())
    }

    /// It does nothing yet while a node is coming back from its reboot, which an abort would leave closed.
    pub(super) async fn abort(&self, roll: &str) -> Result<()> {
        let is_recent = |it: &NodeRecord| {
            it.roll.name == roll
                && it.phase == Phase::Acted
                && between(it.since, self.client.now()) < TIME_TO_COME_BACK
        };
        let is_away = |node: &careen_plan::Node| {
            node.record.get().is_some_and(is_recent) && (node.is_rebooting() || !node.ready)
        };
        if self
            .world
            .nodes
            .list()
            .iter()
            .any(|node| is_away(&node.core))
        {
            return Ok(());
        }
        tracing::info!(roll, "ending the roll");
        match self
            .with_plugins(self.session(), async |session| {
                Ok(session.abort(Some(roll)).await?)
            })
            .await
        {
            Ok(_) | Err(Error::Roll(careen_roll::Error::NoRoll { .. })) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Undoes a NodeMaintenance's cordon. False while the node is not known to be back.
    pub(super) async fn release(&self, node: &Node) -> Result<bool> {
        let Some(hold) = node.core.maintenance.get() else {
            return Ok(true);
        };
        // A roll that has the node counts on its cordon.
        if node.core.record.get().is_some() {
            return Ok(false);
        }
        if self
            .write_hold(node, node.core.cordoned && !hold.cordon, Stored::Absent)
            .await?
        {
            tracing::info!(node = node.core.name, "given back");
            if !self.settings.plugins.is_empty() {
                self.with_plugins(self.session(), async |session| {
                    Ok(session.pay_debts().await?)
                })
                .await?;
            }
        }
        Ok(false)
    }

    /// False if the cache was behind.
    pub(super) async fn write_hold(
        &self,
        node: &Node,
        cordoned: bool,
        hold: Stored<MaintenanceRecord>,
    ) -> Result<bool> {
        let (nodes, mut patch) = (
            Resource::NODES,
            node.core.patch_to(&node.core.set_by_hand(cordoned)),
        );
        patch["metadata"]["annotations"][careen_plan::Node::MAINTENANCE] = json!(hold.write());
        match patiently(|| {
            self.client
                .patch::<IgnoredAny>(&nodes, &node.core.name, &patch)
        })
        .await
        {
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(false),
            written => Ok(written.map(|_| true)?),
        }
    }
}
