//! Pods, and the changes that careen makes to them.

use std::{sync::Arc, time::Duration};

use compact_str::CompactString;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::placement::Placement;
use crate::{
    Daemon, Key, Labels, Name, Owner, Readiness, Shared, Stored, SurgeRecord, Uid, meta::changes,
};

pub const HASH_LABEL: &str = "pod-template-hash";
/// On every pod that has a [`SurgeRecord`], so that such pods can be listed.
pub const DETACHED_LABEL: &str = "careen.dev/detached";
pub(super) const SURGE_RECORD: &str = "careen.dev/detached";
/// The reason in the Ready condition of a pod that careen has marked as not ready.
pub(super) const MARKED_UNREADY: &str = "Draining";

/// A plan holds every pod twice, and copies one for each change to it. So what is large or rare is
/// behind a pointer, and cloning a pod allocates nothing in the usual case.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Uid,
    pub node: Option<Name>,
    pub surge: Stored<Arc<SurgeRecord>>,
    pub version: CompactString,
    pub created: Timestamp,
    pub labels: Shared<Labels>,
    pub owners: Shared<Vec<Owner>>,
    pub phase: PodPhase,
    pub ready_since: Option<Timestamp>,
    /// It is not ready only because careen has marked it so.
    pub is_marked_unready: bool,
    /// When the newest of its running containers started.
    pub container_started: Option<Timestamp>,
    /// The restarts of all its containers together.
    pub restarts: u32,
    /// Its containers are not started again once they have succeeded, as for a Job or a CI runner.
    pub runs_to_completion: bool,
    /// In an indexed Job: how often its index has failed before.
    pub index_failures: u32,
    /// How long it took from being scheduled to being ready, if it has not restarted since.
    pub startup: Option<Duration>,
    pub trouble: Option<Trouble>,
    /// The exit code of its first container, once that has ended.
    pub exit_code: Option<i32>,
    pub deletion: Option<Deletion>,
    pub grace_period: Duration,
    /// The longest of its containers' `preStop` sleeps.
    pub pre_stop_sleep: Duration,
    pub finalizers: Vec<String>,
    /// It stands for a static pod.
    pub mirror: bool,
    /// It has one of the two `system-*-critical` priority classes.
    pub critical: bool,
    pub hold: Option<Box<Hold>>,
    pub drain_label: Option<DrainLabel>,
    /// What its `careen.dev/surge` annotation or label says.
    pub surge_choice: Option<bool>,
    /// What its `careen.dev/accept` annotation says.
    pub accepted_findings: Option<Name>,
    pub volumes: Shared<PodVolumes>,
    pub placement: Shared<Placement>,
    pub role: Role,
    /// The scheduler is preempting other pods to make room for it.
    pub is_nominated: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct PodVolumes {
    /// The names of its `emptyDir` volumes, unless they are in memory or annotated as safe to lose.
    pub empty_dirs: Vec<String>,
    /// The names of those that are annotated as safe to lose.
    pub safe_empty_dirs: Vec<String>,
    /// Claims that a replacement would mount too.
    pub shared_claims: Vec<Name>,
    /// Claims that are made for this pod alone, and deleted with it.
    pub ephemeral_claims: Vec<Name>,
    /// It names a cloud or network disk without a claim.
    pub inline_disk: bool,
    pub has_host_path: bool,
}

/// What a pod's labels say that it is, where that matters to a roll.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Other,
    DatabasePrimary,
    NodeAutoscaler,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Succeeded,
    Failed,
    #[serde(other)]
    Running,
}

/// What Cluster API's label `cluster.x-k8s.io/drain` says about a pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DrainLabel {
    Skip,
    WaitCompleted,
}

/// Why a pod is not on its way to becoming ready.
#[derive(Debug, Clone, PartialEq)]
pub enum Trouble {
    /// The scheduler's message.
    Unschedulable(String),
    /// The kubelet's reason, such as `CrashLoopBackOff`.
    Container(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Deletion {
    /// When the grace period ends.
    pub due: Timestamp,
    /// The kubelet is done with it, so only finalizers can keep it.
    pub stopped: bool,
}

/// An annotation by which a pod asks not to be disrupted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hold {
    pub mark: &'static str,
    /// The pod may have both annotations.
    pub other_mark: Option<&'static str>,
    pub until: Option<Timestamp>,
}

impl Pod {
    /// A pod that gives no sign of trouble counts as failing once it has been unready for this long.
    pub const LONGEST_START: Duration = Duration::from_secs(120);

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    /// Its controller. For a detached pod, that is the ReplicaSet that it is detached from.
    pub fn original_controller(&self) -> Option<&Owner> {
        match self.surge_record() {
            Some(surge) if surge.detached && !self.is_adopted() => Some(&surge.replica_set),
            _ => self.controller(),
        }
    }

    /// Whether a detached pod has a controller other than the Deployment that careen gave it.
    fn is_adopted(&self) -> bool {
        self.controller()
            .is_some_and(|owner| !owner.is_apps("Deployment"))
    }

    /// Whether it has a `DoNotSchedule` topology spread constraint.
    pub fn has_hard_spread(&self) -> bool {
        self.placement.hard_spreads().next().is_some()
    }

    pub fn readiness(&self) -> Option<Readiness> {
        Some(Readiness {
            uid: self.uid.clone(),
            since: self.ready_since?,
            started: self.container_started,
            restarts: self.restarts,
        })
    }

    pub fn controller_kind(&self) -> Option<&str> {
        self.original_controller().map(|owner| &*owner.kind)
    }

    pub fn daemon_set(&self) -> Option<Key> {
        let owner = self
            .controller()
            .filter(|owner| owner.is_apps("DaemonSet"))?;
        Some(Key::new(&self.key.namespace, &owner.name))
    }

