//! Rewrites a snapshot's objects so that a sandbox accepts them and its controllers leave them alone.
//!
//! Nothing here does I/O.

mod json;
mod network;
mod pods;
mod source;
mod stand_in;
mod storage;
mod template;
mod workloads;

use std::collections::BTreeMap;

use careen_plan::{App, Snapshot};
use jiff::Timestamp;
use serde_json::{Value, json};

use self::{
    json::{is_ready, merged, pick, rebuilt, with_spec},
    source::Source,
    storage::BoundVolume,
};

/// The sandbox's copies of all the objects in a snapshot.
pub struct ClusterCopy {
    /// They are created wave by wave. Each object is in a later wave than its owner.
    pub(super) waves: Vec<Vec<Value>>,
    /// How many volumes the controllers will attach.
    pub(super) attachments: usize,
    /// The app that each stand-in stands for, or `None` for a Job.
    pub stand_ins: BTreeMap<App, Option<App>>,
}

impl ClusterCopy {
    /// The snapshot must have [kept its objects](Snapshot::keeping_objects).
    pub fn of(snapshot: &Snapshot, speed: f64, now: Timestamp) -> Self {
        let source = &Source::new(snapshot, speed, now);
        let pods: Vec<_> = source
            .all("Pod")
            .filter(|pod| pods::is_copied(pod))
            .collect();
        let replica_sets: Vec<_> = source
            .all("ReplicaSet")
            .filter(|set| set["spec"]["replicas"] != 0)
            .collect();
        let stand_ins = stand_in::group_by_stand_in(source, &pods);
        let volumes = storage::bound_volumes(source);
        let waves = vec![
            cluster_scoped(source, &volumes),
            apps(source, &replica_sets, &stand_ins),
            replica_sets
                .iter()
                .map(|set| workloads::copy_workload(source, set))
                .collect(),
            pods.iter().map(|pod| pods::copy_pod(source, pod)).collect(),
            rules(source),
        ];
        Self {
            waves,
            attachments: storage::expected_attachments(&volumes, &pods),
            stand_ins: stand_ins
                .iter()
                .map(|pods| stand_in::apps_of(pods[0]))
                .collect(),
        }
    }
}

fn cluster_scoped(source: &Source, volumes: &[BoundVolume]) -> Vec<Value> {
    let mut wave = Vec::new();
    for name in source.namespaces() {
        wave.push(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }));
    }
    for class in source.all("PriorityClass") {
        let body = pick(class, "value preemptionPolicy", json!({}));
        wave.push(rebuilt(class, json!({}), body));
    }
    wave.extend(source.all("Node").map(|node| copy_node(node, source.now)));
    wave.extend(volumes.iter().map(storage::copy_volume));
    wave
}

fn apps(source: &Source, replica_sets: &[&Value], stand_ins: &[Vec<&Value>]) -> Vec<Value> {
    let mut wave = workloads::copy_deployments(source, replica_sets);
    for workload in source.all("StatefulSet").chain(source.all("DaemonSet")) {
        wave.push(workloads::copy_workload(source, workload));
    }
    for pods in stand_ins {
        wave.push(stand_in::replica_set_for(source, pods));
    }
    wave.extend(source.all("PersistentVolumeClaim").map(storage::copy_claim));
    wave
}

/// These come last, or a quota would keep out the pods that it is to count.
fn rules(source: &Source) -> Vec<Value> {
    let mut wave = Vec::new();
    wave.extend(source.all("Service").map(network::copy_service));
    wave.extend(
        source
            .all("NetworkPolicy")
            .map(network::copy_network_policy),
    );
    for kind in ["PodDisruptionBudget", "ResourceQuota", "LimitRange"] {
        wave.extend(source.all(kind).map(|it| with_spec(it, it["spec"].clone())));
    }
    wave
}

fn copy_node(node: &Value, now: Timestamp) -> Value {
    let ready = json!({
        "type": "Ready",
        "status": if is_ready(node) { "True" } else { "Unknown" },
        "lastHeartbeatTime": format!("{now:.0}"),
    });
    let status = json!({ "capacity": node["status"]["allocatable"], "conditions": [ready] });
    let attaches = json!({ "volumes.kubernetes.io/controller-managed-attach-detach": "true" });
    rebuilt(
        node,
        json!({ "annotations": merged(&node["metadata"]["annotations"], attaches) }),
        json!({
            "spec": pick(&node["spec"], "unschedulable taints", json!({})),
            "status": pick(&node["status"], "allocatable nodeInfo", status),
        }),
    )
}
