//! The model's state and its clock, and what happens to its nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use careen_model::{
    Attachment, ClusterState, Expect, HashSet, Key, Kind, Misfit, Node, NodeSelector,
    PendingPostDrain, Pod, Scheduler, Uid, Volume, after,
};
use careen_planner::{Command, GroupCall, Step};
use compact_str::{CompactString, ToCompactString};
use jiff::Timestamp;

use super::startup::Startups;
use crate::Assumptions;

/// How long a reboot pod takes. In a forecast the reboot happens in the action instead, unless it
/// is under way already.
pub(super) const REBOOT: Duration = Duration::from_secs(2);
/// How long a node lasts that an autoscaler has begun to remove.
const REMOVAL: Duration = Duration::from_secs(60);

pub(crate) struct Model {
    pub(crate) cluster: ClusterState,
    pub(crate) now: Timestamp,
    /// What has happened to pods since the caller last took these.
    pub(crate) events: Vec<Event>,
    /// What the action does to a node.
    pub(crate) expect: Option<Expect>,
    pub(crate) ignores_pdbs: bool,
    /// The machines that were asked for and not taken back, by the request's token.
    pub(crate) launched: BTreeMap<String, String>,

    pub(super) assumptions: Assumptions,
    pub(super) post_drains_at_start: Vec<PendingPostDrain>,
    pub(super) startups: Startups,
    pub(super) lowest_priority: i32,
    pub(super) scheduler: Scheduler,
    pub(super) unscheduled: BTreeSet<Key>,
    /// The pods whose replacement a ResourceQuota has refused so far.
    pub(super) over_quota: Vec<Arc<Pod>>,
    /// Something has changed that may let an unscheduled pod fit.
    pub(super) should_schedule: bool,
    /// The pods that will never be ready. Neither will their replacements.
    pub(super) broken: HashSet<Uid>,
    /// Timers of the same time fire in the order in which they were set.
    timers: BTreeMap<(Timestamp, u64), Timer>,
    /// It makes versions, UIDs and names.
    counter: u64,
}

pub(crate) enum Event {
    /// The pod began or ceased to serve.
    Serving(Arc<Pod>, bool),
    Created {
        replacement: Uid,
        original: Arc<Pod>,
    },
    Unschedulable(Uid, BTreeMap<Misfit, usize>),
    /// It was bound to a node, or deleted.
    NoLongerPending(Uid),
}

pub(super) enum Timer {
    Ready(Arc<Pod>),
    Gone(Arc<Pod>),
    Completed(Arc<Pod>),
    Booted(Arc<Node>),
    Removed(Arc<Node>),
    Detached(Arc<Attachment>),
    CommandEnds {
        node: String,
        command: Command,
    },
    /// A successor's machine has booted.
    Joined {
        token: String,
        node: Box<Node>,
        daemons: Vec<Arc<Pod>>,
    },
    MachineEnded {
        node: String,
        call: Box<GroupCall>,
    },
}

impl Model {
    pub(crate) fn new(cluster: ClusterState, assumptions: Assumptions, now: Timestamp) -> Self {
        let mut model = Self {
            post_drains_at_start: cluster.pending_post_drains().to_vec(),
            startups: Startups::of(&cluster),
            lowest_priority: cluster
                .pods()
                .map(|pod| pod.placement.priority)
                .min()
                .unwrap_or(0),
            scheduler: Scheduler::default(),
            cluster,
            now,
            events: Vec::new(),
            expect: None,
            ignores_pdbs: false,
            launched: BTreeMap::new(),

            over_quota: Vec::new(),
            assumptions,
            timers: BTreeMap::new(),
            counter: 0,
            unscheduled: BTreeSet::new(),
            should_schedule: true,
            broken: HashSet::default(),
        };
        model.resume_pods_in_motion();
        let unusual = Vec::from_iter(model.cluster.unusual_nodes().cloned());
        for node in unusual.iter().filter(|node| node.is_rebooting()) {
            model.set_timer(after(now, REBOOT), Timer::Booted(Arc::clone(node)));
        }
        for node in unusual.iter().filter(|node| node.is_being_removed()) {
            model.set_timer(after(now, REMOVAL), Timer::Removed(Arc::clone(node)));
        }
        model
    }

