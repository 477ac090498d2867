//! The sandbox's copies of Services and NetworkPolicies.

use serde_json::{Value, json};

use super::json::{elements, pick, with_spec};

/// Either traffic policy has the same effect on a roll, and only the internal one fits a Service with no address.
pub(super) fn copy_service(service: &Value) -> Value {
    let spec = &service["spec"];
    let is_local =
        spec["externalTrafficPolicy"] == "Local" || spec["internalTrafficPolicy"] == "Local";
    let headless =
        json!({ "clusterIP": "None", "internalTrafficPolicy": is_local.then_some("Local") });
    with_spec(service, pick(spec, "selector", headless))
}

/// Only its selectors matter to a roll. A peer that was a range of addresses has none.
pub(super) fn copy_network_policy(policy: &Value) -> Value {
    let spec = &policy["spec"];
    let sources = elements(&spec["ingress"]).flat_map(|rule| elements(&rule["from"]));
    let destinations = elements(&spec["egress"]).flat_map(|rule| elements(&rule["to"]));
    let peers: Vec<_> = sources
        .chain(destinations)
        .filter(|peer| **peer != json!({}))
        .collect();
    let rules = json!({ "ingress": [{ "from": peers }] });
    with_spec(policy, pick(spec, "podSelector", rules))
}
