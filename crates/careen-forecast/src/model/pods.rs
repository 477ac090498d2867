//! A pod's life in the model: eviction, replacement, start and stop.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use careen_model::{
    Attachment, BatchJob, Deletion, Key, Kind, Misfit, Name, Pdb, Pod, PodPhase, Scheduler,
    Trouble, Uid, WhatIf, after,
};
use careen_planner::Outcome;

use super::cluster::{Event, Model, Timer};

/// A pod that is this far past twice its usual start, or past its grace period, is taken to be stuck.
const SLACK: Duration = Duration::from_secs(5);
/// How often a kubelet corrects the status of its pods.
const KUBELET_PERIOD: Duration = Duration::from_secs(10);

impl Model {
    /// Sets the timers for the pods that are starting or stopping, and for unused volumes.
    pub(super) fn resume_pods_in_motion(&mut self) {
        for node in Vec::from_iter(self.cluster.nodes().cloned()) {
            let attachments = self.cluster.attachments_on(&node.name).cloned().collect();
            self.detach_unused(attachments);
        }
        let mut pods = Vec::from_iter(self.cluster.pods().filter(|pod| !pod.is_serving()).cloned());
        pods.sort_by(|a, b| a.key.cmp(&b.key));
        for pod in pods {
            let startup = self.startups.of_pod(&pod);
            if pod
                .deletion
                .is_some_and(|deletion| self.now < after(deletion.due, SLACK))
            {
                self.stop(&pod);
            } else if !pod.is_live() {
                continue;
            } else if pod.node.is_none() {
                self.unscheduled.insert(pod.key.clone());
            } else if pod.trouble.is_some() || after(pod.created, startup * 2 + SLACK) < self.now {
                self.broken.insert(pod.uid.clone());
            } else {
                self.set_timer(after(pod.created, startup), Timer::Ready(pod));
            }
        }
    }

    /// Whether the pod will never be ready.
    pub(crate) fn is_broken(&self, pod: &Pod) -> bool {
        self.broken.contains(&pod.uid)
    }

    /// The API server's eviction handler.
    pub(crate) fn evict(&mut self, pod: &Pod) -> Outcome {
        let Some(pod) = self.cluster.current(pod).cloned() else {
            return Outcome::Stale;
        };
        if pod.deletion.is_some() {
            return Outcome::Done;
        }
        if !self.ignores_pdbs && !self.do_pdbs_allow(&pod) {
            return Outcome::Pdb("its PDB allows no disruption".into());
        }
        self.delete(&pod);
        if !pod.is_finished()
            && let Some(job) = self.cluster.job_of(&pod)
        {
            let mut job = BatchJob::clone(job);
            job.failed = job.failed.saturating_add(1);
            self.cluster.insert(job);
        }
        if !is_stateful(&pod) && !pod.is_detached() {
            self.replace(&pod);
        }
        Outcome::Done
    }

    fn do_pdbs_allow(&self, pod: &Pod) -> bool {
        match self.cluster.pdbs_of(pod)[..] {
            [] => true,
            [pdb] => {
                (!pod.is_serving() && pdb.lets_unready_go()) || (pdb.observed && pdb.allowed > 0)
            }
            _ => false,
        }
    }

    /// What a ReplicaSet makes of losing a pod, or of getting one back.
    pub(super) fn patch_pod(&mut self, before: &Arc<Pod>, after: Pod) {
        let after = self.put_pod(after);
        if after.is_detached() && !before.is_detached() {
            self.replace(before);
        } else if before.is_detached()
            && let Some(owner) = after.controller()
            && self.shortfall(&owner.uid) < 0
        {
            let worth =
                |pod: &&Arc<Pod>| (pod.node.is_some(), pod.is_serving(), Reverse(pod.created));
            if let Some(surplus) = self.attached(&owner.uid).min_by_key(worth).cloned() {
                self.delete(&surplus);
            }
        }
    }

