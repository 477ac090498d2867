//! A pod's life in the model: eviction, replacement, start and stop.

use std::{sync::Arc, time::Duration};

use super::{Event, Model, Timer};
use crate::{
    Attachment, BatchJob, Budget, Fleet, Key, Kind, Outcome, Pod,
    fleet::{Deletion, PodPhase, Trouble, in_namespace},
    units::after,
};

/// A pod that is this far past twice its usual start, or past its grace period, is taken to be stuck.
const SLACK: Duration = Duration::from_secs(5);

/// How often a kubelet puts the status of its pods right.
const KUBELET_PERIOD: Duration = Duration::from_secs(10);

impl Model {
    pub(super) fn resume_what_is_in_motion(&mut self) {
        for node in Vec::from_iter(self.fleet.nodes.keys().cloned()) {
            self.detach_unused(&node, |_, _| true);
        }
        let moving: Vec<_> = self
            .fleet
            .pods
            .values()
            .filter(|pod| !pod.is_serving())
            .cloned()
            .collect();
        for pod in moving {
            let startup = self.startups.of_pod(&pod);
            match pod.deletion {
                Some(deletion) if self.now < after(deletion.due, SLACK) => self.stop(&pod),
                _ if !pod.is_live() => {}
                _ if pod.node.is_none() => drop(self.unscheduled.insert(pod.key.clone())),
                _ if pod.trouble.is_some()
                    || after(pod.created, startup * 2 + SLACK) < self.now =>
                {
                    self.broken.insert(pod.uid.clone());
                }
                _ => self.set_timer(after(pod.created, startup), Timer::Ready(pod)),
            }
        }
    }

    /// The API server's eviction handler.
    pub(super) fn evict(&mut self, pod: &Arc<Pod>) -> Outcome {
        let is_allowed = match self.fleet.budgets_of(pod)[..] {
            _ if pod.deletion.is_some() => return Outcome::Done,
            _ if self.ignores_budgets => true,
            [] => true,
            [budget] => {
                (!pod.is_serving() && budget.lets_unready_go())
                    || (budget.observed && budget.allowed > 0)
            }
            _ => false,
        };
        if !is_allowed {
            return Outcome::Budget("its disruption budget is shut".into());
        }
        self.delete(pod);
        if let Some(job) = self.fleet.job_of(pod).filter(|_| !pod.is_finished()) {
            let mut job = BatchJob::clone(job);
            job.failed = job.failed.saturating_add(1);
            self.fleet.insert(job);
        }
        if !is_stateful(pod) && !pod.is_detached() {
            self.replace(pod);
        }
        Outcome::Done
    }

    /// What a ReplicaSet makes of losing a pod, or of getting one back.
    pub(super) fn patch_pod(&mut self, before: &Arc<Pod>, after: Pod) {
        let after = self.put_pod(after);
        if after.is_detached() && !before.is_detached() {
            self.replace(before);
        } else if let (true, Some(home)) = (before.is_detached(), after.controller()) {
            let least_worth = |pod: &&Arc<Pod>| {
                (
                    pod.node.is_some(),
                    pod.is_serving(),
                    std::cmp::Reverse(pod.created),
                )
            };
            let surplus = self
                .attached(&home.uid)
                .min_by_key(least_worth)
                .filter(|_| self.shortfall(&home.uid) < 0);
            surplus.cloned().inspect(|pod| self.delete(pod));
        }
    }

    fn attached(&self, controller: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.fleet
            .pods_at_home(controller)
            .filter(|pod| pod.is_live() && !pod.is_detached())
    }

    /// A controller that the fleet does not know is taken to replace every pod.
    fn shortfall(&self, controller: &str) -> i64 {
        self.fleet.workloads.get(controller).map_or(1, |set| {
            i64::from(set.replicas) - self.attached(controller).count() as i64
        })
    }

