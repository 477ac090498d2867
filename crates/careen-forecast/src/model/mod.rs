//! A cluster in miniature: the API server's rules, the controllers, the scheduler and the kubelets,
//! on a clock of its own. The real planner runs against it, for forecasts and for tests.

pub(crate) mod capacity;
mod pods;
mod scheduler;
mod startup;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use self::scheduler::Scheduler;
pub use self::{scheduler::Misfit, startup::Startups};
use crate::{
    Assumptions, Attachment, Cached, Call, Command, Debt, Expect, Fleet, Key, Kind, Lease, Node,
    Outcome, Pod, Step, Volume, fleet::placement::NodeSelector, units::after,
};

/// For a reboot that is under way. A forecast has any other happen in the action.
const REBOOT: Duration = Duration::from_secs(2);

/// For a node that an autoscaler has begun to remove.
const REMOVAL: Duration = Duration::from_secs(60);

pub(crate) struct Model {
    pub(crate) fleet: Fleet,
    pub(crate) now: Timestamp,
    /// What has happened to pods since the caller last took these.
    pub(crate) events: Vec<Event>,
    pub(crate) expect: Option<Expect>,
    pub(crate) ignores_budgets: bool,
    assumptions: Assumptions,
    debts_at_start: Vec<Debt>,
    startups: Startups,
    scheduler: Scheduler,
    timers: BTreeMap<(Timestamp, u64), Timer>,
    /// Makes versions, UIDs and names.
    counter: u64,
    unscheduled: BTreeSet<Key>,
    /// Something has changed that may let an unscheduled pod fit.
    should_schedule: bool,
    /// Pods that will never be ready, and neither will their replacements. By UID.
    broken: BTreeSet<String>,
}

pub(crate) enum Event {
    /// The pod began or ceased to serve.
    Serving(Arc<Pod>, bool),
    Created {
        replacement: Arc<Pod>,
        original: Arc<Pod>,
    },
    Unschedulable(Arc<Pod>, BTreeMap<Misfit, usize>),
    /// It was bound to a node, or dropped.
    NoLongerPending(String),
}

enum Timer {
    Ready(Arc<Pod>),
    Gone(Arc<Pod>),
    Completed(Arc<Pod>),
    Booted(Arc<Node>),
    Removed(Arc<Node>),
    Detached(Arc<Attachment>),
    CommandEnds(Step),
}

impl Model {
    pub(crate) fn new(fleet: Fleet, assumptions: Assumptions, now: Timestamp) -> Self {
        let mut model = Self {
            debts_at_start: fleet.debts().to_vec(),
            startups: Startups::of(&fleet),
            scheduler: Scheduler::of(&fleet),
            fleet,
            now,
            events: Vec::new(),
            expect: None,
            ignores_budgets: false,
            assumptions,
            timers: BTreeMap::new(),
            counter: 0,
            unscheduled: BTreeSet::new(),
            should_schedule: true,
            broken: BTreeSet::new(),
        };
        model.resume_what_is_in_motion();

        for node in Vec::from_iter(
            model
                .fleet
                .nodes()
                .filter(|node| node.is_rebooting())
                .cloned(),
        ) {
            model.set_timer(after(now, REBOOT), Timer::Booted(node));
        }
        for node in Vec::from_iter(
            model
                .fleet
                .unusual_nodes()
                .filter(|node| node.is_being_removed())
                .cloned(),
        ) {
            model.set_timer(after(now, REMOVAL), Timer::Removed(node));
        }
        model
    }

