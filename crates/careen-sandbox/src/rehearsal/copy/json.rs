//! Reads and builds Kubernetes objects as plain JSON.

use serde_json::{Value, json};

pub(super) fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The named fields of `from`, and the fields of `more`, without those that are null.
pub(super) fn pick(from: &Value, names: &str, more: Value) -> Value {
    let picked = names
        .split_whitespace()
        .map(|name| (name.to_owned(), from[name].clone()));
    let more = more.as_object().cloned().unwrap_or_default();
    Value::from_iter(picked.chain(more).filter(|(_, value)| !value.is_null()))
}

/// The fields of both. Those of `more` win.
pub(super) fn merged(map: &Value, more: Value) -> Value {
    let mut fields = map.as_object().cloned().unwrap_or_default();
    if let Value::Object(more) = more {
        fields.extend(more);
    }
    fields.into()
}

/// An object with the type, name, labels and annotations of `object`, and otherwise with `body`.
pub(super) fn rebuilt(object: &Value, more_metadata: Value, body: Value) -> Value {
    let metadata = pick(
        &object["metadata"],
        "name namespace uid labels annotations",
        more_metadata,
    );
    pick(
        object,
        "apiVersion kind",
        merged(&body, json!({ "metadata": metadata })),
    )
}

pub(super) fn with_spec(object: &Value, spec: Value) -> Value {
    rebuilt(object, json!({}), json!({ "spec": spec }))
}

/// Null if it has none.
pub(super) fn controller_of(object: &Value) -> &Value {
    elements(&object["metadata"]["ownerReferences"])
        .find(|owner| owner["controller"] == true)
        .unwrap_or(&Value::Null)
}

pub(super) fn is_ready(object: &Value) -> bool {
    elements(&object["status"]["conditions"])
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}