    pub fn daemon(&self) -> Option<Daemon> {
        self.daemon_set()
            .map(Daemon::DaemonSet)
            .or_else(|| self.mirror.then(|| Daemon::StaticPod(self.key.clone())))
    }

    /// Whether a controller other than a DaemonSet runs it for this one node. Its replacement would
    /// come straight back, whatever the cordon says.
    pub fn is_per_node(&self) -> bool {
        let Some(controller) = self.controller() else {
            return false;
        };
        // Datadog's controller may set `nodeName` itself, which leaves no other sign.
        controller.kind == "ExtendedDaemonSetReplicaSet"
            || (self.placement.is_bound_to_one_node() && self.placement.tolerates_cordon())
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion.is_some()
    }

    /// It runs to completion, and is not stuck before its start, as for an image that cannot be pulled.
    pub fn is_working(&self) -> bool {
        self.runs_to_completion && !(self.phase == PodPhase::Pending && self.trouble.is_some())
    }

    /// Whether it is not ready, and not merely starting.
    pub fn is_failing(&self, now: Timestamp) -> bool {
        let has_had_time = crate::after(self.created, Self::LONGEST_START) <= now;
        self.is_live() && !self.is_serving() && (self.trouble.is_some() || has_had_time)
    }

    pub fn is_unschedulable(&self) -> bool {
        matches!(self.trouble, Some(Trouble::Unschedulable(_)))
    }

    pub fn has_succeeded(&self) -> bool {
        self.phase == PodPhase::Succeeded
    }

    /// The annotation by which it asks autoscalers not to disrupt it, while that holds.
    pub fn hold_annotation(&self, now: Timestamp) -> Option<&'static str> {
        self.hold
            .as_ref()
            .filter(|hold| hold.until.is_none_or(|until| now < until))
            .map(|hold| hold.mark)
    }

    /// Neither finished nor being deleted.
    pub fn is_live(&self) -> bool {
        self.deletion.is_none() && !self.is_finished()
    }

    pub fn is_serving(&self) -> bool {
        self.is_live() && self.ready_since.is_some()
    }

    /// The resource version that an eviction must name. A pod that is evicted because it is not
    /// ready may be ready by the time the request arrives, and must then stay.
    pub fn version_to_evict(&self) -> Option<&str> {
        (self.is_live() && !self.is_serving()).then_some(&self.version)
    }

    pub fn surge_record(&self) -> Option<&SurgeRecord> {
        self.surge.get().map(|record| &**record)
    }

    /// Whether it serves, has never restarted, and is not being surged. Nearly all pods of a large
    /// app are steady, so they are counted and not looked at one by one.
    pub fn is_steady(&self) -> bool {
        self.is_serving() && self.restarts == 0 && self.surge_record().is_none()
    }

    pub fn is_detached(&self) -> bool {
        self.surge_record().is_some_and(|surge| surge.detached)
    }

    pub fn claims(&self) -> impl Iterator<Item = Key> {
        self.volumes
            .shared_claims
            .iter()
            .chain(&self.volumes.ephemeral_claims)
            .map(|claim| Key::new(&self.key.namespace, claim))
    }

    /// The pod as it was before it was claimed or detached.
    pub fn reattached(&self) -> Self {
        let mut pod = Self {
            surge: Stored::Absent,
            ..self.clone()
        };
        let detached = self.surge_record().filter(|surge| surge.detached);
        if detached.is_some() || pod.labels.contains_key(DETACHED_LABEL) {
            pod.labels.edit(|labels| {
                labels.remove(DETACHED_LABEL);
                if let Some(surge) = detached {
                    labels.insert(HASH_LABEL.into(), surge.hash.to_string());
                }
            });
        }
        if let Some(surge) = detached
            && !self.is_adopted()
        {
            pod.owners = vec![surge.replica_set.clone()].into();
        }
        pod
    }

    /// The merge patch that makes this pod into `after`, if nobody has changed it meanwhile.
    pub fn patch_to(&self, after: &Self) -> Value {
        let mut metadata = json!({
            "resourceVersion": self.version,
            "labels": changes(&self.labels, &after.labels),
            "annotations": { SURGE_RECORD: after.surge.write() },
        });
        if self.owners != after.owners {
            metadata["ownerReferences"] = json!(*after.owners);
        }
        json!({ "metadata": metadata })
    }

    /// The strategic patch that marks it as not ready, if nobody has changed it meanwhile.
    pub fn patch_to_mark_unready(&self, now: Timestamp) -> Value {
        self.ready_patch(
            "False",
            Some((
                MARKED_UNREADY,
                "careen is about to evict it, and its replacement is available",
            )),
            now,
        )
    }

    /// The strategic patch that takes that mark back, if nobody has changed it meanwhile.
    pub fn patch_to_mark_ready(&self, now: Timestamp) -> Value {
        self.ready_patch("True", None, now)
    }

    fn ready_patch(&self, status: &str, why: Option<(&str, &str)>, now: Timestamp) -> Value {
        let (reason, message) = why.unzip();
        let ready = json!({
            "type": "Ready", "status": status, "lastTransitionTime": format!("{now:.0}"),
            "reason": reason, "message": message,
        });
        json!({ "metadata": { "resourceVersion": self.version }, "status": { "conditions": [ready] } })
    }

    /// The same pod with owner references that need no right over the owner's finalizers, if that differs.
    pub fn without_blocking_owners(&self) -> Option<Self> {
        let mut pod = self.clone();
        pod.owners.edit(|owners| {
            owners
                .iter_mut()
                .for_each(|owner| owner.block_owner_deletion = false)
        });
        (pod.owners != self.owners).then_some(pod)
    }
}
