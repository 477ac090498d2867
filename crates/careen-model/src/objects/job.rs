//! Jobs, and what one more failed pod would do to them.

use serde::{Deserialize, de::IgnoredAny};

use crate::{Key, Uid, meta::Wire};

/// What a container exits with when it is stopped: by SIGTERM, or by SIGKILL after its grace period.
const EXIT_CODES_WHEN_STOPPED: [i32; 2] = [143, 137];

/// A Job of the `batch` group.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct BatchJob {
    pub key: Key,
    pub uid: Uid,
    /// The failed pods that its controller has counted.
    pub failed: u32,
    backoff_limit: u32,
    backoff_limit_per_index: Option<u32>,
    rules: Vec<Rule>,
}

/// How a pod of a Job would be stopped.
pub struct Disruption {
    /// An eviction gives the pod the condition `DisruptionTarget`, and a deletion does not.
    pub is_eviction: bool,
    /// The Job's pods that would fail and are not counted yet, this one included.
    pub pods: u32,
    /// How often this pod's index has failed before.
    pub index_failures: u32,
}

impl BatchJob {
    /// Whether the Job, or one of its indexes, would fail for good.
    pub fn would_fail(&self, disruption: &Disruption) -> bool {
        let is_past_its_limit = self.failed.saturating_add(disruption.pods) > self.backoff_limit
            || self
                .backoff_limit_per_index
                .is_some_and(|limit| disruption.index_failures >= limit);
        EXIT_CODES_WHEN_STOPPED.into_iter().any(|exit_code| {
            // The first rule of the pod failure policy that matches decides.
            let rule = self
                .rules
                .iter()
                .find(|rule| rule.matches(exit_code, disruption.is_eviction));
            match rule.map_or(Action::Count, |rule| rule.action) {
                Action::FailJob | Action::FailIndex => true,
                Action::Ignore => false,
                Action::Count => is_past_its_limit,
            }
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    action: Action,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Vec<ConditionPattern>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
enum Action {
    FailJob,
    FailIndex,
    Ignore,
    #[default]
    #[serde(other)]
    Count,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: String,
    values: Vec<i32>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ConditionPattern {
    r#type: String,
    status: Option<String>,
}

impl Rule {
    fn matches(&self, exit_code: i32, is_eviction: bool) -> bool {
        let is_disruption_target = |pattern: &ConditionPattern| {
            pattern.r#type == "DisruptionTarget"
                && pattern.status.as_deref().unwrap_or("True") == "True"
        };
        match &self.on_exit_codes {
            Some(codes) if codes.operator == "NotIn" => !codes.values.contains(&exit_code),
            Some(codes) => codes.values.contains(&exit_code),
            None => is_eviction && self.on_pod_conditions.iter().any(is_disruption_target),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    backoff_limit: Option<u32>,
    backoff_limit_per_index: Option<u32>,
    pod_failure_policy: FailurePolicy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FailurePolicy {
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    failed: u32,
    uncounted_terminated_pods: Uncounted,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Uncounted {
    failed: Vec<IgnoredAny>,
}

impl From<Wire<Spec, Status>> for BatchJob {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire<Spec, Status>,
    ) -> Self {
        Self {
            key: metadata.key(),
            uid: metadata.uid.into(),
            failed: status
                .failed
                .saturating_add(status.uncounted_terminated_pods.failed.len() as u32),
            // The API server always fills it in.
            backoff_limit: spec.backoff_limit.unwrap_or_default(),
            backoff_limit_per_index: spec.backoff_limit_per_index,
            rules: spec.pod_failure_policy.rules,
        }
    }
}
