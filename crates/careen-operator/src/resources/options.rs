//! The flags of `careen roll`, as fields.

use std::{borrow::Cow, time::Duration};

use careen_model::{
    Limit, MaxSurge, PodOptions, PodPolicy, ReplaceOptions, RollOptions, Selection, Selector,
    parse_duration,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Span(Duration);

impl TryFrom<String> for Span {
    type Error = careen_model::ParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse_duration(&text).map(Self)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "maxLength": 20, "pattern": r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$" })
    }
}

pub(crate) fn duration(span: Option<Span>) -> Option<Duration> {
    span.map(|Span(duration)| duration)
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

fn surge_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true, "minimum": 0, "maximum": MaxSurge::MOST, "pattern": "^([1-9]?[0-9]|100)%?$" })
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReplaceFields {
    /// How many extra machines there may be: a number, or a percentage of the nodes. With 0 the old node goes first. By default 1, but 0 for Cluster API.
    #[schemars(schema_with = "surge_schema")]
    max_surge: Option<MaxSurge>,
    /// Replace the nodes that differ from what their group would start now.
    outdated: bool,
    /// Replace the nodes that are older than this.
    older_than: Option<Span>,
    /// A new node counts as a successor only if it has these labels.
    successors: Labels,
}

impl ReplaceFields {
    pub(crate) fn to_options(&self) -> ReplaceOptions {
        ReplaceOptions {
            max_surge: self.max_surge,
            successors: self.successors.0.clone(),
            outdated: self.outdated,
            older_than: duration(self.older_than),
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RollFields {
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
    /// A node goes last if it or one of its pods matches one of these, as does one with a database's primary.
    #[schemars(length(max = 20))]
    last: Vec<Labels>,
    /// Try a node even if its pods are not expected to find room.
    ignore_forecast: bool,
    /// Move no pods. They go down with their node, whatever their PodDisruptionBudgets say.
    in_place: bool,
    /// The name of one of the operator's gate commands. It must succeed before and after each node.
    pub(crate) gate: Option<String>,
    /// Halt once more nodes than this have failed.
    max_failures: u16,
    /// How long a node must be Ready after its action.
    min_ready: Option<Span>,
    /// Take a drained node out of external load balancers this long before its action.
    lb_wait: Option<Span>,
    /// For a node to drain. By default 30m; 0 is no limit.
    node_timeout: Option<Span>,
    /// For a node to be healthy after its action. By default 30m; 0 is no limit.
    health_timeout: Option<Span>,
    pods: PodFields,
}

impl RollFields {
    pub(crate) fn policy(&self) -> Result<PodPolicy> {
        Ok(PodPolicy {
            in_place: self.in_place,
            ..self.pods.policy()?
        })
    }
    pub(crate) fn to_options(&self) -> RollOptions {
        let defaults = RollOptions::default();
        RollOptions {
            include_control_plane: self.include_control_plane,
            max_unavailable: self.max_unavailable,
            topology_key: self.topology_key.clone().unwrap_or(defaults.topology_key),
            any_domain: self.any_domain,
            canary: self.canary.into(),
            pause_between: duration(self.pause_between).unwrap_or(defaults.pause_between),
            steer: self.steer,
            last: self.last.iter().map(|labels| labels.0.clone()).collect(),
            ignore_forecast: self.ignore_forecast,
            has_gate: self.gate.is_some(),
            max_failures: self.max_failures.into(),
            min_ready: duration(self.min_ready).unwrap_or(defaults.min_ready),
            lb_wait: duration(self.lb_wait).unwrap_or(defaults.lb_wait),
            node_timeout: duration(self.node_timeout).unwrap_or(defaults.node_timeout),
            health_timeout: duration(self.health_timeout).unwrap_or(defaults.health_timeout),
            ..defaults
        }
    }
}

/// How pods leave a node.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodFields {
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
    /// The emptyDir volumes whose data may go, each as VOLUME, NAMESPACE/APP or NAMESPACE/APP/VOLUME.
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

impl PodFields {
    pub(crate) fn policy(&self) -> Result<PodPolicy> {
        let consents = self.emptydir_ok.iter().map(|text| {
            text.parse()
                .map_err(|error| Error::Invalid(format!("pods.emptydirOk: {text:?}: {error}")))
        });
        let defaults = PodOptions::default();
        let options = PodOptions {
            no_surge: self.no_surge,
            allow_downtime: self.allow_downtime,
            surge_timeout: duration(self.surge_timeout).unwrap_or(defaults.surge_timeout),
            endpoint_wait: duration(self.endpoint_wait).unwrap_or(defaults.endpoint_wait),
            ignore_holds: self.ignore_holds,
            finish_wait: duration(self.finish_wait).unwrap_or(defaults.finish_wait),
            force: self.force,
            delete_emptydir_data: self.delete_emptydir_data,
            emptydir_ok: consents.collect::<Result<_>>()?,
            pod_selector: self.selector.0.clone(),
            grace_period: duration(self.grace_period),
            skip_wait_for_delete_timeout: duration(self.skip_wait_for_delete_timeout)
                .unwrap_or(defaults.skip_wait_for_delete_timeout),
            disable_eviction: self.disable_eviction,
            ..defaults
        };
        if options.surge_timeout.is_zero() {
            return Err(Error::Invalid(
                "pods.surgeTimeout: it must be above 0".into(),
            ));
        }
        if options.endpoint_wait > PodPolicy::LONGEST_ENDPOINT_WAIT {
            return Err(Error::Invalid(
                "pods.endpointWait: it can be at most 8s".into(),
            ));
        }
        Ok(options.into_policy())
    }
}

#[cfg(test)]
mod tests {
    use careen_model::option_text;
    use schemars::schema_for;

    use super::*;

    #[test]
    fn descriptions_name_the_real_defaults() {
        let roll = RollOptions::default();
        let pods = PodOptions::default();
        for (schema, field, default) in [
            (schema_for!(RollFields), "nodeTimeout", roll.node_timeout),
            (
                schema_for!(RollFields),
                "healthTimeout",
                roll.health_timeout,
            ),
            (schema_for!(PodFields), "surgeTimeout", pods.surge_timeout),
            (schema_for!(PodFields), "endpointWait", pods.endpoint_wait),
        ] {
            let description = schema.as_value()["properties"][field]["description"].to_string();
            let expected = format!("By default {}", option_text(default));
            assert!(description.contains(&expected), "{field}: {description}");
        }
    }
}
