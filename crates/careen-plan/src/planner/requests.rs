//! The requests that were sent, their answers, and when each may be sent again.

use std::time::Duration;

use jiff::Timestamp;

use crate::{Cached, Command, Fleet, HashMap, Outcome, Step, units::after};

/// How often a refused request is sent again before careen does without it. One refusal may be no more
/// than a webhook that restarts, or a server that has yet to load its roles.
const MOST_REPEATS: u32 = 2;

/// What a step is about. There is at most one request under way for each subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject<'a> {
    Node(&'a str),
    Lease(&'a str),
    Recount(&'a str),
    Command(&'a str, Command),
    Cordon(&'a str),
    Reboot(&'a str),
    Shield(&'a str),
    Heartbeat(&'a str),
    /// All calls to plugins, which go one at a time.
    Plugins,
    // These four hold a pod's UID.
    Withdrawal(&'a str),
    Pod(&'a str),
    Eviction(&'a str),
    Autoscaler(&'a str),
}

/// A turn looks up every sibling of a moving pod, so each kind of subject has a small table of its own.
#[derive(Clone, Copy)]
enum Kind {
    Node,
    Lease,
    Recount,
    Provision,
    GateBefore,
    Action,
    GateAfter,
    Cordon,
    Reboot,
    Shield,
    Heartbeat,
    Plugins,
    Withdrawal,
    Pod,
    Eviction,
    Autoscaler,
}

impl Kind {
    const COUNT: usize = Self::Autoscaler as usize + 1;
    const OF_PODS: [Self; 4] = [
        Self::Withdrawal,
        Self::Pod,
        Self::Eviction,
        Self::Autoscaler,
    ];
}

impl<'a> Subject<'a> {
    pub(super) fn of(step: &'a Step) -> Self {
        match step {
            Step::WriteNode { before, .. } => Self::Node(&before.name),
            Step::WritePod { before, .. } => Self::Pod(&before.uid),
            Step::WriteLease(lease) => Self::Lease(&lease.name),
            Step::DeleteLease(lease) => Self::Lease(&lease.name),
            Step::Withdraw(pod) | Step::Restore(pod) => Self::Withdrawal(&pod.uid),
            Step::StartReboot { node, .. } => Self::Reboot(&node.name),
            Step::EndReboot { node, .. } => Self::Reboot(node),
            Step::Unshield { node, .. } => Self::Shield(node),
            Step::Evict(pod) | Step::Find(pod) => Self::Eviction(&pod.uid),
            Step::ReadHeartbeat { node } => Self::Heartbeat(node),
            Step::Recount { node } => Self::Recount(node),
            Step::AskAutoscaler(pod) => Self::Autoscaler(&pod.uid),
            Step::Run { node, command } => Self::Command(node, *command),
            Step::IsCordoned { node } => Self::Cordon(node),
            Step::CallPlugin(_) => Self::Plugins,
            Step::IsCurrent(Cached::Node(node)) => Self::Node(&node.name),
            Step::IsCurrent(Cached::Pod(pod)) => Self::Pod(&pod.uid),
            Step::IsCurrent(Cached::Lease { name, .. }) => Self::Lease(name),
        }
    }

    fn kind_and_key(self) -> (Kind, &'a str) {
        match self {
            Self::Node(name) => (Kind::Node, name),
            Self::Lease(name) => (Kind::Lease, name),
            Self::Recount(node) => (Kind::Recount, node),
            Self::Command(node, Command::Provision) => (Kind::Provision, node),
            Self::Command(node, Command::GateBefore) => (Kind::GateBefore, node),
            Self::Command(node, Command::Action) => (Kind::Action, node),
            Self::Command(node, Command::GateAfter) => (Kind::GateAfter, node),
            Self::Cordon(node) => (Kind::Cordon, node),
            Self::Reboot(node) => (Kind::Reboot, node),
            Self::Shield(node) => (Kind::Shield, node),
            Self::Heartbeat(node) => (Kind::Heartbeat, node),
            Self::Plugins => (Kind::Plugins, ""),
            Self::Withdrawal(uid) => (Kind::Withdrawal, uid),
            Self::Pod(uid) => (Kind::Pod, uid),
            Self::Eviction(uid) => (Kind::Eviction, uid),
            Self::Autoscaler(uid) => (Kind::Autoscaler, uid),
        }
    }
}

pub(super) struct Request {
    pub(super) step: Step,
    pub(super) basis: String,
    pub(super) sent: Timestamp,
    /// The step is under way, or the question whether it has landed.
    pub(super) in_flight: bool,
    /// Kept while the next try is under way, so that its blocker does not flicker.
    answer: Option<(Outcome, Timestamp)>,
    /// Answers of the same kind in a row, before this one.
    pub(super) repeats: u32,
    pub(super) doubt: Option<Doubt>,
}

/// Some try on this basis has changed its object, or may have. No timer ends that, because a watch can
/// stall for any length of time: the cache must show another version, or the server must say that there is none.
#[derive(Clone, Copy, Default)]
pub(super) struct Doubt {
    pub(super) ask_at: Timestamp,
    /// The server has another version, so it is the watch that is behind.
    pub(super) is_behind: bool,
    /// The server has said that it happened, so only its word to the contrary ends the doubt.
    is_confirmed: bool,
    times_asked: u32,
    refusals_in_a_row: u32,
}

impl Request {
    pub(super) fn outcome(&self) -> Option<&Outcome> {
        self.answer.as_ref().map(|(outcome, _)| outcome)
    }

    pub(super) fn keeps_being_refused(&self) -> bool {
        matches!(
            self.outcome(),
            Some(Outcome::Failed(_) | Outcome::Webhook(_))
        ) && self.repeats >= MOST_REPEATS
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.doubt.is_some_and(|doubt| doubt.is_confirmed)
    }

    /// When it may be sent again, now that its object is at version `basis`. `None` is at once.
    pub(super) fn next_try(&self, basis: &str) -> Option<Timestamp> {
        match self.answer.as_ref()? {
            (Outcome::Done | Outcome::Stale | Outcome::Budget(_), _) if self.basis != basis => None,
            (outcome, answered) => Some(after(*answered, backoff(outcome, self.repeats))),
        }
    }

    fn note_answer(&mut self, outcome: Outcome, now: Timestamp) {
        let is_repeat =
            self.outcome().map(std::mem::discriminant) == Some(std::mem::discriminant(&outcome));
        self.repeats = if is_repeat && outcome != Outcome::Done {
            self.repeats + 1
        } else {
            0
        };
        let ask_at = after(now, backoff(&outcome, self.repeats));
        let is_confirmed = outcome == Outcome::Done || self.is_confirmed();
        self.doubt = match outcome {
            Outcome::Done | Outcome::Unavailable { .. } => Some(Doubt {
                ask_at,
                is_confirmed,
                ..Doubt::default()
            }),
            // The pod was looked up, and runs.
            Outcome::Answer(true) => None,
            // A conflict may be with an earlier try, and a refusal says nothing about one.
            _ => self.doubt,
        };
        self.answer = Some((outcome, now));
    }

    fn note_whether_current(&mut self, outcome: &Outcome, now: Timestamp) {
        let Some(doubt) = &mut self.doubt else { return };
        doubt.ask_at = after(now, backoff(outcome, doubt.times_asked));
        doubt.times_asked += 1;
        let is_refused = !matches!(outcome, Outcome::Answer(_) | Outcome::Unavailable { .. });
        doubt.is_behind |= *outcome == Outcome::Answer(false) || (is_refused && doubt.is_confirmed);
        doubt.is_confirmed |= doubt.is_behind;
        doubt.refusals_in_a_row = if is_refused {
            doubt.refusals_in_a_row + 1
        } else {
            0
        };
        // A write that may never have happened must not keep the run from ending for good.
        let is_hopeless = doubt.refusals_in_a_row > MOST_REPEATS && !doubt.is_confirmed;
        self.doubt
            .take_if(|_| *outcome == Outcome::Answer(true) || is_hopeless);
    }
}

fn backoff(outcome: &Outcome, repeats: u32) -> Duration {
    let doubling = |first: f64, most: f64| {
        Duration::from_secs_f64((first * f64::from(1 << repeats.min(10))).min(most))
    };
    match outcome {
        // Both mean that a new version is on its way to the cache; the timer is for a stalled watch.
        Outcome::Done | Outcome::Stale => doubling(5.0, 30.0),
        Outcome::Pods(_) | Outcome::Answer(_) => doubling(1.0, 10.0),
        Outcome::Unavailable { retry_after, .. } => {
            doubling(0.25, 5.0).max(retry_after.unwrap_or_default())
        }
        Outcome::Heartbeat(_) => Duration::from_secs(1),
        Outcome::Budget(_) => doubling(10.0, 120.0),
        Outcome::Webhook(_) | Outcome::Veto(_) | Outcome::Failed(_) => doubling(2.0, 20.0),
    }
}

#[derive(Default)]
pub(super) struct Requests([Table; Kind::COUNT]);

#[derive(Default)]
struct Table {
    requests: HashMap<String, Request>,
    in_flight: usize,
}

impl Requests {
    fn table(&self, kind: Kind) -> &Table {
        &self.0[kind as usize]
    }

    fn table_of<'a>(&mut self, subject: Subject<'a>) -> (&mut Table, &'a str) {
        let (kind, key) = subject.kind_and_key();
        (&mut self.0[kind as usize], key)
    }

    pub(super) fn get(&self, subject: Subject) -> Option<&Request> {
        let (kind, key) = subject.kind_and_key();
        self.table(kind).requests.get(key)
    }

    pub(super) fn outcome(&self, subject: Subject) -> Option<&Outcome> {
        self.get(subject)?.outcome()
    }

    pub(super) fn is_in_flight(&self, subject: Subject) -> bool {
        self.get(subject).is_some_and(|request| request.in_flight)
    }

    pub(super) fn in_flight_to_nodes(&self) -> usize {
        self.table(Kind::Node).in_flight
    }

    pub(super) fn in_flight_to_pods(&self) -> usize {
        Kind::OF_PODS
            .map(|kind| self.table(kind).in_flight)
            .iter()
            .sum()
    }

    /// Those to nodes and to pods that are under way or in doubt, in no order.
    pub(super) fn open_writes(&self) -> impl Iterator<Item = &Request> {
        let writes = [Kind::Node, Kind::Pod]
            .into_iter()
            .flat_map(|kind| self.table(kind).requests.values());
        writes.filter(|request| request.in_flight || request.doubt.is_some())
    }

    pub(super) fn sent(&mut self, step: Step, basis: &str, now: Timestamp) {
        let last = self.take(Subject::of(&step));
        let (table, key) = self.table_of(Subject::of(&step));
        let key = key.to_owned();
        let request = match last {
            Some(write) if matches!(step, Step::IsCurrent(_)) => Request {
                in_flight: true,
                ..write
            },
            last => {
                let doubt = last
                    .as_ref()
                    .filter(|last| last.basis == basis)
                    .and_then(|last| last.doubt);
                let (answer, repeats) = last.map_or((None, 0), |last| (last.answer, last.repeats));
                Request {
                    step,
                    basis: basis.to_owned(),
                    sent: now,
                    in_flight: true,
                    answer,
                    repeats,
                    doubt,
                }
            }
        };
        table.requests.insert(key, request);
        table.in_flight += 1;
    }

    pub(super) fn answer(&mut self, step: &Step, outcome: Outcome, now: Timestamp) {
        let (table, key) = self.table_of(Subject::of(step));
        let Some(request) = table.requests.get_mut(key) else {
            return;
        };
        table.in_flight -= usize::from(std::mem::take(&mut request.in_flight));
        match step {
            Step::IsCurrent(_) => request.note_whether_current(&outcome, now),
            _ => request.note_answer(outcome, now),
        }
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
        let (table, key) = self.table_of(subject);
        table
            .requests
            .remove(key)
            .inspect(|request| table.in_flight -= usize::from(request.in_flight))
    }

    /// Those about pods that are gone, and the writes to nodes that the fleet shows.
    pub(super) fn forget_what_is_over(&mut self, fleet: &Fleet) {
        for kind in [Kind::Node].into_iter().chain(Kind::OF_PODS) {
            let Table {
                requests,
                in_flight,
            } = &mut self.0[kind as usize];
            requests.retain(|_, request| {
                let is_over = match &request.step {
                    Step::Withdraw(pod)
                    | Step::Restore(pod)
                    | Step::Evict(pod)
                    | Step::Find(pod)
                    | Step::AskAutoscaler(pod) => fleet.current(pod).is_none(),
                    Step::WritePod { before, .. } => {
                        let pod = fleet.current(before);
                        request
                            .doubt
                            .take_if(|_| pod.is_some_and(|pod| pod.version != request.basis));
                        pod.is_none()
                    }
                    Step::WriteNode { before, .. }
                        if !request.in_flight && request.outcome() == Some(&Outcome::Done) =>
                    {
                        fleet
                            .node(&before.name)
                            .is_none_or(|node| node.version != request.basis)
                    }
                    _ => false,
                };
                *in_flight -= usize::from(is_over && request.in_flight);
                !is_over
            });
        }
    }
}
