//! PodDisruptionBudgets.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use serde::{Deserialize, de::IgnoredAny};

use super::pod::Pod;
use crate::{
    Key, Selector, Share,
    meta::{Condition, Wire, condition},
};

/// A PodDisruptionBudget.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Pdb {
    pub key: Key,
    pub version: CompactString,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub min_available: Option<Share>,
    pub max_unavailable: Option<Share>,
    pub always_allows_unready: bool,
    /// Some operator has made it, and may change it when it sees a cordon or an eviction.
    pub has_owner: bool,
    /// The controller has seen its latest spec. Until then the server refuses evictions.
    pub observed: bool,
    pub sync_failure: Option<String>,
    pub allowed: u32,
    pub healthy: u32,
    pub needed: u32,
    pub expected: u32,
    /// The names of the pods whose evictions `allowed` accounts for already.
    pub disrupted: BTreeSet<String>,
}

impl Pdb {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.key.namespace == pod.key.namespace
            && self
                .selector
                .as_ref()
                .is_some_and(|s| s.matches(&pod.labels))
    }

    /// Its spec forbids every eviction, however many pods there are.
    pub fn says_never(&self) -> bool {
        self.max_unavailable
            .as_ref()
            .is_some_and(|share| share.of(100) == 0)
            || matches!(&self.min_available, Some(share @ Share::Percent(_)) if share.of(100) >= 100)
    }

    /// It would allow no eviction even if all its pods were healthy.
    pub fn needs_every_pod(&self) -> bool {
        self.observed && self.needed >= self.expected
    }

    /// Whether the server would evict an unready pod without using up a disruption.
    pub fn lets_unready_go(&self) -> bool {
        self.always_allows_unready || (self.healthy >= self.needed && self.needed > 0)
    }

    /// The PDB as the servers of `policy/v1beta1` treat it. There, an empty selector selects no pod.
    pub fn as_v1beta1(&self) -> Self {
        Self {
            selector: self
                .selector
                .clone()
                .filter(|selector| !selector.0.is_empty()),
            ..self.clone()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<Selector>,
    min_available: Option<Share>,
    max_unavailable: Option<Share>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
    disrupted_pods: BTreeMap<String, IgnoredAny>,
    conditions: Vec<Condition>,
}

impl From<Wire<Spec, Status>> for Pdb {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire<Spec, Status>,
    ) -> Self {
        let count = |value: i32| value.try_into().unwrap_or(0);
        let failure = condition(&status.conditions, "DisruptionAllowed", "False")
            .filter(|c| c.reason == "SyncFailed");
        Self {
            key: metadata.key(),
            has_owner: !metadata.owner_references.is_empty(),
            version: metadata.resource_version.into(),
            selector: spec.selector,
            min_available: spec.min_available,
            max_unavailable: spec.max_unavailable,
            always_allows_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            observed: status.observed_generation >= metadata.generation,
            sync_failure: failure.map(|condition| condition.message.clone()),
            allowed: count(status.disruptions_allowed),
            healthy: count(status.current_healthy),
            needed: count(status.desired_healthy),
            expected: count(status.expected_pods),
            disrupted: status.disrupted_pods.into_keys().collect(),
        }
    }
}
