//! The labels, annotations, taints and cordon that careen gives a new Node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const POOL_LABEL: &str = "careen.dev/pool";
pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub(crate) const OS_LABEL: &str = "kubernetes.io/os";

pub(crate) type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) effect: String,
}

/// What a new Node is given: by its pool, and by people who had put it on the node that it
/// replaces.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeSettings {
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    pub(crate) taints: Vec<Taint>,
    pub(crate) cordoned: bool,
}

impl NodeSettings {
    /// Adds these to what a Node has.
    pub(crate) fn add_to(&self, node: &mut Value) {
        for (key, value) in &self.labels {
            node["metadata"]["labels"][key] = json!(value);
        }
        for (key, value) in &self.annotations {
            node["metadata"]["annotations"][key] = json!(value);
        }
        let mut taints = node["spec"]["taints"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        for taint in &self.taints {
            let is_there = taints
                .iter()
                .any(|it| it["key"] == *taint.key && it["effect"] == *taint.effect);
            if !is_there {
                taints.push(json!(taint));
                node["spec"]["taints"] = json!(taints);
            }
        }
        if self.cordoned {
            node["spec"]["unschedulable"] = true.into();
        }
    }
}

impl Taint {
    pub(crate) fn no_schedule(key: &str, value: &str) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            effect: "NoSchedule".into(),
        }
    }
}
