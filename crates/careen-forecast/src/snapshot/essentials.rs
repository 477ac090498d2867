//! What a snapshot keeps of an object. Only what is listed here gets in, so a field that Kubernetes adds stays out.

use std::sync::LazyLock;

use careen_model::Container;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// `true` keeps a field whole. A list is treated as each of its elements.
static KEPT: LazyLock<Value> = LazyLock::new(|| {
    let whole = |names: &str| Value::from_iter(names.split_whitespace().map(|name| (name, true)));
    let with = |mut fields: Value, more: Value| {
        for (name, kept) in more.as_object().into_iter().flatten() {
            fields[name] = kept.clone();
        }
        fields
    };
    let annotations = whole(
        "careen.dev/surge careen.dev/accept careen.dev/detached careen.dev/reboot-required karpenter.sh/do-not-disrupt kubernetes.io/config.mirror
         cluster-autoscaler.kubernetes.io/safe-to-evict deployment.kubernetes.io/revision careen.dev/maintenance
        batch.kubernetes.io/job-index-failure-count volume.kubernetes.io/selected-node
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes cluster.x-k8s.io/cluster-namespace cluster.x-k8s.io/machine",
    );
    let metadata = whole(
        "name namespace uid generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds labels finalizers ownerReferences",
    );
    let metadata = with(metadata, json!({ "annotations": annotations }));

    let containers = json!({
        "name": true,
        "restartPolicy": true,
        "resources": whole("requests limits"),
        "ports": whole("containerPort hostPort protocol"),
    });
    let sources = "ephemeral awsElasticBlockStore gcePersistentDisk azureDisk cinder vsphereVolume iscsi rbd fc portworxVolume";
    let volumes = with(
        whole("name emptyDir persistentVolumeClaim"),
        sources.split(' ').map(|name| (name, json!({}))).collect(),
    );
    let pod = whole(
        "nodeName nodeSelector affinity tolerations topologySpreadConstraints overhead priorityClassName terminationGracePeriodSeconds restartPolicy
        priority preemptionPolicy schedulerName",
    );
    let pod_parts = json!({
        "containers": containers,
        "initContainers": containers,
        "volumes": volumes,
        "resources": whole("requests limits"), "resourceClaims": whole("name"),
    });
    let pod = with(pod, pod_parts);

    let spec = whole(
        "providerID unschedulable taints replicas selector strategy minReadySeconds paused podManagementPolicy ordinals minAvailable maxUnavailable
         unhealthyPodEvictionPolicy accessModes volumeName nodeAffinity attacher podSelector hard scopes scopeSelector limits
        externalTrafficPolicy internalTrafficPolicy backoffLimit backoffLimitPerIndex podFailurePolicy",
    );
    let peers = whole("podSelector namespaceSelector");
    let parts = json!({
        "template": { "metadata": metadata, "spec": pod },
        "volumeClaimTemplates": { "metadata": { "name": true } },
        "local": {},
        "hostPath": {},
        "source": whole("persistentVolumeName"),
        "ingress": { "from": peers },
        "egress": { "to": peers },
    });
    let states = json!({
        "restartCount": true,
        "state": { "waiting": whole("reason"), "terminated": whole("exitCode") },
    });
    let status = whole(
        "phase startTime allocatable observedGeneration disruptionsAllowed currentHealthy desiredHealthy expectedPods disruptedPods
        failed uncountedTerminatedPods",
    );
    let status_parts = json!({
        "conditions": whole("type status reason lastTransitionTime"),
        "containerStatuses": states,
        "initContainerStatuses": states,
        "nodeInfo": whole("bootID"),
        "detachError": {},
    });
    let webhooks =
        json!({ "failurePolicy": true, "clientConfig": { "service": whole("namespace name") } });
    let object = json!({
        "metadata": metadata,
        "spec": with(with(spec, pod), parts),
        "status": with(status, status_parts),
        "webhooks": webhooks,
    });
    with(whole("apiVersion kind value preemptionPolicy"), object)
});

pub(super) fn of(object: &Value) -> Value {
    let mut kept = keep(object, &KEPT);
    // What is left of a Secret's or a ConfigMap's volume is its name, which is often theirs.
    for path in ["/spec/volumes", "/spec/template/spec/volumes"] {
        if let Some(Value::Array(volumes)) = kept.pointer_mut(path) {
            volumes.retain(|volume| volume.as_object().is_some_and(|fields| fields.len() > 1));
        }
    }
    // Of a preStop hook only the length of its sleep is kept, because its command may hold anything.
    for path in ["/spec/containers", "/spec/template/spec/containers"] {
        if let (Some(Value::Array(originals)), Some(Value::Array(copies))) =
            (object.pointer(path), kept.pointer_mut(path))
        {
            for (original, copy) in originals.iter().zip(copies) {
                let seconds = Container::deserialize(original)
                    .unwrap_or_default()
                    .pre_stop_sleep()
                    .as_secs();
                if seconds > 0 {
                    let command = json!(["sleep", seconds.to_string()]);
                    copy["lifecycle"] = json!({ "preStop": { "exec": { "command": command } } });
                }
            }
        }
    }
    // The holder names a user and a host, and a reason is anybody's text.
    set_in_record(&mut kept, "detached", "holder", json!(""));
    set_in_record(&mut kept, "maintenance", "reason", Value::Null);
    kept
}

fn set_in_record(object: &mut Value, record: &str, field: &str, value: Value) {
    if let Some(record) = object.pointer_mut(&format!("/metadata/annotations/careen.dev~1{record}"))
    {
        let mut fields: Map<_, _> = record
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        fields.insert(field.into(), value);
        *record = Value::from(fields).to_string().into();
    }
}

fn keep(value: &Value, kept: &Value) -> Value {
    match value {
        _ if *kept == true => value.clone(),
        Value::Array(elements) => elements.iter().map(|element| keep(element, kept)).collect(),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .filter_map(|(name, value)| Some((name.clone(), keep(value, kept.get(name)?))));
            Map::from_iter(fields.filter(|(_, value)| !value.is_null())).into()
        }
        _ => Value::Null,
    }
}
