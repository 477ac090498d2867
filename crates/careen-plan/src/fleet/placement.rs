//! What a pod asks of a node: the scheduler's hard rules, as data.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::node::{Node, Taint};
use crate::{
    Selector,
    selector::{Labels, Requirement},
    units::Quantity,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    pub(crate) requests: Resources,
    pub(crate) host_ports: Vec<Port>,
    pub(crate) node_selector: Labels,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) affinity: Affinity,
    pub(crate) spread: Vec<Spread>,
}

impl Placement {
    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        })
    }

    /// Whether its node selector and required node affinity allow this node.
    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.affinity.node_affinity.required.as_ref().is_none_or(|required| required.matches(node))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Resources(pub(crate) BTreeMap<String, Quantity>);

impl Resources {
    pub(crate) fn get(&self, name: &str) -> u64 {
        self.0.get(name).map_or(0, |quantity| quantity.0)
    }

    fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        for (name, quantity) in &other.0 {
            self.0.insert(name.clone(), Quantity(combine(self.get(name), quantity.0)));
        }
    }

    /// Containers and sidecars run together; other init containers run one by one before them.
    pub(super) fn requested(containers: &[Container], init: &[Container], overhead: &Self) -> Self {
        let (sidecars, before): (Vec<_>, Vec<_>) = init.iter().partition(|init| init.restart_policy == "Always");
        let mut total = Self(BTreeMap::from([("pods".to_owned(), Quantity(1000))]));
        containers.iter().chain(sidecars).for_each(|one| total.merge(&one.resources.requests, u64::saturating_add));
        before.iter().for_each(|one| total.merge(&one.resources.requests, u64::max));
        total.merge(overhead, u64::saturating_add);
        total
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    resources: Requests,
    restart_policy: String,
    ports: Vec<Port>,
}

impl Container {
    pub(super) fn host_ports(&self) -> impl Iterator<Item = Port> {
        self.ports.iter().filter(|port| port.host_port != 0).cloned()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Resources,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    host_port: u16,
    protocol: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Affinity {
    node_affinity: Required<Option<NodeSelector>>,
    pub(crate) pod_affinity: Required<Vec<PodTerm>>,
    pub(crate) pod_anti_affinity: Required<Vec<PodTerm>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Required<T> {
    #[serde(default, alias = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub(crate) required: T,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<Requirement>,
    /// Only `metadata.name` can be matched.
    match_fields: Vec<Requirement>,
}

impl NodeSelector {
    pub(crate) fn matches(&self, node: &Node) -> bool {
        self.node_selector_terms.iter().any(|term| {
            !(term.match_expressions.is_empty() && term.match_fields.is_empty())
                && term.match_expressions.iter().all(|rule| rule.holds(node.labels.get(&rule.key)))
                && term.match_fields.iter().all(|rule| rule.holds(Some(&node.name)))
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodTerm {
    pub(crate) label_selector: Option<Selector>,
    pub(crate) namespaces: Vec<String>,
    pub(crate) namespace_selector: Option<Selector>,
    pub(crate) topology_key: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spread {
    pub(crate) max_skew: usize,
    pub(crate) min_domains: usize,
    pub(crate) topology_key: String,
    pub(crate) when_unsatisfiable: String,
    pub(crate) label_selector: Option<Selector>,
    pub(crate) match_label_keys: Vec<String>,
    pub(crate) node_affinity_policy: String,
    pub(crate) node_taints_policy: String,
}