    fn attached(&self, controller: &Uid) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        let pods = self.cluster.pods_of_controller(controller);
        pods.filter(|pod| pod.is_live() && !pod.is_detached())
    }

    /// How many pods a controller lacks. One that careen does not know is taken to replace every pod.
    fn shortfall(&self, controller: &Uid) -> i64 {
        match self.cluster.workload(controller) {
            Some(workload) => {
                let attached = self.cluster.split_pods_of_controller(controller).attached();
                i64::from(workload.replicas) - attached as i64
            }
            None => 1,
        }
    }

    fn replace(&mut self, original: &Arc<Pod>) {
        let Some(owner) = original.controller() else {
            return;
        };
        if original.is_finished() || original.daemon().is_some() || self.shortfall(&owner.uid) <= 0
        {
            return;
        }
        let detached = self.cluster.surged_pods().filter(|pod| pod.is_detached());
        if self
            .cluster
            .exceeded_quota(original, detached.map(Arc::as_ref))
            .is_some()
        {
            return self.over_quota.push(Arc::clone(original));
        }
        let uid = Uid::from(self.next_id().as_str());
        let name = if is_stateful(original) {
            original.key.name.clone()
        } else {
            [&owner.name, "-", &uid].concat().into()
        };
        if self.broken.contains(&original.uid) {
            self.broken.insert(uid.clone());
        }
        let mut volumes = original.volumes.clone();
        if !volumes.ephemeral_claims.is_empty() {
            volumes.edit(|volumes| volumes.ephemeral_claims.clear());
        }
        let replacement = self.put_pod(Pod {
            key: Key::new(&original.key.namespace, name),
            uid: uid.clone(),
            node: None,
            created: self.now,
            phase: PodPhase::Pending,
            ready_since: None,
            is_marked_unready: false,
            restarts: 0,
            index_failures: original.index_failures.saturating_add(1),
            trouble: None,
            deletion: None,
            volumes,
            ..original.reattached()
        });
        self.unscheduled.insert(replacement.key.clone());
        self.should_schedule = true;
        self.events.push(Event::Created {
            replacement: uid,
            original: Arc::clone(original),
        });
    }

    pub(super) fn schedule(&mut self) {
        if !std::mem::take(&mut self.should_schedule) {
            return;
        }
        for key in std::mem::take(&mut self.unscheduled) {
            let Some(pod) = self.cluster.pod(&key).filter(|pod| pod.is_live()).cloned() else {
                continue;
            };
            match self.scheduler.choose(&self.cluster, &pod) {
                Ok(node) => self.start(&pod, node),
                // It starts on a node with no name, somewhere out of sight.
                Err(_)
                    if !self.assumptions.judges_room
                        || pod.placement.has_unknown_rules
                        || self.may_preempt(&pod) =>
                {
                    self.start(&pod, Name::default())
                }
                Err(misfits) => {
                    let trouble = Some(Trouble::Unschedulable(Misfit::describe(&misfits)));
                    if pod.trouble != trouble {
                        self.put_pod(Pod {
                            trouble,
                            ..Pod::clone(&pod)
                        });
                    }
                    self.events
                        .push(Event::Unschedulable(pod.uid.clone(), misfits));
                    self.unscheduled.insert(key);
                }
            }
        }
    }

    /// The model evicts nobody for a pod of a higher priority, and only takes it that it gets a node.
    fn may_preempt(&self, pod: &Pod) -> bool {
        let has_victims =
            !pod.placement.never_preempts && pod.placement.priority > self.lowest_priority;
        has_victims && Scheduler::first_fit(&self.cluster, &WhatIf::hopeful(), pod).is_ok()
    }

    fn start(&mut self, pod: &Pod, node: Name) {
        let volumes = self.cluster.volumes_of(pod);
        let attached = Vec::from_iter(
            volumes
                .flat_map(|volume| self.cluster.attachments_of(volume))
                .cloned(),
        );
        // A volume must first detach from its old node. A StatefulSet's old pod has stopped already.
        let wait_for_volumes = if attached.is_empty() {
            Duration::ZERO
        } else if is_stateful(pod) {
            self.assumptions.detach
        } else {
            self.assumptions.stop + self.assumptions.detach
        };
        for attachment in attached {
            self.cluster.insert(Attachment {
                node: node.to_string(),
                ..Attachment::clone(&attachment)
            });
        }
        let pod = self.put_pod(Pod {
            node: Some(node),
            phase: PodPhase::Running,
            trouble: None,
            ..pod.clone()
        });
        self.events.push(Event::NoLongerPending(pod.uid.clone()));
        if !self.broken.contains(&pod.uid) {
            let ready_at = after(self.now, wait_for_volumes + self.startups.of_pod(&pod));
            self.set_timer(ready_at, Timer::Ready(pod));
        }
    }

    pub(super) fn mark_unready(&mut self, pod: &Pod) {
        let Some(pod) = self.cluster.current(pod) else {
            return;
        };
        let pod = self.put_pod(Pod {
            ready_since: None,
            is_marked_unready: true,
            ..Pod::clone(pod)
        });
        self.set_timer(after(self.now, KUBELET_PERIOD), Timer::Ready(pod));
    }

    pub(super) fn become_ready(&mut self, pod: &Pod) {
        let found = self.cluster.current(pod);
        if let Some(pod) = found.filter(|pod| pod.is_live() && !pod.is_serving()) {
            self.put_pod(Pod {
                ready_since: Some(self.now),
                is_marked_unready: false,
                phase: PodPhase::Running,
                ..Pod::clone(pod)
            });
        }
    }

    /// Has a pod that runs to completion succeed after this long.
    pub(crate) fn complete_after(&mut self, pod: &Arc<Pod>, duration: Duration) {
        self.set_timer(after(self.now, duration), Timer::Completed(Arc::clone(pod)));
    }

    pub(super) fn complete(&mut self, pod: &Pod) {
        let Some(pod) = self.cluster.current(pod).filter(|pod| pod.is_live()) else {
            return;
        };
        let pod = self.put_pod(Pod {
            phase: PodPhase::Succeeded,
            ready_since: None,
            ..Pod::clone(pod)
        });
        self.free_resources_of(&pod);
    }

    /// Finalizers are taken to be removed in time.
    fn delete(&mut self, pod: &Pod) {
        let deletion = Deletion {
            due: after(self.now, pod.grace_period),
            stopped: false,
        };
        let pod = self.put_pod(Pod {
            deletion: Some(deletion),
            finalizers: Vec::new(),
            ..pod.clone()
        });
        self.events.push(Event::NoLongerPending(pod.uid.clone()));
        self.stop(&pod);
    }

    fn stop(&mut self, pod: &Arc<Pod>) {
        let is_running = pod.node.is_some() && !pod.is_finished();
        let is_kept_by_finalizer = pod.deletion.is_some_and(|deletion| deletion.stopped);
        let has_dead_kubelet =
            is_running && self.cluster.node_of(pod).is_some_and(|node| !node.ready);
        if is_kept_by_finalizer || has_dead_kubelet {
            return;
        }
        let duration = if is_running {
            self.assumptions.stop.min(pod.grace_period)
        } else {
            Duration::ZERO
        };
        self.set_timer(after(self.now, duration), Timer::Gone(Arc::clone(pod)));
    }

    pub(super) fn disappear(&mut self, pod: &Pod) {
        let Some(pod) = self.cluster.current(pod).cloned() else {
            return;
        };
        Arc::clone(&pod).store(&mut self.cluster, false);
        self.free_resources_of(&pod);
        if is_stateful(&pod) {
            self.replace(&pod);
        }
        for original in std::mem::take(&mut self.over_quota) {
            self.replace(&original);
        }
    }

    fn free_resources_of(&mut self, pod: &Pod) {
        self.should_schedule = true;
        let is_of_pod = |it: &Attachment| {
            self.cluster
                .volumes_of(pod)
                .any(|volume| Some(volume) == it.volume.as_ref())
        };
        let on_node = self
            .cluster
            .attachments_on(pod.node.as_deref().unwrap_or_default());
        self.detach_unused(on_node.filter(|it| is_of_pod(it)).cloned().collect());
    }

    /// A volume that no pod on its node uses detaches, unless that is failing already.
    fn detach_unused(&mut self, attachments: Vec<Arc<Attachment>>) {
        for attachment in attachments {
            let cluster = &self.cluster;
            let running = cluster
                .pods_on(&attachment.node)
                .filter(|pod| !pod.is_finished());
            let is_used = running
                .flat_map(|pod| cluster.volumes_of(pod))
                .any(|volume| Some(volume) == attachment.volume.as_ref());
            if !is_used && attachment.detach_error.is_none() {
                self.set_timer(
                    after(self.now, self.assumptions.detach),
                    Timer::Detached(attachment),
                );
            }
        }
    }

    /// Stores a pod, and keeps the PDBs in step with it.
    pub(crate) fn put_pod(&mut self, mut pod: Pod) -> Arc<Pod> {
        let old = self.cluster.current(&pod).cloned();
        pod.version = self.next_id();
        let pod = Arc::new(pod);
        Arc::clone(&pod).store(&mut self.cluster, true);

        if old.is_some_and(|old| old.is_serving()) != pod.is_serving() {
            self.events
                .push(Event::Serving(Arc::clone(&pod), pod.is_serving()));
            self.update_pdbs_of(&pod);
        }
        pod
    }

    /// For a pod that has just begun or ceased to serve.
    fn update_pdbs_of(&mut self, pod: &Pod) {
        let pdbs = self.cluster.pdbs_selecting(pod).into_iter();
        for mut pdb in Vec::from_iter(pdbs.map(|pdb| Pdb::clone(pdb))) {
            pdb.healthy = pdb
                .healthy
                .saturating_add_signed(if pod.is_serving() { 1 } else { -1 });
            let is_computable = pdb.expected > 0 && pdb.sync_failure.is_none();
            pdb.allowed = if is_computable {
                pdb.healthy.saturating_sub(pdb.needed)
            } else {
                0
            };
            pdb.version = self.next_id();
            self.cluster.insert(pdb);
        }
    }
}

/// Its replacement has the same name, and so is created only once it is gone.
fn is_stateful(pod: &Pod) -> bool {
    pod.controller()
        .is_some_and(|owner| owner.kind == "StatefulSet")
}
