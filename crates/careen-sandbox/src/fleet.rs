//! Nodes and apps to fill a sandbox with.

use std::{collections::BTreeMap, time::Duration};

use careen_kube::{Client, Resource, Selectors};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    simulator::DRIVER,
};

/// Nodes carry their pool under this label. A pool is named after the namespace whose apps run on
/// it, so that many fleets can share one sandbox without meeting.
pub const POOL_LABEL: &str = "sandbox.careen.dev/pool";

const READY_LIMIT: Duration = Duration::from_secs(180);

#[derive(Debug, Clone)]
pub struct NodeSpec {
    pub name: String,
    pub cpus: u32,
    pub labels: BTreeMap<String, String>,
}

impl NodeSpec {
    pub fn new(pool: &str, name: impl Into<String>, zone: &str) -> Self {
        let name = name.into();
        let labels = [
            (POOL_LABEL, pool),
            ("topology.kubernetes.io/zone", zone),
            ("kubernetes.io/hostname", &name),
        ];
        Self {
            labels: labels
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .into(),
            name,
            cpus: 16,
        }
    }

    pub fn manifest(&self) -> Value {
        let capacity = json!({ "cpu": self.cpus.to_string(), "memory": "64Gi", "pods": "110" });
        let mut status = node_status(true);
        status["capacity"] = capacity.clone();
        status["allocatable"] = capacity;
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": self.name,
                "labels": self.labels,
                "annotations": { "volumes.kubernetes.io/controller-managed-attach-detach": "true" },
            },
            "status": status,
        })
    }
}

/// Each time that a node comes up, it has a new boot ID.
fn node_status(ready: bool) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let mut status = json!({ "conditions": [{
        "type": "Ready",
        "status": if ready { "True" } else { "Unknown" },
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }]});
    if ready {
        status["nodeInfo"] = json!({ "bootID": format!("{:032x}", fastrand::u128(..)) });
    }
    status
}

/// Stops a node's simulated kubelet, or boots it.
pub async fn set_node_ready(client: &Client, node: &str, ready: bool) -> Result<()> {
    let patch = json!({ "status": node_status(ready) });
    client
        .patch::<IgnoredAny>(&Resource::NODES.subresource("status"), node, &patch)
        .await?;
    Ok(())
}

/// A workload whose pods have the label `app`, with its budget and volumes.
#[derive(Debug, Clone)]
pub struct App {
    workload: Value,
    budget: Option<Value>,
    volumes: bool,
}

impl App {
    pub fn deployment(name: &str, replicas: u32) -> Self {
        Self::new("Deployment", name).with("/spec/replicas", json!(replicas))
    }

    pub fn stateful_set(name: &str, replicas: u32) -> Self {
        Self::new("StatefulSet", name)
            .with("/spec/replicas", json!(replicas))
            .with("/spec/serviceName", json!(name))
            .with("/spec/podManagementPolicy", json!("Parallel"))
    }

    pub fn daemon_set(name: &str) -> Self {
        Self::new("DaemonSet", name)
    }

    fn new(kind: &str, name: &str) -> Self {
        let container = json!({
            "name": "app",
            "image": "app",
            "resources": { "requests": { "cpu": "250m" } },
        });
        let workload = json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": { "name": name },
            "spec": {
                "selector": { "matchLabels": { "app": name } },
                "template": {
                    "metadata": { "labels": { "app": name } },
                    "spec": { "containers": [container] },
                },
            },
        });
        Self {
            workload,
            budget: None,
            volumes: false,
        }
    }

    /// Sets any field of the workload, by a JSON pointer.
    #[must_use]
    pub fn with(mut self, pointer: &str, value: Value) -> Self {
        let keys = pointer.split('/').skip(1).map(|key| key.replace("~1", "/"));
        let place = keys.fold(&mut self.workload, |at, key| match key.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[key],
        });
        *place = value;
        self
    }

    #[must_use]
    pub fn with_pod_spec(self, field: &str, value: Value) -> Self {
        self.with(&format!("/spec/template/spec/{field}"), value)
    }

    #[must_use]
    pub fn with_pod_annotation(mut self, key: &str, value: &str) -> Self {
        self.workload["spec"]["template"]["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Adds a disruption budget of the same name, such as `{"maxUnavailable": 1}`.
    #[must_use]
    pub fn with_budget(self, spec: Value) -> Self {
        Self {
            budget: Some(spec),
            ..self
        }
    }

    /// Gives a StatefulSet a ReadWriteOnce volume for each pod, and another workload one in all.
    #[must_use]
    pub fn with_volumes(self) -> Self {
        Self {
            volumes: true,
            ..self
        }
    }

    /// The objects to create, for the pool and namespace of this name.
    pub fn manifests(&self, namespace: &str) -> Vec<Value> {
        let mut workload = self.workload.clone();
        let name = workload["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        workload["metadata"]["namespace"] = json!(namespace);
        workload["spec"]["template"]["spec"]["nodeSelector"][POOL_LABEL] = json!(namespace);
        workload["spec"]["template"]["spec"]["containers"][0]["name"] = json!("app");

        let mut objects = Vec::new();
        if self.volumes && workload["kind"] == "StatefulSet" {
            for ordinal in 0..workload["spec"]["replicas"].as_u64().unwrap_or(0) {
                objects.extend(bound_volume(namespace, &format!("data-{name}-{ordinal}")));
            }
            workload["spec"]["volumeClaimTemplates"] =
                json!([{ "metadata": { "name": "data" }, "spec": claim_spec() }]);
        } else if self.volumes {
            objects.extend(bound_volume(namespace, &name));
            let volume = json!({ "name": "data", "persistentVolumeClaim": { "claimName": name } });
            workload["spec"]["template"]["spec"]["volumes"] = json!([volume]);
        }
        if self.volumes {
            // A volume that no container mounts is not attached.
            let mount = json!([{ "name": "data", "mountPath": "/data" }]);
            workload["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = mount;
        }
        if let Some(mut spec) = self.budget.clone() {
            spec["selector"] = workload["spec"]["selector"].clone();
            let metadata = json!({ "namespace": namespace, "name": name });
            let kind = "PodDisruptionBudget";
            objects.push(json!({
                "apiVersion": "policy/v1",
                "kind": kind,
                "metadata": metadata,
                "spec": spec,
            }));
        }
        objects.push(workload);
        objects
    }
}

fn claim_spec() -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "",
        "resources": { "requests": { "storage": "1Gi" } },
    })
}

