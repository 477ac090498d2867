//! The options of a roll that replaces machines, and the defaults that depend on the cluster.

use std::{collections::BTreeSet, fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Action, ClusterState, Limit, Node, ParseError, Provisioner, RollSpec, Selector, between,
    units::as_text,
};

#[derive(Debug, Clone, Default)]
pub struct ReplaceOptions {
    /// `None` leaves the choice to [`RollSpec::fit_to`].
    pub max_surge: Option<MaxSurge>,
    /// A new node is a successor only if it matches.
    pub successors: Selector,
    /// With either of these, a node is replaced only if it is outdated, or that old.
    pub outdated: bool,
    pub older_than: Option<Duration>,
}

impl ReplaceOptions {
    pub fn spares_current_nodes(&self) -> bool {
        self.outdated || self.older_than.is_some()
    }

    /// `outdated` are the nodes that differ from what their group would start now.
    pub fn is_due(&self, node: &Node, outdated: &BTreeSet<String>, now: Timestamp) -> bool {
        let is_old = |age| between(node.created, now) > age;
        !self.spares_current_nodes()
            || outdated.contains(&node.name)
            || self.older_than.is_some_and(is_old)
    }
}

/// How many extra machines there may be. It is read from a number or from text, and written as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub enum MaxSurge {
    /// The old node goes first.
    Zero,
    Of(Limit),
}

impl MaxSurge {
    /// The successors share one annotation, which has room for so many.
    pub const MOST: usize = 100;
}

impl FromStr for MaxSurge {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match (text, text.parse()) {
            ("0" | "0%", _) => Ok(Self::Zero),
            (_, Ok(limit @ (Limit::Percent(_) | Limit::Nodes(..=Self::MOST)))) => {
                Ok(Self::Of(limit))
            }
            _ => Err(ParseError(format!(
                "{text:?} is neither a count from 0 to {} nor a percentage from 0% to 100%",
                Self::MOST
            ))),
        }
    }
}

impl TryFrom<serde_json::Value> for MaxSurge {
    type Error = ParseError;

    fn try_from(value: serde_json::Value) -> Result<Self, ParseError> {
        as_text(&value).parse()
    }
}

impl fmt::Display for MaxSurge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zero => f.write_str("0"),
            Self::Of(limit) => limit.fmt(f),
        }
    }
}

impl From<MaxSurge> for String {
    fn from(surge: MaxSurge) -> Self {
        surge.to_string()
    }
}

impl RollSpec {
    /// `None` unless each node's successor comes before the node is cordoned.
    pub fn surge_limit(&self) -> Option<Limit> {
        match (&self.action, self.replace.max_surge) {
            (Action::Replace(_), Some(MaxSurge::Of(limit))) => Some(limit),
            _ => None,
        }
    }

    /// Works out which nodes need no replacing, and the defaults that depend on the cluster.
    pub fn fit_to(&mut self, cluster: &ClusterState, outdated: &BTreeSet<String>, now: Timestamp) {
        let nodes = cluster.nodes();
        let current = nodes.filter(|node| !self.replace.is_due(node, outdated, now));
        self.current_nodes = current.map(|node| node.name.clone()).collect();

        let Action::Replace(provisioner) = self.action else {
            return;
        };
        let mut covered = cluster.nodes().filter(|node| self.covers(node));
        let surges_by_default = provisioner == Provisioner::Commands
            || covered.any(|node| node.machine.is_none() && node.is_on_aws());
        if self.replace.max_surge.is_none() {
            self.replace.max_surge = Some(if surges_by_default {
                MaxSurge::Of(Limit::Nodes(1))
            } else {
                MaxSurge::Zero
            });
        }
        // Karpenter reads the steering taint as a hard one, and would add nodes for it.
        self.steer |= self.surge_limit().is_some() && !cluster.has_karpenter();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_surge_is_zero_a_count_or_a_percentage() {
        for (text, surge) in [
            ("0", Some(MaxSurge::Zero)),
            ("0%", Some(MaxSurge::Zero)),
            ("100", Some(MaxSurge::Of(Limit::Nodes(100)))),
            ("25%", Some(MaxSurge::Of(Limit::Percent(25)))),
            ("101", None),
            ("-1", None),
            ("", None),
        ] {
            assert_eq!(text.parse().ok(), surge, "{text}");
        }
    }
}
