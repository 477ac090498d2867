//! `--steer`: asks the scheduler to avoid pending nodes, so that fewer pods move twice.

use careen_model::{Node, Taint};

use super::{admission::Admission, ending::edit_nodes, view::RollView};
use crate::outbox::{CleanUp, Outbox};

/// Taints the pending nodes, or with `is_over` removes the taints. It is done once there are none.
pub(super) fn steer(
    view: &RollView,
    out: &mut Outbox,
    admission: &Admission,
    is_over: bool,
) -> CleanUp {
    let roll = view.name();
    // During a canary, steering would push the cluster's pods onto the very nodes under trial.
    if is_over || !view.spec.steer || view.canaries_left().is_some() {
        // A roll of the same name in another state namespace may be steering other nodes.
        let is_ours = |node: &Node| {
            node.steered_by() == Some(roll)
                && (view.record.abort || view.members.contains(&node.name))
        };
        let steered = view
            .inputs
            .cluster
            .steered_nodes()
            .filter(|node| is_ours(node));
        return edit_nodes(out, steered, |node| node.stop_steering(roll));
    }
    // There is one write at a time, because the next node comes up once the cache shows this taint.
    let next = admission
        .pending(out.board())
        .find(|node| node.steered_by().is_none());
    if let Some(node) = next {
        let mut tainted = Node::clone(node);
        tainted.taints.push(Taint::steering(roll));
        out.write_node(node, tainted);
    }
    CleanUp::UnderWay
}
