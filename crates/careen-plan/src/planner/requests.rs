//! The requests that were sent, their answers, and when each may be sent again.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{Command, Fleet, Outcome, Step, units::after};

/// What a step is about. There is at most one request under way for each subject.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Node(String),
    Lease(String),
    Recount(String),
    Command(String, Command),
    Cordon(String),
    Reboot(String),
    Shield(String),
    /// All calls to plugins, which go one at a time.
    Plugins,
    // These four hold a pod's UID.
    Withdrawal(String),
    Pod(String),
    Eviction(String),
    Autoscaler(String),
}

impl Subject {
    pub(super) fn of(step: &Step) -> Self {
        match step {
            Step::WriteNode { before, .. } => Self::Node(before.name.clone()),
            Step::WritePod { before, .. } => Self::Pod(before.uid.clone()),
            Step::WriteLease(lease) => Self::Lease(lease.name.clone()),
            Step::DeleteLease(lease) => Self::Lease(lease.name.clone()),
            Step::Withdraw(pod) => Self::Withdrawal(pod.uid.clone()),
            Step::StartReboot { node, .. } => Self::Reboot(node.name.clone()),
            Step::EndReboot { node, .. } => Self::Reboot(node.clone()),
            Step::Unshield { node, .. } => Self::Shield(node.clone()),
            Step::Evict(pod) => Self::Eviction(pod.uid.clone()),
            Step::Recount { node } => Self::Recount(node.clone()),
            Step::AskAutoscaler(pod) => Self::Autoscaler(pod.uid.clone()),
            Step::Run { node, command } => Self::Command(node.clone(), *command),
            Step::IsCordoned { node } => Self::Cordon(node.clone()),
            Step::CallPlugin(_) => Self::Plugins,
        }
    }
}

pub(super) struct Request {
    pub(super) step: Step,
    pub(super) basis: String,
    pub(super) sent: Timestamp,
    pub(super) in_flight: bool,
    /// Kept while the next try is under way, so that its blocker does not flicker.
    answer: Option<(Outcome, Timestamp)>,
    /// Answers of the same kind in a row, before this one.
    pub(super) repeats: u32,
}

impl Request {
    pub(super) fn outcome(&self) -> Option<&Outcome> {
        self.answer.as_ref().map(|(outcome, _)| outcome)
    }

    /// When it may be sent again, now that its object is at version `basis`. `None` is at once.
    pub(super) fn next_try(&self, basis: &str) -> Option<Timestamp> {
        let (outcome, answered) = self.answer.as_ref()?;
        let has_changed = self.basis != basis;
        let delay = match outcome {
            Outcome::Done | Outcome::Stale | Outcome::Budget(_) if has_changed => return None,
            // Both mean that a new version is on its way to the cache; the timer is for a stalled watch.
            Outcome::Done | Outcome::Stale => self.backoff(5.0, 30.0),
            Outcome::Pods(_) | Outcome::Answer(_) => self.backoff(1.0, 10.0),
            Outcome::Unavailable { retry_after, .. } => self.backoff(0.25, 5.0).max(retry_after.unwrap_or_default()),
            Outcome::Budget(_) => self.backoff(10.0, 120.0),
            Outcome::Webhook(_) | Outcome::Veto(_) | Outcome::Failed(_) => self.backoff(2.0, 20.0),
        };
        Some(after(*answered, delay))
    }

    fn backoff(&self, first_seconds: f64, most_seconds: f64) -> Duration {
        Duration::from_secs_f64((first_seconds * f64::from(1 << self.repeats.min(10))).min(most_seconds))
    }
}

#[derive(Default)]
pub(super) struct Requests(BTreeMap<Subject, Request>);

impl Requests {
    pub(super) fn get(&self, subject: &Subject) -> Option<&Request> {
        self.0.get(subject)
    }

    pub(super) fn outcome(&self, subject: &Subject) -> Option<&Outcome> {
        self.get(subject)?.outcome()
    }

    pub(super) fn is_in_flight(&self, subject: &Subject) -> bool {
        self.get(subject).is_some_and(|request| request.in_flight)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Request> {
        self.0.values()
    }

    pub(super) fn sent(&mut self, step: Step, basis: &str, now: Timestamp) {
        let subject = Subject::of(&step);
        let (answer, repeats) = self.0.remove(&subject).map_or((None, 0), |last| (last.answer, last.repeats));
        self.0.insert(subject, Request { step, basis: basis.to_owned(), sent: now, in_flight: true, answer, repeats });
    }

    pub(super) fn answer(&mut self, step: &Step, outcome: Outcome, now: Timestamp) {
        let Some(request) = self.0.get_mut(&Subject::of(step)) else { return };
        let is_repeat = request.outcome().map(std::mem::discriminant) == Some(std::mem::discriminant(&outcome));
        request.repeats = if is_repeat && outcome != Outcome::Done { request.repeats + 1 } else { 0 };
        (request.in_flight, request.answer) = (false, Some((outcome, now)));
    }

    /// Hands over a request that has been answered, and forgets it.
    pub(super) fn take_answer(&mut self, subject: &Subject) -> Option<(Step, Outcome)> {
        let request = (!self.is_in_flight(subject)).then(|| self.0.remove(subject))??;
        Some((request.step, request.answer?.0))
    }

    pub(super) fn forget(&mut self, subject: &Subject) {
        self.0.remove(subject);
    }

    pub(super) fn forget_pods_gone_from(&mut self, fleet: &Fleet) {
        self.0.retain(|_, request| match &request.step {
            Step::Withdraw(pod) | Step::Evict(pod) | Step::AskAutoscaler(pod) | Step::WritePod { before: pod, .. } => {
                fleet.pods.get(&pod.key).is_some_and(|found| found.uid == pod.uid)
            }
            _ => true,
        });
    }
}
