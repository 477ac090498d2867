//! The order in which the pods of one node move.
//!
//! 1. Where room is short, the pods whose replacements need it.
//! 2. Most pods, all at once. Critical pods start their replacements now too.
//! 3. The pods whose app goes down with them, once nothing is left that could make the node give up.
//! 4. The critical pods, which the others may need until they are gone. If it is one of these that
//!    could still make the node give up, they go before step 3.

use std::sync::Arc;

use careen_model::{HashSet, Pod, Uid, must_be_near};

use super::{returns::Returns, room::Room, webhooks::WebhookBackends};
use crate::{
    Cause,
    inputs::Inputs,
    moves::{Circumstances, Mover, Permission, UnchangedPods},
    outbox::Outbox,
};

/// What one node's drain remembers about its pods.
#[derive(Default)]
pub(super) struct PodMemory {
    /// The pods whose move has begun, in spite of the limit on requests in flight.
    begun: HashSet<Uid>,
    returns: Returns,
    unchanged: UnchangedPods,
}

/// One pass over the pods that are to leave a node.
pub(super) struct PodOrder<'a, 'out, 'c> {
    pub(super) inputs: &'a Inputs<'c>,
    pub(super) out: &'a mut Outbox<'out>,
    pub(super) mover: &'a mut Mover,
    pub(super) memory: &'a mut PodMemory,
    pub(super) webhooks: &'a WebhookBackends,
    pub(super) room: &'a Room,
    pub(super) may_autoscale: bool,
    /// Some pod on the node is waited for until it has finished.
    pub(super) awaits_work: bool,
}

