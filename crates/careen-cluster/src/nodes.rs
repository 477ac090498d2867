//! A cluster's Node objects, as far as the reconciler looks at them.

use std::collections::BTreeMap;

use careen_executor::APPLY_LABEL;
use careen_kube::{Client, Resource, Selectors};
use serde::Deserialize;
use serde_json::json;

use crate::{
    machine::Machine,
    node_settings::{CONTROL_PLANE, Labels, NodeSettings, OS_LABEL, POOL_LABEL, Taint},
    spec::{NodePool, Role, Size, Version},
};

pub(crate) const ARCH_LABEL: &str = "kubernetes.io/arch";
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Keys that describe one machine, or that some controller sets by itself.
const NOT_INHERITED: [&str; 22] = [
    "careen.dev/",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/",
    "alpha.kubernetes.io/",
    "node.alpha.kubernetes.io/",
    "node.kubernetes.io/instance-type",
    "node.kubernetes.io/windows-build",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/",
    "volumes.kubernetes.io/",
    "csi.volume.kubernetes.io/",
    "kubeadm.alpha.kubernetes.io/",
    "flannel.alpha.coreos.com/",
    "projectcalico.org/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
];
pub(crate) type Nodes = BTreeMap<String, Node>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    metadata: Metadata,
    spec: NodeSpec,
    status: Status,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Labels,
    annotations: Labels,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    capacity: Labels,
    node_info: Info,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: String,
    os_image: String,
}

pub(crate) async fn list(client: &Client) -> careen_kube::Result<Nodes> {
    let nodes: Vec<Node> = client.list(&Resource::NODES, &Selectors::default()).await?;
    Ok(nodes
        .into_iter()
        .map(|node| (node.metadata.name.clone(), node))
        .collect())
}

/// Describes a node of this pool that does not exist yet, for a forecast.
pub(crate) fn forecast_node(
    pool: &NodePool,
    version: Version,
    name: String,
    old: Option<&Node>,
) -> Option<careen_model::Node> {
    let mut machine = Machine::new(pool, version, &[]);
    machine.inheritance = old.map(|old| old.inheritance(&machine));
    let NodeSettings {
        mut labels,
        taints,
        cordoned,
        ..
    } = machine.node_settings();
    labels.insert("kubernetes.io/hostname".into(), name.clone());
    labels.extend(
        old.and_then(|old| old.metadata.labels.get_key_value(ARCH_LABEL))
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    labels
        .entry(ARCH_LABEL.into())
        .or_insert(architecture().into());
    let node = json!({
        "metadata": { "name": name, "uid": name, "labels": labels },
        "spec": { "taints": taints, "unschedulable": cordoned },
        "status": {
            "conditions": [{ "type": "Ready", "status": "True" }],
            "allocatable": pool.size.capacity(),
        },
    });
    serde_json::from_value(node).ok()
}

/// Returns this machine's architecture, as Kubernetes names it.
pub(crate) fn architecture() -> &'static str {
    if std::env::consts::ARCH == "aarch64" {
        "arm64"
    } else {
        "amd64"
    }
}

impl Node {
    /// Whether it is short of disk, memory or process IDs.
    pub(crate) fn is_under_pressure(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|it| it.r#type.ends_with("Pressure") && it.status == "True")
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    /// Whether it is Ready, and the control plane has noticed that.
    pub(crate) fn takes_pods(&self) -> bool {
        self.is_ready() && self.spec.taints.iter().all(|taint| taint.key != NOT_READY)
    }

    /// Whether a NodeMaintenance holds it.
    pub(crate) fn is_held(&self) -> bool {
        self.metadata
            .annotations
            .contains_key(careen_model::Node::MAINTENANCE)
    }

    pub(crate) fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    pub(crate) fn pool(&self) -> Option<&str> {
        self.metadata.labels.get(POOL_LABEL).map(String::as_str)
    }

    pub(crate) fn roll(&self) -> Option<&str> {
        self.metadata.labels.get(APPLY_LABEL).map(String::as_str)
    }

    pub(crate) fn version(&self) -> Option<Version> {
        Version::reported(&self.status.node_info.kubelet_version)
    }

    pub(crate) fn role(&self) -> Role {
        let labels = &self.metadata.labels;
        if labels.contains_key(CONTROL_PLANE)
            || labels.contains_key("node-role.kubernetes.io/master")
        {
            Role::ControlPlane
        } else if labels.get(OS_LABEL).is_some_and(|os| os == "windows") {
            Role::WindowsWorker
        } else {
            Role::LinuxWorker
        }
    }

    pub(crate) fn image(&self) -> &str {
        let image = &self.status.node_info.os_image;
        if image.trim().is_empty() {
            "unknown"
        } else {
            image
        }
    }

    /// Rounds up, because the kernel keeps some of a machine's memory to itself.
    pub(crate) fn size(&self) -> Size {
        let amount = |name| {
            self.status
                .capacity
                .get(name)
                .and_then(|text| careen_model::parse_quantity(text))
                .unwrap_or(0.0)
        };
        Size::custom(
            amount("cpu").ceil() as u32,
            (amount("memory") / f64::from(1 << 30)).ceil() as u32,
        )
    }

    /// Returns what people have put on this node, for the machine that replaces it.
    pub(crate) fn inheritance(&self, machine: &Machine) -> NodeSettings {
        let own = machine.base_node_settings();
        let is_custom = |key: &str| {
            !NOT_INHERITED.iter().any(|prefix| key.starts_with(prefix))
                && !key.ends_with("-pressure")
        };
        let custom = |marks: &Labels| {
            marks
                .clone()
                .into_iter()
                .filter(|(key, _)| is_custom(key))
                .collect()
        };
        let taints = self
            .spec
            .taints
            .iter()
            .filter(|taint| is_custom(&taint.key) && !own.taints.contains(taint));
        NodeSettings {
            labels: custom(&self.metadata.labels),
            annotations: custom(&self.metadata.annotations),
            taints: taints.cloned().collect(),
            cordoned: self.spec.unschedulable,
        }
    }
}