fn bound_volume(namespace: &str, claim: &str) -> [Value; 2] {
    let name = format!("{namespace}-{claim}");
    let mut spec = claim_spec();
    spec["volumeName"] = json!(name);
    let reference = json!({ "namespace": namespace, "name": claim });
    [
        json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "claimRef": reference,
            "csi": { "driver": DRIVER, "volumeHandle": name },
        }}),
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": reference,
            "spec": spec,
        }),
    ]
}

/// The claim `data`, bound to a `local` volume on this node.
pub fn local_volume(namespace: &str, node: &str) -> [Value; 2] {
    let [mut volume, claim] = bound_volume(namespace, "data");
    let term = json!({
        "matchExpressions": [{
            "key": "kubernetes.io/hostname",
            "operator": "In",
            "values": [node],
        }],
    });
    volume["spec"]["csi"] = Value::Null;
    volume["spec"]["local"] = json!({ "path": "/data" });
    volume["spec"]["nodeAffinity"] = json!({ "required": { "nodeSelectorTerms": [term] } });
    [volume, claim]
}

pub async fn create_namespace(client: &Client, name: &str) -> Result<()> {
    apply(
        client,
        [json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } })],
    )
    .await
}

/// Creates objects in order.
pub async fn apply(client: &Client, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    for object in objects {
        client
            .create::<IgnoredAny>(&resource_of(&object), &object)
            .await?;
    }
    Ok(())
}

/// Guesses the object's resource from its kind, so the kind must have a regular English plural.
pub fn resource_of(object: &Value) -> Resource {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    let resource = Resource::new(group, version, plural);
    object["metadata"]["namespace"]
        .as_str()
        .map_or(resource.clone(), |namespace| {
            resource.in_namespace(namespace)
        })
}

/// Waits until the pool's nodes take pods, and every workload in its namespace has all its pods
/// available.
pub async fn wait_until_ready(client: &Client, namespace: &str) -> Result<()> {
    let start = tokio::time::Instant::now();
    while let Some(name) = first_unready(client, namespace).await? {
        if start.elapsed() > READY_LIMIT {
            return Err(Error::Timeout(format!("{name} in {namespace} to be ready")));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn first_unready(client: &Client, namespace: &str) -> Result<Option<String>> {
    let pool = Selectors::default().labels(format!("{POOL_LABEL}={namespace}"));
    let is_new = |node: &&Value| {
        let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
        taints.any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
    };
    if let Some(node) = client
        .list::<Value>(&Resource::NODES, &pool)
        .await?
        .iter()
        .find(is_new)
    {
        return Ok(Some(node["metadata"]["name"].to_string()));
    }
    for (resource, wanted, available) in [
        (
            Resource::DEPLOYMENTS,
            "/spec/replicas",
            "/status/availableReplicas",
        ),
        (
            Resource::STATEFUL_SETS,
            "/spec/replicas",
            "/status/readyReplicas",
        ),
        (
            Resource::DAEMON_SETS,
            "/status/desiredNumberScheduled",
            "/status/numberReady",
        ),
    ] {
        for workload in client
            .list::<Value>(&resource.in_namespace(namespace), &Selectors::default())
            .await?
        {
            let count = |pointer| {
                workload
                    .pointer(pointer)
                    .and_then(Value::as_u64)
                    .unwrap_or(0)
            };
            if count("/status/observedGeneration") < count("/metadata/generation")
                || count(available) != count(wanted)
            {
                return Ok(Some(workload["metadata"]["name"].to_string()));
            }
        }
    }
    Ok(None)
}
