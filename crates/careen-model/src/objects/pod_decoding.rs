//! Decodes a pod from the API's JSON.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::{
    container::{Container, Requirements, sum_over_pod},
    placement::{Affinity, Placement, Spread, Toleration},
    pod::{
        Deletion, DrainLabel, Hold, MARKED_UNREADY, Pod, PodPhase, PodVolumes, Role, SURGE_RECORD,
        Trouble,
    },
    resources::Resources,
    well_known,
};
use crate::{
    Labels, Name, Stored, after, between,
    meta::{Condition, Metadata, Wire, condition},
    parse_duration,
};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Lists the `emptyDir` volumes whose data may go.
pub const SAFE_VOLUMES_ANNOTATION: &str =
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// Lists the findings of `careen check` that an app's owner accepts.
pub const ACCEPT_ANNOTATION: &str = "careen.dev/accept";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: String,
    resource_claims: Vec<IgnoredAny>,
    priority: i32,
    preemption_policy: String,
    node_name: String,
    priority_class_name: String,
    termination_grace_period_seconds: Option<i64>,
    volumes: Vec<Volume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    restart_policy: String,
    resources: Requirements,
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
    host_path: Option<IgnoredAny>,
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
    nominated_node_name: String,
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
        let karpenter = annotations
            .get(DO_NOT_DISRUPT)
            .and_then(|value| match value.as_str() {
                "true" => Some(None),
                // A duration counts from the pod's start.
                other => parse_duration(other)
                    .ok()
                    .map(|duration| self.start_time.map(|start| after(start, duration))),
            });
        if annotations
            .get(SAFE_TO_EVICT)
            .is_some_and(|value| value == "false")
        {
            return Some(Hold {
                mark: "cluster-autoscaler.kubernetes.io/safe-to-evict=false",
                other_mark: karpenter.map(|_| DO_NOT_DISRUPT),
                until: None,
            });
        }
        karpenter.map(|until| Hold {
            mark: DO_NOT_DISRUPT,
            other_mark: None,
            until,
        })
    }
}

impl Status {
    /// When the condition became true, if it is true.
    fn true_since(&self, kind: &str) -> Option<Timestamp> {
        let found = condition(&self.conditions, kind, "True")?;
        Some(found.last_transition_time.unwrap_or_default())
    }

    fn restarts(&self) -> u32 {
        let counts = self.container_statuses.iter().map(|it| it.restart_count);
        counts.fold(0, u32::saturating_add)
    }

    fn startup(&self) -> Option<Duration> {
        if self.restarts() > 0 {
            return None;
        }
        Some(between(
            self.true_since("PodScheduled")?,
            self.true_since("Ready")?,
        ))
    }

    fn exit_code(&self) -> Option<i32> {
        let first = self.container_statuses.first()?;
        Some(first.state.terminated.as_ref()?.exit_code)
    }
}

impl Spec {
    fn into_placement(self) -> Placement {
        let sidecars = self.init_containers.iter().filter(|it| it.is_sidecar());
        let running = self.containers.iter().chain(sidecars);
        let sum = |pick| {
            sum_over_pod(
                &self.containers,
                &self.init_containers,
                &self.resources,
                pick,
            )
        };
        let mut requests = sum(|it| &it.requests);
        requests.merge(&self.overhead, u64::saturating_add);
        requests.set(&"pods".into(), 1000);
        // careen does not know the labels of namespaces, so it would miss pods that such a term wants.
        let mut terms = self.affinity.pod_affinity.required.iter();
        let selects_namespaces = terms.any(|term| term.namespace_selector.is_some());
        let has_other_scheduler = !matches!(self.scheduler_name.as_str(), "" | "default-scheduler");
        Placement {
            host_ports: running.flat_map(Container::host_ports).collect(),
            requests,
            limits: sum(|it| &it.limits),
            priority: self.priority,
            never_preempts: self.preemption_policy == "Never",
            has_unknown_rules: has_other_scheduler
                || selects_namespaces
                || !self.resource_claims.is_empty(),
            node_selector: self.node_selector,
            tolerations: self.tolerations,
            affinity: self.affinity,
            spread: self.topology_spread_constraints,
        }
    }
}

