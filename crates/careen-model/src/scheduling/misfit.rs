//! Why a pod does not fit a node.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use crate::Name;

/// The first rule that keeps a pod off a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Misfit {
    #[serde(rename = "closed")]
    Cordoned,
    NodeSelector,
    Taint,
    VolumeTopology,
    HostPort,
    Requests,
    Affinity,
    AntiAffinity,
    Spread,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cordoned => "cordoned or down",
            Self::NodeSelector => "outside its node selector or affinity",
            Self::Taint => "with a taint that it does not tolerate",
            Self::VolumeTopology => "out of its volume's reach",
            Self::HostPort => "with its host port taken",
            Self::Requests => "too full for its requests",
            Self::Affinity => "away from the pods that it must be near",
            Self::AntiAffinity => "ruled out by anti-affinity",
            Self::Spread => "ruled out by topology spread",
        })
    }
}

impl Misfit {
    /// Such as "1 node cordoned or down, 2 too full for its requests".
    pub fn describe(counts: &BTreeMap<Self, usize>) -> String {
        let parts =
            counts
                .iter()
                .enumerate()
                .map(|(index, (misfit, count))| match (index, count) {
                    (0, 1) => format!("1 node {misfit}"),
                    (0, _) => format!("{count} nodes {misfit}"),
                    _ => format!("{count} {misfit}"),
                });
        parts.collect::<Vec<_>>().join(", ")
    }
}

/// The room that one node lacks for a pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Shortfall {
    pub node: String,
    /// In thousandths, by resource.
    pub missing: BTreeMap<Name, u64>,
}

impl fmt::Display for Shortfall {
    /// Such as "node-3 lacks 250m cpu and 512Mi memory".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MEBIBYTE: u64 = 1000 << 20;
        let amounts = self.missing.iter().map(|(resource, amount)| {
            let is_in_bytes = matches!(resource.as_str(), "memory" | "ephemeral-storage")
                || resource.starts_with("hugepages-");
            if is_in_bytes {
                format!("{}Mi {resource}", amount.div_ceil(MEBIBYTE))
            } else if *resource == "pods" {
                "room in its limit on pods".to_owned()
            } else if amount.is_multiple_of(1000) {
                format!("{} {resource}", amount / 1000)
            } else {
                format!("{amount}m {resource}")
            }
        });
        write!(
            f,
            "{} lacks {}",
            self.node,
            Vec::from_iter(amounts).join(" and ")
        )
    }
}
