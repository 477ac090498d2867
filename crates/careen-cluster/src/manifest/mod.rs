//! Reads the Kubernetes objects that a cluster comes with, and works out which are no longer
//! listed.

use std::{collections::BTreeSet, fmt};

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use careen_input::{DocumentError, TextReader, for_each_object};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::constants::NAMESPACE;

const MOST_OBJECTS: usize = 5000;
/// These come with the output of `kubectl get`, and are true only of the cluster that it came from.
const SERVER_SET_METADATA: [&str; 5] = [
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "managedFields",
];
pub(crate) const CRD: &str = "CustomResourceDefinition";

/// An object as a manifest names it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Id {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Object {
    pub(crate) id: Id,
    pub(crate) body: Value,
}

/// What is on record of one manifest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inventory {
    /// The digest of the manifest that is installed and available. It is `None` during an install.
    pub(crate) digest: Option<String>,
    /// Each is listed before it is applied, and until it is gone.
    pub(crate) objects: Vec<Id>,
}

/// Objects are applied in waves, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wave {
    Foundations,
    /// What pods need, or are subject to.
    Settings,
    Workloads,
    /// Webhooks and API services block requests until their workloads run.
    Hooks,
    Custom,
}

impl Id {
    pub(crate) fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// Returns what is the same for one object in any API version.
    fn identity(&self) -> [&str; 4] {
        [
            self.group(),
            &self.kind,
            self.namespace.as_deref().unwrap_or("default"),
            &self.name,
        ]
    }

    /// Whether its backend can refuse other objects.
    pub(crate) fn is_hook(&self) -> bool {
        self.wave() == Wave::Hooks
    }

    /// Returns its kind, if deleting it would delete data.
    fn stateful_kind(&self) -> Option<StatefulKind> {
        match (self.group(), &*self.kind) {
            ("", "Namespace") => Some(StatefulKind::Namespace),
            ("", "PersistentVolumeClaim") => Some(StatefulKind::PersistentVolumeClaim),
            ("", "PersistentVolume") => Some(StatefulKind::PersistentVolume),
            ("apiextensions.k8s.io", CRD) => Some(StatefulKind::CustomResourceDefinition),
            _ => None,
        }
    }