/// Whether the pod tells cluster-autoscaler that this volume's data may go.
fn is_safe_to_lose(annotations: &Labels, volume: &str) -> bool {
    let mut listed = annotations
        .get(SAFE_VOLUMES_ANNOTATION)
        .into_iter()
        .flat_map(|names| names.split(','));
    annotations
        .get(SAFE_TO_EVICT)
        .is_some_and(|value| value == "true")
        || listed.any(|name| name.trim() == volume)
}

fn role(labels: &Labels) -> Role {
    if well_known::are_of_a_primary(labels) {
        Role::DatabasePrimary
    } else if well_known::are_of_a_node_autoscaler(labels) {
        Role::NodeAutoscaler
    } else {
        Role::Other
    }
}

fn drain_label(labels: &Labels) -> Option<DrainLabel> {
    match labels.get("cluster.x-k8s.io/drain")?.as_str() {
        "skip" => Some(DrainLabel::Skip),
        "wait-completed" => Some(DrainLabel::WaitCompleted),
        _ => None,
    }
}

impl<'de> Deserialize<'de> for Pod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Wire::deserialize(deserializer).map(decode)
    }
}

fn volumes_of(metadata: &Metadata, spec: &Spec) -> PodVolumes {
    let mut found = PodVolumes::default();
    for volume in &spec.volumes {
        if let Some(dir) = &volume.empty_dir
            && dir.medium != "Memory"
        {
            if is_safe_to_lose(&metadata.annotations, &volume.name) {
                found.safe_empty_dirs.push(volume.name.clone());
            } else {
                found.empty_dirs.push(volume.name.clone());
            }
        }
        if let Some(source) = &volume.persistent_volume_claim {
            found.shared_claims.push(Name::from(&source.claim_name));
        }
        if volume.ephemeral.is_some() {
            let claim = format!("{}-{}", metadata.name, volume.name);
            found.ephemeral_claims.push(claim.into());
        }
        found.inline_disk |= volume.disk.is_some();
        found.has_host_path |= volume.host_path.is_some();
    }
    found
}

fn decode(
    Wire {
        metadata,
        spec,
        status,
    }: Wire<Spec, Status>,
) -> Pod {
    let not_ready = condition(&status.conditions, "Ready", "False");
    let starts = status
        .container_statuses
        .iter()
        .filter_map(|it| it.state.running.started_at);
    let index_failures = metadata.annotations.get(INDEX_FAILURES);
    let sleeps = spec.containers.iter().map(Container::pre_stop_sleep);
    let grace_seconds = spec.termination_grace_period_seconds.unwrap_or(30);
    let stopped = metadata.deletion_grace_period_seconds == Some(0);
    Pod {
        key: metadata.key(),
        node: (!spec.node_name.is_empty()).then(|| Name::from(&spec.node_name)),
        surge: Stored::read(metadata.annotations.get(SURGE_RECORD)),
        surge_choice: metadata.surge_choice(),
        accepted_findings: metadata.annotations.get(ACCEPT_ANNOTATION).map(Name::from),
        created: metadata.creation_timestamp.unwrap_or_default(),
        phase: status.phase,
        ready_since: status.true_since("Ready"),
        is_marked_unready: not_ready.is_some_and(|it| it.reason == MARKED_UNREADY),
        container_started: starts.max(),
        restarts: status.restarts(),
        runs_to_completion: matches!(spec.restart_policy.as_str(), "Never" | "OnFailure"),
        index_failures: index_failures
            .and_then(|text| text.parse().ok())
            .unwrap_or(0),
        pre_stop_sleep: sleeps.max().unwrap_or_default(),
        startup: status.startup(),
        trouble: status.trouble(),
        exit_code: status.exit_code(),
        deletion: metadata
            .deletion_timestamp
            .map(|due| Deletion { due, stopped }),
        grace_period: Duration::from_secs(grace_seconds.unsigned_abs()),
        mirror: metadata
            .annotations
            .contains_key("kubernetes.io/config.mirror"),
        critical: matches!(
            spec.priority_class_name.as_str(),
            "system-cluster-critical" | "system-node-critical"
        ),
        hold: status.hold(&metadata.annotations).map(Box::new),
        drain_label: drain_label(&metadata.labels),
        role: role(&metadata.labels),
        is_nominated: !status.nominated_node_name.is_empty(),
        volumes: volumes_of(&metadata, &spec).into(),
        placement: spec.into_placement().into(),
        uid: metadata.uid.into(),
        version: metadata.resource_version.into(),
        labels: metadata.labels.into(),
        owners: metadata.owner_references.into(),
        finalizers: metadata.finalizers,
    }
}
