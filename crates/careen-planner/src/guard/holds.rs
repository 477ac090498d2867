//! The pods whose eviction the guard holds, and their moves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use careen_model::{
    ClusterState, Key, Node, Pod, PodPolicy, Stored, SurgeRecord, Uid, after, between,
};
use jiff::Timestamp;

use super::{
    messages::{EvictionRequest, GuardNote, GuardSpec, HoldEnd, Verdict},
    observation::Observations,
    rules::{draining_node_of, is_worth_holding, longest_hold},
};
use crate::{
    Cause, Note, Report, Step, draining::Drainer, inputs::Inputs, moves::UnchangedPods,
    outbox::Outbox,
};

/// Cluster API, the slowest drainer that is known, asks again after 20 seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// How often a guard that is asked for another's pod says so in the pod's record.
const RELAY_PERIOD: Duration = Duration::from_secs(20);
/// An eviction that comes later than this after the last one is taken to be from a new drain.
const MEMORY: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Guard {
    spec: GuardSpec,
    /// The pods on draining nodes that were asked for, or that another process has surged.
    holds: BTreeMap<Uid, Hold>,
    has_moved_pods: bool,
    observations: Observations,
    /// What was decided between two passes.
    notes: Vec<Note>,
}

struct Hold {
    pod: Key,
    uid: Uid,
    /// The limit counts from here. It moves on by the time for which the hold was idle.
    since: Timestamp,
    limit: Duration,
    last_asked: Timestamp,
    grace_period_seconds: Option<u32>,
    /// When the pod's replacement was first seen failing.
    failing_since: Option<Timestamp>,
    state: HoldState,
    /// The mover has been told to forget what an earlier drain has tried.
    has_begun: bool,
    unchanged: UnchangedPods,
}

#[derive(Clone, Copy, PartialEq)]
enum HoldState {
    /// This process is not being asked, and leaves the pod alone. With the time that it was held before.
    Idle(Duration),
    Holding,
    /// Evictions pass. The move goes on, because a PDB may refuse them until the pod has a replacement.
    GivenUp,
}

impl Hold {
    fn new(pod: &Pod, limit: Duration, now: Timestamp) -> Self {
        Self {
            pod: pod.key.clone(),
            uid: pod.uid.clone(),
            since: now,
            failing_since: None,
            limit,
            last_asked: now,
            grace_period_seconds: None,
            state: HoldState::Idle(Duration::ZERO),
            has_begun: false,
            unchanged: UnchangedPods::default(),
        }
    }

    fn deadline(&self) -> Timestamp {
        after(self.since, self.limit)
    }

    fn note(&self, what: GuardNote) -> Note {
        Note::Guard {
            pod: self.pod.clone(),
            uid: self.uid.clone(),
            what,
        }
    }

    /// Only the first end of a hold is reported.
    fn end(&mut self, end: HoldEnd, now: Timestamp, out: &mut Outbox) {
        let was_holding = self.state == HoldState::Holding;
        let held_for = between(self.since, now);
        self.state = if end.is_given_up() {
            HoldState::GivenUp
        } else {
            HoldState::Idle(held_for)
        };
        if was_holding {
            out.note(self.note(GuardNote::Ended { held_for, end }));
        }
    }
}

impl Guard {
    pub(crate) fn new(spec: GuardSpec) -> Self {
        Self {
            spec,
            holds: BTreeMap::new(),
            has_moved_pods: false,
            observations: Observations::default(),
            notes: Vec::new(),
        }
    }

    /// It only remembers the request. The next pass begins the move.
    pub(crate) fn review(
        &mut self,
        cluster: &ClusterState,
        policy: &PodPolicy,
        request: &EvictionRequest,
        now: Timestamp,
    ) -> Verdict {
        let is_meant = |pod: &&Arc<Pod>| {
            request
                .uid
                .as_ref()
                .is_none_or(|uid| uid == pod.uid.as_str())
        };
        let Some(pod) = cluster.pod(&request.pod).filter(is_meant) else {
            return Verdict::Pass;
        };
        let Some(node) = draining_node_of(cluster, pod) else {
            return Verdict::Pass;
        };
        let limit = longest_hold(self.spec.max_hold, node, request);
        if limit.is_zero() || !is_worth_holding(cluster, policy, pod) {
            return Verdict::Pass;
        }
        if self.spec.observes {
            self.notes
                .extend(self.observations.begin(cluster, pod, now));
            return Verdict::Pass;
        }

        let entry = self.holds.entry(pod.uid.clone());
        let hold = entry.or_insert_with(|| Hold::new(pod, limit, now));
        hold.limit = hold.limit.min(limit);
        hold.last_asked = now;
        hold.grace_period_seconds = request.grace_period_seconds;
        if let HoldState::Idle(held_for) = hold.state {
            hold.state = HoldState::Holding;
            hold.since = now.checked_sub(held_for).unwrap_or(now);
            hold.failing_since = None;
            let limit = between(now, hold.deadline());
            self.notes.push(hold.note(GuardNote::Held { limit }));
        }
        if hold.state == HoldState::Holding && now < hold.deadline() {
            Verdict::Hold
        } else {
            Verdict::Pass
        }
    }

    pub(crate) fn grace_period_of(&self, pod: &Pod) -> Option<u32> {
        self.holds.get(&pod.uid)?.grace_period_seconds
    }

