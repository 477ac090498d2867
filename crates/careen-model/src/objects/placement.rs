//! What a pod asks of a node: the scheduler's hard rules, as data.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    container::Container,
    node::{Node, Taint},
};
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

    /// The cordon's own taint may linger in a snapshot, so [`Node::cordoned`] stands for it.
    pub(crate) fn tolerates_taints(&self, node: &Node) -> bool {
        node.hard_taints().all(|taint| self.tolerates(taint))
    }

    pub(crate) fn hard_spreads(&self) -> impl Iterator<Item = &Spread> {
        self.spread
            .iter()
            .filter(|spread| spread.when_unsatisfiable == "DoNotSchedule")
    }

    /// Whether its node selector and required node affinity allow this node.
    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.node_selector
            .iter()
            .all(|(key, value)| node.labels.get(key) == Some(value))
            && self
                .affinity
                .node_affinity
                .required
                .as_ref()
                .is_none_or(|required| required.matches(node))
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
            self.0
                .insert(name.clone(), Quantity(combine(self.get(name), quantity.0)));
        }
    }

    /// A pod's requests, as the scheduler sums them.
    pub(super) fn requested(
        containers: &[Container],
        init: &[Container],
        of_pod: &Self,
        overhead: &Self,
    ) -> Self {
        // Init containers start in order. Each runs beside the sidecars before it, and only sidecars stay.
        let (mut total, mut peak_while_starting) = (Self::default(), Self::default());
        for container in init {
            let mut running = total.clone();
            running.merge(&container.resources.requests, u64::saturating_add);
            peak_while_starting.merge(&running, u64::max);
            if container.is_sidecar() {
                total = running;
            }
        }
        for container in containers {
            total.merge(&container.resources.requests, u64::saturating_add);
        }
        total.merge(&peak_while_starting, u64::max);
        // What the pod as a whole requests takes the place of its containers' sum.
        total.0.extend(of_pod.0.clone());
        total.merge(overhead, u64::saturating_add);
        total.0.insert("pods".to_owned(), Quantity(1000));
        total
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    pub(super) host_port: u16,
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
                && term
                    .match_expressions
                    .iter()
                    .all(|rule| rule.holds(node.labels.get(&rule.key)))
                && term
                    .match_fields
                    .iter()
                    .all(|rule| rule.holds(Some(&node.name)))
        })
    }

    /// The labels and fields that it requires to have one certain value, with that value.
    pub(crate) fn required_values(&self) -> impl Iterator<Item = (&String, &String)> {
        // Terms are alternatives, so of several none is required.
        let terms = self
            .node_selector_terms
            .iter()
            .filter(|_| self.node_selector_terms.len() == 1);
        let rules = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
        rules.filter_map(|rule| Some((&rule.key, rule.only_value()?)))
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
