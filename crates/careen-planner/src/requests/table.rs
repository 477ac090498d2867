//! The last request about each subject, and what the requests say about nodes and pods.

use std::{fmt, sync::Arc};

use careen_model::{ClusterState, HashMap, Name, Pod, Uid};
use jiff::Timestamp;

use super::{
    request::Request,
    subject::{PodTopic, Subject, Topic},
};
use crate::{Cause, Outcome, Step};

#[derive(Default)]
pub(crate) struct Requests {
    named: HashMap<Topic, HashMap<String, Request>>,
    /// A pass looks up every sibling of a moving pod, so one lookup finds all about a pod.
    of_pods: HashMap<Uid, PodRequests>,
    /// The pods in `of_pods` as they are in this pass, by their controller.
    pods_by_controller: HashMap<Uid, Vec<Arc<Pod>>>,
    in_flight_to_nodes: usize,
    in_flight_to_pods: usize,
    /// How often the requests about each namespace's pods have changed.
    revisions: HashMap<Name, u64>,
}

fn add_by_controller(index: &mut HashMap<Uid, Vec<Arc<Pod>>>, pod: &Arc<Pod>) {
    if let Some(controller) = pod.original_controller() {
        index
            .entry(controller.uid.clone())
            .or_default()
            .push(Arc::clone(pod));
    }
}

type PodRequests = [Option<Box<Request>>; PodTopic::COUNT];

impl Requests {
    pub(crate) fn get(&self, subject: Subject) -> Option<&Request> {
        match subject {
            Subject::Named(topic, name) => self.named.get(&topic)?.get(name),
            Subject::OfPod(topic, uid) => self.of_pods.get(uid)?[topic as usize].as_deref(),
        }
    }

    /// The request, unless it is in flight.
    pub(crate) fn answered(&self, subject: Subject) -> Option<&Request> {
        self.get(subject).filter(|request| !request.is_in_flight())
    }

    pub(crate) fn outcome(&self, subject: Subject) -> Option<&Outcome> {
        self.get(subject)?.outcome()
    }

    pub(crate) fn is_in_flight(&self, subject: Subject) -> bool {
        self.get(subject).is_some_and(Request::is_in_flight)
    }

    pub(crate) fn keeps_being_refused(&self, subject: Subject) -> bool {
        self.get(subject).is_some_and(Request::keeps_being_refused)
    }

    /// Whether a write may have changed an object that the cache has at `version`.
    pub(crate) fn is_unconfirmed(&self, subject: Subject, version: &str) -> bool {
        self.get(subject)
            .is_some_and(|request| request.is_unconfirmed(version))
    }

    /// The blocker to show if the last write about this subject was refused.
    pub(crate) fn refusal(&self, subject: Subject, object: fmt::Arguments) -> Option<Cause> {
        let detail = self.get(subject)?.refusal()?.clone();
        Some(Cause::WriteRefused {
            object: object.to_string(),
            detail,
        })
    }

    pub(crate) fn refusal_of_node(&self, name: &str) -> Option<Cause> {
        self.refusal(Subject::node(name), format_args!("node {name}"))
    }

    pub(crate) fn refusal_of_lease(&self, name: &str) -> Option<Cause> {
        self.refusal(Subject::lease(name), format_args!("Lease {name}"))
    }

    pub(crate) fn refusal_of_pod(&self, pod: &Pod) -> Option<Cause> {
        self.refusal(Subject::pod(&pod.uid), format_args!("pod {}", pod.key))
    }

    pub(crate) fn in_flight_to_nodes(&self) -> usize {
        self.in_flight_to_nodes
    }

    pub(crate) fn in_flight_to_pods(&self) -> usize {
        self.in_flight_to_pods
    }

    /// A number that changes whenever a request about a pod of this namespace does.
    pub(crate) fn revision_of(&self, namespace: &Name) -> u64 {
        self.revisions.get(namespace).copied().unwrap_or(0)
    }

