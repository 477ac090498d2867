//! The labels, annotations and selectors of apps and namespaces, and the apps' autoscalers. No drain depends on them, so the
//! cluster's state leaves them out. A check needs them to name an app's owner and to write its fix.

use careen_model::{ApiResource, App, HashMap, Key, Labels, Scope, WatchedKind};
use serde::Deserialize;
use serde_json::Value;

/// Longer annotations, such as kubectl's copy of the last manifest, name no owner and no finding.
const LONGEST_ANNOTATION: usize = 256;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Value")]
pub struct ObjectMetadata {
    /// The items of an API list have none, so whoever lists them sets it.
    pub kind: String,
    key: Key,
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    /// Its `spec.selector`, as JSON text.
    selector: String,
    /// Only a HorizontalPodAutoscaler has this.
    autoscaler: Option<Box<Autoscaler>>,
}

/// A HorizontalPodAutoscaler, which overrules the replicas of its target.
#[derive(Debug, Clone)]
pub(crate) struct Autoscaler {
    pub(crate) key: Key,
    target: App,
    pub(crate) min_replicas: u32,
    pub(crate) max_replicas: u32,
}

impl Autoscaler {
    pub(crate) const KIND: &str = "HorizontalPodAutoscaler";

    fn of(key: &Key, spec: &Value) -> Option<Self> {
        let target = &spec["scaleTargetRef"];
        let count = |field: &str| spec[field].as_u64().unwrap_or(1).try_into().ok();
        Some(Self {
            key: key.clone(),
            target: App {
                kind: target["kind"].as_str()?.to_owned(),
                key: Key::new(&key.namespace, target["name"].as_str()?),
            },
            min_replicas: count("minReplicas")?,
            max_replicas: count("maxReplicas")?,
        })
    }
}

impl From<Value> for ObjectMetadata {
    fn from(object: Value) -> Self {
        Self::from(&object)
    }
}

impl From<&Value> for ObjectMetadata {
    fn from(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
        let map = |field: &Value| {
            let entries = field.as_object().into_iter().flatten();
            let entries = entries.filter_map(|(key, value)| Some((key, value.as_str()?)));
            entries
                .filter(|(_, value)| value.len() <= LONGEST_ANNOTATION)
                .map(|(key, value)| (key.clone(), value.to_owned()))
                .collect()
        };
        let key = Key::new(text(&metadata["namespace"]), text(&metadata["name"]));
        Self {
            kind: text(&object["kind"]),
            autoscaler: Autoscaler::of(&key, &object["spec"]).map(Box::new),
            key,
            labels: map(&metadata["labels"]),
            annotations: map(&metadata["annotations"]),
            selector: object["spec"]["selector"].to_string(),
        }
    }
}

impl ObjectMetadata {
    pub(crate) fn selector(&self) -> Option<Value> {
        serde_json::from_str(&self.selector)
            .ok()
            .filter(Value::is_object)
    }
}

#[derive(Debug, Default)]
pub struct MetadataIndex {
    objects: HashMap<App, ObjectMetadata>,
    autoscalers_by_target: HashMap<App, Autoscaler>,
}

impl MetadataIndex {
    pub(crate) const NAMESPACE: ApiResource = ApiResource {
        group: "",
        version: "v1",
        kind: "Namespace",
        plural: "namespaces",
        scope: Scope::Cluster,
    };

    /// The kinds that it is of.
    pub fn kinds() -> [ApiResource; 5] {
        let autoscalers = ApiResource {
            group: "autoscaling",
            version: "v1",
            kind: Autoscaler::KIND,
            plural: "horizontalpodautoscalers",
            scope: Scope::Namespaced,
        };
        [
            autoscalers,
            Self::NAMESPACE,
            WatchedKind::Deployment.api(),
            WatchedKind::StatefulSet.api(),
            WatchedKind::Job.api(),
        ]
    }

    pub(crate) fn wants(group: &str, kind: &str) -> bool {
        Self::kinds()
            .iter()
            .any(|api| api.group == group && api.kind == kind)
    }

    pub fn insert(&mut self, metadata: ObjectMetadata) {
        if let Some(autoscaler) = metadata.autoscaler {
            self.autoscalers_by_target
                .insert(autoscaler.target.clone(), *autoscaler);
            return;
        }
        let app = App {
            kind: metadata.kind.clone(),
            key: metadata.key.clone(),
        };
        self.objects.insert(app, metadata);
    }

    pub(crate) fn of_app(&self, app: &App) -> Option<&ObjectMetadata> {
        self.objects.get(app)
    }

    pub(crate) fn autoscaler_of(&self, app: &App) -> Option<&Autoscaler> {
        self.autoscalers_by_target.get(app)
    }

    pub(crate) fn of_namespace(&self, name: &str) -> Option<&ObjectMetadata> {
        self.objects.get(&App {
            kind: Self::NAMESPACE.kind.into(),
            key: Key::new("", name),
        })
    }
}
