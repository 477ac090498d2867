use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    container::{Container, Requests},
    meta::{Condition, Key, Owner, Wire, changes, condition},
    placement::{Affinity, Placement, Resources, Spread, Toleration},
    shared::Shared,
};
use crate::{
    parse_duration,
    record::{Daemon, Readiness, Stored, SurgeRecord},
    selector::Labels,
    units::{after, between},
};

pub(crate) const HASH_LABEL: &str = "pod-template-hash";
/// On every pod that has a [`SurgeRecord`], so that such pods can be listed.
pub const DETACHED_LABEL: &str = "careen.dev/detached";
const RECORD: &str = "careen.dev/detached";
/// The reason in the Ready condition of a pod that careen has marked as not ready.
const WITHDRAWN: &str = "Draining";
const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Pod {
    pub key: Key,
    pub uid: String,
    pub node: Option<String>,
    /// Boxed, because it is large and few pods have one.
    pub(crate) surge: Stored<Box<SurgeRecord>>,
    pub(crate) version: String,
    pub(crate) created: Timestamp,
    pub(crate) labels: Shared<Labels>,
    pub(crate) owners: Shared<Vec<Owner>>,
    pub(crate) phase: PodPhase,
    pub(crate) ready_since: Option<Timestamp>,
    /// It is not ready only because careen has marked it so.
    pub(crate) is_withdrawn: bool,
    /// When the newest of its running containers started.
    pub(crate) container_started: Option<Timestamp>,
    /// Of all its containers.
    pub(crate) restarts: u32,
    /// Its containers are not started again once they have succeeded, as for a Job or a CI runner.
    pub(crate) runs_to_completion: bool,
    /// In an indexed Job: how often its index has failed before.
    pub(crate) index_failures: u32,
    /// How long it took from being scheduled to being ready, if it has not restarted since.
    pub(crate) startup: Option<Duration>,
    pub(crate) trouble: Option<Trouble>,
    /// Of its first container, once that has ended.
    pub(crate) exit_code: Option<i32>,
    pub(crate) deletion: Option<Deletion>,
    pub(crate) grace_period: Duration,
    /// The longest of its containers' `preStop` sleeps.
    pub(crate) pre_stop_sleep: Duration,
    pub(crate) finalizers: Vec<String>,
    pub(crate) mirror: bool,
    pub(crate) critical: bool,
    pub(crate) hold: Option<Hold>,
    pub(crate) surge_choice: Option<bool>,
    /// The names of its `emptyDir` volumes, unless they are in memory.
    pub(crate) empty_dirs: Vec<String>,
    /// Claims that a replacement would mount too.
    pub(crate) shared_claims: Vec<String>,
    /// Claims that are made for this pod alone, and deleted with it.
    pub(crate) ephemeral_claims: Vec<String>,
    /// It names a cloud or network disk without a claim.
    pub(crate) inline_disk: bool,
    pub(crate) placement: Shared<Placement>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum PodPhase {
    #[default]
    Pending,
    Succeeded,
    Failed,
    #[serde(other)]
    Running,
}

/// Why a pod is not on its way to becoming ready.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Trouble {
    /// The scheduler's message.
    Unschedulable(String),
    /// The kubelet's reason, such as `CrashLoopBackOff`.
    Container(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Deletion {
    /// When the grace period ends.
    pub(crate) due: Timestamp,
    /// The kubelet is done with it, so only finalizers can keep it.
    pub(crate) stopped: bool,
}

/// An annotation by which a pod asks not to be disrupted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Hold {
    pub(crate) mark: &'static str,
    pub(crate) until: Option<Timestamp>,
}

impl Pod {
    /// A pod that gives no sign of trouble counts as failing once it has been unready for this long.
    pub const LONGEST_START: Duration = Duration::from_secs(120);

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    /// Its controller. For a detached pod, that is the ReplicaSet that it is detached from.
    pub(crate) fn home(&self) -> Option<&Owner> {
        match self.surge_record() {
            Some(surge) if surge.detached && !self.is_adopted() => Some(&surge.replica_set),
            _ => self.controller(),
        }
    }

    /// For a detached pod: whether it has a controller other than the Deployment that careen gave it.
    fn is_adopted(&self) -> bool {
        self.controller()
            .is_some_and(|owner| !owner.is_apps("Deployment"))
    }

    /// Whether the scheduler goes by the other nodes' labels to spread its replacement.
    pub fn has_hard_spread(&self) -> bool {
        self.placement.hard_spreads().next().is_some()
    }

    pub(crate) fn readiness(&self) -> Option<Readiness> {
        Some(Readiness {
            uid: self.uid.clone(),
            since: self.ready_since?,
            started: self.container_started,
            restarts: self.restarts,
        })
    }

    pub fn controller_kind(&self) -> Option<&str> {
        self.home().map(|home| &*home.kind)
    }

    pub fn daemon_set(&self) -> Option<Key> {
        let owner = self
            .controller()
            .filter(|owner| owner.is_apps("DaemonSet"))?;
        Some(Key::new(&self.key.namespace, &owner.name))
    }

    pub(crate) fn daemon(&self) -> Option<Daemon> {
        self.daemon_set()
            .map(Daemon::DaemonSet)
            .or_else(|| self.mirror.then(|| Daemon::StaticPod(self.key.clone())))
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion.is_some()
    }

    /// It runs to completion, and is not stuck before its start, as for an image that cannot be pulled.
    pub(crate) fn is_working(&self) -> bool {
        self.runs_to_completion && !(self.phase == PodPhase::Pending && self.trouble.is_some())
    }

    pub(crate) fn is_unschedulable(&self) -> bool {
        matches!(self.trouble, Some(Trouble::Unschedulable(_)))
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.phase == PodPhase::Succeeded
    }

    /// What Cluster API's label says about draining it.
    pub(crate) fn drain_label(&self) -> Option<&str> {
        self.labels
            .get("cluster.x-k8s.io/drain")
            .map(String::as_str)
    }

    /// The annotation by which it asks autoscalers not to disrupt it, while that holds.
    pub(crate) fn hold_annotation(&self, now: Timestamp) -> Option<&'static str> {
        self.hold
            .filter(|hold| hold.until.is_none_or(|until| now < until))
            .map(|hold| hold.mark)
    }

    /// Neither finished nor being deleted.
    pub(crate) fn is_live(&self) -> bool {
        self.deletion.is_none() && !self.is_finished()
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.is_live() && self.ready_since.is_some()
    }

    /// A pod that is evicted because it is not ready must still be so: its eviction names this version.
    pub fn version_to_evict(&self) -> Option<&str> {
        (self.is_live() && !self.is_serving()).then_some(&self.version)
    }

    pub fn surge_record(&self) -> Option<&SurgeRecord> {
        self.surge.get().map(|record| &**record)
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.surge_record().is_some_and(|surge| surge.detached)
    }

    pub fn claims(&self) -> impl Iterator<Item = Key> {
        self.shared_claims
            .iter()
            .chain(&self.ephemeral_claims)
            .map(|claim| Key::new(&self.key.namespace, claim))
    }

    /// The pod as it was before it was claimed or detached.
    pub(crate) fn given_back(&self) -> Self {
        let mut pod = self.clone();
        if let Stored::Valid(surge) = std::mem::take(&mut pod.surge)
            && surge.detached
        {
            let SurgeRecord {
                hash, replica_set, ..
            } = *surge;
            pod.labels
                .edit(|labels| drop(labels.insert(HASH_LABEL.into(), hash)));
            if !self.is_adopted() {
                pod.owners = vec![replica_set].into();
            }
        }
        if pod.labels.contains_key(DETACHED_LABEL) {
            pod.labels
                .edit(|labels| drop(labels.remove(DETACHED_LABEL)));
        }
        pod
    }

    /// The merge patch that makes this pod into `after`, if nobody has changed it meanwhile.
    pub fn patch_to(&self, after: &Self) -> Value {
        let mut metadata = json!({
            "resourceVersion": self.version,
            "labels": changes(&self.labels, &after.labels),
            "annotations": { RECORD: after.surge.write() },
        });
        if self.owners != after.owners {
            metadata["ownerReferences"] = json!(*after.owners);
        }
        json!({ "metadata": metadata })
    }

    /// The strategic patch that marks it as not ready, if nobody has changed it meanwhile.
    pub fn withdrawal(&self, now: Timestamp) -> Value {
        self.ready_patch(
            "False",
            Some((
                WITHDRAWN,
                "careen is about to evict it, and its replacement is available",
            )),
            now,
        )
    }

    /// The strategic patch that takes that mark back, if nobody has changed it meanwhile.
    pub fn restoration(&self, now: Timestamp) -> Value {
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    priority_class_name: String,
    termination_grace_period_seconds: Option<i64>,
    volumes: Vec<Volume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    restart_policy: String,
    resources: Requests,
    overhead: Resources,
    node_selector: Labels,
    tolerations: Vec<Toleration>,
    affinity: Affinity,
    topology_spread_constraints: Vec<Spread>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    empty_dir: Option<EmptyDir>,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    #[serde(
        alias = "awsElasticBlockStore",
        alias = "gcePersistentDisk",
        alias = "azureDisk",
        alias = "cinder"
    )]
    #[serde(
        alias = "vsphereVolume",
        alias = "iscsi",
        alias = "rbd",
        alias = "fc",
        alias = "portworxVolume"
    )]
    disk: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: PodPhase,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: u32,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Condition>,
    running: Running,
    terminated: Option<Termination>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Termination {
    exit_code: i32,
}

