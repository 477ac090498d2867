//! The sandbox's copy of a pod template, which workloads, stand-ins and pods all start from.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    json::{elements, merged, pick, text},
    source::Source,
};

const COPIED_FIELDS: &str = "nodeName nodeSelector affinity tolerations topologySpreadConstraints \
    terminationGracePeriodSeconds resources";

/// `claim_names` are the volumes that a StatefulSet adds.
pub(super) fn copy_template(
    source: &Source,
    template: &Value,
    more_annotations: Value,
    claim_names: &[&Value],
) -> Value {
    let spec = &template["spec"];
    let (volumes, left_out): (Vec<_>, Vec<_>) = elements(&spec["volumes"])
        .partition(|it| it["emptyDir"].is_object() || it["persistentVolumeClaim"].is_object());

    let mut annotations = merged(&template["metadata"]["annotations"], more_annotations);
    // A disk that the pod names itself keeps it from being surged, and this annotation does the same.
    if left_out.into_iter().any(is_inline_disk) {
        annotations["careen.dev/surge"] = "false".into();
    }
    // A simulated pod never completes, so a roll must not wait for that.
    if matches!(text(&spec["restartPolicy"]), "Never" | "OnFailure")
        && let Some(annotations) = annotations.as_object_mut()
    {
        annotations.remove("karpenter.sh/do-not-disrupt");
        annotations.remove("cluster-autoscaler.kubernetes.io/safe-to-evict");
    }

    // A volume that no container mounts is not attached.
    let mut names: BTreeSet<_> = volumes.iter().map(|volume| text(&volume["name"])).collect();
    names.extend(claim_names.iter().map(|name| text(name)));
    let mounts: Vec<_> = names
        .iter()
        .map(|name| json!({ "name": name, "mountPath": format!("/{name}") }))
        .collect();
    let containers = |field: &str| -> Vec<Value> {
        elements(&spec[field])
            .map(|it| merged(it, json!({ "image": "none", "volumeMounts": mounts })))
            .collect()
    };
    let priority_class = spec["priorityClassName"]
        .as_str()
        .filter(|name| source.has_priority_class(name));
    let changed_fields = json!({
        "containers": containers("containers"),
        "initContainers": containers("initContainers"),
        "volumes": volumes,
        "priorityClassName": priority_class,
    });
    json!({
        "metadata": pick(&template["metadata"], "labels", json!({ "annotations": annotations })),
        "spec": pick(spec, COPIED_FIELDS, changed_fields),
    })
}

fn is_inline_disk(volume: &Value) -> bool {
    let mut fields = volume.as_object().into_iter().flatten();
    fields.any(|(field, _)| field != "name" && field != "ephemeral")
}

/// The API server has merged `matchLabelKeys` into a pod's selectors, and refuses to do that twice.
pub(super) fn without_merged_keys(value: &Value) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(without_merged_keys).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !matches!(name.as_str(), "matchLabelKeys" | "mismatchLabelKeys"))
            .map(|(name, value)| (name.clone(), without_merged_keys(value)))
            .collect(),
        other => other.clone(),
    }
}
