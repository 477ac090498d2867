//! The sandbox's copies of Deployments, ReplicaSets, StatefulSets and DaemonSets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    json::{controller_of, elements, pick, rebuilt, text},
    source::Source,
    template::copy_template,
};
use crate::simulator::START_ANNOTATION;

/// A Deployment's pods start as slowly as those of its current ReplicaSet.
pub(super) fn copy_deployments(source: &Source, replica_sets: &[&Value]) -> Vec<Value> {
    let by_revision: BTreeMap<_, _> = replica_sets
        .iter()
        .map(|set| ((text(&controller_of(set)["uid"]), revision_of(set)), *set))
        .collect();
    let mut copies = Vec::new();
    for deployment in source.all("Deployment") {
        let key = (
            text(&deployment["metadata"]["uid"]),
            revision_of(deployment),
        );
        let current = by_revision.get(&key).copied().unwrap_or(deployment);
        copies.push(copy_starting_like(source, deployment, current));
    }
    copies
}

pub(super) fn copy_workload(source: &Source, workload: &Value) -> Value {
    copy_starting_like(source, workload, workload)
}

/// The pods of `controller` tell how long a start takes.
fn copy_starting_like(source: &Source, workload: &Value, controller: &Value) -> Value {
    let spec = &workload["spec"];
    let claim_names: Vec<_> = elements(&spec["volumeClaimTemplates"])
        .map(|claim| &claim["metadata"]["name"])
        .collect();
    let annotations = json!({
        START_ANNOTATION: source.startup_of(&controller["metadata"]["uid"]),
        // With their images gone, only this tells the templates of two revisions apart.
        "rehearsal.careen.dev/revision": revision_of(workload),
    });
    let min_ready = spec["minReadySeconds"]
        .as_f64()
        .map(|seconds| (seconds / source.speed).round() as u32);
    let mut changed_fields = json!({
        "template": copy_template(source, &spec["template"], annotations, &claim_names),
        "minReadySeconds": min_ready,
    });
    if matches!(text(&workload["kind"]), "StatefulSet" | "DaemonSet") {
        // The pods are of a revision that the sandbox has never seen, and it must not replace them.
        changed_fields["updateStrategy"] = json!({ "type": "OnDelete" });
    }
    if workload["kind"] == "StatefulSet" {
        changed_fields["volumeClaimTemplates"] =
            claim_names.into_iter().map(claim_template).collect();
    }
    let spec = pick(
        spec,
        "replicas selector strategy paused podManagementPolicy ordinals",
        changed_fields,
    );
    let owner = controller_of(workload);
    let owners = source.has_owner(owner).then_some([owner]);
    rebuilt(
        workload,
        json!({ "ownerReferences": owners }),
        json!({ "spec": spec }),
    )
}

fn claim_template(name: &Value) -> Value {
    json!({
        "metadata": { "name": name },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    })
}

fn revision_of(workload: &Value) -> &str {
    text(&workload["metadata"]["annotations"]["deployment.kubernetes.io/revision"])
}