    /// Answers a step as the cluster would. A command's answer comes later, from [`Self::advance`].
    pub(crate) fn apply(&mut self, step: &Step) -> Option<Outcome> {
        let if_current = |is_current: bool| {
            if is_current {
                Outcome::Done
            } else {
                Outcome::Stale
            }
        };
        let lease_version = |fleet: &Fleet, name| {
            fleet
                .leases
                .get(name)
                .map(|l| l.version.clone())
                .unwrap_or_default()
        };
        Some(match step {
            Step::WriteNode { before, after } => {
                let is_current = self
                    .fleet
                    .node(&before.name)
                    .is_some_and(|node| node.version == before.version);
                if is_current {
                    self.put_node(Node::clone(after));
                }
                if_current(is_current)
            }
            Step::WritePod { before, after } => {
                let is_current = self
                    .current(before)
                    .is_some_and(|pod| pod.version == before.version);
                if is_current {
                    self.patch_pod(before, Pod::clone(after));
                }
                if_current(is_current)
            }
            Step::WriteLease(lease) => {
                let is_current = lease_version(&self.fleet, &lease.name) == lease.version;
                if is_current {
                    let version = self.next_id();
                    self.fleet.insert(Lease {
                        version,
                        ..Lease::clone(lease)
                    });
                }
                if_current(is_current)
            }
            Step::DeleteLease(lease) => {
                let is_current = lease_version(&self.fleet, &lease.name) == lease.version;
                if is_current {
                    Arc::clone(lease).store(&mut self.fleet, false);
                }
                if_current(is_current)
            }
            Step::Withdraw(pod) => {
                let found = self
                    .current(pod)
                    .filter(|found| found.version == pod.version);
                if_current(found.inspect(|pod| self.withdraw(pod)).is_some())
            }
            Step::Restore(pod) => {
                let found = self
                    .current(pod)
                    .filter(|found| found.version == pod.version);
                if_current(found.inspect(|pod| self.become_ready(pod)).is_some())
            }
            Step::StartReboot { node, .. } => {
                self.set_timer(after(self.now, REBOOT), Timer::Booted(Arc::clone(node)));
                Outcome::Done
            }
            Step::EndReboot { pod, .. } => {
                self.fleet
                    .pods
                    .get(pod)
                    .cloned()
                    .inspect(|pod| self.disappear(pod));
                Outcome::Done
            }
            Step::Evict(pod) => {
                let found = self.current(pod).filter(|found| {
                    pod.version_to_evict()
                        .is_none_or(|version| found.version == version)
                });
                found.map_or(Outcome::Stale, |pod| self.evict(&pod))
            }
            Step::Find(pod) => Outcome::of_finding(self.fleet.current(pod).map(Arc::as_ref)),
            Step::IsCurrent(cached) => {
                let version = match cached {
                    Cached::Node(node) => self.fleet.node(&node.name).map(|node| &node.version),
                    Cached::Pod(pod) => self.fleet.current(pod).map(|pod| &pod.version),
                    Cached::Lease { name, .. } => {
                        self.fleet.leases.get(name).map(|lease| &lease.version)
                    }
                };
                Outcome::Answer(version.map_or("", String::as_str) == cached.version())
            }
            Step::Recount { node } => Outcome::Pods(
                self.fleet
                    .pods_on(node)
                    .map(|pod| Pod::clone(pod))
                    .collect(),
            ),
            Step::Unshield { .. } => Outcome::Done,
            Step::ReadHeartbeat { .. } => Outcome::Heartbeat(None),
            Step::AskAutoscaler(_) => Outcome::Answer(false),
            Step::IsCordoned { node } => {
                Outcome::Answer(self.fleet.node(node).is_some_and(|node| node.cordoned))
            }
            Step::CallPlugin(call) => {
                // A "no" that was given while nodes were out is taken to be because of them.
                let out = || {
                    self.debts_at_start
                        .iter()
                        .filter(|debt| debt.plugin == call.plugin)
                };
                let is_paid = |debt: &Debt| {
                    self.fleet
                        .debts()
                        .iter()
                        .all(|other| other.id() != debt.id())
                };
                let has_lapsed =
                    out().next().is_some() && out().all(is_paid) && call.call != Call::IsSupported;
                match self.assumptions.answers.to(call) {
                    Outcome::Veto(_) if has_lapsed => Outcome::Done,
                    answer => answer,
                }
            }
            Step::Run { command, .. } => {
                let duration = if *command == Command::Action {
                    self.assumptions.action
                } else {
                    Duration::ZERO
                };
                self.set_timer(after(self.now, duration), Timer::CommandEnds(step.clone()));
                return None;
            }
        })
    }