impl<'c> PodOrder<'_, '_, 'c> {
    /// Returns what the pods wait for, and whether waiting would not help.
    pub(super) fn move_pods(mut self, pods: &[&'c Arc<Pod>]) -> (Vec<Cause>, bool) {
        self.memory.returns.note_arrivals(self.inputs, pods);
        let ordinary_pods_remain = self.awaits_work
            || pods
                .iter()
                .any(|pod| !self.is_critical(pod) && !self.keeps_coming_back(pod));

        let mut followers = pods.to_vec();
        followers.retain(|pod| pod.placement.has_pod_affinity());
        let (first, rest): (Vec<_>, Vec<_>) =
            pods.iter().copied().partition(|pod| self.goes_first(pod));
        let mut waits = Vec::with_capacity(pods.len());
        for pod in first {
            let permission = self.usual_permission(pod, &followers, ordinary_pods_remain);
            waits.push((pod, self.advance(pod, permission)));
        }
        let is_room_awaited = self.is_room_awaited(&waits);
        for pod in rest {
            let is_held = is_room_awaited || (self.awaits_work && self.is_critical(pod));
            if !is_held || self.skips_the_queue(pod) {
                let permission = self.usual_permission(pod, &followers, ordinary_pods_remain);
                waits.push((pod, self.advance(pod, permission)));
            }
        }

        let has_last_pods = waits.iter().any(|(_, cause)| is_held(cause));
        if has_last_pods && !self.awaits_work && !is_room_awaited {
            self.release_last_pods(&mut waits, ordinary_pods_remain);
        }
        self.memory.returns.note_moves(self.out.requests(), pods);

        let is_stuck = !self.awaits_work
            && pods.iter().any(|pod| self.keeps_coming_back(pod))
            && waits
                .iter()
                .all(|(pod, cause)| self.keeps_coming_back(pod) || is_held(cause));
        (
            waits.into_iter().map(|(_, cause)| cause).collect(),
            is_stuck,
        )
    }

    /// Lets the pods that go last take their next step, unless the node may still give up.
    fn release_last_pods(
        &mut self,
        waits: &mut [(&'c Arc<Pod>, Cause)],
        ordinary_pods_remain: bool,
    ) {
        let (storage, others): (Vec<_>, Vec<_>) = waits
            .iter()
            .partition(|(pod, cause)| self.may_await_volumes(pod, cause));
        let (critical, ordinary): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|(pod, _)| self.is_critical(pod));
        if ordinary.iter().any(|(pod, cause)| may_fail(pod, cause)) {
            return;
        }
        // An app's second pod may have to wait for the replacement of the first.
        let has_sibling = |pod: &Pod| {
            let mut others = critical
                .iter()
                .filter(|(other, _)| other.uid != pod.uid && other.is_live());
            others.any(|(other, _)| other.original_controller() == pod.original_controller())
        };
        let critical_may_fail = critical.iter().any(|(pod, cause)| {
            may_fail(pod, cause)
                || (pod.is_live() && pod.surge_record().is_none() && has_sibling(pod))
        });
        let only_held_pods_remain = ordinary.iter().all(|(_, cause)| is_held(cause));
        let awaits_storage = !storage.is_empty();

        for (pod, cause) in waits {
            let awaits_ordinary_pods = self.is_critical(pod) && ordinary_pods_remain;
            let has_volume = pod.claims().next().is_some();
            let is_awaited = critical_may_fail || (awaits_storage && has_volume);
            let permission = if self.room.puts_first(pod) {
                continue;
            } else if awaits_ordinary_pods && only_held_pods_remain && is_awaited {
                Permission::EvictIfAppStaysUp
            } else if !is_held(cause) || (awaits_storage && !has_volume) {
                continue;
            } else if awaits_ordinary_pods {
                Permission::LeaveServices
            } else if critical_may_fail {
                continue;
            } else {
                Permission::Evict
            };
            *cause = self.advance(pod, permission);
        }
    }

    /// Longhorn keeps the PDB of its instance manager until the node's volumes have detached, and other
    /// storage operators may do the like. Pods with volumes must not wait for such a pod.
    fn may_await_volumes(&self, pod: &Pod, cause: &Cause) -> bool {
        matches!(cause, Cause::Budget { .. })
            && pod.controller().is_some()
            && self.inputs.cluster.app_of(pod).is_none()
    }

    /// The replacement of a pod that tolerates the cordon may come to this very node. The scheduler
    /// prefers empty nodes, so such a pod moves while the node is still full.
    fn goes_first(&self, pod: &Pod) -> bool {
        self.room.puts_first(pod) || pod.placement.tolerates_cordon()
    }

    fn is_critical(&self, pod: &Pod) -> bool {
        pod.critical && !pod.placement.tolerates_cordon() && !self.webhooks.goes_first(pod)
    }

    fn keeps_coming_back(&self, pod: &Pod) -> bool {
        self.memory.returns.blocker_of(pod).is_some()
    }

    fn skips_the_queue(&self, pod: &Pod) -> bool {
        pod.deletion.is_some() || pod.surge_record().is_some() || self.webhooks.goes_first(pod)
    }

    /// A pod that waits for something else, such as its `maxSurge`, may be waiting for the very pods
    /// that it would hold back.
    fn is_room_awaited(&self, waits: &[(&Arc<Pod>, Cause)]) -> bool {
        let looks_for_room = |(pod, cause): &(&Arc<Pod>, Cause)| {
            self.room.puts_first(pod)
                && matches!(
                    cause,
                    Cause::ReplacementStarting { .. } | Cause::NoRoom { .. } | Cause::RateLimit
                )
        };
        matches!(self.room, Room::Lacking(..)) || waits.iter().any(looks_for_room)
    }

    /// `followers` are the node's pods that have a required affinity to other pods.
    fn usual_permission(
        &self,
        pod: &Pod,
        followers: &[&Arc<Pod>],
        ordinary_pods_remain: bool,
    ) -> Permission {
        let is_yet_to_find_room = self.room.puts_first(pod) && pod.surge_record().is_none();
        if is_yet_to_find_room || (self.is_critical(pod) && ordinary_pods_remain) {
            return Permission::Surge;
        }
        // Other pods' replacements cannot start until such a pod has moved.
        let is_followed = followers
            .iter()
            .any(|other| other.uid != pod.uid && must_be_near(other, pod));
        if is_followed || self.webhooks.goes_first(pod) {
            return Permission::Evict;
        }
        Permission::EvictIfAppStaysUp
    }

    fn advance(&mut self, pod: &'c Arc<Pod>, permission: Permission) -> Cause {
        let returns = &self.memory.returns;
        if let Some(cause) = returns.blocker_of(pod) {
            return cause.clone();
        }
        if let Some(end) = returns.pause_end(self.inputs, self.out.requests(), pod) {
            self.out.wake_at(end);
            return Cause::ComesBack {
                pod: pod.key.clone(),
            };
        }
        if !self.skips_the_queue(pod) && !self.try_to_begin(pod) {
            return Cause::RateLimit;
        }
        let circumstances = Circumstances {
            permission,
            awaited_webhook: self.webhooks.awaited_by(pod).cloned(),
            may_autoscale: self.may_autoscale,
        };
        self.mover.advance(
            self.inputs,
            self.out,
            pod,
            circumstances,
            &mut self.memory.unchanged,
        )
    }

    /// No further move begins while too many requests are in flight. One that has begun goes on,
    /// and so keeps the blocker that it shows.
    fn try_to_begin(&mut self, pod: &Pod) -> bool {
        if self.memory.begun.contains(&pod.uid) {
            return true;
        }
        let has_room = self.out.requests().in_flight_to_pods() < self.inputs.tuning.max_in_flight;
        if has_room {
            self.memory.begun.insert(pod.uid.clone());
        }
        has_room
    }
}

fn is_held(cause: &Cause) -> bool {
    matches!(cause, Cause::GoesLast { .. })
}

/// Whether this wait could still make the node give up.
fn may_fail(pod: &Pod, cause: &Cause) -> bool {
    match cause {
        Cause::GoesLast { .. } | Cause::LeavingServices { .. } => false,
        // Until the cache shows a plain eviction, a webhook may yet refuse it.
        Cause::Stopping { .. } => pod.deletion.is_none() && pod.surge_record().is_none(),
        _ => true,
    }
}
