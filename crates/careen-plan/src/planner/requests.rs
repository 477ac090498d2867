//! The requests that were sent, their answers, and when each may be sent again.

use std::time::Duration;

use jiff::Timestamp;

use crate::{Command, Fleet, HashMap, Outcome, Step, units::after};

/// What a step is about. There is at most one request under way for each subject.
#[derive(Debug, Clone, Copy)]
pub(super) enum Subject<'a> {
    Node(&'a str),
    Lease(&'a str),
    Recount(&'a str),
    Command(&'a str, Command),
    Cordon(&'a str),
    Reboot(&'a str),
    Shield(&'a str),
    /// All calls to plugins, which go one at a time.
    Plugins,
    // These four hold a pod's UID.
    Withdrawal(&'a str),
    Pod(&'a str),
    Eviction(&'a str),
    Autoscaler(&'a str),
}

// A turn looks up every sibling of a moving pod, so each kind of subject has a small table of its own.
const NODES: usize = 0;
const POD_WRITES: usize = 1;
const EVICTIONS: usize = 2;
const OF_PODS: std::ops::Range<usize> = 1..5;
const TABLES: usize = 14;

impl<'a> Subject<'a> {
    pub(super) fn of(step: &'a Step) -> Self {
        match step {
            Step::WriteNode { before, .. } => Self::Node(&before.name),
            Step::WritePod { before, .. } => Self::Pod(&before.uid),
            Step::WriteLease(lease) => Self::Lease(&lease.name),
            Step::DeleteLease(lease) => Self::Lease(&lease.name),
            Step::Withdraw(pod) => Self::Withdrawal(&pod.uid),
            Step::StartReboot { node, .. } => Self::Reboot(&node.name),
            Step::EndReboot { node, .. } => Self::Reboot(node),
            Step::Unshield { node, .. } => Self::Shield(node),
            Step::Evict(pod) | Step::Find(pod) => Self::Eviction(&pod.uid),
            Step::Recount { node } => Self::Recount(node),
            Step::AskAutoscaler(pod) => Self::Autoscaler(&pod.uid),
            Step::Run { node, command } => Self::Command(node, *command),
            Step::IsCordoned { node } => Self::Cordon(node),
            Step::CallPlugin(_) => Self::Plugins,
        }
    }

    fn table_and_key(self) -> (usize, &'a str) {
        match self {
            Self::Node(name) => (NODES, name),
            Self::Pod(uid) => (POD_WRITES, uid),
            Self::Eviction(uid) => (EVICTIONS, uid),
            Self::Withdrawal(uid) => (3, uid),
            Self::Autoscaler(uid) => (4, uid),
            Self::Lease(name) => (5, name),
            Self::Recount(node) => (6, node),
            Self::Cordon(node) => (7, node),
            Self::Reboot(node) => (8, node),
            Self::Shield(node) => (9, node),
            Self::Plugins => (10, ""),
            Self::Command(node, command) => (11 + command as usize, node),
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
pub(super) struct Requests {
    tables: [HashMap<String, Request>; TABLES],
    in_flight: [usize; TABLES],
}

impl Requests {
    pub(super) fn get(&self, subject: Subject) -> Option<&Request> {
        let (table, key) = subject.table_and_key();
        self.tables[table].get(key)
    }

    pub(super) fn outcome(&self, subject: Subject) -> Option<&Outcome> {
        self.get(subject)?.outcome()
    }

    pub(super) fn is_in_flight(&self, subject: Subject) -> bool {
        self.get(subject).is_some_and(|request| request.in_flight)
    }

    pub(super) fn in_flight_to_nodes(&self) -> usize {
        self.in_flight[NODES]
    }

    pub(super) fn in_flight_to_pods(&self) -> usize {
        self.in_flight[OF_PODS].iter().sum()
    }

    /// To nodes and to pods, in no order.
    pub(super) fn writes(&self) -> impl Iterator<Item = &Request> {
        self.tables[NODES].values().chain(self.tables[POD_WRITES].values())
    }

    pub(super) fn sent(&mut self, step: Step, basis: &str, now: Timestamp) {
        let subject = Subject::of(&step);
        let (answer, repeats) = self.take(subject).map_or((None, 0), |last| (last.answer, last.repeats));
        let (table, key) = subject.table_and_key();
        let key = key.to_owned();
        self.tables[table]
            .insert(key, Request { step, basis: basis.to_owned(), sent: now, in_flight: true, answer, repeats });
        self.in_flight[table] += 1;
    }

    pub(super) fn answer(&mut self, step: &Step, outcome: Outcome, now: Timestamp) {
        let (table, key) = Subject::of(step).table_and_key();
        let Some(request) = self.tables[table].get_mut(key) else { return };
        let is_repeat = request.outcome().map(std::mem::discriminant) == Some(std::mem::discriminant(&outcome));
        request.repeats = if is_repeat && outcome != Outcome::Done { request.repeats + 1 } else { 0 };
        self.in_flight[table] -= usize::from(request.in_flight);
        (request.in_flight, request.answer) = (false, Some((outcome, now)));
    }

    /// Hands over a request that has been answered, and forgets it.
    pub(super) fn take_answer(&mut self, subject: Subject) -> Option<(Step, Outcome)> {
        let request = (!self.is_in_flight(subject)).then(|| self.take(subject))??;
        Some((request.step, request.answer?.0))
    }

    pub(super) fn forget(&mut self, subject: Subject) {
        self.take(subject);
    }

    fn take(&mut self, subject: Subject) -> Option<Request> {
        let (table, key) = subject.table_and_key();
        self.tables[table].remove(key).inspect(|request| self.in_flight[table] -= usize::from(request.in_flight))
    }

    /// Those about pods that are gone, and the writes to nodes that the fleet shows.
    pub(super) fn forget_what_is_over(&mut self, fleet: &Fleet) {
        for table in [NODES].into_iter().chain(OF_PODS) {
            self.tables[table].retain(|_, request| {
                let is_over = match &request.step {
                    Step::Withdraw(pod)
                    | Step::Evict(pod)
                    | Step::Find(pod)
                    | Step::AskAutoscaler(pod)
                    | Step::WritePod { before: pod, .. } => fleet.current(pod).is_none(),
                    Step::WriteNode { before, .. }
                        if !request.in_flight && request.outcome() == Some(&Outcome::Done) =>
                    {
                        fleet.node(&before.name).is_none_or(|node| node.version != request.basis)
                    }
                    _ => false,
                };
                self.in_flight[table] -= usize::from(is_over && request.in_flight);
                !is_over
            });
        }
    }
}
