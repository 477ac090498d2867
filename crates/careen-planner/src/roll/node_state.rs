//! The state of a node that a roll has taken, derived from its slot, its record, and the requests
//! under way.

use std::{sync::Arc, time::Duration};

use careen_model::{Node, NodeRecord, Phase, Slot};

use super::{objections, reboot, view::RollView};
use crate::{
    Cause, Command, NodeResult,
    board::Board,
    requests::{Requests, Subject},
};

/// A node with its record of this roll.
#[derive(Clone, Copy)]
pub(super) struct Taken<'a> {
    pub(super) node: &'a Arc<Node>,
    pub(super) record: &'a NodeRecord,
}

pub(super) enum NodeState<'a> {
    /// It has a slot and is not cordoned yet. Capacity, the gate and the plugins are asked now. The
    /// slot is on record, so the node is in this state again after a crash.
    Provisioning(&'a Arc<Node>),
    /// It is cordoned. The plugins get their PreDrain, and then its pods leave.
    Draining(Taken<'a>),
    /// It has no pods left, and load balancers get this long to drop it.
    Drained(Taken<'a>, Duration),
    Acting(Taken<'a>),
    /// careen's own pod is to reboot it. That is not part of the action, because an action that
    /// was cut off runs again, and a reboot must not.
    Rebooting(Taken<'a>),
    /// It is to become healthy, or to give way to a successor.
    Recovering(Taken<'a>),
    /// It is uncordoned, and the gate has yet to agree.
    Verifying(Taken<'a>),
    /// The run is through with it, and it has no record any more. Only its slot is left.
    Done,

    /// The cache does not show yet whether its record was written or removed.
    Unconfirmed,
    /// Its Node object is gone.
    Deleted(&'a Slot),
    /// Its reboot pod may exist and is not needed. Whatever comes next waits until the pod is gone.
    RemovingRebootPod(Taken<'a>),
    /// An earlier process left it. It starts over from this phase.
    Inherited(Taken<'a>, Phase),
    /// Someone uncordoned it before it was acted on.
    UncordonedByOther(Taken<'a>),
    /// It failed earlier, and someone may be repairing it now.
    UnderRepair(Taken<'a>, Cause),
    /// The run will not take it any further.
    GivingUp(Taken<'a>),
    /// The run is through with it, and puts it back as it was.
    Releasing(Taken<'a>),
    /// It stays cordoned, and keeps its slot.
    Failed(Taken<'a>),
}

impl<'a> NodeState<'a> {
    pub(super) fn of(
        view: &RollView<'a>,
        requests: &Requests,
        board: &Board,
        name: &str,
        slot: Option<&'a Slot>,
    ) -> Self {
        // A new Node of the same name is not the one that the slot is for.
        let node = view.inputs.cluster.node(name);
        let Some(node) = node.filter(|node| slot.is_none_or(|slot| slot.uid == node.uid)) else {
            return slot.map_or(Self::Done, Self::Deleted);
        };
        match node.record_of(&view.spec.roll) {
            Some(record) => Self::of_taken(view, requests, board, Taken { node, record }),
            None if requests.is_unconfirmed(Subject::node(name), &node.version) => {
                Self::Unconfirmed
            }
            None if board.has_ended(name) => Self::Done,
            None => Self::Provisioning(node),
        }
    }

    /// The first rule that applies decides.
    pub(super) fn of_taken(
        view: &RollView,
        requests: &Requests,
        board: &Board,
        taken: Taken<'a>,
    ) -> Self {
        let Taken { node, record } = taken;
        let result = board.result(&node.name);
        let is_inherited = record.epoch < view.record.epoch;
        let has_acted = matches!(record.phase, Phase::Acted | Phase::Uncordoned)
            || requests
                .get(Subject::command(&node.name, Command::Action))
                .is_some();
        let is_about_to_act = record.phase == Phase::Acting && !is_inherited;
        let is_rebooting = node.is_rebooting();
        // While no process held the roll, pods may have come to a node that has yet to reboot.
        let has_refilled = is_rebooting && is_inherited && view.inputs.has_pods_to_move(&node.name);
        let needs_reboot_pod =
            is_rebooting && record.phase == Phase::Acted && !has_refilled && result.is_none();

        if record.reboots
            && !needs_reboot_pod
            && !reboot::is_pod_removed(view.inputs, requests, node, record)
        {
            Self::RemovingRebootPod(taken)
        } else if result == Some(NodeResult::Failed) {
            Self::Failed(taken)
        } else if result.is_some() {
            Self::Releasing(taken)
        } else if !node.cordoned && (!has_acted || is_rebooting) {
            Self::UncordonedByOther(taken)
        } else if view.is_retreating && !has_acted && !is_about_to_act {
            Self::GivingUp(taken)
        } else if record.phase == Phase::Failed
            && let Some(cause) = objections::maintenance(node, view.spec)
        {
            Self::UnderRepair(taken, cause)
        } else if is_inherited {
            let phase = match record.phase {
                _ if has_refilled => Phase::Cordoned,
                // A node that came back too late is not rebooted again.
                Phase::Failed if record.reboots && view.spec.action.reboot_pod().is_some() => {
                    Phase::Acted
                }
                phase if has_acted => phase,
                // Whatever else was not finished starts over with the check that the node is drained.
                _ => Phase::Cordoned,
            };
            Self::Inherited(taken, phase)
        } else {
            match (record.phase, view.spec.lb_wait) {
                (Phase::Drained, Some(wait)) => Self::Drained(taken, wait),
                (Phase::Cordoned | Phase::Drained, _) => Self::Draining(taken),
                (Phase::Acting, _) => Self::Acting(taken),
                (Phase::Acted, _) if is_rebooting => Self::Rebooting(taken),
                (Phase::Acted, _) => Self::Recovering(taken),
                (Phase::Uncordoned, _) => Self::Verifying(taken),
                (Phase::Failed | Phase::Abandoned, _) => Self::GivingUp(taken),
            }
        }
    }
}
