//! How a roll ends, and the clean-up after one that is over.

use std::sync::Arc;

use careen_model::{Ending, Node, Phase, RollRef, RollSpec, SlotTable, Stored};

use super::{slots, view::RollView};
use crate::{
    Blocker, NodeResult, Report,
    board::Board,
    inputs::Inputs,
    outbox::{CleanUp, Outbox},
};

/// So many nodes are cleaned up at once, so that a large roll does not end with a write to every
/// node together.
const BATCH: usize = 20;

pub(super) fn outcome(view: &RollView, board: &Board) -> Ending {
    let has_leftovers = view.slots.rolls().any(|roll| roll == view.name());
    let unfinished = board.count(NodeResult::LeftOver)
        + board.failures()
        + board.pending_post_drains.len()
        + usize::from(has_leftovers);
    if view.record.abort {
        Ending::Aborted
    } else if unfinished == 0 {
        Ending::Finished
    } else if view.has_too_many_failures(board) {
        Ending::Halted
    } else if view.inputs.is_stopping {
        Ending::Interrupted
    } else {
        Ending::Incomplete
    }
}

/// Edits the next batch of these nodes. It is done once there are none.
pub(super) fn edit_nodes<'c>(
    out: &mut Outbox,
    nodes: impl Iterator<Item = &'c Arc<Node>>,
    edit: impl Fn(&mut Node),
) -> CleanUp {
    let mut state = CleanUp::Done;
    for node in nodes.take(BATCH) {
        let mut after = Node::clone(node);
        edit(&mut after);
        out.write_node(node, after);
        out.block_run_on(out.requests().refusal_of_node(&node.name));
        state = CleanUp::UnderWay;
    }
    state
}

/// Removes what a roll that is over has left. It is done once only the roll's own Lease remains.
pub(super) fn clean_up(
    inputs: &Inputs,
    out: &mut Outbox,
    spec: &RollSpec,
    slots: &SlotTable,
) -> CleanUp {
    let cluster = inputs.cluster;
    let roll = &spec.roll;
    let has_done_record = |node: &&Arc<Node>| {
        let done = node.done.get(&roll.name).and_then(Stored::get);
        done.is_some_and(|done| done.namespace == roll.namespace)
    };
    let done_records = edit_nodes(out, cluster.nodes().filter(has_done_record), |node| {
        node.done.remove(&roll.name);
    });
    if !done_records.is_done() {
        return CleanUp::UnderWay;
    }

    // A slot that the server has written late may show only now.
    let is_used = |name: &str| {
        cluster
            .node(name)
            .is_some_and(|node| node.record_of(roll).is_some())
    };
    let mut wanted = slots.clone();
    wanted
        .out
        .retain(|name, slot| slot.roll != roll.name || is_used(name));
    if !slots::write(inputs, out, slots, &wanted).is_done() {
        return CleanUp::UnderWay;
    }
    slots::delete_if_empty(inputs, out)
}

/// The run's results. After an abort they include the nodes that failed under another process.
pub(super) fn report(inputs: &Inputs, board: &mut Board, roll: &RollRef, ending: Ending) -> Report {
    if ending == Ending::Aborted {
        for node in inputs.cluster.unusual_nodes() {
            if let Some(record) = node.record.get()
                && record.roll == *roll
                && matches!(record.phase, Phase::Failed | Phase::Abandoned)
                && !board.has_ended(&node.name)
            {
                board.record(
                    &node.name,
                    NodeResult::Failed,
                    vec![Blocker::of_failure(&node.name, record)],
                );
            }
        }
    }
    board.report(ending)
}
