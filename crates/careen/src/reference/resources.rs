use serde_json::Value;

use super::row;

pub(super) fn generate() -> String {
    let mut page = String::new();
    for crd in careen_operator::crds() {
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let scope = if crd["spec"]["scope"] == "Namespaced" {
            "It is in the operator's namespace."
        } else {
            "It has no namespace."
        };
        let kind = text(&crd["spec"]["names"]["kind"]);
        page += &format!("## {kind}\n\n{} {scope}\n\n", text(&schema["description"]));
        for part in ["spec", "status"] {
            let rows = rows(&schema["properties"][part], "");
            page += &format!("| in `{part}` | type | meaning |\n|---|---|---|\n{rows}\n");
        }
    }
    page
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn rows(schema: &Value, prefix: &str) -> String {
    let mut table = String::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        // The type in its parent's row stands for it.
        if matches!(
            name.as_str(),
            "matchLabels" | "matchExpressions" | "secretKeyRef"
        ) {
            continue;
        }
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.as_str().into()));
        let kind = type_of(field) + if is_required { ", required" } else { "" };
        table += &row([
            &format!("`{prefix}{name}`"),
            &kind,
            text(&field["description"]),
        ]);
        // They have Kubernetes' usual fields.
        if name != "conditions" {
            table += &rows(field, &format!("{prefix}{name}."));
            table += &rows(&field["items"], &format!("{prefix}{name}[]."));
        }
    }
    table
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        return Vec::from_iter(choices.iter().map(|choice| format!("`{}`", text(choice))))
            .join(", ");
    }
    match text(&field["type"]) {
        "array" => format!("list of {}", type_of(&field["items"])),
        "object" if field["properties"]["matchLabels"].is_object() => "label selector".to_owned(),
        "object" if field["properties"]["secretKeyRef"].is_object() => {
            "`{secretKeyRef: {name, key}}`".to_owned()
        }
        "object" if field["additionalProperties"].is_object() => "map".to_owned(),
        "" => "integer or string".to_owned(),
        other => other.to_owned(),
    }
}
