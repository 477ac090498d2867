//! The drain of one node: which of its pods move now, and when it counts as drained.

use std::{sync::Arc, time::Duration};

use careen_model::{HashSet, Node, Pod, Uid, after};
use jiff::Timestamp;

use super::{
    order::{PodMemory, PodOrder},
    room::Room,
    webhooks::WebhookBackends,
};
use crate::{
    Cause, Disposition, Note, Outcome, Step,
    disposition::{disposition_deadlines, disposition_with},
    inputs::{Inputs, deadline},
    moves::Mover,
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
    memory: PodMemory,
    room: Room,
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
            memory: PodMemory::default(),
            room: Room::default(),
        }
    }

    pub(super) fn lacks_room(&self) -> bool {
        matches!(self.room, Room::Lacking(..))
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
            self.room = Room::Enough;
            return self.confirm_drained(inputs, out, node, &pods.staying);
        }
        out.requests_mut().forget(Subject::pod_list(&node.name));

        let (causes, is_stuck) = if pods.refused.is_empty() {
            self.move_pods(inputs, out, node, pods, mover, webhooks)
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
        node: &Node,
        pods: Pods<'c>,
        mover: &mut Mover,
        webhooks: &WebhookBackends,
    ) -> (Vec<Cause>, bool) {
        self.room.update(inputs, out, node, mover);
        let order = PodOrder {
            inputs,
            out,
            mover,
            memory: &mut self.memory,
            webhooks,
            room: &self.room,
            may_autoscale: inputs.cluster.may_autoscale(node),
            awaits_work: !pods.awaited.is_empty(),
        };
        let (of_moves, is_stuck) = order.move_pods(&pods.leaving);
        let mut causes = pods.awaited;
        if let Room::Lacking(_, obstacles) = &self.room {
            causes.extend(obstacles.iter().cloned());
        }
        causes.extend(of_moves);
        (causes, is_stuck)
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
