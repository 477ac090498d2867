//! What every part of a roll reads in one pass.

use std::sync::Arc;

use careen_model::{Node, RollRecord, RollSpec, Slot, SlotTable, Successor, SuccessorPhase};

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

impl<'a> RollView<'a> {
    pub(super) fn name(&self) -> &String {
        &self.spec.roll.name
    }

    pub(super) fn own_slot<'t>(&self, table: &'t SlotTable, node: &str) -> Option<&'t Slot> {
        table.out.get(node).filter(|slot| slot.roll == *self.name())
    }

    pub(super) fn successor_of(&self, node: &str) -> Option<&'a Successor> {
        let successor = self.slots.successors.get(node)?;
        (successor.roll == *self.name()).then_some(successor)
    }

    pub(super) fn successor_node(&self, node: &str) -> Option<&'a Arc<Node>> {
        self.inputs
            .cluster
            .node(self.successor_of(node)?.node.as_ref()?)
    }

    pub(super) fn has_ready_successor(&self, node: &str) -> bool {
        let was_ready = |it: &Successor| it.phase == SuccessorPhase::Ready;
        let takes_pods = |it: &Arc<Node>| it.ready && !it.cordoned && !it.is_being_removed();
        self.successor_of(node).is_some_and(was_ready)
            && self.successor_node(node).is_some_and(takes_pods)
    }

    /// Whether the node is to stay as it is until a successor is ready. One that a run with no
    /// surge has begun on goes on without.
    pub(super) fn awaits_successor(&self, node: &Node) -> bool {
        let needs_one =
            self.spec.surge_limit().is_some() && node.record_of(&self.spec.roll).is_none();
        let has_one = self.slots.successors.contains_key(&node.name);
        (needs_one || has_one) && !self.has_ready_successor(&node.name)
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
        has_canary_failed || board.is_halted() || board.failures() > self.spec.max_failures
    }
}
