//! The CustomResourceDefinitions, from the Rust types.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    kind::{GROUP, Kind, VERSION},
    specs::{MaintenanceSpec, PolicySpec, RollResourceSpec},
    status::Status,
};

const COMMON_STATUS_FIELDS: [&str; 3] = ["observedGeneration", "conditions", "blockers"];

pub fn crds() -> Vec<Value> {
    Kind::ALL.into_iter().map(definition).collect()
}

pub fn cluster_crd() -> Value {
    definition(Kind::Cluster)
}

fn definition(kind: Kind) -> Value {
    let column = |name, r#type, path| json!({ "name": name, "type": r#type, "jsonPath": path });
    let (spec, own_fields, mut columns): (_, &[&str], _) = match kind {
        Kind::NodeMaintenance => (
            schema_of::<MaintenanceSpec>(),
            &["roll"],
            vec![
                column("Node", "string", ".spec.nodeName"),
                column("State", "string", ".spec.state"),
            ],
        ),
        Kind::Roll => (
            schema_of::<RollResourceSpec>(),
            &[
                "roll",
                "progress",
                "nodes",
                "startTime",
                "attempt",
                "endedAttempt",
                "paused",
            ],
            vec![column("Nodes", "string", ".status.progress")],
        ),
        Kind::MaintenancePolicy => (
            schema_of::<PolicySpec>(),
            &[
                "roll",
                "pending",
                "nextWindow",
                "windowCloses",
                "notBefore",
                "rebooted",
            ],
            vec![
                column("Pending", "integer", ".status.pending"),
                column("Next window", "string", ".status.nextWindow"),
            ],
        ),
        Kind::Cluster => (
            cluster_schema(),
            &["kubeconfigSecret"],
            vec![
                column("Provider", "string", ".spec.provider"),
                column("Version", "string", ".spec.version"),
            ],
        ),
    };
    let ready = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
    columns.extend([
        json!({ "name": "Ready", "type": "string", "jsonPath": ready("status") }),
        json!({ "name": "Status", "type": "string", "jsonPath": ready("reason") }),
        column("Age", "date", ".metadata.creationTimestamp"),
        json!({ "name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1 }),
    ]);
    let mut status = schema_of::<Status>();
    if let Some(fields) = status["properties"].as_object_mut() {
        fields.retain(|field, _| {
            COMMON_STATUS_FIELDS.contains(&field.as_str()) || own_fields.contains(&field.as_str())
        });
    }
    let schema = json!({
        "type": "object",
        "description": spec["description"],
        "required": ["spec"],
        "properties": { "spec": spec, "status": status },
    });
    let name = kind.to_string();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": kind.crd_name() },
        "spec": {
            "group": GROUP,
            "scope": if kind == Kind::Cluster { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": name,
                "plural": kind.plural(),
                "singular": name.to_lowercase(),
                "categories": ["careen"],
            },
            "versions": [{
                "name": VERSION, "served": true, "storage": true,
                "subresources": { "status": {} },
                "additionalPrinterColumns": columns,
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    })
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .to_value(),
    )
}

/// The schema of a spec file, with no group: the namespace is that.
fn cluster_schema() -> Value {
    let mut spec = structural(careen_cluster::schema()["properties"]["spec"].take());
    if let Some(fields) = spec["properties"].as_object_mut() {
        fields.remove("group");
    }
    spec["description"] =
        "A Kubernetes cluster. Deleting this deletes it, with all its data.".into();
    spec
}

/// In a resource, a secret field refers to a key of a Secret.
fn secret_reference(description: Value) -> Value {
    let text = json!({ "type": "string", "minLength": 1 });
    let reference = json!({
        "type": "object",
        "required": ["name", "key"],
        "properties": { "name": text, "key": text },
    });
    let mut schema = json!({
        "type": "object",
        "required": ["secretKeyRef"],
        "properties": { "secretKeyRef": reference },
    });
    // The server drops an empty description, and a second manager's apply would then conflict.
    if description.is_string() {
        schema["description"] = description;
    }
    schema
}

/// Kubernetes takes a subset of JSON Schema, with one type a field. Defaults stay with the operator.
fn structural(mut schema: Value) -> Value {
    if schema["writeOnly"] == true {
        return secret_reference(schema["description"].take());
    }
    let Some(fields) = schema.as_object_mut() else {
        return schema;
    };
    fields.retain(|key, value| match key.as_str() {
        "$schema" | "title" | "default" | "examples" => false,
        "additionalProperties" => value.is_object(),
        "format" => ["date", "date-time", "cidr", "ipv4", "mac"]
            .iter()
            .any(|known| value == known),
        _ => true,
    });
    if let Some(Value::Array(mut types)) = fields.get("type").cloned() {
        types.retain(|it| it != "null");
        fields.insert("type".into(), types.first().cloned().unwrap_or_default());
        if types.len() > 1 && types.contains(&"integer".into()) {
            fields.remove("type");
            fields.insert("x-kubernetes-int-or-string".into(), true.into());
        }
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
            ("properties", Value::Object(children)) => {
                for child in children.values_mut() {
                    *child = structural(child.take());
                }
            }
            ("items" | "additionalProperties", child) => *child = structural(child.take()),
            _ => {}
        }
    }
    schema
}
