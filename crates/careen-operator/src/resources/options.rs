//! The flags of `careen roll`, as fields.

use std::{borrow::Cow, collections::BTreeSet, time::Duration};

use careen_plan::{Limit, PodPolicy, RollSpec, Selection, Selector, parse_duration};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Span(Duration);

impl TryFrom<String> for Span {
    type Error = careen_plan::ParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse_duration(&text).map(Self)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "maxLength": 20, "pattern": r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$" })
    }
}

pub(crate) fn duration(span: Option<Span>) -> Option<Duration> {
    span.map(|Span(duration)| duration)
}

/// Zero means none.
fn time_limit(span: Option<Span>, usual: Option<Duration>) -> Option<Duration> {
    duration(span).or(usual).filter(|limit| !limit.is_zero())
}

#[derive(Debug, Clone, Default, Deserialize)]
pub(crate) struct Labels(Selector);

impl Labels {
    pub(crate) fn selection(&self) -> Selection {
        if self.0 == Selector::default() {
            Selection::All
        } else {
            Selection::Labels(self.0.clone())
        }
    }
}

impl JsonSchema for Labels {
    fn schema_name() -> Cow<'static, str> {
        "Labels".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "properties": {
            "matchLabels": { "type": "object", "additionalProperties": { "type": "string" } },
            "matchExpressions": { "type": "array", "maxItems": 50, "items": {
                "type": "object",
                "required": ["key", "operator"],
                "properties": {
                    "key": { "type": "string" },
                    "operator": { "type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"] },
                    "values": { "type": "array", "items": { "type": "string" } },
                },
                "x-kubernetes-validations": [{
                    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                    "message": "In and NotIn take values, and the others take none",
                }],
            }},
        }})
    }
}

fn limit_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true, "minimum": 1, "pattern": "^([1-9][0-9]{0,3}|([1-9][0-9]?|100)%)$" })
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RollOptions {
    /// How many nodes may be out at once: a number, or a percentage of one failure domain. By default 1.
    #[schemars(schema_with = "limit_schema")]
    pub(crate) max_unavailable: Option<Limit>,
    /// Finish this many nodes before any other starts.
    canary: u16,
    /// Start no node for this long after one has finished.
    pause_between: Option<Span>,
    /// Also roll control-plane nodes, first and one at a time.
    pub(crate) include_control_plane: bool,
    /// The label whose values are the failure domains. By default the zone.
    topology_key: Option<String>,
    /// Let nodes of different failure domains be out together.
    any_domain: bool,
    /// Taint pending nodes PreferNoSchedule, so that fewer pods move twice.
    steer: bool,
    /// The name of one of the operator's gate commands. It must succeed before and after each node.
    pub(crate) gate: Option<String>,
    /// Halt once more nodes than this have failed.
    max_failures: u16,
    /// How long a node must be Ready after its action.
    min_ready: Option<Span>,
    /// Take an empty node out of external load balancers this long before its action.
    lb_wait: Option<Span>,
    /// For a node to empty. By default 30m; 0 is no limit.
    node_timeout: Option<Span>,
    /// For a node to be healthy after its action. By default 30m; 0 is no limit.
    health_timeout: Option<Span>,
    pub(crate) pods: PodOptions,
}

impl RollOptions {
    pub(crate) fn apply_to(&self, usual: RollSpec) -> RollSpec {
        RollSpec {
            max_unavailable: self.max_unavailable,
            canaries: self.canary.into(),
            pause_between: duration(self.pause_between).unwrap_or_default(),
            include_control_plane: self.include_control_plane,
            topology_key: self
                .topology_key
                .clone()
                .or(usual.topology_key)
                .filter(|_| !self.any_domain),
            steer: self.steer,
            has_gate: self.gate.is_some(),
            max_failures: self.max_failures.into(),
            min_ready: duration(self.min_ready).unwrap_or_default(),
            lb_wait: time_limit(self.lb_wait, None),
            node_timeout: time_limit(self.node_timeout, usual.node_timeout),
            health_timeout: time_limit(self.health_timeout, usual.health_timeout),
            ..usual
        }
    }
}

/// How pods leave a node.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodOptions {
    /// Evict without starting a replacement first.
    no_surge: bool,
    /// Evict even where that takes an app down.
    allow_downtime: bool,
    /// How long a replacement may look for room. By default 30s.
    surge_timeout: Option<Span>,
    /// How long a surged pod is out of its Services before it is evicted. By default 2s, and at most 8s.
    endpoint_wait: Option<Span>,
    /// Also evict pods that no controller would replace.
    force: bool,
    /// Also evict pods that would lose an emptyDir's data.
    delete_emptydir_data: bool,
    /// Names of emptyDir volumes whose data may go.
    emptydir_ok: Vec<String>,
    /// Also evict pods that ask autoscalers not to disrupt them, and pods whose Job would fail of it.
    ignore_holds: bool,
    /// How long any other pod that runs to completion gets to finish. By default none.
    finish_wait: Option<Span>,
    /// Move only the pods with these labels.
    selector: Labels,
    /// How long each pod gets to stop. By default its own grace period.
    grace_period: Option<Span>,
    /// Stop waiting for pods this long past their deletion time.
    skip_wait_for_delete_timeout: Option<Span>,
    /// Delete pods instead of evicting them, whatever their budgets say. The operator needs a further right for that.
    disable_eviction: bool,
}

impl PodOptions {
    pub(crate) fn policy(&self) -> Result<PodPolicy> {
        let usual = PodPolicy::default();
        let policy = PodPolicy {
            surge: !self.no_surge,
            allow_downtime: self.allow_downtime,
            surge_timeout: duration(self.surge_timeout).unwrap_or(usual.surge_timeout),
            endpoint_wait: duration(self.endpoint_wait).unwrap_or(usual.endpoint_wait),
            force: self.force,
            delete_emptydir_data: self.delete_emptydir_data,
            emptydir_ok: BTreeSet::from_iter(self.emptydir_ok.clone()),
            ignore_holds: self.ignore_holds,
            finish_wait: time_limit(self.finish_wait, None),
            pod_selector: self.selector.0.clone(),
            grace_period: duration(self.grace_period),
            skip_wait_after: time_limit(self.skip_wait_for_delete_timeout, None),
            disable_eviction: self.disable_eviction,
            ..usual
        };
        match policy {
            _ if policy.surge_timeout.is_zero() => Err(Error::Invalid(
                "pods.surgeTimeout: it must be above 0".into(),
            )),
            _ if policy.endpoint_wait > PodPolicy::LONGEST_ENDPOINT_WAIT => Err(Error::Invalid(
                "pods.endpointWait: it can be at most 8s".into(),
            )),
            policy => Ok(policy),
        }
    }
}
