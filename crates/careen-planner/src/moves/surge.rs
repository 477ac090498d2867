//! Starts a pod's replacement before the pod is evicted.
//!
//! A pod is *detached* from its ReplicaSet, and then evicted or *reattached*. A run's first pod of
//! a Deployment is *claimed* beforehand: it gets a record with the run's name, and no more. That
//! lets runs share a Deployment with no lock. All of them see pod changes in one order, so a run
//! that sees its own record has seen every earlier one, and it detaches only while no other run
//! has a record there.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use careen_model::{HardSpread, Pod, SurgeRecord, Workload, after};
use jiff::Timestamp;

use super::{
    app_pods::AppPods,
    decision::{Decision, PodAction},
    leader::Leadership,
    pod_move::{PodMove, Surge},
    records::{detached, renewal_time, with_record},
};
use crate::{Cause, NoSurge, Unready, may_surge, requests::Subject};

/// The pause before a surge that was given up is tried again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(60);

impl PodMove<'_, '_> {
    /// Chooses between a surge and a plain eviction, and begins it.
    pub(super) fn begin(&self) -> Decision {
        if self.requests.has_unconfirmed_write(self.pod) {
            return self.keep_serving(self.replacement_starting());
        }
        if self.may_mark_ready() {
            return self
                .keep_serving(self.replacement_starting())
                .and(PodAction::MarkReady);
        }
        let app = match may_surge(self.inputs.cluster, self.inputs.policy, self.pod) {
            Ok(app) => app,
            Err(why) => return self.begin_without_surge(why),
        };
        if let Some((when, cause)) = self.remembered().and_then(|it| it.gave_up.as_ref()) {
            if self.may_do_without_pod(app) || !self.inputs.is_past(after(*when, RETRY_PAUSE)) {
                return self.after_failed_surge(app, cause);
            }
            return self.claim(app).after([PodAction::RetrySurge]);
        }
        if let Some(cause) = self.lasting_refusal() {
            return self
                .after_failed_surge(app, &cause)
                .after([PodAction::GiveUpSurge(cause)]);
        }
        self.claim(app)
    }

    fn begin_without_surge(&self, why: NoSurge) -> Decision {
        let cluster = self.inputs.cluster;
        match (&why, cluster.app_of(self.pod)) {
            (NoSurge::RollingOut, Some(app)) => self.await_rollout(app),
            (NoSurge::Spread, Some(app)) if !self.may_do_without_pod(app) => {
                let mut spreads = HardSpread::counting_when_detached(cluster, self.pod);
                if spreads.any(|spread| spread.is_unsettled(app)) {
                    return self.keep_serving(Cause::SpreadUnsettled {
                        pod: self.pod.key.clone(),
                    });
                }
                self.evict_plainly(why)
            }
            _ => self.evict_plainly(why),
        }
    }

    /// The rollout will most likely replace the pod by itself, without a gap.
    fn await_rollout(&self, app: &Workload) -> Decision {
        let since = self.remembered().and_then(|it| it.rollout_since);
        let end = after(
            since.unwrap_or(self.inputs.now),
            self.inputs.policy.surge_timeout,
        );
        let decision = if self.inputs.is_past(end) && self.may_do_without_pod(app) {
            self.evict_plainly(NoSurge::RollingOut)
        } else {
            self.keep_serving(Cause::RollingOut {
                pod: self.pod.key.clone(),
                app: app.key.clone(),
            })
        };
        decision.after(since.is_none().then_some(PodAction::StartRolloutWait))
    }

    fn after_failed_surge(&self, app: &Workload, cause: &Cause) -> Decision {
        if self.may_do_without_pod(app) {
            self.evict_plainly(NoSurge::GivenUp)
        } else {
            self.keep_serving(cause.clone())
        }
    }

    fn claim(&self, app: &Workload) -> Decision {
        let pods = self.pods_of(app);
        if let Some(other) = self.records_of_others(&pods).next() {
            return self.keep_serving(Cause::SurgedByOther {
                app: app.key.clone(),
                holder: other.holder.to_string(),
            });
        }
        let max_surge = app.max_surge_pods().unwrap_or(0);
        if pods.extra >= max_surge {
            return self.keep_serving(Cause::SurgeLimit {
                app: app.key.clone(),
                max_surge,
            });
        }
        let waiting = self.keep_serving(self.replacement_starting());
        let Some(record) = self.new_record(app, &pods) else {
            return waiting;
        };
        let has_claimed = self.has_claimed(&pods);
        if !has_claimed && pods.has_unconfirmed_record {
            return waiting;
        }
        if let Some(cause) = self.foreseen_lack_of_room() {
            return self
                .after_failed_surge(app, &cause)
                .after([PodAction::GiveUpSurge(cause)]);
        }
        let after = if has_claimed {
            detached(self.pod, app, record)
        } else {
            with_record(self.pod, record)
        };
        waiting.and(PodAction::Write(Arc::new(after)))
    }

    /// Whether a record of ours on another pod keeps other runs away from the app already.
    fn has_claimed(&self, pods: &AppPods) -> bool {
        pods.surged.iter().any(|other| {
            let is_ours = other
                .surge_record()
                .is_some_and(|it| it.holder == self.inputs.holder);
            is_ours && !self.requests.is_leaving(other) && !self.is_being_reattached(other)
        })
    }