    /// The pods of this controller that there is a request about, in no order.
    pub(crate) fn pods_of_controller(&self, uid: &Uid) -> &[Arc<Pod>] {
        self.pods_by_controller.get(uid).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn has_unconfirmed_write(&self, pod: &Pod) -> bool {
        self.is_unconfirmed(Subject::pod(&pod.uid), &pod.version)
    }

    /// Whether a pod must be counted as lost: it is terminating, or our eviction may have got through.
    pub(crate) fn is_leaving(&self, pod: &Pod) -> bool {
        if pod.deletion.is_some() {
            return true;
        }
        let Some(request) = self.get(Subject::eviction(&pod.uid)) else {
            return false;
        };
        if request.is_in_flight() {
            return true;
        }
        match (&request.step, request.outcome()) {
            (_, Some(Outcome::Done | Outcome::Unavailable { .. })) => true,
            // The pod has gone or changed. A new version in the cache shows that it only changed.
            (Step::Evict(sent), Some(Outcome::Stale)) => sent.version == pod.version,
            (_, Some(Outcome::Stale)) => true,
            // We may not read the pod to find out. Unless the eviction was granted, we give up on that.
            (Step::GetPod(_), Some(Outcome::Failed(_))) => {
                request.was_acknowledged() || !request.keeps_being_refused()
            }
            _ => false,
        }
    }

    /// Whether a pod that the cache shows as ready may have been marked unready already.
    pub(crate) fn has_unconfirmed_readiness(&self, pod: &Pod) -> bool {
        self.get(Subject::readiness(&pod.uid))
            .is_some_and(|request| {
                let may_have_landed = request.is_in_flight() || request.refusal().is_none();
                may_have_landed && request.was_decided_on(&pod.version)
            })
    }

    /// The pods that count as leaving after an eviction, though the cache shows them running.
    pub(crate) fn unconfirmed_evictions(&self) -> Vec<Arc<Pod>> {
        let pods = self.pods_by_controller.values().flatten();
        let mut found: Vec<_> = pods
            .filter(|pod| pod.deletion.is_none() && self.is_leaving(pod))
            .cloned()
            .collect();
        // The order of steps must not depend on a hash.
        found.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        found
    }

    /// The blocker for an eviction from this node that the server has yet to answer.
    pub(crate) fn eviction_in_flight(&self, cluster: &ClusterState, node: &str) -> Option<Cause> {
        let is_in_flight =
            |request: &Request| request.is_in_flight() && matches!(request.step, Step::Evict(_));
        let mut pods = cluster.pods_on(node);
        let pod = pods.find(|pod| {
            self.get(Subject::eviction(&pod.uid))
                .is_some_and(is_in_flight)
        })?;
        Some(Cause::Stopping {
            pod: pod.key.clone(),
        })
    }

    /// The nodes and pods that have an unconfirmed write, each with the version that the cache has.
    pub(crate) fn unconfirmed_writes<'c>(
        &self,
        cluster: &'c ClusterState,
    ) -> Vec<(Subject<'c>, &'c str)> {
        let to_nodes = self
            .named
            .get(&Topic::Node)
            .into_iter()
            .flat_map(HashMap::values);
        let to_pods = self
            .of_pods
            .values()
            .filter_map(|it| it[PodTopic::Write as usize].as_deref());
        let mut found = Vec::new();
        for request in to_nodes.chain(to_pods).filter(|it| it.may_be_unconfirmed()) {
            let cached = match &request.step {
                Step::WriteNode { before, .. } => cluster
                    .node(&before.name)
                    .map(|node| (Subject::node(&node.name), &*node.version)),
                Step::WritePod { before, .. } => cluster
                    .current(before)
                    .map(|pod| (Subject::pod(&pod.uid), &*pod.version)),
                _ => None,
            };
            found.extend(cached.filter(|(_, version)| request.is_unconfirmed(version)));
        }
        // The order of steps must not depend on a hash.
        found.sort_unstable();
        found
    }