    pub(crate) fn wave(&self) -> Wave {
        match (self.group(), &*self.kind) {
            ("", "Namespace") | ("apiextensions.k8s.io", CRD) => Wave::Foundations,
            ("apps" | "batch" | "autoscaling", _) | ("", "Pod" | "ReplicationController") => {
                Wave::Workloads
            }
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Wave::Hooks,
            (group, _) if !group.contains('.') => Wave::Settings,
            (group, _) => match group.strip_suffix(".k8s.io") {
                Some(
                    "rbac.authorization"
                    | "storage"
                    | "scheduling"
                    | "networking"
                    | "node"
                    | "flowcontrol.apiserver",
                ) => Wave::Settings,
                _ => Wave::Custom,
            },
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

impl Object {
    pub(crate) fn new(mut body: Value) -> anyhow::Result<Self> {
        ensure!(
            body.is_object(),
            "expected a Kubernetes object, with apiVersion, kind and metadata"
        );
        let text = |path: &str| match body.pointer(&format!("/{}", path.replace('.', "/"))) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            Some(_) => bail!("its {path} is not text; put it in quotes"),
        };
        let needed = |path| text(path)?.with_context(|| format!("it has no {path}"));
        let id = Id {
            api_version: needed("apiVersion")?,
            kind: needed("kind")?,
            namespace: text("metadata.namespace")?,
            name: needed("metadata.name")?,
        };
        ensure!(
            id.api_version.splitn(2, '/').all(is_safe_in_url),
            "expected an apiVersion such as v1 or apps/v1"
        );
        for field in ["labels", "annotations"] {
            let marks = &body["metadata"][field];
            ensure!(
                marks.is_object() || marks.is_null(),
                "its metadata.{field} are not keys with values"
            );
        }
        if let Some(metadata) = body["metadata"].as_object_mut() {
            for field in SERVER_SET_METADATA {
                metadata.remove(field);
            }
        }
        match (id.group(), &*id.kind) {
            ("", "Secret") => encode_string_data(&mut body),
            ("apiextensions.k8s.io", CRD) => drop_placeholder_authority(&mut body),
            _ => {}
        }
        Ok(Self { id, body })
    }
}

fn is_safe_in_url(segment: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-');
    segment.starts_with(|c: char| c.is_ascii_alphanumeric()) && segment.chars().all(is_allowed)
}

/// The server keeps no record of who gave a key as `stringData`, so it would never remove one.
fn encode_string_data(secret: &mut Value) {
    let is_text = secret["stringData"]
        .as_object()
        .is_some_and(|entries| entries.values().all(Value::is_string));
    if is_text
        && (secret["data"].is_object() || secret["data"].is_null())
        && let Some(Value::Object(entries)) = secret
            .as_object_mut()
            .and_then(|fields| fields.remove("stringData"))
    {
        for (key, text) in entries {
            secret["data"][key] = BASE64_STANDARD
                .encode(text.as_str().unwrap_or_default())
                .into();
        }
    }
}

/// kubebuilder once wrote a newline where cert-manager is to put the real one. Since 1.31, no such
/// CRD is served.
fn drop_placeholder_authority(definition: &mut Value) {
    if let Some(config) = definition
        .pointer_mut("/spec/conversion/webhook/clientConfig")
        .and_then(Value::as_object_mut)
    {
        config.retain(|field, value| field != "caBundle" || value != "Cg==");
    }
}

/// The error says where the fault is, and quotes nothing of the text but names.
pub(crate) fn parse(text: &str) -> Result<Vec<Object>, String> {
    let mut objects = Vec::new();
    let mut seen = BTreeSet::new();
    let add = |body: Value| {
        if body["kind"] == "List" {
            return Ok(());
        }
        let object = Object::new(body)?;
        ensure!(
            seen.insert(object.id.identity().map(String::from)),
            "{} is listed twice",
            object.id
        );
        ensure!(
            objects.len() < MOST_OBJECTS,
            "there are more than {MOST_OBJECTS} objects"
        );
        objects.push(object);
        Ok(())
    };
    match for_each_object(TextReader::of_str(text), add) {
        Ok(_) => Ok(objects),
        Err(DocumentError::Content {
            number,
            line,
            error,
        }) => Err(format!("document {number}, at line {line}: {error}")),
        Err(error) => Err(error.to_string()),
    }
}

impl Inventory {
    /// Returns the objects that are on record but not `wanted`: those to remove, in that order, and
    /// those to keep.
    pub(crate) fn surplus(
        &self,
        wanted: &[Object],
        may_remove: &[StatefulKind],
    ) -> (Vec<Id>, Vec<Id>) {
        let is_needed = |id: &Id| match id.stateful_kind() {
            // A pivoted cluster's record is in careen's namespace.
            Some(StatefulKind::Namespace) => {
                id.name == NAMESPACE
                    || wanted
                        .iter()
                        .any(|it| it.id.namespace.as_ref() == Some(&id.name))
            }
            Some(StatefulKind::CustomResourceDefinition) => wanted.iter().any(|it| {
                id.name
                    .split_once('.')
                    .is_some_and(|(_, group)| group == it.id.group())
            }),
            _ => false,
        };
        let wanted = BTreeSet::from_iter(wanted.iter().map(|object| object.id.identity()));
        let mut surplus = Vec::from_iter(
            self.objects
                .iter()
                .filter(|id| !wanted.contains(&id.identity()))
                .cloned(),
        );
        surplus.sort_by_key(|id| std::cmp::Reverse(id.wave()));

        surplus.into_iter().partition(|id| {
            !is_needed(id)
                && id
                    .stateful_kind()
                    .is_none_or(|kind| may_remove.contains(&kind))
        })
    }

    /// Returns an unfinished inventory of `wanted` and the others.
    pub(crate) fn of(wanted: &[Object], others: impl IntoIterator<Item = Id>) -> Self {
        Self {
            digest: None,
            objects: wanted
                .iter()
                .map(|object| object.id.clone())
                .chain(others)
                .collect(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StatefulKind {
    Namespace,
    CustomResourceDefinition,
    PersistentVolumeClaim,
    PersistentVolume,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, name: &str) -> String {
        format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\n")
    }

    #[test]
    fn a_fault_is_named_with_its_document_and_line_and_quotes_no_value() {
        let first = format!("# mine\n{}---\n", object("v1", "ConfigMap", "a"));
        for (rest, expected) in [
            (
                "---\nkind: Secret\nstringData:\n  a: hunter2\n b: [\n",
                &["document 2 is not valid YAML", "line 11"][..],
            ),
            (
                "kind: Secret\nmetadata: {name: hunter2}\n",
                &["document 2, at line 7: it has no apiVersion"],
            ),
            (
                "hunter2\n",
                &["document 2, at line 7: expected a Kubernetes object"],
            ),
            (
                &object("v1", "ConfigMap", "a"),
                &["document 2, at line 8: ConfigMap a is listed twice"],
            ),
            (&object("../v1", "Pod", "a"), &["expected an apiVersion"]),
            (
                &object("v1", "Pod", "7"),
                &["its metadata.name is not text"],
            ),
        ] {
            let error = parse(&format!("{first}{rest}")).unwrap_err();
            assert!(
                expected.iter().all(|part| error.contains(part)) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn scalars_mean_what_they_do_to_kubectl() {
        let objects =
            parse(&(object("v1", "Pod", "a") + "spec: {mode: 0644, on: yes, text: 'no'}")).unwrap();
        assert_eq!(
            objects[0].body["spec"],
            json!({ "mode": 420, "on": true, "text": "no" })
        );
        assert!(
            [
                "# nothing",
                "kind: List",
                "{\"kind\": \"List\", \"items\": []}"
            ]
            .iter()
            .all(|text| parse(text).unwrap().is_empty())
        );
    }

    #[test]
    fn what_server_side_apply_would_get_wrong_is_rewritten() {
        let secret = object("v1", "Secret", "a") + "data: {a: YQ==}\nstringData: {b: b}\n";
        let definition = object("apiextensions.k8s.io/v1", CRD, "a")
            + "spec: {conversion: {webhook: {clientConfig: {caBundle: Cg==, url: u}}}}";
        let objects = parse(&(secret + &definition)).unwrap();
        assert_eq!(
            [&objects[0].body["data"], &objects[0].body["stringData"]],
            [&json!({ "a": "YQ==", "b": "Yg==" }), &Value::Null]
        );
        assert_eq!(
            objects[1].body["spec"]["conversion"]["webhook"]["clientConfig"],
            json!({ "url": "u" })
        );
    }

    #[test]
    fn what_is_no_longer_listed_goes_in_reverse_and_data_only_when_asked() {
        let before = [
            ("v1", "Namespace"),
            ("v1", "PersistentVolumeClaim"),
            ("v1", "Secret"),
            ("apps/v1", "Deployment"),
            ("a.example/v1", "Thing"),
            ("a.example/v1", "Kept"),
        ];
        let before = parse(
            &before
                .map(|(version, kind)| object(version, kind, "a"))
                .concat(),
        )
        .unwrap();
        let wanted = parse(&object("a.example/v2", "Kept", "a, namespace: default")).unwrap();
        let kinds = |ids: Vec<Id>| Vec::from_iter(ids.into_iter().map(|id| id.kind));
        let (going, spared) =
            Inventory::of(&before, []).surplus(&wanted, &[StatefulKind::Namespace]);
        assert_eq!(kinds(going), ["Thing", "Deployment", "Secret", "Namespace"]);
        assert_eq!(kinds(spared), ["PersistentVolumeClaim"]);

        let homes = parse(
            &(object("v1", "Namespace", "shop")
                + &object("apiextensions.k8s.io/v1", CRD, "things.a.example")),
        )
        .unwrap();
        let wanted = parse(&object("a.example/v1", "Thing", "a, namespace: shop")).unwrap();
        let (going, _) = Inventory::of(&homes, []).surplus(
            &wanted,
            &[
                StatefulKind::Namespace,
                StatefulKind::CustomResourceDefinition,
            ],
        );
        assert_eq!(going, [], "a listed object would go with them");
    }
}
