//! What to do in each state of a pod's move.

use std::time::Duration;

use careen_model::{Deletion, after};
use jiff::Timestamp;

use super::{
    decision::{Decision, PodAction},
    pod_move::PodMove,
    state::MoveState,
};
use crate::{Cause, NoSurge};

/// A healthy kubelet needs a moment past the grace period to kill a pod and report it.
const KUBELET_SLACK: Duration = Duration::from_secs(15);

impl PodMove<'_, '_> {
    pub(super) fn decide(&self, state: MoveState) -> Decision {
        match state {
            MoveState::HeldBack(cause) => Decision::wait(cause),
            MoveState::Waiting => self.begin(),

            MoveState::Claimed(surge)
            | MoveState::Detached(surge)
            | MoveState::LeavingServices(surge)
                if self.needs_renewal(surge.record) =>
            {
                self.renew(surge.record)
            }
            MoveState::Claimed(surge) => self.detach(surge),
            MoveState::Detached(surge) => self.await_replacement(surge),
            MoveState::LeavingServices(surge) => self.leave_services_and_evict(surge),

            MoveState::Evicting => self.await_eviction().and(PodAction::CheckEviction),
            MoveState::Terminating(deletion) => {
                Decision::wait(self.why_still_terminating(deletion))
            }

            MoveState::Reattaching => self.reattach(),
            MoveState::SurgedByOther(record) => {
                let app = self.inputs.cluster.app_of(self.pod);
                self.keep_serving(Cause::SurgedByOther {
                    app: app.map_or(&self.pod.key, |app| &app.key).clone(),
                    holder: record.holder.to_string(),
                })
            }
            MoveState::Abandoned => self.evict_plainly(NoSurge::TurnedOff),
        }
    }

    fn why_still_terminating(&self, deletion: Deletion) -> Cause {
        let pod = self.pod.key.clone();
        if deletion.stopped && !self.pod.finalizers.is_empty() {
            Cause::Finalizer {
                pod,
                finalizers: self.pod.finalizers.clone(),
            }
        } else if let Some(node) = self
            .inputs
            .cluster
            .node_of(self.pod)
            .filter(|node| !node.ready)
        {
            Cause::DeadKubelet {
                pod,
                node: node.name.clone(),
            }
        } else if self.inputs.is_past(overdue_at(deletion)) {
            Cause::Overdue { pod }
        } else {
            Cause::Stopping { pod }
        }
    }
}

pub(super) fn overdue_at(deletion: Deletion) -> Timestamp {
    after(deletion.due, KUBELET_SLACK)
}