    pub(crate) fn note_sent(&mut self, step: Step, decided_on: Option<&str>, now: Timestamp) {
        let last = self.take(Subject::of(&step));
        self.put(Request::sent(step, decided_on, now, last));
    }

    pub(crate) fn note_answer(&mut self, step: &Step, outcome: Outcome, now: Timestamp) {
        let Some(mut request) = self.take(Subject::of(step)) else {
            return;
        };
        match step {
            Step::IsCurrent(_) => request.note_whether_current(&outcome, now),
            _ => request.note_answer(outcome, now),
        }
        self.put(request);
    }

    /// Hands over a request that has been answered, and forgets it.
    pub(crate) fn take_answer(&mut self, subject: Subject) -> Option<(Step, Outcome)> {
        let outcome = self.answered(subject)?.outcome()?.clone();
        Some((self.take(subject)?.step, outcome))
    }

    /// The next request about this subject is then sent at once, and gets a fresh answer.
    pub(crate) fn forget(&mut self, subject: Subject) {
        self.take(subject);
    }

    /// Forgets the requests about pods that are gone, and the writes to nodes that the cache shows.
    pub(crate) fn forget_what_is_over(&mut self, cluster: &ClusterState) {
        if let Some(writes) = self.named.get_mut(&Topic::Node) {
            writes.retain(|name, write| {
                let is_cached = || {
                    cluster
                        .node(name)
                        .is_none_or(|node| !write.was_decided_on(&node.version))
                };
                write.is_in_flight() || !write.has_succeeded() || !is_cached()
            });
        }
        // The lists that were in use are kept, because the same controllers are likely to need them again.
        self.pods_by_controller.retain(|_, pods| {
            let was_in_use = !pods.is_empty();
            pods.clear();
            was_in_use
        });
        self.of_pods.retain(|_, requests| {
            let pod = requests
                .iter()
                .flatten()
                .find_map(|request| request.step.pod());
            let Some(pod) = pod.and_then(|pod| cluster.current(pod)) else {
                let in_flight = requests.iter().flatten().filter(|it| it.is_in_flight());
                self.in_flight_to_pods -= in_flight.count();
                return false;
            };
            if let Some(write) = &mut requests[PodTopic::Write as usize] {
                write.note_cached_version(&pod.version);
            }
            add_by_controller(&mut self.pods_by_controller, pod);
            true
        });
    }

    fn put(&mut self, request: Request) {
        let in_flight = usize::from(request.is_in_flight());
        self.note_change(&request);
        match Subject::of(&request.step) {
            Subject::Named(topic, name) => {
                if topic == Topic::Node {
                    self.in_flight_to_nodes += in_flight;
                }
                self.named
                    .entry(topic)
                    .or_default()
                    .insert(name.to_owned(), request);
            }
            Subject::OfPod(topic, uid) => {
                self.in_flight_to_pods += in_flight;
                if !self.of_pods.contains_key(uid)
                    && let Some(pod) = request.step.pod()
                {
                    add_by_controller(&mut self.pods_by_controller, pod);
                }
                let requests = self.of_pods.entry(uid.clone()).or_default();
                requests[topic as usize] = Some(Box::new(request));
            }
        }
    }

    fn take(&mut self, subject: Subject) -> Option<Request> {
        let request = match subject {
            Subject::Named(topic, name) => self.named.get_mut(&topic)?.remove(name)?,
            Subject::OfPod(topic, uid) => *self.of_pods.get_mut(uid)?[topic as usize].take()?,
        };
        let in_flight = usize::from(request.is_in_flight());
        match subject {
            Subject::Named(Topic::Node, _) => self.in_flight_to_nodes -= in_flight,
            Subject::Named(..) => {}
            Subject::OfPod(..) => self.in_flight_to_pods -= in_flight,
        }
        self.note_change(&request);
        Some(request)
    }

    fn note_change(&mut self, request: &Request) {
        if let Some(pod) = request.step.pod() {
            *self.revisions.entry(pod.key.namespace.clone()).or_default() += 1;
        }
    }
}
