//! Cleans up after objects that are gone, and after commands that were killed. So no object needs a finalizer for that.

use std::time::Duration;

use careen_kube::{Resource, patiently};
use careen_plan::{MaintenanceRecord, NodeRecord, Phase, Stored, between};
use careen_roll::{OPERATOR_PREFIX, Session};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;

use crate::{Error, Result, caches::Node, operator::Operator, resources::Kind, settings::TICK};

const TIME_TO_COME_BACK: Duration = Duration::from_secs(30 * 60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15);

pub(crate) async fn run(operator: &Operator) {
    tokio::join!(
        repeat(|| operator.abort_orphaned_rolls()),
        repeat(|| operator.release_orphaned_nodes()),
        repeat(|| operator.reattach_expired_pods()),
    );
}

async fn repeat<F: Future<Output = Result<()>>>(chore: impl Fn() -> F) {
    loop {
        sleep(TICK).await;
        if let Err(error) = Box::pin(chore()).await {
            tracing::warn!("cannot clean up: {error}");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

impl Operator {
    async fn abort_orphaned_rolls(&self) -> Result<()> {
        for lease in self.caches.leases.list() {
            let Some(roll) = lease
                .roll_name()
                .filter(|roll| roll.starts_with(OPERATOR_PREFIX))
            else {
                continue;
            };
            let has_object = || {
                Kind::ALL
                    .into_iter()
                    .flat_map(|kind| self.caches.all(kind))
                    .any(|it| it.roll_name() == roll)
            };
            if !self.activities.borrow().contains_key(roll) && !has_object() {
                self.abort(roll).await?;
            }
        }
        Ok(())
    }

    async fn release_orphaned_nodes(&self) -> Result<()> {
        for node in self.caches.nodes.list() {
            if node.core.maintenance.get().is_none() {
                continue;
            }
            let name = &node.core.name;
            // A drain that is still putting pods back keeps its node a little longer.
            let is_draining = self
                .activities
                .borrow()
                .values()
                .any(|activity| activity.draining.as_ref() == Some(name));
            let objects = self.caches.all(Kind::NodeMaintenance);
            let has_object = objects.iter().any(|it| it.node_name() == Some(name));
            if !is_draining && !has_object {
                self.release(&node).await?;
            }
        }
        Ok(())
    }

    async fn reattach_expired_pods(&self) -> Result<()> {
        let now = self.client.now();
        let pods = self.caches.detached.list();
        let mut records = pods.iter().filter_map(|pod| pod.surge_record());
        if records.any(|record| record.expires <= now) {
            tracing::info!("reattaching detached pods whose holder has expired");
            self.session().reattach_abandoned_pods().await?;
            // One that is refused stays, and shows in the metrics.
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        Ok(())
    }

    /// It does nothing yet while a node is coming back from its reboot, which an abort would leave cordoned.
    pub(super) async fn abort(&self, roll: &str) -> Result<()> {
        let is_recent = |it: &NodeRecord| {
            it.roll.name == roll
                && it.phase == Phase::Acted
                && between(it.since, self.client.now()) < TIME_TO_COME_BACK
        };
        let is_away = |node: &careen_plan::Node| {
            node.record.get().is_some_and(is_recent) && (node.is_rebooting() || !node.ready)
        };
        let nodes = self.caches.nodes.list();
        if nodes.iter().any(|node| is_away(&node.core)) {
            return Ok(());
        }
        tracing::info!(roll, "ending the roll");
        let abort = async |session: &Session| Ok(session.abort(Some(roll)).await?);
        match self.with_plugins(self.session(), abort).await {
            Ok(_) | Err(Error::Roll(careen_roll::Error::NoRoll { .. })) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Undoes a NodeMaintenance's cordon. Returns true once the cache shows the node released.
    pub(super) async fn release(&self, node: &Node) -> Result<bool> {
        let Some(record) = node.core.maintenance.get() else {
            return Ok(true);
        };
        // A roll that has the node counts on its cordon.
        if node.core.record.get().is_some() {
            return Ok(false);
        }
        let stays_cordoned = node.core.cordoned && !record.cordon;
        if self
            .write_maintenance(node, stays_cordoned, Stored::Absent)
            .await?
        {
            tracing::info!(node = node.core.name, "released");
            if !self.settings.plugins.is_empty() {
                self.with_plugins(self.session(), async |session| {
                    Ok(session.pay_debts().await?)
                })
                .await?;
            }
        }
        Ok(false)
    }

    /// Writes a node's cordon and its maintenance record. Returns false if the cache was behind.
    pub(super) async fn write_maintenance(
        &self,
        node: &Node,
        cordoned: bool,
        record: Stored<MaintenanceRecord>,
    ) -> Result<bool> {
        let nodes = Resource::NODES;
        let mut patch = node.core.patch_to(&node.core.set_by_hand(cordoned));
        patch["metadata"]["annotations"][careen_plan::Node::MAINTENANCE] = json!(record.write());
        let write = || {
            self.client
                .patch::<IgnoredAny>(&nodes, &node.core.name, &patch)
        };
        match patiently(write).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}
