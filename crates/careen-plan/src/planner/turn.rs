//! One turn of the planner: what it may read, and what it has decided so far.

use std::{rc::Rc, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Decision,
    board::Board,
    emptying::Census,
    requests::{Request, Requests, Subject},
};
use crate::{
    Cached, Cause, Fleet, HashMap, Node, Note, Outcome, Pod, PodPolicy, Step,
    fate::{Fate, fate},
    units::after,
};

pub(super) struct Turn<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) policy: &'a PodPolicy,
    pub(super) holder: &'a str,
    pub(super) now: Timestamp,
    pub(super) stopping: bool,
    /// When a request last found the server away.
    pub(super) last_outage: Timestamp,
    pub(super) most_in_flight: usize,
    pub(super) requests: &'a mut Requests,
    pub(super) board: &'a mut Board,
    /// What holds the run as a whole.
    pub(super) holds: Vec<Cause>,
    pub(super) decision: Decision,
    /// By the app's UID.
    pub(super) censuses: HashMap<String, Rc<Census<'a>>>,
}

impl Turn<'_> {
    /// Whether `time` has come. If not, the planner is woken then: every timer goes through here.
    pub(super) fn reached(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.decision.wake = Some(self.decision.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    pub(super) fn elapsed(&mut self, since: Timestamp, duration: Duration) -> bool {
        self.reached(after(since, duration))
    }

    pub(super) fn timed_out(&mut self, since: Timestamp, limit: Option<Duration>) -> bool {
        limit.is_some_and(|limit| self.elapsed(since, limit))
    }

    pub(super) fn note(&mut self, note: Note) {
        self.decision.notes.push(note);
    }

    /// Sends a step, unless one about the same subject is under way or backing off. `basis` is the
    /// version of the object that the step was decided on.
    pub(super) fn send(&mut self, step: Step, basis: &str) -> bool {
        let is_due = match self.requests.get(Subject::of(&step)) {
            _ if matches!(step, Step::WriteNode { .. })
                && self.requests.in_flight_to_nodes() >= self.most_in_flight =>
            {
                false
            }
            Some(request) if request.in_flight => false,
            Some(request) => request
                .next_try(basis)
                .is_none_or(|time| self.reached(time)),
            None => true,
        };
        if is_due {
            if let Step::WritePod { before: pod, .. }
            | Step::Withdraw(pod)
            | Step::Restore(pod)
            | Step::Evict(pod) = &step
            {
                self.fleet
                    .app_of(pod)
                    .and_then(|app| self.censuses.remove(&app.uid));
            }
            self.dispatch(step, basis);
        }
        is_due
    }

    fn dispatch(&mut self, step: Step, basis: &str) {
        self.requests.sent(step.clone(), basis, self.now);
        self.decision.steps.push(step);
    }

    /// Whether no further pod's move should begin. Those that have begun go on.
    pub(super) fn is_congested(&self) -> bool {
        self.requests.in_flight_to_pods() >= self.most_in_flight
    }

    /// Asks for a node to become `after`. Returns why the last such write was refused, if it was.
    pub(super) fn write_node(&mut self, before: &Arc<Node>, after: Node) -> Option<Cause> {
        self.send(
            Step::WriteNode {
                before: Arc::clone(before),
                after: Box::new(after),
            },
            &before.version,
        );
        self.refusal(Subject::Node(&before.name), || {
            format!("node {}", before.name)
        })
    }

    pub(super) fn write_pod(&mut self, before: &Arc<Pod>, after: Pod) -> Option<Cause> {
        self.send(
            Step::WritePod {
                before: Arc::clone(before),
                after: Box::new(after),
            },
            &before.version,
        );
        self.refusal(Subject::Pod(&before.uid), || format!("pod {}", before.key))
    }

    pub(super) fn refusal(
        &self,
        subject: Subject,
        object: impl FnOnce() -> String,
    ) -> Option<Cause> {
        match self.requests.outcome(subject)? {
            Outcome::Failed(detail) | Outcome::Webhook(detail) => Some(Cause::WriteRefused {
                object: object(),
                detail: detail.clone(),
            }),
            _ => None,
        }
    }

    pub(super) fn keeps_refusing(&self, subject: Subject) -> bool {
        self.requests
            .get(subject)
            .is_some_and(Request::keeps_being_refused)
    }

    /// Whether a write to an object that the cache has at `version` may have happened unseen. If that lasts, the server is asked.
    pub(super) fn is_unseen(&mut self, subject: Subject, version: &str) -> bool {
        let Some(request) = self.requests.get(subject) else {
            return false;
        };
        let Some(doubt) = request.doubt.filter(|_| request.basis == version) else {
            return request.in_flight;
        };
        if !request.in_flight
            && let Some(cached) = Cached::behind(&request.step)
            && self.reached(doubt.ask_at)
        {
            self.dispatch(Step::IsCurrent(cached), version);
        }
        if doubt.is_behind {
            self.wait_for_the_watch();
        }
        true
    }

    pub(super) fn is_unconfirmed(&self, subject: Subject, version: &str) -> bool {
        self.requests.get(subject).is_some_and(|request| {
            request.in_flight || (request.doubt.is_some() && request.basis == version)
        })
    }

    pub(super) fn wait_for_the_watch(&mut self) {
        self.holds.push(Cause::ApiServer {
            detail: "a watch on the API server has fallen behind".into(),
        });
    }

    /// Whether the cache shows every write to a node or a pod, so that the run may end.
    pub(super) fn has_seen_all_writes(&mut self) -> bool {
        let fleet = self.fleet;
        let cached = self
            .requests
            .open_writes()
            .filter_map(|request| match &request.step {
                Step::WriteNode { before, .. } => fleet
                    .node(&before.name)
                    .map(|node| (Subject::Node(&node.name), &node.version)),
                Step::WritePod { before, .. } => fleet
                    .current(before)
                    .map(|pod| (Subject::Pod(&pod.uid), &pod.version)),
                _ => None,
            });
        // All are looked at, and in order, so that neither the steps nor the next wake depend on a hash.
        let mut cached = Vec::from_iter(cached);
        cached.sort_unstable();
        cached
            .into_iter()
            .filter(|(subject, version)| self.is_unseen(*subject, version))
            .count()
            == 0
    }

    pub(super) fn has_pods_to_move(&self, node: &str) -> bool {
        self.fleet
            .pods_on(node)
            .any(|pod| !matches!(fate(self.fleet, self.policy, pod, self.now), Fate::Stays(_)))
    }

    /// An eviction from this node that the server has yet to answer.
    pub(super) fn eviction_under_way(&self, node: &str) -> Option<Cause> {
        let is_under_way =
            |request: &Request| request.in_flight && matches!(request.step, Step::Evict(_));
        let mut pods = self.fleet.pods_on(node);
        let pod = pods.find(|pod| {
            self.requests
                .get(Subject::Eviction(&pod.uid))
                .is_some_and(is_under_way)
        })?;
        Some(Cause::Stopping {
            pod: pod.key.clone(),
        })
    }

    /// Whether a pod must be counted as lost: it is being deleted, or our eviction may have got through.
    pub(super) fn is_leaving(&self, pod: &Pod) -> bool {
        pod.deletion.is_some()
            || self
                .requests
                .get(Subject::Eviction(&pod.uid))
                .is_some_and(|request| match request.outcome() {
                    _ if request.in_flight => true,
                    Some(Outcome::Done | Outcome::Unavailable { .. }) => true,
                    // It has gone or changed, and the cache does not show which yet.
                    Some(Outcome::Stale) => {
                        !matches!(&request.step, Step::Evict(sent) if sent.version != pod.version)
                    }
                    Some(Outcome::Failed(_)) if matches!(request.step, Step::Find(_)) => {
                        request.is_confirmed() || !request.keeps_being_refused()
                    }
                    _ => false,
                })
    }
}