    /// Moves the clock to `limit`, or to the next thing that happens if that is sooner. Returns the commands that ended.
    pub(crate) fn advance(&mut self, limit: Timestamp) -> Vec<Step> {
        self.schedule();
        self.now = self
            .timers
            .first_key_value()
            .map_or(limit, |((time, _), _)| limit.min(*time))
            .max(self.now);
        let mut ended = Vec::new();
        while let Some(entry) = self
            .timers
            .first_entry()
            .filter(|entry| entry.key().0 <= self.now)
        {
            match entry.remove() {
                Timer::Ready(pod) => self.become_ready(&pod),
                Timer::Gone(pod) => self.disappear(&pod),
                Timer::Completed(pod) => self.complete(&pod),
                Timer::Booted(before) => {
                    if let Some(node) = self
                        .fleet
                        .node(&before.name)
                        .filter(|node| node.boot_id == before.boot_id)
                        .cloned()
                    {
                        self.boot(&node);
                    }
                }
                Timer::Removed(node) => node.store(&mut self.fleet, false),
                Timer::Detached(attachment) => attachment.store(&mut self.fleet, false),
                Timer::CommandEnds(step) => {
                    match &step {
                        Step::Run {
                            node,
                            command: Command::Action,
                        } => self.finish_action(node),
                        Step::Run {
                            node,
                            command: Command::Provision,
                        } => self.add_successor(node),
                        _ => {}
                    }
                    ended.push(step);
                }
            }
        }
        self.schedule();
        ended
    }

    fn boot(&mut self, node: &Node) {
        let boot_id = self.next_id();
        self.put_node(Node {
            boot_id,
            ..node.clone()
        });
        for pod in Vec::from_iter(
            self.fleet
                .pods_on(&node.name)
                .filter(|pod| pod.is_serving())
                .cloned(),
        ) {
            self.put_pod(Pod {
                restarts: pod.restarts.saturating_add(1),
                ..Pod::clone(&pod)
            });
        }
    }

    fn add_successor(&mut self, name: &str) {
        if let Some(successor) = self
            .assumptions
            .retirements
            .get_mut(name)
            .and_then(Option::take)
        {
            self.put_node(successor);
        }
    }

    fn finish_action(&mut self, name: &str) {
        let Some(node) = self.fleet.node(name).cloned() else {
            return;
        };
        match self.expect {
            _ if self.assumptions.retirements.contains_key(name) => {
                node.store(&mut self.fleet, false)
            }
            None => {}
            Some(Expect::Reboot) => self.boot(&node),
            Some(Expect::Replacement) => {
                // The successor has the same name here, and must not pass for the machine that had these.
                for claim in Vec::from_iter(self.fleet.local_claims(&node).into_iter().cloned()) {
                    let volume = self
                        .fleet
                        .claims
                        .get(&claim)
                        .and_then(|claim| self.fleet.volumes.get(claim.volume.as_ref()?));
                    if let Some(volume) = volume.filter(|volume| volume.topology.is_some()) {
                        self.fleet.insert(Volume {
                            topology: Some(NodeSelector::default()),
                            ..Volume::clone(volume)
                        });
                    }
                }
                let id = self.next_id();
                let youngest = self
                    .fleet
                    .youngest_nodes_first()
                    .take(1)
                    .map(|node| node.created)
                    .fold(self.now, Timestamp::max);
                self.put_node(Node {
                    uid: id,
                    created: after(youngest, Duration::from_millis(1)),
                    ..node.released()
                });
            }
        }
    }

    pub(crate) fn put_node(&mut self, node: Node) {
        let version = self.next_id();
        self.fleet.insert(Node { version, ..node });
        self.should_schedule = true;
    }

    fn current(&self, pod: &Pod) -> Option<Arc<Pod>> {
        self.fleet.current(pod).cloned()
    }

    fn set_timer(&mut self, time: Timestamp, timer: Timer) {
        self.counter += 1;
        self.timers.insert((time, self.counter), timer);
    }

    fn next_id(&mut self) -> String {
        self.counter += 1;
        format!("new{}", self.counter)
    }
}
