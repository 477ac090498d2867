//! A surge whose replacement has no node yet.

use std::{sync::Arc, time::Duration};

use careen_model::{Pod, SurgeRecord, Trouble, after};
use jiff::Timestamp;

use super::{
    decision::{Decision, PodAction},
    pod_move::{PodMove, Surge},
};
use crate::{Cause, Outcome, lookahead::no_room_for_surge, requests::Subject};

/// How long a replacement may wait for a node that an autoscaler is adding. It is the cluster
/// autoscaler's default for `--max-node-provision-time`.
const AUTOSCALER_PATIENCE: Duration = Duration::from_secs(15 * 60);
/// The scheduler may not have seen yet that a node is back, and tries again within this.
const SCHEDULER_RETRY: Duration = Duration::from_secs(2);

enum NewNode {
    Coming,
    NotComing,
    ToBeAsked,
}

impl PodMove<'_, '_> {
    /// Why a surge is not worth trying. This reads the whole cluster, and so must be asked only
    /// just before the pod's first write, where the decision is never reused.
    pub(super) fn foreseen_lack_of_room(&self) -> Option<Cause> {
        let cluster = self.inputs.cluster;
        if !self.inputs.judges_room || self.requests.get(Subject::pod(&self.pod.uid)).is_some() {
            return None;
        }
        if let Some(quota) = cluster.exceeded_quota(self.pod, None) {
            return Some(Cause::of_quota(self.pod, &quota));
        }
        if self.circumstances.may_autoscale {
            return None;
        }
        no_room_for_surge(cluster, self.pod)
    }

    /// `pending` is the replacement, which has no node. With `None` it was not even created.
    pub(super) fn await_room(&self, surge: Surge, pending: Option<&Arc<Pod>>) -> Decision {
        let record = surge.record;
        let refusal = self.why_replacement_has_no_node(record, pending);
        let no_room = |detail| Cause::NoRoom {
            pod: self.pod.key.clone(),
            detail,
            forecast: None,
        };
        let waiting = self.keep_serving(
            refusal
                .clone()
                .map_or_else(|| self.replacement_starting(), no_room),
        );

        let deadline = if refusal.is_some() && self.may_give_up_early(surge, pending) {
            self.early_deadline(record)
        } else {
            self.surge_deadline(record)
        };
        if !self.inputs.is_past(deadline) || self.is_on_probation(surge.app) {
            // The answers for all replacements are then in before the first of them gives up.
            return match pending {
                Some(pod) if self.is_first_question_due(pod, record) => {
                    waiting.and(PodAction::AskAutoscaler(Arc::clone(pod)))
                }
                _ => waiting,
            };
        }

        let freshness = self.freshness_at(deadline, record);
        let new_node = pending.map(|pod| (pod, self.new_node_for(pod, record, deadline)));
        let decision = match new_node {
            _ if !freshness.is_fresh => waiting,
            Some((pod, NewNode::ToBeAsked)) => {
                waiting.and(PodAction::AskAutoscaler(Arc::clone(pod)))
            }
            Some((_, NewNode::Coming)) => waiting,
            Some((_, NewNode::NotComing)) | None => {
                let usual = || "it was not created and scheduled in time".into();
                self.give_up(no_room(refusal.unwrap_or_else(usual)))
            }
        };
        decision.after(freshness.renewal)
    }

    /// What the scheduler or the ReplicaSet says.
    fn why_replacement_has_no_node(
        &self,
        record: &SurgeRecord,
        pending: Option<&Arc<Pod>>,
    ) -> Option<String> {
        let Some(pod) = pending else {
            return self
                .inputs
                .cluster
                .workload(&record.replica_set.uid)?
                .failure
                .clone();
        };
        match &pod.trouble {
            Some(Trouble::Unschedulable(why)) => Some(why.clone()),
            _ => None,
        }
    }

    /// The app's last pod would stay anyway, so its replacement might as well keep looking.
    fn may_give_up_early(&self, surge: Surge, pending: Option<&Arc<Pod>>) -> bool {
        let may_get_a_node = pending.is_some_and(|pod| {
            // Creation times are in whole seconds.
            let is_from_before = after(pod.created, Duration::from_secs(1)) < surge.record.since;
            self.circumstances.may_autoscale || pod.is_nominated || is_from_before
        });
        !may_get_a_node && self.pods_of(surge.app).serving > 1
    }

    fn early_deadline(&self, record: &SurgeRecord) -> Timestamp {
        let since = record.since.max(self.inputs.last_outage);
        after(since, SCHEDULER_RETRY.min(self.inputs.policy.surge_timeout))
    }

    fn first_question_time(&self, record: &SurgeRecord) -> Timestamp {
        after(record.since, self.inputs.policy.surge_timeout / 2)
    }

    fn is_first_question_due(&self, replacement: &Pod, record: &SurgeRecord) -> bool {
        replacement.is_unschedulable()
            && self.inputs.is_past(self.first_question_time(record))
            && self
                .requests
                .get(Subject::autoscaler(&replacement.uid))
                .is_none()
    }

    fn new_node_for(
        &self,
        replacement: &Pod,
        record: &SurgeRecord,
        deadline: Timestamp,
    ) -> NewNode {
        if self
            .inputs
            .is_past(after(record.since, AUTOSCALER_PATIENCE))
        {
            return NewNode::NotComing;
        }
        let question = self
            .requests
            .answered(Subject::autoscaler(&replacement.uid));
        let answer = question.and_then(|it| it.outcome());
        if answer == Some(&Outcome::Answer(true)) {
            return NewNode::Coming;
        }
        // It is asked even if a node is coming for another pod, because that one may get its node first.
        let is_answer_recent = question.is_some_and(|it| it.sent >= deadline);
        if !is_answer_recent || matches!(answer, Some(Outcome::Unavailable { .. })) {
            return NewNode::ToBeAsked;
        }
        let expected_until = self.scale_ups.expected_until(self.inputs, self.pod);
        if self.scale_ups.is_answer_awaited
            || expected_until.is_some_and(|end| !self.inputs.is_past(end))
        {
            return NewNode::Coming;
        }
        NewNode::NotComing
    }

    pub(super) fn room_deadlines(&self, record: &SurgeRecord) -> [Option<Timestamp>; 4] {
        let is_pending = self
            .inputs
            .cluster
            .app_of(self.pod)
            .and_then(|app| self.counts.last_used(app))
            .is_some_and(|pods| {
                pods.unavailable.is_empty() || pods.unavailable.iter().any(|pod| pod.node.is_none())
            });
        [
            is_pending.then(|| self.early_deadline(record)),
            is_pending.then(|| self.first_question_time(record)),
            Some(after(record.since, AUTOSCALER_PATIENCE)),
            self.scale_ups.expected_until(self.inputs, self.pod),
        ]
    }
}
