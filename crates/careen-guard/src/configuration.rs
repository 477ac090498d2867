//! The guard's ValidatingWebhookConfiguration, and the parts of it that the guard writes. No I/O.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_executor::OWN_EVICTION_LABEL;
use careen_kube::Resource;
use http::Uri;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};

pub const CONFIGURATION_NAME: &str = "careen-guard";
const SECRET_BYTES: usize = 24;

pub(crate) fn configurations() -> Resource {
    Resource::new(
        "admissionregistration.k8s.io",
        "v1",
        "validatingwebhookconfigurations",
    )
}

/// Where the API server reaches a guard that runs outside the cluster.
#[derive(Debug, Clone)]
pub struct WebhookUrl(Uri);

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_bare = |uri: &Uri| {
            uri.scheme_str() == Some("https")
                && uri.path() == "/"
                && !text.contains(['?', '#', '@'])
        };
        let uri = text.parse().ok().filter(is_bare);
        uri.map(Self)
            .ok_or("it must be https://HOST or https://HOST:PORT")
    }
}

/// The chart has the same, for a Service.
pub(crate) fn for_url(WebhookUrl(url): &WebhookUrl) -> Value {
    let webhook = json!({
        "name": "guard.careen.dev",
        "clientConfig": { "url": url.to_string() },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"] }],
        "namespaceSelector": { "matchExpressions": [{ "key": "careen.dev/guard", "operator": "NotIn", "values": ["false"] }] },
        "objectSelector": { "matchExpressions": [{ "key": OWN_EVICTION_LABEL, "operator": "DoesNotExist" }] },
        "failurePolicy": "Ignore",
        "timeoutSeconds": 3,
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
    });
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": CONFIGURATION_NAME },
        "webhooks": [webhook],
    })
}

/// Hexadecimal, because a Service's path may hold only what a DNS name may.
pub(crate) fn new_secret() -> Result<String> {
    let mut bytes = [0; SECRET_BYTES];
    getrandom::fill(&mut bytes).map_err(Error::cryptography)?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}

#[derive(Deserialize)]
pub(crate) struct Configuration {
    metadata: Metadata,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
}

/// It has the secret, and so has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClientConfig {
    #[serde(default)]
    ca_bundle: String,
    #[serde(flatten)]
    address: Address,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Address {
    Service {
        namespace: String,
        name: String,
        path: Option<String>,
    },
    Url(String),
}

impl Configuration {
    pub(crate) fn client_config(&self) -> Result<&ClientConfig> {
        let webhook = self.webhooks.first().ok_or(Error::NoAddress)?;
        Ok(&webhook.client_config)
    }

    /// A strategic merge patch, which fails if another replica has written meanwhile.
    pub(crate) fn patch_to(&self, wanted: &ClientConfig) -> Value {
        let name = self.webhooks.first().map(|webhook| &webhook.name);
        json!({
            "metadata": { "resourceVersion": self.metadata.resource_version },
            "webhooks": [{ "name": name, "clientConfig": wanted }],
        })
    }
}

impl ClientConfig {
    pub(crate) fn is_for_a_service(&self) -> bool {
        matches!(self.address, Address::Service { .. })
    }

    /// The name that the API server looks for in the certificate.
    pub(crate) fn host(&self) -> Result<String> {
        match &self.address {
            Address::Service {
                namespace, name, ..
            } => Ok(format!("{name}.{namespace}.svc")),
            Address::Url(url) => {
                let uri: Uri = url.parse().map_err(|_| Error::NoAddress)?;
                let host = uri.host().ok_or(Error::NoAddress)?;
                Ok(host.trim_matches(['[', ']']).to_owned())
            }
        }
    }

    pub(crate) fn secret(&self) -> Option<&str> {
        let path = match &self.address {
            Address::Service { path, .. } => path.as_deref()?,
            Address::Url(url) => url,
        };
        let (_, last) = path.rsplit_once('/')?;
        let is_ours = last.len() == 2 * SECRET_BYTES && last.chars().all(|c| c.is_ascii_hexdigit());
        is_ours.then_some(last)
    }

    pub(crate) fn set_secret(&mut self, secret: &str) {
        match &mut self.address {
            Address::Service { path, .. } => *path = Some(format!("/{secret}")),
            Address::Url(url) => *url = format!("{}/{secret}", url.trim_end_matches('/')),
        }
    }

    /// In PEM. It is empty if it cannot be read.
    pub(crate) fn bundle(&self) -> String {
        let bytes = BASE64_STANDARD.decode(&self.ca_bundle).unwrap_or_default();
        String::from_utf8(bytes).unwrap_or_default()
    }

    pub(crate) fn set_bundle(&mut self, bundle: &str) {
        self.ca_bundle = BASE64_STANDARD.encode(bundle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_bare_https_address() {
        for text in [
            "https://guard.example",
            "https://192.0.2.1:8443/",
            "https://[::1]:8443",
        ] {
            assert!(text.parse::<WebhookUrl>().is_ok(), "{text}");
        }
        for text in [
            "",
            "guard.example",
            "http://a",
            "https://a/b",
            "https://a?b",
            "https://user@a",
        ] {
            assert!(text.parse::<WebhookUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_secret_is_the_end_of_either_kind_of_address() {
        for (address, host) in [
            (json!({ "url": "https://[::1]:8443/" }), "::1"),
            (
                json!({ "service": { "namespace": "ns", "name": "guard", "port": 443 } }),
                "guard.ns.svc",
            ),
        ] {
            let mut config: ClientConfig = serde_json::from_value(address).unwrap();
            assert_eq!(config.secret(), None);
            let secret = new_secret().unwrap();
            config.set_secret(&secret);
            assert_eq!(
                (config.secret(), config.host().unwrap().as_str()),
                (Some(secret.as_str()), host)
            );
        }
    }
}
