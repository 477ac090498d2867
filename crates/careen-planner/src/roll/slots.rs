//! Reads and writes the slot table, the Lease by which all rolls keep to their limits together.

use std::{collections::BTreeMap, sync::Arc};

use careen_model::{ClusterState, Halt, Lease, RollRecord, RollSpec, SlotTable, Stored};

use crate::{
    Step,
    inputs::Inputs,
    outbox::{CleanUp, Outbox},
    requests::{Requests, Subject},
};

/// The nodes that have a slot or a record of this roll. Those that went out first come first.
pub(super) fn nodes_taken(
    cluster: &ClusterState,
    spec: &RollSpec,
    held: &RollRecord,
    slots: &SlotTable,
) -> Result<Vec<String>, Halt> {
    let mut since = BTreeMap::new();
    for (name, slot) in &slots.out {
        if slot.roll == spec.roll.name {
            since.insert(name, slot.since);
        }
    }
    for node in cluster.unusual_nodes() {
        let Some(record) = node.record_of(&spec.roll) else {
            continue;
        };
        if record.epoch > held.epoch {
            return Err(Halt::Superseded {
                roll: spec.roll.name.clone(),
            });
        }
        since.entry(&node.name).or_insert(record.since);
    }
    let mut nodes = Vec::from_iter(since);
    nodes.sort_by_key(|(_, since)| *since);
    Ok(nodes.into_iter().map(|(name, _)| name.clone()).collect())
}

pub(super) fn has_unconfirmed_write(cluster: &ClusterState, requests: &Requests) -> bool {
    let version = cluster.lease_version(Lease::SLOT_TABLE);
    requests.is_unconfirmed(Subject::lease(Lease::SLOT_TABLE), version)
}

/// A compare-and-swap. It is done once the cache shows the wanted table, and no write is unconfirmed.
pub(super) fn write(
    inputs: &Inputs,
    out: &mut Outbox,
    stored: &SlotTable,
    wanted: &SlotTable,
) -> CleanUp {
    let version = inputs.cluster.lease_version(Lease::SLOT_TABLE);
    if stored == wanted {
        out.check_unconfirmed_write(Subject::lease(Lease::SLOT_TABLE), version);
        return CleanUp::done_if(!has_unconfirmed_write(inputs.cluster, out.requests()));
    }
    let lease = Lease {
        name: Lease::SLOT_TABLE.into(),
        version: version.into(),
        slot_table: Stored::Valid(wanted.clone()),
        ..Lease::default()
    };
    out.send(Step::WriteLease(Box::new(lease)), Some(version));
    out.block_run_on(out.requests().refusal_of_lease(Lease::SLOT_TABLE));
    CleanUp::UnderWay
}

/// The last roll to leave takes the shared Lease with it.
pub(super) fn delete_if_empty(inputs: &Inputs, out: &mut Outbox) -> CleanUp {
    let Some(lease) = inputs.cluster.lease(Lease::SLOT_TABLE) else {
        return CleanUp::Done;
    };
    if !lease
        .slot_table
        .get()
        .is_some_and(|table| *table == SlotTable::empty())
    {
        return CleanUp::Done;
    }
    out.send(Step::DeleteLease(Arc::clone(lease)), Some(&lease.version));
    CleanUp::UnderWay
}
