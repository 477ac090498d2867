//! Objects that find pods by their labels, and so decide whether a label may be taken away.

use serde::Deserialize;

use super::pod::{HASH_LABEL, Pod};
use crate::{
    Key, Labels, Selector,
    meta::{Metadata, Unread, Wire},
};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<ServiceSpec, Unread>")]
pub struct Service {
    pub key: Key,
    /// `None` if its endpoints are set by hand.
    pub selector: Option<Selector>,
    /// One of its traffic policies is `Local`, so a node's proxy sends some traffic only to pods on that node.
    pub is_node_local: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    selector: Labels,
    external_traffic_policy: String,
    internal_traffic_policy: String,
}

impl From<Wire<ServiceSpec, Unread>> for Service {
    fn from(Wire { metadata, spec, .. }: Wire<ServiceSpec, Unread>) -> Self {
        Self {
            key: metadata.key(),
            selector: (!spec.selector.is_empty()).then(|| Selector::equal_to(spec.selector)),
            is_node_local: spec.external_traffic_policy == "Local"
                || spec.internal_traffic_policy == "Local",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<PolicySpec, Unread>")]
pub struct NetworkPolicy {
    pub key: Key,
    /// Only the selectors that mention `pod-template-hash` are kept.
    on_hash: Vec<Peer>,
}

impl NetworkPolicy {
    pub(crate) fn mentions_hash(&self) -> bool {
        !self.on_hash.is_empty()
    }

    pub fn depends_on_hash(&self, pod: &Pod) -> bool {
        self.on_hash.iter().any(|peer| {
            (peer.namespace_selector.is_some() || self.key.namespace == pod.key.namespace)
                && peer.pod_selector.depends_on(HASH_LABEL, &pod.labels)
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    pod_selector: Selector,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    #[serde(alias = "from", alias = "to")]
    peers: Vec<Peer>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Peer {
    pod_selector: Selector,
    namespace_selector: Option<Selector>,
}

impl From<Wire<PolicySpec, Unread>> for NetworkPolicy {
    fn from(Wire { metadata, spec, .. }: Wire<PolicySpec, Unread>) -> Self {
        let peers = spec
            .ingress
            .into_iter()
            .chain(spec.egress)
            .flat_map(|rule| rule.peers);
        let all = peers.chain([Peer {
            pod_selector: spec.pod_selector,
            namespace_selector: None,
        }]);
        let on_hash = all
            .filter(|peer| {
                peer.pod_selector
                    .0
                    .iter()
                    .any(|rule| rule.key == HASH_LABEL)
            })
            .collect();
        Self {
            key: metadata.key(),
            on_hash,
        }
    }
}

/// A validating or mutating webhook configuration.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "WireWebhooks")]
pub struct Webhooks {
    pub uid: String,
    /// The Services without which requests are refused.
    pub services: Vec<Key>,
}

#[derive(Deserialize)]
struct WireWebhooks {
    metadata: Metadata,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    client_config: ClientConfig,
    failure_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClientConfig {
    service: Option<Metadata>,
}

impl From<WireWebhooks> for Webhooks {
    fn from(wire: WireWebhooks) -> Self {
        let failing_closed = wire
            .webhooks
            .into_iter()
            .filter(|webhook| webhook.failure_policy != "Ignore");
        let services = failing_closed
            .filter_map(|webhook| Some(webhook.client_config.service?.key()))
            .collect();
        Self {
            uid: wire.metadata.uid,
            services,
        }
    }
}
