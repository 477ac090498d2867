//! The state of a pod's move, derived from the cluster and the requests under way.

use std::time::Duration;

use careen_model::{Deletion, HardSpread, Pod, SurgeRecord, Workload, after};
use jiff::Timestamp;

use super::{
    app_pods::AppPods,
    pod_move::{PodMove, Surge},
};
use crate::{Cause, Step, requests::Subject, surge_rules::is_rolling_out};

/// A crash-looping replacement is ready for a moment after each restart. So one that has failed
/// before must stay ready for this long before it is relied on.
const PROBATION: Duration = Duration::from_secs(10);

pub(super) enum MoveState<'cluster> {
    /// Another pod must move first.
    HeldBack(Cause),
    /// Nothing has been done to the pod yet.
    Waiting,
    /// It has our surge record, and still belongs to its ReplicaSet.
    Claimed(Surge<'cluster>),
    /// It has left its ReplicaSet, which is starting a replacement.
    Detached(Surge<'cluster>),
    /// The app no longer needs it, and traffic is being steered away from it.
    LeavingServices(Surge<'cluster>),
    /// Our eviction may have got through, and the cache does not show that yet.
    Evicting,
    Terminating(Deletion),
    /// Its surge has failed or no longer makes sense, so it goes back to its ReplicaSet.
    Reattaching,
    /// Another careen process is surging it.
    SurgedByOther(&'cluster SurgeRecord),
    /// A process that has died was surging it, and this one has no right to patch pods.
    Abandoned,
}

impl<'cluster> PodMove<'_, 'cluster> {
    pub(super) fn state(&self) -> MoveState<'cluster> {
        let pod: &'cluster Pod = self.pod;
        if let Some(deletion) = pod.deletion {
            return MoveState::Terminating(deletion);
        }
        if self.requests.is_leaving(pod) {
            return MoveState::Evicting;
        }
        let Some(record) = pod.surge_record() else {
            let webhook = self.circumstances.awaited_webhook.as_ref().map(|service| {
                Cause::WebhookBackendFirst {
                    service: service.clone(),
                }
            });
            return match webhook.or_else(|| self.move_in_same_spread()) {
                Some(cause) => MoveState::HeldBack(cause),
                None => MoveState::Waiting,
            };
        };
        if self.is_of_live_other(record) {
            return MoveState::SurgedByOther(record);
        }
        if !self.inputs.policy.may_patch_pods {
            return MoveState::Abandoned;
        }
        let has_given_up = self.remembered().is_some_and(|it| it.gave_up.is_some());
        if has_given_up || self.is_being_reattached(pod) {
            return MoveState::Reattaching;
        }
        let Some(app) = self.deployment_to_surge() else {
            return MoveState::Reattaching;
        };
        let surge = Surge { app, record };
        if !record.detached {
            return MoveState::Claimed(surge);
        }
        let has_failed_by_itself = !pod.is_serving() && !pod.is_marked_unready;
        if has_failed_by_itself || self.is_reliably_replaced(surge) {
            MoveState::LeavingServices(surge)
        } else {
            MoveState::Detached(surge)
        }
    }

    /// `None` in a rollout or after a scale to zero. The pod then goes back to its ReplicaSet,
    /// which does with it whatever is due.
    fn deployment_to_surge(&self) -> Option<&'cluster Workload> {
        let cluster = self.inputs.cluster;
        let app = cluster.app_of(self.pod)?;
        let may_go_on = self.inputs.policy.surge
            && app.is_deployment()
            && !app.deleting
            && app.replicas > 0
            && !is_rolling_out(cluster, app, self.pod);
        may_go_on.then_some(app)
    }

    pub(super) fn is_being_reattached(&self, pod: &Pod) -> bool {
        let Some(request) = self.requests.get(Subject::pod(&pod.uid)) else {
            return false;
        };
        let removes_record =
            matches!(&request.step, Step::WritePod { after, .. } if after.surge_record().is_none());
        removes_record && request.is_unconfirmed(&pod.version)
    }

    /// The pods of one hard topology spread begin their moves one after another. While one of them
    /// is surged, the scheduler counts a pod that is about to go, and would misplace the
    /// replacement of any other.
    fn move_in_same_spread(&self) -> Option<Cause> {
        if !self.inputs.policy.surge {
            return None;
        }
        let requests = self.requests;
        let is_moving = |other: &Pod| {
            other.surge_record().is_some()
                || requests.is_leaving(other)
                || requests.has_unconfirmed_write(other)
        };
        let other = HardSpread::counting_when_detached(self.inputs.cluster, self.pod).find_map(
            |spread| {
                let moving = spread
                    .pods()
                    .filter(|other| other.uid != self.pod.uid && is_moving(other));
                moving.min_by_key(|other| &other.key)
            },
        )?;
        let pod = other.key.clone();
        if requests.is_leaving(other) {
            Some(Cause::Stopping { pod })
        } else {
            Some(Cause::ReplacementStarting { pod })
        }
    }

    pub(super) fn is_reliably_replaced(&self, surge: Surge) -> bool {
        self.is_replaced(surge) && !self.is_on_probation(surge.app)
    }

    pub(super) fn is_on_probation(&self, app: &Workload) -> bool {
        self.probation_end(app, &self.pods_of(app))
            .is_some_and(|end| !self.inputs.is_past(end))
    }

    pub(super) fn probation_end(&self, app: &Workload, pods: &AppPods) -> Option<Timestamp> {
        let has_failed_before = self
            .remembered()
            .is_some_and(|it| it.was_marked_ready_again);
        let since = if has_failed_before {
            let attached = self
                .inputs
                .cluster
                .pods_of(app)
                .filter(|pod| pod.is_serving() && !pod.is_detached());
            attached.filter_map(|pod| pod.ready_since).max()
        } else {
            pods.last_ready_after_restart
        };
        Some(after(since?, PROBATION))
    }
}