    /// Moves the clock to `limit`, or to the next thing that happens if that is sooner. Returns the
    /// commands that have ended.
    pub(crate) fn advance(&mut self, limit: Timestamp) -> Vec<Step> {
        self.schedule();
        let next_timer = self.timers.first_key_value().map(|((time, _), _)| *time);
        self.now = self.now.max(limit.min(next_timer.unwrap_or(limit)));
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
                Timer::Booted(node) => self.boot(&node),
                Timer::Removed(node) => node.store(&mut self.cluster, false),
                Timer::Detached(attachment) => attachment.store(&mut self.cluster, false),
                Timer::Joined {
                    token,
                    node,
                    daemons,
                } => self.join(&token, *node, &daemons),
                Timer::MachineEnded { node, call } => {
                    self.end_machine(&node);
                    ended.push(Step::AskGroup { node, call });
                }
                Timer::CommandEnds { node, command } => {
                    if command == Command::Action {
                        self.finish_action(&node);
                    }
                    ended.push(Step::Run { node, command });
                }
            }
        }
        self.schedule();
        ended
    }

    /// A reboot takes down the apps whose pods have stayed on the node, until those have started again.
    pub(super) fn shut_down(&mut self, node: &str) {
        if self.expect != Some(Expect::Reboot) {
            return;
        }
        let serving = self
            .cluster
            .pods_on(node)
            .filter(|pod| pod.is_serving() && pod.daemon().is_none());
        for pod in Vec::from_iter(serving.cloned()) {
            let outage = self.assumptions.action + self.startups.of_pod(&pod);
            let pod = self.put_pod(Pod {
                ready_since: None,
                ..Pod::clone(&pod)
            });
            self.set_timer(after(self.now, outage), Timer::Ready(pod));
        }
    }

    /// It does nothing if the node has rebooted since `before`.
    fn boot(&mut self, before: &Node) {
        let found = self.cluster.node(&before.name);
        let Some(node) = found.filter(|node| node.boot_id == before.boot_id).cloned() else {
            return;
        };
        let boot_id = self.next_id().into();
        self.put_node(Node {
            boot_id,
            ..Node::clone(&node)
        });
        let serving = self
            .cluster
            .pods_on(&node.name)
            .filter(|pod| pod.is_serving());
        for pod in Vec::from_iter(serving.cloned()) {
            self.put_pod(Pod {
                restarts: pod.restarts.saturating_add(1),
                ..Pod::clone(&pod)
            });
        }
    }

    fn finish_action(&mut self, name: &str) {
        let Some(node) = self.cluster.node(name).cloned() else {
            return;
        };

        match self.expect {
            None => {}
            Some(Expect::Reboot) => self.boot(&node),
            Some(Expect::Replacement) => self.replace_node(&node),
        }
    }

    pub(super) fn replace_node(&mut self, node: &Node) {
        // The successor has the same name here, and must not pass for the machine that had these.
        self.lose_local_volumes(node);
        let created = self.next_creation_time();
        let uid = self.next_id().into();
        self.put_node(Node {
            uid,
            created,
            ..node.released()
        });
    }

    pub(super) fn lose_local_volumes(&mut self, node: &Node) {
        let claims = self.cluster.local_claims(node).into_iter();
        let volumes = claims.filter_map(|key| {
            self.cluster
                .volume(self.cluster.claim(key)?.volume.as_ref()?)
        });
        for volume in Vec::from_iter(volumes.filter(|volume| volume.topology.is_some()).cloned()) {
            let nowhere = Some(NodeSelector::default());
            self.cluster.insert(Volume {
                topology: nowhere,
                ..Volume::clone(&volume)
            });
        }
    }

    /// A new node is younger than every other, whatever their clocks said.
    pub(super) fn next_creation_time(&self) -> Timestamp {
        let youngest = self.cluster.youngest_nodes_first().next();
        let latest = youngest.map_or(self.now, |node| node.created.max(self.now));
        after(latest, Duration::from_millis(1))
    }

    pub(crate) fn put_node(&mut self, node: Node) {
        let version = self.next_id().into();
        self.cluster.insert(Node { version, ..node });
        self.should_schedule = true;
    }

    pub(super) fn set_timer(&mut self, time: Timestamp, timer: Timer) {
        self.counter += 1;
        self.timers.insert((time, self.counter), timer);
    }

    pub(super) fn next_id(&mut self) -> CompactString {
        self.counter += 1;
        let mut id = CompactString::const_new("new");
        id.push_str(&self.counter.to_compact_string());
        id
    }
}
