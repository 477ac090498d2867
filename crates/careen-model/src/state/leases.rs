//! Reads what careen keeps on its Leases: rolls, the slot table, and pending PostDrain calls.

use std::sync::Arc;

use super::cluster::ClusterState;
use crate::{Halt, HookStage, Lease, Node, PendingPostDrain, Phase, SlotTable, Stored};

/// Whether the node of a pending PostDrain is still out of service.
#[derive(Debug, PartialEq)]
pub enum Whereabouts {
    Out,
    /// The node seems to be uncordoned, but the cache of nodes may lag behind that of Leases.
    SeemsBack,
    Back,
}

impl ClusterState {
    pub fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.leases.values()
    }

    pub fn lease(&self, name: &str) -> Option<&Arc<Lease>> {
        self.leases.get(name)
    }

    /// Empty if the Lease does not exist.
    pub fn lease_version(&self, name: &str) -> &str {
        self.lease(name).map_or("", |lease| &lease.version)
    }

    pub fn roll_lease(&self, roll: &str) -> Option<&Arc<Lease>> {
        self.lease(&Lease::name_for(roll))
    }

    pub fn slot_table(&self) -> &Stored<SlotTable> {
        self.lease(Lease::SLOT_TABLE)
            .map_or(&Stored::Absent, |lease| &lease.slot_table)
    }

    pub fn readable_slot_table(&self) -> Result<&SlotTable, Halt> {
        static EMPTY: SlotTable = SlotTable::empty();
        match self.slot_table() {
            Stored::Valid(table) => Ok(table),
            Stored::Absent => Ok(&EMPTY),
            Stored::Unreadable(detail) => Err(Halt::Unreadable {
                lease: Lease::SLOT_TABLE.into(),
                detail: detail.clone(),
            }),
        }
    }

    /// Changes the state as if these rolls had been aborted, for the forecast of what follows them.
    pub fn forget_rolls(&mut self, is_over: impl Fn(&str) -> bool) {
        let is_theirs = |node: &Node| node.record.get().is_some_and(|it| is_over(&it.roll.name));
        let theirs = self.unusual_nodes().filter(|node| is_theirs(node));
        let released: Vec<Node> = theirs.map(|node| node.released()).collect();
        for node in released {
            self.insert(node);
        }
        self.leases
            .retain(|_, lease| !lease.roll_name().is_some_and(&is_over));
        if let Some(lease) = self.leases.get_mut(Lease::SLOT_TABLE)
            && let Some(table) = Arc::make_mut(lease).slot_table.get_mut()
        {
            table.out.retain(|_, slot| !is_over(&slot.roll));
        }
    }

    pub fn pending_post_drains(&self) -> &[PendingPostDrain] {
        let stored = self
            .lease(Lease::PLUGINS)
            .map(|lease| &lease.pending_post_drains);
        stored.and_then(Stored::get).map_or(&[], |all| &all.entries)
    }

    pub fn check_pending_post_drains(&self) -> Result<(), Halt> {
        match self
            .lease(Lease::PLUGINS)
            .map(|lease| &lease.pending_post_drains)
        {
            Some(Stored::Unreadable(detail)) => Err(Halt::Unreadable {
                lease: Lease::PLUGINS.into(),
                detail: detail.clone(),
            }),
            _ => Ok(()),
        }
    }
}

impl PendingPostDrain {
    /// Whether the PostDrain should have been sent by now.
    pub fn is_due(&self, cluster: &ClusterState) -> bool {
        self.stage == HookStage::Releasing || self.whereabouts(cluster) != Whereabouts::Out
    }

    pub fn whereabouts(&self, cluster: &ClusterState) -> Whereabouts {
        let node = cluster.node(&self.node);
        let Some(own) = &self.slot else {
            // After a drain, the node is out for as long as it is cordoned.
            if node.is_some_and(|node| node.cordoned) {
                return Whereabouts::Out;
            }
            return Whereabouts::SeemsBack;
        };
        let slot = cluster
            .slot_table()
            .get()
            .and_then(|table| table.out.get(&self.node));
        let slot = slot.filter(|slot| slot.roll == own.roll && slot.since == own.admitted);
        // A successor of the same name is uncordoned from the start, so only the end of the slot
        // says that it is healthy.
        let node = node.filter(|node| slot.is_none_or(|slot| slot.uid == node.uid));
        let record = node.and_then(|node| node.record.get());
        let phase = record
            .filter(|it| it.roll.name == own.roll)
            .map(|it| it.phase);
        match phase {
            Some(Phase::Uncordoned) => Whereabouts::Back,
            None | Some(Phase::Failed | Phase::Abandoned) if slot.is_none() => Whereabouts::Back,
            _ if node.is_some_and(|node| !node.cordoned) => Whereabouts::SeemsBack,
            _ => Whereabouts::Out,
        }
    }
}