    fn replace(&mut self, original: &Arc<Pod>) {
        let home = original
            .controller()
            .filter(|_| !original.is_finished() && original.daemon().is_none());
        let Some(home) = home.filter(|home| self.shortfall(&home.uid) > 0) else {
            return;
        };
        let uid = self.next_id();
        let name = if is_stateful(original) {
            original.key.name.clone()
        } else {
            format!("{}-{uid}", home.name)
        };
        if self.broken.contains(&original.uid) {
            self.broken.insert(uid.clone());
        }
        let replacement = self.put_pod(Pod {
            key: Key::new(&original.key.namespace, name),
            uid,
            node: None,
            created: self.now,
            phase: PodPhase::Pending,
            ready_since: None,
            is_withdrawn: false,
            restarts: 0,
            index_failures: original.index_failures.saturating_add(1),
            trouble: None,
            deletion: None,
            ephemeral_claims: Vec::new(),
            ..original.given_back()
        });
        self.unscheduled.insert(replacement.key.clone());
        self.should_schedule = true;
        self.events.push(Event::Created {
            replacement,
            original: Arc::clone(original),
        });
    }

    pub(super) fn schedule(&mut self) {
        if !std::mem::take(&mut self.should_schedule) {
            return;
        }
        for key in std::mem::take(&mut self.unscheduled) {
            let Some(pod) = self
                .fleet
                .pods
                .get(&key)
                .filter(|pod| pod.is_live())
                .cloned()
            else {
                continue;
            };
            match self.scheduler.choose(&self.fleet, &pod) {
                Ok(node) => self.start(&pod, Some(node)),
                Err(_) if !self.assumptions.judges_room => self.start(&pod, None),
                Err(misfits) => {
                    let trouble = Some(Trouble::Unschedulable(super::Misfit::describe(&misfits)));
                    if pod.trouble != trouble {
                        self.put_pod(Pod {
                            trouble,
                            ..Pod::clone(&pod)
                        });
                    }
                    self.events.push(Event::Unschedulable(pod, misfits));
                    self.unscheduled.insert(key);
                }
            }
        }
    }

    /// With no node, the pod starts somewhere out of sight.
    fn start(&mut self, pod: &Pod, node: Option<String>) {
        let (node, mut from) = (node.unwrap_or_default(), self.now);

        let mut attachments = Vec::new();
        for attachment in self
            .fleet
            .volumes_of(pod)
            .flat_map(|volume| self.fleet.attachments_of(volume))
        {
            // It must first come off its old node.
            from = after(
                self.now,
                self.assumptions.detach
                    + if is_stateful(pod) {
                        Duration::ZERO
                    } else {
                        self.assumptions.stop
                    },
            );
            attachments.push(Attachment {
                node: node.clone(),
                ..Attachment::clone(attachment)
            });
        }
        attachments
            .into_iter()
            .for_each(|attachment| self.fleet.insert(attachment));
        let pod = self.put_pod(Pod {
            node: Some(node),
            phase: PodPhase::Running,
            trouble: None,
            ..pod.clone()
        });
        self.events.push(Event::NoLongerPending(pod.uid.clone()));
        if !self.broken.contains(&pod.uid) {
            self.set_timer(after(from, self.startups.of_pod(&pod)), Timer::Ready(pod));
        }
    }

    pub(super) fn withdraw(&mut self, pod: &Pod) {
        let pod = self.put_pod(Pod {
            ready_since: None,
            is_withdrawn: true,
            ..pod.clone()
        });
        self.set_timer(after(self.now, KUBELET_PERIOD), Timer::Ready(pod));
    }

    pub(super) fn become_ready(&mut self, pod: &Pod) {
        if let Some(pod) = self
            .current(pod)
            .filter(|pod| pod.is_live() && !pod.is_serving())
        {
            self.put_pod(Pod {
                ready_since: Some(self.now),
                is_withdrawn: false,
                phase: PodPhase::Running,
                ..Pod::clone(&pod)
            });
        }
    }

    /// Has a pod that runs to completion succeed, after this long.
    pub(crate) fn complete_after(&mut self, pod: &Arc<Pod>, duration: Duration) {
        self.set_timer(after(self.now, duration), Timer::Completed(Arc::clone(pod)));
    }

    pub(super) fn complete(&mut self, pod: &Pod) {
        let Some(pod) = self.current(pod).filter(|pod| pod.is_live()) else {
            return;
        };
        let pod = self.put_pod(Pod {
            phase: PodPhase::Succeeded,
            ready_since: None,
            ..Pod::clone(&pod)
        });
        self.free_resources_of(&pod);
    }

