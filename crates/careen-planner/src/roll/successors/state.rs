//! The state of a successor, derived from its record, its old node, and the requests under way.

use std::sync::Arc;

use careen_model::{Node, Phase, Successor, SuccessorPhase};

use crate::{
    board::Board,
    requests::{Requests, Subject},
    roll::view::RollView,
};

pub(super) enum SuccessorState<'a> {
    /// Its machine is being asked for.
    Requesting,
    /// It is to join, and to become fit for pods.
    Starting,
    /// Its old node waits for a slot.
    Ready,
    /// Its old node is being drained or ended.
    InUse,
    /// Its old node is gone, so it is no longer extra.
    Staying,

    /// Its old node will not be replaced in this run.
    Unwanted,
    /// It is cancelled, and its pods are to leave it.
    Draining,
    /// Its machine is being ended.
    Ending,

    /// An abort has found the old node drained, and its machine perhaps half ended. The way to the
    /// group's old size is forward.
    CompletingAction(&'a Arc<Node>),
    /// It stays on record as it is, for the next run or an abort.
    LeftOnRecord,
}

impl<'a> SuccessorState<'a> {
    /// The first rule that applies decides.
    pub(super) fn of(
        view: &RollView<'a>,
        requests: &Requests,
        board: &Board,
        name: &str,
        successor: &Successor,
    ) -> Self {
        let is_interrupted = view.is_retreating && !view.record.abort;
        // A request that changes the group is always seen through.
        if requests.is_in_flight(Subject::provision(name)) {
            return Self::Requesting;
        }
        match successor.phase {
            SuccessorPhase::Ending => return Self::Ending,
            SuccessorPhase::Cancelled if is_interrupted => return Self::LeftOnRecord,
            SuccessorPhase::Cancelled => return Self::Draining,
            SuccessorPhase::Starting | SuccessorPhase::Ready => {}
        }
        if view.own_slot(view.slots, name).is_some() {
            return Self::InUse;
        }

        let old = view.inputs.cluster.node(name);
        let is_replaced = |old: &&Arc<Node>| old.uid != successor.replaces || view.is_done(old);
        let Some(old) = old.filter(|old| !is_replaced(old)) else {
            return match successor.phase {
                SuccessorPhase::Ready => Self::Staying,
                _ if is_interrupted => Self::LeftOnRecord,
                _ => Self::Unwanted,
            };
        };
        let record = old.record.get().filter(|it| it.roll == view.spec.roll);
        match record {
            Some(record) if record.phase != Phase::Abandoned => return Self::InUse,
            Some(_) if view.record.abort && successor.phase == SuccessorPhase::Ready => {
                return Self::CompletingAction(old);
            }
            _ => {}
        }

        if is_interrupted {
            Self::LeftOnRecord
        } else if view.is_winding_down || board.has_ended(name) || !view.members.contains(name) {
            Self::Unwanted
        } else if !successor.is_launched {
            Self::Requesting
        } else if view.has_ready_successor(name) {
            Self::Ready
        } else {
            Self::Starting
        }
    }
}
