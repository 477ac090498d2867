//! The drain of one node: which of its pods move now, and when it counts as drained.

use std::{sync::Arc, time::Duration};

use careen_model::{HashSet, Node, Pod, Uid, after};
use jiff::Timestamp;

use super::{returns::Returns, webhooks::WebhookBackends};
use crate::{
    Cause, Disposition, Note, Outcome, Step,
    disposition::{disposition_deadlines, disposition_with},
    inputs::{Inputs, deadline},
    moves::{Mover, UnchangedPods},
    outbox::Outbox,
    requests::Subject,
};

/// The scheduler may have chosen the node just before the cordon. This lets that pod arrive.
const SETTLING: Duration = Duration::from_millis(300);

pub(crate) enum DrainState {
    Draining,
    Drained,
    /// Waiting would not help.
    Stuck,
}

pub(super) struct NodeDrain {
    since: Timestamp,
    /// The pods that were to leave in the last pass.
    last_leaving: Vec<Arc<Pod>>,
    /// The pods whose move has begun, in spite of the limit on requests in flight.
    begun: HashSet<Uid>,
    returns: Returns,
    unchanged: UnchangedPods,
}

/// A node's pods by their disposition.
#[derive(Default)]
struct Pods<'c> {
    staying: Vec<&'c Arc<Pod>>,
    leaving: Vec<&'c Arc<Pod>>,
    refused: Vec<Cause>,
    awaited: Vec<Cause>,
}

