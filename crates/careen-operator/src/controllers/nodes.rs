//! Keeps the nodes' conditions, and the gauges, in step with the records and the controllers.

use std::collections::BTreeMap;

use careen_kube::Resource;
use careen_plan::Phase;
use serde_json::json;
use tokio::time::sleep;

use super::Standing;
use crate::{
    operator::{Operator, TICK},
    telemetry::Snapshot,
    world::{CONDITION_REASON, Node},
};

const PLANNED: &str = "MaintenancePlanned";
const DRAINING: &str = "DrainInProgress";
const DRAINED: &str = "Drained";
const IN_PROGRESS: &str = "MaintenanceInProgress";
/// So that a large roll does not begin with a write to every node at once.
const WRITES_A_TICK: usize = 3;

/// The conditions that are to be True, with their messages.
fn wanted<'s>(
    node: &Node,
    standings: impl Iterator<Item = &'s Standing>,
) -> BTreeMap<String, String> {
    let (name, mut conditions) = (&node.core.name, BTreeMap::new());
    let mut set = |kinds: &[&str], why: &str| {
        conditions.extend(
            kinds
                .iter()
                .map(|kind| ((*kind).to_owned(), why.to_owned())),
        )
    };
    for standing in standings {
        let kinds: &[_] = match standing {
            _ if standing.draining.as_ref() == Some(name) => &[DRAINING],
            _ if standing.drained.as_ref() == Some(name) => &[DRAINED, IN_PROGRESS],
            _ if standing.planned.contains(name) && node.core.record.get().is_none() => &[PLANNED],
            _ => &[],
        };
        set(kinds, &standing.why);
    }
    if let Some(record) = node.core.record.get() {
        let kinds: &[_] = match record.phase {
            Phase::Closed => &[DRAINING],
            Phase::Emptied => &[DRAINED],
            Phase::Opened => &[IN_PROGRESS],
            Phase::Acting | Phase::Acted | Phase::Failed | Phase::Abandoned => {
                &[DRAINED, IN_PROGRESS]
            }
        };
        set(kinds, &format!("roll {}", record.roll));
    }
    conditions
}

fn phase(node: &Node, conditions: &BTreeMap<String, String>) -> String {
    match node.core.record.get() {
        Some(record) => json!(record.phase).as_str().unwrap_or_default().to_owned(),
        None if node.core.maintenance.get().is_some() => "maintenance".into(),
        None if conditions.contains_key(PLANNED) => "pending".into(),
        None => "idle".into(),
    }
}

pub(crate) async fn work(operator: &Operator) {
    loop {
        sleep(TICK).await;
        let (mut snapshot, mut outdated) = (Snapshot::default(), Vec::new());
        {
            let standings = operator.standings.borrow();
            for node in operator.world.nodes.list() {
                let conditions = wanted(&node, standings.values());
                *snapshot.nodes.entry(phase(&node, &conditions)).or_default() += 1;
                // A new leader would otherwise clear what it is about to set again.
                if conditions != node.conditions
                    && standings.values().all(|standing| standing.is_known)
                {
                    outdated.push((node, conditions));
                }
            }
            snapshot.blockers = standings
                .values()
                .flat_map(|standing| standing.blockers.clone())
                .collect();
        }
        for record in operator
            .world
            .detached
            .list()
            .iter()
            .filter_map(|pod| pod.surge_record())
        {
            snapshot.detached[usize::from(record.expires <= operator.client.now())] += 1;
        }
        operator.probes.show(snapshot);
        outdated.sort_by_key(|(node, conditions)| {
            conditions
                .keys()
                .chain(node.conditions.keys())
                .all(|kind| kind == PLANNED)
        });
        for (node, conditions) in outdated.into_iter().take(WRITES_A_TICK) {
            if let Err(error) = write(operator, &node, &conditions).await {
                tracing::warn!(node = node.core.name, "cannot set its conditions: {error}");
                sleep(TICK * 20).await;
            }
        }
    }
}

async fn write(
    operator: &Operator,
    node: &Node,
    wanted: &BTreeMap<String, String>,
) -> careen_kube::Result<()> {
    let now = format!("{:.0}", operator.client.now());
    let changed = [PLANNED, DRAINING, DRAINED, IN_PROGRESS]
        .into_iter()
        .filter(|kind| wanted.get(*kind) != node.conditions.get(*kind));
    let conditions = changed.map(|kind| {
        let status = if wanted.contains_key(kind) { "True" } else { "False" };
        json!({ "type": kind, "status": status, "reason": CONDITION_REASON, "message": wanted.get(kind), "lastTransitionTime": now, "lastHeartbeatTime": now })
    });
    let patch = json!({ "status": { "conditions": Vec::from_iter(conditions) } });
    match operator
        .client
        .patch_strategically(
            &Resource::NODES.subresource("status"),
            &node.core.name,
            &patch,
        )
        .await
    {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}
