//! What a pod asks of a node: the scheduler's hard rules, as data.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{
    node::{HOSTNAME_LABEL, Node, Taint},
    resources::{Port, Resources},
};
use crate::{Labels, Name, Selector, selector::Requirement};

static CORDON: LazyLock<Taint> = LazyLock::new(Taint::cordon);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub requests: Resources,
    /// Only quotas count these.
    pub limits: Resources,
    pub priority: i32,
    pub never_preempts: bool,
    /// It has another scheduler, or claims devices. careen then cannot tell where it fits.
    pub has_unknown_rules: bool,
    pub host_ports: Vec<Port>,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub affinity: Affinity,
    pub spread: Vec<Spread>,
}

impl Placement {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        })
    }

    pub fn tolerates_cordon(&self) -> bool {
        !self.tolerations.is_empty() && self.tolerates(&CORDON)
    }

    pub(crate) fn may_preempt(&self, other: &Self) -> bool {
        !self.never_preempts && self.priority > other.priority
    }

    pub fn has_pod_affinity(&self) -> bool {
        !self.affinity.pod_affinity.required.is_empty()
    }

    pub(crate) fn anti_affinity_terms(&self) -> &[PodTerm] {
        &self.affinity.pod_anti_affinity.required
    }

    /// Whether its node selector or node affinity names a single node.
    pub fn is_bound_to_one_node(&self) -> bool {
        let affinity = self.affinity.node_affinity.required.iter();
        let required = affinity.flat_map(NodeSelector::required_values);
        let mut keys = self
            .node_selector
            .keys()
            .chain(required.map(|(key, _)| key));
        keys.any(|key| key == HOSTNAME_LABEL || key == "metadata.name")
    }

    /// The cordon's own taint may linger in a snapshot, so [`Node::cordoned`] stands for it.
    pub fn tolerates_taints(&self, node: &Node) -> bool {
        node.hard_taints().all(|taint| self.tolerates(taint))
    }

    pub fn hard_spreads(&self) -> impl Iterator<Item = &Spread> {
        self.spread
            .iter()
            .filter(|spread| spread.when_unsatisfiable == "DoNotSchedule")
    }

    pub(crate) fn selects_every_node(&self) -> bool {
        self.node_selector.is_empty() && self.affinity.node_affinity.required.is_none()
    }

    /// Whether its node selector and required node affinity allow this node.
    pub fn selects(&self, node: &Node) -> bool {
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
#[serde(default)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: Required<Option<NodeSelector>>,
    pub pod_affinity: Required<Vec<PodTerm>>,
    pub pod_anti_affinity: Required<Vec<PodTerm>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Required<T> {
    #[serde(default, alias = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: T,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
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
    pub fn matches(&self, node: &Node) -> bool {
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
    pub fn required_values(&self) -> impl Iterator<Item = (&String, &String)> {
        // Terms are alternatives, so of several none is required.
        let only_term = match &self.node_selector_terms[..] {
            [term] => Some(term),
            _ => None,
        };
        let rules = only_term
            .into_iter()
            .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
        rules.filter_map(|rule| Some((&rule.key, rule.only_value()?)))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodTerm {
    pub label_selector: Option<Selector>,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spread {
    pub max_skew: usize,
    pub min_domains: usize,
    pub topology_key: String,
    pub when_unsatisfiable: String,
    pub label_selector: Option<Selector>,
    pub match_label_keys: Vec<String>,
    pub node_affinity_policy: String,
    pub node_taints_policy: String,
}
