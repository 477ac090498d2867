use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::IgnoredAny};

use super::{
    meta::{Condition, Key, Wire, condition},
    pod::Pod,
};
use crate::{Selector, units::Share};

/// A PodDisruptionBudget.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Budget {
    pub(crate) key: Key,
    pub(crate) version: String,
    /// `None` selects no pod.
    pub(crate) selector: Option<Selector>,
    pub(crate) min_available: Option<Share>,
    pub(crate) max_unavailable: Option<Share>,
    pub(crate) always_allows_unready: bool,
    /// The controller has seen its latest spec. Until then the server refuses evictions.
    pub(crate) observed: bool,
    pub(crate) sync_failure: Option<String>,
    pub(crate) allowed: u32,
    pub(crate) healthy: u32,
    pub(crate) needed: u32,
    pub(crate) expected: u32,
    /// Evictions that `allowed` accounts for already.
    pub(crate) disrupted: BTreeSet<String>,
}

impl Budget {
    pub(crate) fn covers(&self, pod: &Pod) -> bool {
        self.key.namespace == pod.key.namespace
            && self
                .selector
                .as_ref()
                .is_some_and(|s| s.matches(&pod.labels))
    }

    /// Its spec forbids every eviction, however many pods there are.
    pub(crate) fn says_never(&self) -> bool {
        self.max_unavailable
            .as_ref()
            .is_some_and(|share| share.of(100) == 0)
            || matches!(&self.min_available, Some(share @ Share::Percent(_)) if share.of(100) >= 100)
    }

    /// Whether the server would evict an unready pod without spending the budget.
    pub(crate) fn lets_unready_go(&self) -> bool {
        self.always_allows_unready || (self.healthy >= self.needed && self.needed > 0)
    }

    /// The budget as the servers of `policy/v1beta1` treat it. There, an empty selector selects no pod.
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

impl From<Wire<Spec, Status>> for Budget {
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
            version: metadata.resource_version,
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