impl NodeDrain {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            since: now,
            last_leaving: Vec::new(),
            begun: HashSet::default(),
            returns: Returns::default(),
            unchanged: UnchangedPods::default(),
        }
    }

    pub(super) fn advance(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        node: &Node,
        mover: &mut Mover,
        webhooks: &WebhookBackends,
    ) -> DrainState {
        let pods = self.sort_pods(inputs, out, node);
        self.announce_departures(inputs, out, node, &pods.leaving);
        let pods_left = pods.leaving.len() + pods.refused.len() + pods.awaited.len();
        if pods_left == 0 {
            return self.confirm_drained(inputs, out, node, &pods.staying);
        }
        out.requests_mut().forget(Subject::pod_list(&node.name));

        let (causes, is_stuck) = if pods.refused.is_empty() {
            self.move_pods(inputs, out, pods, mover, webhooks)
        } else {
            let is_stuck = pods.refused.iter().any(Cause::is_final);
            (pods.refused, is_stuck)
        };
        out.block_draining_node(&node.name, pods_left, causes);
        if is_stuck {
            DrainState::Stuck
        } else {
            DrainState::Draining
        }
    }

    fn sort_pods<'c>(&self, inputs: &Inputs<'c>, out: &mut Outbox, node: &Node) -> Pods<'c> {
        let Inputs {
            cluster,
            policy,
            now,
            ..
        } = *inputs;
        let finish_wait_end = deadline(self.since, policy.finish_wait);
        out.wake_at(finish_wait_end);
        let mut pods = Pods::default();
        for pod in cluster.pods_on(&node.name) {
            for time in disposition_deadlines(policy, pod) {
                out.wake_at(time);
            }
            match disposition_with(cluster, policy, pod, now, inputs.is_past(finish_wait_end)) {
                Disposition::Stays(_) => pods.staying.push(pod),
                Disposition::Leaves => pods.leaving.push(pod),
                Disposition::Refused(cause) => pods.refused.push(cause),
                Disposition::Awaited(cause) => pods.awaited.push(cause),
            }
        }
        pods
    }

    /// Returns what the node waits for, and whether all of that is final.
    fn move_pods<'c>(
        &mut self,
        inputs: &Inputs<'c>,
        out: &mut Outbox,
        pods: Pods<'c>,
        mover: &mut Mover,
        webhooks: &WebhookBackends,
    ) -> (Vec<Cause>, bool) {
        self.returns.note_arrivals(inputs, &pods.leaving);
        // Critical pods go last, because the others may need them until the end.
        let is_ordinary = |pod: &Pod| !pod.critical && self.returns.blocker_of(pod).is_none();
        let ordinary_pods_remain =
            !pods.awaited.is_empty() || pods.leaving.iter().any(|pod| is_ordinary(pod));

        let mut may_finish = !pods.awaited.is_empty();
        let mut causes = pods.awaited;
        causes.reserve(pods.leaving.len());
        for pod in &pods.leaving {
            if let Some(cause) = self.returns.blocker_of(pod) {
                causes.push(cause.clone());
                continue;
            }
            may_finish = true;
            if let Some(end) = self.returns.pause_end(inputs, out.requests(), pod) {
                out.wake_at(end);
                causes.push(Cause::ComesBack {
                    pod: pod.key.clone(),
                });
                continue;
            }
            let skips_the_queue =
                pod.deletion.is_some() || pod.surge_record().is_some() || webhooks.goes_first(pod);
            if !skips_the_queue && pod.critical && ordinary_pods_remain {
                continue;
            }
            if !skips_the_queue && !self.try_to_begin(inputs, out, pod) {
                causes.push(Cause::RateLimit);
                continue;
            }
            causes.push(mover.advance(
                inputs,
                out,
                pod,
                webhooks.awaited_by(pod),
                &mut self.unchanged,
            ));
        }
        self.returns.note_moves(out.requests(), &pods.leaving);
        (causes, !may_finish)
    }

    /// No further move begins while too many requests are in flight. One that has begun goes on,
    /// and so keeps the blocker that it shows.
    fn try_to_begin(&mut self, inputs: &Inputs, out: &Outbox, pod: &Pod) -> bool {
        if self.begun.contains(&pod.uid) {
            return true;
        }
        let has_room = out.requests().in_flight_to_pods() < inputs.tuning.max_in_flight;
        if has_room {
            self.begun.insert(pod.uid.clone());
        }
        has_room
    }

    fn announce_departures(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        node: &Node,
        leaving: &[&Arc<Pod>],
    ) {
        let uids_before = self.last_leaving.iter().map(|pod| &pod.uid);
        if uids_before.eq(leaving.iter().map(|pod| &pod.uid)) {
            return;
        }
        let still_here: HashSet<&Uid> = leaving.iter().map(|pod| &pod.uid).collect();
        for pod in self
            .last_leaving
            .iter()
            .filter(|pod| !still_here.contains(&pod.uid))
        {
            // A finalizer may keep a finished pod, which is not waited for.
            let found = inputs.cluster.current(pod);
            if found.is_none_or(|found| found.is_finished() && found.deletion.is_some()) {
                out.note(Note::PodGone {
                    node: node.name.clone(),
                    pod: pod.key.clone(),
                });
            }
        }
        self.last_leaving = leaving.iter().copied().cloned().collect();
    }

    /// For a node on which the cache shows no pod that is to leave.
    fn confirm_drained(
        &self,
        inputs: &Inputs,
        out: &mut Outbox,
        node: &Node,
        staying: &[&Arc<Pod>],
    ) -> DrainState {
        let volumes = attached_volumes(inputs, node, staying);
        let settled_at = after(self.since, SETTLING);
        if volumes.is_empty() && !inputs.is_past(settled_at) {
            out.wake_at(settled_at);
        } else if volumes.is_empty() {
            // A stalled watch looks like a quiet one, so the server has the last word.
            let stays = |pod| matches!(inputs.disposition_of(pod), Disposition::Stays(_));
            let listed = out.requests().outcome(Subject::pod_list(&node.name));
            if matches!(listed, Some(Outcome::Pods(pods)) if pods.iter().all(stays)) {
                return DrainState::Drained;
            }
            out.send(
                Step::ListPods {
                    node: node.name.clone(),
                },
                None,
            );
        }
        out.block_node(&node.name, volumes);
        DrainState::Draining
    }
}

/// A blocker for each volume that has yet to detach.
fn attached_volumes(inputs: &Inputs, node: &Node, staying: &[&Arc<Pod>]) -> Vec<Cause> {
    let cluster = inputs.cluster;
    // The volumes of a finished pod detach, though the pod stays.
    let running = staying.iter().filter(|pod| !pod.is_finished());
    let in_use: Vec<&String> = running.flat_map(|pod| cluster.volumes_of(pod)).collect();
    let mut causes = Vec::new();
    for attachment in cluster.attachments_on(&node.name) {
        if let Some(volume) = &attachment.volume
            && !in_use.contains(&volume)
        {
            causes.push(Cause::Volume {
                volume: volume.clone(),
                driver: attachment.driver.clone(),
                detail: attachment.detach_error.clone(),
            });
        }
    }
    causes
}