impl Status {
    fn trouble(&self) -> Option<Trouble> {
        if let Some(unscheduled) = condition(&self.conditions, "PodScheduled", "False") {
            return Some(Trouble::Unschedulable(unscheduled.message.clone()));
        }
        let containers = self
            .init_container_statuses
            .iter()
            .chain(&self.container_statuses);
        let mut reasons =
            containers.filter_map(|container| Some(&container.state.waiting.as_ref()?.reason));
        let reason = reasons.find(|reason| {
            !matches!(
                reason.as_str(),
                "" | "ContainerCreating" | "PodInitializing"
            )
        })?;
        Some(Trouble::Container(reason.clone()))
    }

    fn hold(&self, annotations: &Labels) -> Option<Hold> {
        let karpenter =
            annotations
                .get("karpenter.sh/do-not-disrupt")
                .and_then(|value| match value.as_str() {
                    "true" => Some(None),
                    // A duration counts from the pod's start.
                    other => parse_duration(other)
                        .ok()
                        .map(|duration| self.start_time.map(|start| after(start, duration))),
                });
        if annotations
            .get("cluster-autoscaler.kubernetes.io/safe-to-evict")
            .is_some_and(|value| value == "false")
        {
            return Some(Hold {
                mark: "cluster-autoscaler.kubernetes.io/safe-to-evict=false",
                until: None,
            });
        }
        karpenter.map(|until| Hold {
            mark: "karpenter.sh/do-not-disrupt",
            until,
        })
    }
}

