//! What every part of a roll reads in one pass.

use careen_model::{Node, RollRecord, RollSpec, Slot, SlotTable};

use super::members::Members;
use crate::{board::Board, inputs::Inputs};

#[derive(Clone, Copy)]
pub(super) struct RollView<'a> {
    pub(super) inputs: &'a Inputs<'a>,
    pub(super) spec: &'a RollSpec,
    /// The record on the roll's Lease.
    pub(super) record: &'a RollRecord,
    /// The slot table as it is stored.
    pub(super) slots: &'a SlotTable,
    pub(super) members: &'a Members,
    /// The run was stopped or aborted, or has timed out. Nodes that were not acted on yet are
    /// uncordoned again.
    pub(super) is_retreating: bool,
    /// No further node is cordoned.
    pub(super) is_winding_down: bool,
}

impl RollView<'_> {
    pub(super) fn name(&self) -> &String {
        &self.spec.roll.name
    }

    pub(super) fn own_slot<'t>(&self, table: &'t SlotTable, node: &str) -> Option<&'t Slot> {
        table.out.get(node).filter(|slot| slot.roll == *self.name())
    }

    pub(super) fn is_done(&self, node: &Node) -> bool {
        node.is_done_in(self.name(), self.record)
    }

    /// How many more nodes may start before the canaries are through. `None` once they are.
    pub(super) fn canaries_left(&self) -> Option<usize> {
        let left = self.spec.canaries.saturating_sub(self.members.done_count());
        (left > 0).then_some(left)
    }

    pub(super) fn has_too_many_failures(&self, board: &Board) -> bool {
        let has_canary_failed = board.failures() > 0 && self.canaries_left().is_some();
        has_canary_failed || board.failures() > self.spec.max_failures
    }
}