    fn delete(&mut self, pod: &Pod) {
        let deletion = Some(Deletion {
            due: after(self.now, pod.grace_period),
            stopped: false,
        });
        let pod = self.put_pod(Pod {
            deletion,
            finalizers: Vec::new(),
            ..pod.clone()
        });
        self.events.push(Event::NoLongerPending(pod.uid.clone()));
        self.stop(&pod);
    }

    /// A pod on a node that is down never stops. Finalizers are taken to be removed in time.
    fn stop(&mut self, pod: &Arc<Pod>) {
        let is_running = pod.node.is_some() && !pod.is_finished();
        let is_stuck = pod.deletion.is_some_and(|deletion| deletion.stopped)
            || (is_running
                && pod
                    .node
                    .iter()
                    .filter_map(|name| self.fleet.node(name))
                    .any(|node| !node.ready));
        if !is_stuck {
            let duration = if is_running {
                self.assumptions.stop.min(pod.grace_period)
            } else {
                Duration::ZERO
            };
            self.set_timer(after(self.now, duration), Timer::Gone(Arc::clone(pod)));
        }
    }

    pub(super) fn disappear(&mut self, pod: &Pod) {
        let Some(pod) = self.current(pod) else { return };
        Arc::clone(&pod).store(&mut self.fleet, false);
        self.scheduler.account(Some(&pod), None);
        self.free_resources_of(&pod);
        if is_stateful(&pod) {
            self.replace(&pod);
        }
    }

    fn free_resources_of(&mut self, pod: &Pod) {
        self.should_schedule = true;
        self.detach_unused(
            pod.node.as_deref().unwrap_or_default(),
            |attachment, fleet| {
                fleet
                    .volumes_of(pod)
                    .any(|volume| Some(volume) == attachment.volume.as_ref())
            },
        );
    }

    /// A volume that no pod on its node uses comes off, unless that is failing already.
    fn detach_unused(&mut self, node: &str, is_due: impl Fn(&Attachment, &Fleet) -> bool) {
        let fleet = &self.fleet;
        let is_used = |volume: &String| {
            fleet
                .pods_on(node)
                .filter(|pod| !pod.is_finished())
                .any(|pod| fleet.volumes_of(pod).any(|used| used == volume))
        };
        let due = fleet
            .attachments_on(node)
            .filter(|attachment| is_due(attachment, fleet) && attachment.detach_error.is_none());
        for attachment in due
            .filter(|attachment| !attachment.volume.iter().any(is_used))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.set_timer(
                after(self.now, self.assumptions.detach),
                Timer::Detached(attachment),
            );
        }
    }

    /// Stores a pod, and keeps the scheduler's books and the budgets in step with it.
    pub(crate) fn put_pod(&mut self, pod: Pod) -> Arc<Pod> {
        let old = self.current(&pod);
        let pod = Arc::new(Pod {
            version: self.next_id(),
            ..pod
        });
        Arc::clone(&pod).store(&mut self.fleet, true);
        self.scheduler.account(old.as_ref(), Some(&pod));
        if old.is_some_and(|old| old.is_serving()) != pod.is_serving() {
            self.events
                .push(Event::Serving(Arc::clone(&pod), pod.is_serving()));
            let budgets = in_namespace(&self.fleet.budgets, &pod.key.namespace)
                .filter(|budget| budget.covers(&pod));
            for budget in budgets.cloned().collect::<Vec<_>>() {
                let healthy =
                    budget
                        .healthy
                        .saturating_add_signed(if pod.is_serving() { 1 } else { -1 });
                let is_computable = budget.expected > 0 && budget.sync_failure.is_none();
                let allowed = if is_computable {
                    healthy.saturating_sub(budget.needed)
                } else {
                    0
                };
                let version = self.next_id();
                self.fleet.insert(Budget {
                    healthy,
                    allowed,
                    version,
                    ..Budget::clone(&budget)
                });
            }
        }
        pod
    }
}

/// Its replacement has the same name, and so is made only once it is gone.
fn is_stateful(pod: &Pod) -> bool {
    pod.controller()
        .is_some_and(|owner| owner.kind == "StatefulSet")
}