    /// Returns a report once the guard has been stopped, and has reattached its pods.
    pub(crate) fn reconcile(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        drainer: &mut Drainer,
    ) -> Option<Report> {
        for note in self.notes.drain(..) {
            out.note(note);
        }
        if self.spec.observes {
            self.observations.follow(inputs, out);
            return inputs.is_stopping.then(Report::default);
        }
        self.note_surges_of_others(inputs);
        self.has_moved_pods |= !self.holds.is_empty();
        self.holds.retain(|uid, hold| {
            let pod = inputs.cluster.pod(&hold.pod);
            let Some(pod) = pod.filter(|pod| pod.uid == *uid && pod.is_live()) else {
                let is_late = inputs.is_past(hold.deadline());
                hold.end(
                    if is_late {
                        HoldEnd::TimedOut
                    } else {
                        HoldEnd::Moved
                    },
                    inputs.now,
                    out,
                );
                return false;
            };
            let node = draining_node_of(inputs.cluster, pod);
            let Some(node) = node.filter(|_| !inputs.is_stopping) else {
                hold.end(HoldEnd::Withdrawn, inputs.now, out);
                return false;
            };
            advance(inputs, out, drainer, hold, pod, node);
            !inputs.is_past(after(hold.last_asked, MEMORY))
        });
        let is_cleaned_up = drainer.clean_up(inputs, out).is_done();
        // The mover remembers each app that it has met, and a guard runs for months.
        if self.has_moved_pods && self.holds.is_empty() && is_cleaned_up {
            self.has_moved_pods = false;
            *drainer = Drainer::new(inputs.now);
        }
        (inputs.is_stopping && is_cleaned_up).then(Report::default)
    }

    /// The drainer's retries may come to this replica next, and must not start the clock again.
    fn note_surges_of_others(&mut self, inputs: &Inputs) {
        for pod in inputs.cluster.surged_pods() {
            if let Some(record) = pod.surge_record()
                && draining_node_of(inputs.cluster, pod).is_some()
            {
                let entry = self.holds.entry(pod.uid.clone());
                let hold = entry.or_insert_with(|| Hold::new(pod, self.spec.max_hold, inputs.now));
                if let HoldState::Idle(held_for) = &mut hold.state {
                    *held_for = between(record.since, inputs.now).max(*held_for);
                }
            }
        }
    }
}

fn advance<'c>(
    inputs: &Inputs<'c>,
    out: &mut Outbox,
    drainer: &mut Drainer,
    hold: &mut Hold,
    pod: &'c Arc<Pod>,
    node: &Node,
) {
    if let HoldState::Idle(_) = hold.state {
        return;
    }
    let record = pod.surge_record();
    let asked_elsewhere = record.and_then(|it| it.asked).unwrap_or(Timestamp::MIN);
    let silent_at = after(hold.last_asked.max(asked_elsewhere), LONGEST_SILENCE);
    if inputs.is_past(silent_at) {
        return hold.end(HoldEnd::Withdrawn, inputs.now, out);
    }
    out.wake_at(silent_at);
    out.wake_at(hold.deadline());

    if !hold.has_begun {
        hold.has_begun = true;
        drainer.retry_surge(inputs, out, pod);
    }
    let cause = drainer.surge(inputs, out, pod, node, &mut hold.unchanged);
    if let (Cause::SurgedByOther { .. }, Some(record)) = (&cause, record) {
        relay_request(out, pod, record, hold.last_asked);
    }
    if let Cause::ReplacementNeverReady { replacement, .. } = &cause
        && replacement.reason.is_some()
    {
        hold.failing_since.get_or_insert(inputs.now);
    }
    if inputs.is_past(hold.deadline()) {
        hold.end(HoldEnd::TimedOut, inputs.now, out);
    } else if let Some(cause) = drainer.why_surge_was_given_up(pod) {
        hold.end(
            HoldEnd::CannotSurge(Some(Box::new(cause.clone()))),
            inputs.now,
            out,
        );
    } else if is_hopeless(inputs, hold, &cause) {
        hold.end(HoldEnd::CannotSurge(Some(Box::new(cause))), inputs.now, out);
    } else if matches!(cause, Cause::GoesLast { .. }) {
        // The mover would evict it with no replacement, and that is the drainer's to do.
        hold.end(HoldEnd::CannotSurge(None), inputs.now, out);
    }
}

/// The drainer's retries may all come to this guard, and the one that moves the pod would take it to have gone.
fn relay_request(out: &mut Outbox, pod: &Arc<Pod>, record: &SurgeRecord, asked: Timestamp) {
    if asked < after(record.asked.unwrap_or(record.since), RELAY_PERIOD) {
        return;
    }
    let record = SurgeRecord {
        asked: Some(asked),
        ..record.clone()
    };
    let after = Pod {
        surge: Stored::Valid(Arc::new(record)),
        ..Pod::clone(pod)
    };
    let step = Step::WritePod {
        before: Arc::clone(pod),
        after: Arc::new(after),
    };
    out.send(step, Some(&pod.version));
}

fn is_hopeless(inputs: &Inputs, hold: &Hold, cause: &Cause) -> bool {
    match cause {
        // One that is only slow is waited for. One that fails gets time for another try.
        Cause::ReplacementNeverReady { replacement, .. } => {
            let patience_ends = hold
                .failing_since
                .map(|since| after(since, inputs.policy.surge_timeout));
            replacement.reason.is_some() && inputs.is_past(patience_ends)
        }
        // The drainer should hear this itself.
        Cause::Webhook { .. } | Cause::TwoBudgets { .. } => true,
        _ => false,
    }
}
