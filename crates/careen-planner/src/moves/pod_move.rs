//! All that a decision about one pod may read.

use std::sync::Arc;

use careen_model::{Key, Pdb, Pod, SurgeRecord, Workload};

use super::{
    app_pods::{AppPods, AppPodsCache, Availability, availability},
    decision::{Decision, PodAction},
    implied_pdb::DisplacedApps,
    memory::{LeavingServices, Memory, PodMemory},
    scale_ups::ScaleUps,
};
use crate::{Cause, inputs::Inputs, requests::Requests};

#[derive(Clone, Copy)]
pub(super) struct PodMove<'a, 'cluster> {
    pub(super) pod: &'cluster Arc<Pod>,
    pub(super) inputs: &'a Inputs<'cluster>,
    pub(super) requests: &'a Requests,
    pub(super) memory: &'a Memory,
    pub(super) displaced: &'a DisplacedApps,
    pub(super) counts: &'a AppPodsCache,
    pub(super) scale_ups: &'a ScaleUps,
    pub(super) circumstances: &'a Circumstances,
}

/// What the drain of its node says about a pod's move in this pass.
#[derive(Clone, PartialEq)]
pub(crate) struct Circumstances {
    pub(crate) permission: Permission,
    /// The Service of an admission webhook whose backend moves first.
    pub(crate) awaited_webhook: Option<Key>,
    /// A pending pod may bring about a new node.
    pub(crate) may_autoscale: bool,
}

/// How far a move may go. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Permission {
    Surge,
    LeaveServices,
    EvictIfReplaced,
    EvictIfAppStaysUp,
    Evict,
}

impl Circumstances {
    /// For what only looks at a pod, and does not move it on.
    pub(super) const NONE: &Self = &Self {
        permission: Permission::Surge,
        awaited_webhook: None,
        may_autoscale: false,
    };
}

/// A pod's Deployment, and the record that says how far the pod's surge has come.
#[derive(Clone, Copy)]
pub(super) struct Surge<'cluster> {
    pub(super) app: &'cluster Workload,
    pub(super) record: &'cluster SurgeRecord,
}

impl Surge<'_> {
    /// How many available pods the app must have without this one.
    pub(super) fn pods_needed(&self) -> usize {
        self.record.serving.min(self.app.replicas) as usize
    }
}

impl<'a, 'cluster> PodMove<'a, 'cluster> {
    pub(super) fn remembered(&self) -> Option<&'a PodMemory> {
        self.memory.of(&self.pod.uid)
    }

    pub(super) fn leaving_services(&self) -> Option<LeavingServices> {
        self.remembered()?.leaving_services
    }

    pub(super) fn pods_of(&self, app: &Workload) -> Arc<AppPods> {
        self.counts.get(self.inputs, self.requests, app)
    }

    pub(super) fn is_available(&self, app: &Workload, pod: &Pod) -> bool {
        availability(self.inputs, self.requests, app, pod) == Availability::Available
    }

    pub(super) fn available_without_this_pod(&self, app: &Workload) -> usize {
        let own = usize::from(self.is_available(app, self.pod));
        self.pods_of(app).available.saturating_sub(own)
    }

    /// Whether the app has as many available pods without this one as it had with it.
    pub(super) fn is_replaced(&self, surge: Surge) -> bool {
        // The successor of a dead run takes over its detached pods with no claim, and may evict
        // them at any moment. So pods that another holder has detached are not relied on.
        let is_theirs = |pod: &Pod| {
            pod.surge_record()
                .is_some_and(|it| it.detached && it.holder != self.inputs.holder)
        };
        let pods = self.pods_of(surge.app);
        let theirs = pods
            .surged
            .iter()
            .filter(|pod| is_theirs(pod) && self.is_available(surge.app, pod));
        self.available_without_this_pod(surge.app) >= surge.pods_needed() + theirs.count()
    }

    /// Whether the record is of another process that may still be at work.
    pub(super) fn is_of_live_other(&self, record: &SurgeRecord) -> bool {
        record.holder != self.inputs.holder
            && !self
                .inputs
                .cluster
                .dead_holders
                .contains(record.holder.as_str())
            && self.memory.predecessor.as_deref() != Some(&record.holder)
            && !self.inputs.is_past(record.expires)
    }

    /// The PDBs that its eviction must pass. A deletion need pass none.
    pub(super) fn pdbs(&self) -> Vec<&'cluster Arc<Pdb>> {
        if self.inputs.policy.disable_eviction {
            return Vec::new();
        }
        self.inputs.cluster.pdbs_of(self.pod)
    }

    pub(super) fn goes_last(&self) -> Cause {
        Cause::GoesLast {
            pod: self.pod.key.clone(),
        }
    }

    pub(super) fn replacement_starting(&self) -> Cause {
        Cause::ReplacementStarting {
            pod: self.pod.key.clone(),
        }
    }

    /// The pod is to go on serving for now, so a wait for it to leave its Services starts over.
    pub(super) fn keep_serving(&self, blocker: Cause) -> Decision {
        Decision::wait(blocker).after(self.reset_of_endpoint_wait())
    }

    pub(super) fn reset_of_endpoint_wait(&self) -> Option<PodAction> {
        let has_begun = self
            .leaving_services()
            .is_some_and(|it| it.wait_since.is_some());
        (has_begun && self.pod.is_serving()).then_some(PodAction::ResetEndpointWait)
    }
}