    pub(super) fn records_of_others<'p>(
        &self,
        pods: &'p AppPods,
    ) -> impl Iterator<Item = &'p SurgeRecord> {
        let records = pods.surged.iter().filter_map(|pod| pod.surge_record());
        records.filter(|record| self.is_of_live_other(record))
    }

    pub(super) fn needs_renewal(&self, record: &SurgeRecord) -> bool {
        record.holder != self.inputs.holder || self.inputs.is_past(renewal_time(record))
    }

    pub(super) fn renew(&self, record: &SurgeRecord) -> Decision {
        let refusal = self.requests.refusal_of_pod(self.pod);
        let blocker = refusal.unwrap_or_else(|| self.replacement_starting());
        self.keep_serving(blocker).and(self.renewal(record))
    }

    pub(super) fn detach(&self, Surge { app, record }: Surge) -> Decision {
        if may_surge(self.inputs.cluster, self.inputs.policy, self.pod).is_err() {
            return self.reattach();
        }
        let pods = self.pods_of(app);
        let others: Vec<_> = self.records_of_others(&pods).collect();
        // When two claims cross, the holder that sorts first waits and the other one backs off.
        if others
            .iter()
            .any(|other| other.detached || other.holder < record.holder)
        {
            return self.reattach();
        }
        if !others.is_empty() {
            return self.keep_serving(self.replacement_starting());
        }
        // When the claim was made, the cache may have lacked the last records of a run that has died.
        if pods.extra > app.max_surge_pods().unwrap_or(0) {
            return self.reattach();
        }
        if let Some(cause) = self.lasting_refusal() {
            return self.give_up(cause);
        }
        let record = SurgeRecord {
            since: self.inputs.now,
            ..record.clone()
        };
        let write = PodAction::Write(Arc::new(detached(self.pod, app, record)));
        self.keep_serving(self.replacement_starting()).and(write)
    }

    /// When `--surge-timeout` runs out. While the API server is away the controllers and the
    /// scheduler can do nothing either, so an outage starts it over.
    pub(super) fn surge_deadline(&self, record: &SurgeRecord) -> Timestamp {
        after(
            record.since.max(self.inputs.last_outage),
            self.inputs.policy.surge_timeout,
        )
    }

    pub(super) fn await_replacement(&self, surge: Surge) -> Decision {
        let pods = self.pods_of(surge.app);
        let replacements = self.likely_replacements(surge, &pods);
        let mut scheduled = replacements.iter().filter(|pod| pod.node.is_some());
        let troubled = scheduled.clone().find(|pod| pod.trouble.is_some());
        match troubled.or(scheduled.next()) {
            Some(replacement) => self.await_start(surge, replacement),
            None => self.await_room(surge, replacements.first().copied()),
        }
    }

    /// The youngest unavailable pods, as many as there are surges to explain them. Pods that were
    /// unready before are nobody's replacement.
    fn likely_replacements<'p>(&self, surge: Surge, pods: &'p AppPods) -> Vec<&'p Arc<Pod>> {
        let still_serves =
            |pod: &Pod| pod.is_detached() && pod.is_serving() && !self.requests.is_leaving(pod);
        let detached_pods = pods.surged.iter().filter(|pod| still_serves(pod)).count();
        let available_with_this_pod = self.available_without_this_pod(surge.app) + 1;
        let missing = (surge.pods_needed() + detached_pods).saturating_sub(available_with_this_pod);

        let mut candidates: Vec<_> = pods
            .unavailable
            .iter()
            .filter(|pod| !pod.is_detached())
            .collect();
        candidates.sort_by_key(|pod| Reverse(pod.created));
        candidates.truncate(missing.max(1));
        candidates
    }

    fn await_start(&self, surge: Surge, replacement: &Pod) -> Decision {
        let is_late = self.inputs.is_past(self.surge_deadline(surge.record));
        if is_late && self.inputs.policy.allow_downtime {
            return self.evict_plainly(NoSurge::GivenUp);
        }
        let next_step = match self.leadership(surge, replacement) {
            Leadership::Proven => return self.evict_plainly(NoSurge::Leader),
            Leadership::Unproven(next_step) => next_step,
        };
        let is_failing = !replacement.is_serving() && (is_late || replacement.trouble.is_some());
        let blocker = if is_failing {
            Cause::ReplacementNeverReady {
                pod: self.pod.key.clone(),
                replacement: Unready::of(replacement),
            }
        } else {
            self.replacement_starting()
        };
        self.keep_serving(blocker).after(next_step)
    }

    pub(super) fn give_up(&self, cause: Cause) -> Decision {
        self.keep_serving(cause.clone())
            .and(PodAction::GiveUpSurge(cause))
            .and(PodAction::Reattach)
    }

    pub(super) fn reattach(&self) -> Decision {
        let blocker = match self.remembered().and_then(|it| it.gave_up.as_ref()) {
            Some((_, cause)) => cause.clone(),
            None => self.replacement_starting(),
        };
        self.keep_serving(blocker).and(PodAction::Reattach)
    }

    fn lasting_refusal(&self) -> Option<Cause> {
        if !self
            .requests
            .keeps_being_refused(Subject::pod(&self.pod.uid))
        {
            return None;
        }
        self.requests.refusal_of_pod(self.pod)
    }

    /// Whether the app keeps a serving pod without this one, or need not.
    fn may_do_without_pod(&self, app: &Workload) -> bool {
        self.inputs.policy.allow_downtime || self.pods_of(app).serving > 1
    }
}
