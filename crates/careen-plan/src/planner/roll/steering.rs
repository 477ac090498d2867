//! `--steer`: asks the scheduler to avoid pending nodes, so that fewer pods move twice.

use std::sync::Arc;

use super::{Context, ending::tidy_nodes};
use crate::{Node, fleet::Taint, planner::turn::Turn};

/// Taints pending nodes, or with `is_over` removes the taints. True if there are none.
pub(super) fn steer(turn: &mut Turn, context: &Context, pending: &[&Arc<Node>], is_over: bool) -> bool {
    let roll = &context.spec.roll.name;
    // During a canary, steering would push the cluster's pods onto the very nodes under trial.
    if is_over || !context.spec.steer || context.canaries_left(turn).is_some() {
        // A roll of the same name in another state namespace may be steering other nodes.
        let is_ours = |node: &Node| context.record.abort || context.members.contains_key(&node.name);
        return tidy_nodes(
            turn,
            |node| node.steered_by() == Some(roll) && is_ours(node),
            |node| node.stop_steering(roll),
        );
    }
    // One write at a time: the next node comes up once the cache shows this one's taint.
    if let Some(node) = pending.iter().find(|node| node.steered_by().is_none()) {
        let mut tainted = Node::clone(node);
        tainted.taints.push(Taint::steering(roll));
        turn.write_node(node, tainted);
    }
    false
}
