use std::{borrow::Cow, fmt};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A collection on the API server: group, version and resource, in one namespace or in all.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub(crate) group: Cow<'static, str>,
    version: Cow<'static, str>,
    pub(crate) plural: Cow<'static, str>,
    pub(crate) namespace: Option<String>,
}

impl Resource {
    pub const NODES: Self = Self::known("", "v1", "nodes");
    pub const PODS: Self = Self::known("", "v1", "pods");
    pub const NAMESPACES: Self = Self::known("", "v1", "namespaces");
    pub const CONFIG_MAPS: Self = Self::known("", "v1", "configmaps");
    pub const SECRETS: Self = Self::known("", "v1", "secrets");
    pub const EVENTS: Self = Self::known("", "v1", "events");
    pub const SERVICES: Self = Self::known("", "v1", "services");
    pub const SERVICE_ACCOUNTS: Self = Self::known("", "v1", "serviceaccounts");
    pub const PERSISTENT_VOLUMES: Self = Self::known("", "v1", "persistentvolumes");
    pub const CLAIMS: Self = Self::known("", "v1", "persistentvolumeclaims");
    pub const VOLUME_ATTACHMENTS: Self = Self::known("storage.k8s.io", "v1", "volumeattachments");
    pub const DAEMON_SETS: Self = Self::known("apps", "v1", "daemonsets");
    pub const DEPLOYMENTS: Self = Self::known("apps", "v1", "deployments");
    pub const REPLICA_SETS: Self = Self::known("apps", "v1", "replicasets");
    pub const STATEFUL_SETS: Self = Self::known("apps", "v1", "statefulsets");
    pub const LEASES: Self = Self::known("coordination.k8s.io", "v1", "leases");
    pub const CRDS: Self = Self::known("apiextensions.k8s.io", "v1", "customresourcedefinitions");
    pub const CLUSTER_ROLES: Self = Self::known("rbac.authorization.k8s.io", "v1", "clusterroles");

    const fn known(group: &'static str, version: &'static str, plural: &'static str) -> Self {
        Self {
            group: Cow::Borrowed(group),
            version: Cow::Borrowed(version),
            plural: Cow::Borrowed(plural),
            namespace: None,
        }
    }

    /// Any kind, by its group (empty for the core group), version and plural name.
    pub fn new(
        group: impl Into<String>,
        version: impl Into<String>,
        plural: impl Into<String>,
    ) -> Self {
        Self {
            group: group.into().into(),
            version: version.into().into(),
            plural: plural.into().into(),
            namespace: None,
        }
    }

    #[must_use]
    pub fn in_namespace(&self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self.clone()
        }
    }

    /// A part of this kind's objects, such as `status` or `eviction`.
    #[must_use]
    pub fn subresource(&self, name: &str) -> Self {
        Self {
            plural: format!("{}/{name}", self.plural).into(),
            ..self.clone()
        }
    }

    /// Such as `pods`.
    #[doc(hidden)]
    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// The plural name and the subresource, which RBAC also writes with a slash between them.
    pub(crate) fn parts(&self) -> (&str, Option<&str>) {
        self.plural
            .split_once('/')
            .map_or((&self.plural, None), |(plural, part)| (plural, Some(part)))
    }

    pub(crate) fn path(&self, name: Option<&str>) -> String {
        let (plural, part) = self.parts();
        let root = if self.group.is_empty() {
            vec!["api"]
        } else {
            vec!["apis", &self.group]
        };
        let namespace = self
            .namespace
            .iter()
            .flat_map(|namespace| ["namespaces", namespace]);
        let segments = root
            .into_iter()
            .chain([&*self.version])
            .chain(namespace)
            .chain([plural])
            .chain(name);
        segments
            .chain(part)
            .map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED)))
            .collect()
    }
}

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        self.namespace
            .iter()
            .try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

/// Narrows a list or a watch. The default selects everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Selectors {
    labels: Option<String>,
    fields: Option<String>,
    pub(crate) from_cache: bool,
}

impl Selectors {
    #[must_use]
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self {
            labels: Some(selector.into()),
            ..self
        }
    }

    #[must_use]
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self {
            fields: Some(selector.into()),
            ..self
        }
    }

    /// Lets the server answer a list, or an informer's first, from its cache, which may be a moment behind.
    #[doc(hidden)]
    #[must_use]
    pub fn cached(self, from_cache: bool) -> Self {
        Self { from_cache, ..self }
    }

    /// The pods that are bound to a node.
    pub fn on_node(node: &str) -> Self {
        Self::default().fields(format!("spec.nodeName={}", escape_field_value(node)))
    }

    /// The one object with this name.
    pub fn named(name: &str) -> Self {
        Self::default().fields(format!("metadata.name={}", escape_field_value(name)))
    }

    /// The collection's path with these selectors and further parameters.
    pub(crate) fn url(&self, resource: &Resource, parameters: &[(&str, &str)]) -> String {
        let selectors = [
            ("labelSelector", &self.labels),
            ("fieldSelector", &self.fields),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(
                selectors
                    .iter()
                    .filter_map(|(key, value)| Some((key, value.as_ref()?))),
            )
            .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        format!("{}?{query}", resource.path(None))
    }
}

fn escape_field_value(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace(',', r"\,")
        .replace('=', r"\=")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_place_in_the_url() {
        let evictions = Resource::PODS.subresource("eviction").in_namespace("a/b");
        assert_eq!(
            evictions.path(Some("p?x=1")),
            "/api/v1/namespaces/a%2Fb/pods/p%3Fx%3D1/eviction"
        );
        assert_eq!(
            Selectors::on_node("n,a=b").url(&Resource::PODS, &[("limit", "5"), ("continue", "")]),
            "/api/v1/pods?fieldSelector=spec.nodeName%3Dn%5C%2Ca%5C%3Db&limit=5"
        );
    }
}