impl From<Wire<Spec, Status>> for Pod {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire<Spec, Status>,
    ) -> Self {
        let since = |kind| {
            condition(&status.conditions, kind, "True")
                .map(|c| c.last_transition_time.unwrap_or_default())
        };
        let restarts = status
            .container_statuses
            .iter()
            .map(|container| container.restart_count)
            .fold(0, u32::saturating_add);
        let running = || {
            spec.containers
                .iter()
                .chain(spec.init_containers.iter().filter(|init| init.is_sidecar()))
        };
        let volumes = || spec.volumes.iter();
        let on_disk = |volume: &&Volume| {
            volume
                .empty_dir
                .as_ref()
                .is_some_and(|dir| dir.medium != "Memory")
        };
        let ephemeral = volumes().filter(|volume| volume.ephemeral.is_some());
        let stopped = metadata.deletion_grace_period_seconds == Some(0);
        Self {
            key: metadata.key(),
            surge: Stored::read(metadata.annotations.get(RECORD)),
            surge_choice: metadata.surge_choice(),
            created: metadata.creation_timestamp.unwrap_or_default(),
            phase: status.phase,
            ready_since: since("Ready"),
            is_withdrawn: condition(&status.conditions, "Ready", "False")
                .is_some_and(|it| it.reason == WITHDRAWN),
            container_started: status
                .container_statuses
                .iter()
                .filter_map(|it| it.state.running.started_at)
                .max(),
            restarts,
            runs_to_completion: matches!(spec.restart_policy.as_str(), "Never" | "OnFailure"),
            index_failures: metadata
                .annotations
                .get(INDEX_FAILURES)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            pre_stop_sleep: spec
                .containers
                .iter()
                .map(Container::pre_stop_sleep)
                .max()
                .unwrap_or_default(),
            startup: since("PodScheduled")
                .zip(since("Ready"))
                .filter(|_| restarts == 0)
                .map(|(a, b)| between(a, b)),
            trouble: status.trouble(),
            exit_code: status
                .container_statuses
                .first()
                .and_then(|it| Some(it.state.terminated.as_ref()?.exit_code)),
            deletion: metadata
                .deletion_timestamp
                .map(|due| Deletion { due, stopped }),
            grace_period: Duration::from_secs(
                spec.termination_grace_period_seconds
                    .unwrap_or(30)
                    .unsigned_abs(),
            ),
            mirror: metadata
                .annotations
                .contains_key("kubernetes.io/config.mirror"),
            critical: matches!(
                spec.priority_class_name.as_str(),
                "system-cluster-critical" | "system-node-critical"
            ),
            hold: status.hold(&metadata.annotations),
            empty_dirs: volumes()
                .filter(on_disk)
                .map(|volume| volume.name.clone())
                .collect(),
            shared_claims: volumes()
                .filter_map(|v| Some(v.persistent_volume_claim.as_ref()?.claim_name.clone()))
                .collect(),
            ephemeral_claims: ephemeral
                .map(|volume| format!("{}-{}", metadata.name, volume.name))
                .collect(),
            inline_disk: volumes().any(|volume| volume.disk.is_some()),
            placement: Shared::from(Placement {
                requests: Resources::requested(
                    &spec.containers,
                    &spec.init_containers,
                    &spec.resources.requests,
                    &spec.overhead,
                ),
                host_ports: running().flat_map(Container::host_ports).collect(),
                node_selector: spec.node_selector,
                tolerations: spec.tolerations,
                affinity: spec.affinity,
                spread: spec.topology_spread_constraints,
            }),
            node: Some(spec.node_name).filter(|name| !name.is_empty()),
            uid: metadata.uid,
            version: metadata.resource_version,
            labels: metadata.labels.into(),
            owners: metadata.owner_references.into(),
            finalizers: metadata.finalizers,
        }
    }
}
