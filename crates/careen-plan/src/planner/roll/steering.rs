//! `--steer`: asks the scheduler to avoid pending nodes, so that fewer pods move twice.

use super::{Context, admission::Admission, ending::tidy_nodes};
use crate::{Node, fleet::Taint, planner::turn::Turn};

/// Taints pending nodes, or with `is_over` removes the taints. True if there are none.
pub(super) fn steer(
    turn: &mut Turn,
    context: &Context,
    admission: &Admission,
    is_over: bool,
) -> bool {
    let roll = &context.spec.roll.name;
    // During a canary, steering would push the cluster's pods onto the very nodes under trial.
    if is_over || !context.spec.steer || context.canaries_left().is_some() {
        // A roll of the same name in another state namespace may be steering other nodes.
        let is_ours =
            |node: &Node| context.record.abort || context.roster.members.contains_key(&node.name);
        let steered = turn
            .fleet
            .steered_nodes()
            .filter(|node| node.steered_by() == Some(roll) && is_ours(node));
        return tidy_nodes(turn, steered, |node| node.stop_steering(roll));
    }
    // One write at a time: the next node comes up once the cache shows this one's taint.
    let next = admission
        .pending(turn)
        .find(|node| node.steered_by().is_none());
    if let Some(node) = next {
        let mut tainted = Node::clone(node);
        tainted.taints.push(Taint::steering(roll));
        turn.write_node(node, tainted);
    }
    false
}
