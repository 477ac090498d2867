//! A cluster's Node objects, as far as the reconciler looks at them.

use std::{collections::BTreeMap, time::Duration};

use careen_executor::APPLY_LABEL;
use careen_kube::{Client, ConnectOptions, DeleteOptions, Resource, Selectors, patiently};
use serde::{Deserialize, Serialize};

use serde_json::{Value, json};

use crate::{
    NodePool, Result, Role, Secret,
    record::Machine,
    spec::{Size, Version},
};

pub(crate) const POOL_LABEL: &str = "careen.dev/pool";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub(crate) const ARCH_LABEL: &str = "kubernetes.io/arch";
const OS_LABEL: &str = "kubernetes.io/os";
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

type Labels = BTreeMap<String, String>;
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    key: String,
    value: String,
    effect: String,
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

/// What people have put on a node, for the one that replaces it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inheritance {
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    pub(crate) taints: Vec<Taint>,
    pub(crate) cordoned: bool,
}

pub(crate) async fn connect(
    kubeconfig: &Secret,
    server: Option<&str>,
    patience: Option<Duration>,
) -> Result<Client> {
    let mut options = ConnectOptions::default();
    options.kubeconfig_text = Some(kubeconfig.expose().into());
    options.server = server.map(String::from);
    options.request_timeout = patience.unwrap_or(options.request_timeout);
    Ok(Client::connect(&options).await?)
}

pub(crate) async fn list(client: &Client) -> careen_kube::Result<Nodes> {
    let nodes: Vec<Node> = client.list(&Resource::NODES, &Selectors::default()).await?;
    Ok(nodes
        .into_iter()
        .map(|node| (node.metadata.name.clone(), node))
        .collect())
}

/// One that is gone already is no error.
pub(crate) async fn delete(client: &Client, resource: &Resource, name: &str) -> Result<()> {
    let options = DeleteOptions::default();
    match patiently(|| client.delete(resource, name, &options)).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}

/// A node of this pool that does not exist yet, for a forecast.
pub(crate) fn as_it_will_be(
    pool: &NodePool,
    version: Version,
    name: String,
    old: Option<&Node>,
) -> Option<careen_model::Node> {
    let mut machine = Machine::new(pool, version, &[]);
    machine.inheritance = old.map(|old| old.inheritance(&machine));
    let Inheritance {
        mut labels,
        taints,
        cordoned,
        ..
    } = machine.marks();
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
        "status": { "conditions": [{ "type": "Ready", "status": "True" }], "allocatable": pool.size.capacity() },
    });
    serde_json::from_value(node).ok()
}

/// This machine's, as Kubernetes names it.
pub(crate) fn architecture() -> &'static str {
    if std::env::consts::ARCH == "aarch64" {
        "arm64"
    } else {
        "amd64"
    }
}

impl Node {
    /// Short of disk, memory or process IDs.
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

    /// Ready, and the control plane has seen that.
    pub(crate) fn takes_pods(&self) -> bool {
        self.is_ready() && self.spec.taints.iter().all(|taint| taint.key != NOT_READY)
    }

    /// By a NodeMaintenance.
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
        match labels.get(OS_LABEL).map(String::as_str) {
            _ if labels.contains_key(CONTROL_PLANE)
                || labels.contains_key("node-role.kubernetes.io/master") =>
            {
                Role::ControlPlane
            }
            Some("windows") => Role::WindowsWorker,
            _ => Role::LinuxWorker,
        }
    }

    pub(crate) fn image(&self) -> &str {
        Some(self.status.node_info.os_image.as_str())
            .filter(|image| !image.trim().is_empty())
            .unwrap_or("unknown")
    }

    /// Rounded up, because the kernel keeps some of a machine's memory to itself.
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

    pub(crate) fn inheritance(&self, machine: &Machine) -> Inheritance {
        let own = machine.own_marks();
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
        Inheritance {
            labels: custom(&self.metadata.labels),
            annotations: custom(&self.metadata.annotations),
            taints: taints.cloned().collect(),
            cordoned: self.spec.unschedulable,
        }
    }
}

impl Inheritance {
    /// Adds these to what a Node has.
    pub(crate) fn put_on(&self, node: &mut Value) {
        for (field, marks) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            marks
                .iter()
                .for_each(|(key, value)| node["metadata"][field][key] = json!(value));
        }
        let mut taints = node["spec"]["taints"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        for taint in &self.taints {
            if !taints
                .iter()
                .any(|it| it["key"] == *taint.key && it["effect"] == *taint.effect)
            {
                taints.push(json!(taint));
                node["spec"]["taints"] = json!(taints);
            }
        }
        if self.cordoned {
            node["spec"]["unschedulable"] = true.into();
        }
    }
}

impl Machine {
    fn own_marks(&self) -> Inheritance {
        let os = if self.role == Role::WindowsWorker {
            "windows"
        } else {
            "linux"
        };
        let size = self.size.to_string();
        let labels = [
            (POOL_LABEL, &*self.pool),
            (OS_LABEL, os),
            ("node.kubernetes.io/instance-type", &size),
        ];
        let role = (self.role == Role::ControlPlane).then_some((CONTROL_PLANE, ""));
        let taint = role.or((self.role == Role::WindowsWorker).then_some(("os", "windows")));
        Inheritance {
            labels: labels
                .into_iter()
                .chain(role)
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            taints: Vec::from_iter(taint.map(|(key, value)| Taint {
                key: key.into(),
                value: value.into(),
                effect: "NoSchedule".into(),
            })),
            ..Inheritance::default()
        }
    }

    /// What its Node must have from the start, before any pod can land on it.
    pub(crate) fn marks(&self) -> Inheritance {
        let (mut marks, own) = (
            self.inheritance.clone().unwrap_or_default(),
            self.own_marks(),
        );
        marks.labels.extend(own.labels);
        marks.taints.retain(|taint| {
            own.taints
                .iter()
                .all(|ours| (&ours.key, &ours.effect) != (&taint.key, &taint.effect))
        });
        marks.taints.extend(own.taints);
        marks
    }
}
