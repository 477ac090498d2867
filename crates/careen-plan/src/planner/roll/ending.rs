//! How a roll ends, and the clean-up after one that is over.

use std::sync::Arc;

use super::Context;
use crate::{
    Blocker, Cause, Ending, Lease, Node, NodeResult, Phase, Report, RollRef, Step, Stored,
    planner::turn::Turn,
};

/// Clean-up writes under way at once, so that a large roll does not end with a write to every node together.
const BATCH: usize = 20;

pub(super) fn outcome(turn: &Turn, context: &Context) -> Ending {
    let unfinished = turn.board.count(NodeResult::LeftOver)
        + turn.board.count(NodeResult::Failed)
        + turn.board.owed.len();
    match unfinished {
        _ if context.record.abort => Ending::Aborted,
        0 => Ending::Finished,
        _ if context.has_halted(turn) => Ending::Halted,
        _ if turn.stopping => Ending::Interrupted,
        _ => Ending::Incomplete,
    }
}

/// Edits the nodes a batch at a time. True if there are none.
pub(super) fn tidy_nodes<'f>(
    turn: &mut Turn,
    nodes: impl Iterator<Item = &'f Arc<Node>>,
    edit: impl Fn(&mut Node),
) -> bool {
    let batch: Vec<_> = nodes.take(BATCH).collect();
    for node in &batch {
        let mut after = Node::clone(node);
        edit(&mut after);
        let refusal = turn.write_node(node, after);
        turn.holds.extend(refusal);
    }
    batch.is_empty()
}

/// Removes the marks of finished nodes. True once the Lease is all that is left.
pub(super) fn clean_up(turn: &mut Turn, roll: &RollRef) -> bool {
    let is_marked = |node: &Node| {
        node.done
            .get(&roll.name)
            .and_then(Stored::get)
            .is_some_and(|done| done.namespace == roll.namespace)
    };
    tidy_nodes(
        turn,
        turn.fleet.nodes().filter(|node| is_marked(node)),
        |node| drop(node.done.remove(&roll.name)),
    )
}

/// The last roll to leave takes the shared Lease with it. True if there is nothing to take.
pub(super) fn drop_empty_ledger(turn: &mut Turn) -> bool {
    let is_empty = |lease: &&Arc<Lease>| matches!(&lease.ledger, Stored::Valid(ledger) if ledger.out.is_empty());
    let Some(lease) = turn.fleet.leases.get(Lease::LEDGER).filter(is_empty) else {
        return true;
    };
    turn.send(Step::DeleteLease(Arc::clone(lease)), &lease.version);
    false
}

/// The run's results, with the nodes that another process of this roll left closed.
pub(super) fn report(turn: &mut Turn, roll: &RollRef, ending: Ending) -> Report {
    for (node, record) in turn
        .fleet
        .nodes()
        .filter_map(|node| Some((node, node.record.get()?)))
    {
        let has_failed =
            record.roll == *roll && matches!(record.phase, Phase::Failed | Phase::Abandoned);
        if has_failed && ending == Ending::Aborted && turn.board.result(&node.name).is_none() {
            let cause = Cause::ActionFailed {
                node: node.name.clone(),
                detail: record.failure.clone().unwrap_or_default(),
            };
            turn.board.record(
                &node.name,
                NodeResult::Failed,
                vec![Blocker {
                    cause,
                    since: record.since,
                }],
            );
        }
    }
    turn.board.report(ending)
}
