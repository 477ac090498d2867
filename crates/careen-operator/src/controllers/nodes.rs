//! Keeps the nodes' conditions, and the gauges, in step with the records and the controllers.

use std::{sync::Arc, time::Duration};

use careen_kube::Resource;
use careen_plan::Phase;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    caches::Node,
    node_condition::{
        self,
        NodeCondition::{
            self, DrainInProgress, Drained, MaintenanceInProgress, MaintenancePlanned,
        },
        NodeConditions,
    },
    operator::{Activity, Operator},
    settings::TICK,
    telemetry::{Gauges, NodePhase},
};

/// This keeps a large roll from beginning with a write to every node at once.
const WRITES_PER_TICK: usize = 3;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// A node whose conditions differ from the wanted ones.
struct Outdated {
    node: Arc<Node>,
    wanted: NodeConditions,
}

impl Outdated {
    fn is_only_planned(&self) -> bool {
        let mut conditions = self.wanted.keys().chain(self.node.conditions.keys());
        conditions.all(|condition| *condition == MaintenancePlanned)
    }
}

pub(crate) async fn run(operator: &Operator) {
    loop {
        sleep(TICK).await;
        let (gauges, mut outdated) = survey(operator);
        operator.probes.set_gauges(gauges);
        // Nodes that are being worked on go first.
        outdated.sort_by_key(Outdated::is_only_planned);
        for Outdated { node, wanted } in outdated.into_iter().take(WRITES_PER_TICK) {
            if let Err(error) = write_conditions(operator, &node, &wanted).await {
                tracing::warn!(node = node.core.name, "cannot set its conditions: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

fn survey(operator: &Operator) -> (Gauges, Vec<Outdated>) {
    let activities = operator.activities.borrow();
    // A new leader would otherwise clear what it is about to set again.
    let may_write = activities.values().all(|activity| activity.is_known);
    let mut gauges = Gauges::default();
    let mut outdated = Vec::new();
    for node in operator.caches.nodes.list() {
        let wanted = wanted_conditions(&node, activities.values());
        gauges.nodes.push(phase(&node, &wanted));
        if may_write && wanted != node.conditions {
            outdated.push(Outdated { node, wanted });
        }
    }
    for activity in activities.values() {
        gauges.blockers.extend_from_slice(&activity.blockers);
    }
    let now = operator.client.now();
    for pod in operator.caches.detached.list() {
        match pod.surge_record() {
            Some(record) if record.expires <= now => gauges.expired_detached_pods += 1,
            Some(_) => gauges.held_detached_pods += 1,
            None => {}
        }
    }
    (gauges, outdated)
}

fn wanted_conditions<'a>(
    node: &Node,
    activities: impl Iterator<Item = &'a Activity>,
) -> NodeConditions {
    let name = &node.core.name;
    let record = node.core.record.get();
    let mut wanted = NodeConditions::new();
    let mut set = |conditions: &[NodeCondition], message: &str| {
        for condition in conditions {
            wanted.insert(*condition, message.to_owned());
        }
    };
    for activity in activities {
        if activity.draining.as_ref() == Some(name) {
            set(&[DrainInProgress], &activity.message);
        } else if activity.drained.as_ref() == Some(name) {
            set(&[Drained, MaintenanceInProgress], &activity.message);
        } else if activity.planned.contains(name) && record.is_none() {
            set(&[MaintenancePlanned], &activity.message);
        }
    }
    if let Some(record) = record {
        let conditions: &[_] = match record.phase {
            Phase::Closed => &[DrainInProgress],
            Phase::Emptied => &[Drained],
            Phase::Opened => &[MaintenanceInProgress],
            Phase::Acting | Phase::Acted | Phase::Failed | Phase::Abandoned => {
                &[Drained, MaintenanceInProgress]
            }
        };
        set(conditions, &format!("roll {}", record.roll));
    }
    wanted
}

fn phase(node: &Node, conditions: &NodeConditions) -> NodePhase {
    match node.core.record.get() {
        Some(record) => NodePhase::InRoll(record.phase),
        None if node.core.maintenance.get().is_some() => NodePhase::Maintenance,
        None if conditions.contains_key(&MaintenancePlanned) => NodePhase::Pending,
        None => NodePhase::Idle,
    }
}

async fn write_conditions(
    operator: &Operator,
    node: &Node,
    wanted: &NodeConditions,
) -> careen_kube::Result<()> {
    let now = format!("{:.0}", operator.client.now());
    let mut changed = Vec::new();
    for condition in NodeCondition::ALL {
        let message = wanted.get(&condition);
        if message != node.conditions.get(&condition) {
            changed.push(json!({
                "type": condition,
                "status": if message.is_some() { "True" } else { "False" },
                "reason": node_condition::REASON,
                "message": message,
                "lastTransitionTime": now,
                "lastHeartbeatTime": now,
            }));
        }
    }
    let patch = json!({ "status": { "conditions": changed } });
    let status = Resource::NODES.subresource("status");
    let written = operator
        .client
        .patch_strategically(&status, &node.core.name, &patch)
        .await;
    match written {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}
