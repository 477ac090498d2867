//! Walks a spec beside its own JSON Schema, so that one pass finds every problem.
//!
//! No message repeats a value, because one that is in the wrong field may still be a secret.

use std::{collections::BTreeMap, net::Ipv4Addr};

use careen_model::{Limit, parse_duration};
use ipnet::Ipv4Net;
use serde_json::{Map, Value};

use super::{
    problem::{Position, Problem, suggestion},
    size::Size,
    tree::{self, Content, Tree},
    values::{Secret, Version},
};

pub(super) type Positions = BTreeMap<String, Position>;
/// Gives the text of a file that a spec names.
pub(super) type ReadFile<'a> = &'a dyn Fn(&str) -> Result<String, String>;

pub(super) struct Walk<'a> {
    pub(super) text: &'a str,
    pub(super) read_file: Option<ReadFile<'a>>,
    pub(super) problems: Vec<Problem>,
    pub(super) positions: Positions,
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .chain([list])
        .filter_map(Value::as_str)
        .collect()
}

impl Walk<'_> {
    fn refuse<T>(&mut self, path: &str, message: impl Into<String>) -> Option<T> {
        self.problems.push(Problem::at(path, message));
        None
    }

    /// Fills in the fields that follow from others.
    pub(super) fn complete(&mut self, cluster: &mut Value) {
        let pools = cluster
            .pointer_mut("/spec/nodePools")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for pool in pools.filter_map(Value::as_object_mut) {
            if let Some(hosts) = pool.get("hosts").and_then(Value::as_array).map(Vec::len) {
                pool.entry("replicas").or_insert(hosts.into());
            }
        }
        let is_path = |name: &&str| {
            name.contains('/')
                || [".yaml", ".yml", ".json"]
                    .iter()
                    .any(|end| name.ends_with(end))
        };
        for (parent, field) in [("spec.network", "cni"), ("spec", "csi")] {
            let Some(map) = cluster
                .pointer_mut(&format!("/{}", parent.replace('.', "/")))
                .and_then(Value::as_object_mut)
            else {
                continue;
            };
            let key = format!("{field}Manifest");
            let file = map.get(field).and_then(Value::as_str).filter(is_path);
            if let Some(file) = file
                && self.read_file.is_some()
                && !map.contains_key(&key)
            {
                let manifest = self.secret(
                    &format!("{parent}.{field}"),
                    &Map::from_iter([("file".into(), file.into())]),
                );
                map.extend(manifest.map(|manifest| (key, manifest)));
            }
        }
    }

    /// Returns what fits the schema. The rest is left out, and noted as a problem.
    pub(super) fn value(&mut self, path: &str, tree: &Tree, schema: &Value) -> Option<Value> {
        let types = strings(&schema["type"]);
        let is = |kind| types.contains(&kind);
        match &tree.value {
            Content::Map(entries) if schema["writeOnly"] == true => {
                let before = self.problems.len();
                let source = self.map(path, entries, schema);
                if self.problems.len() > before {
                    return None;
                }
                self.secret(path, &source)
            }
            Content::Map(entries) if is("object") => Some(self.map(path, entries, schema).into()),
            Content::List(items) if is("array") => {
                Some(self.list(path, items, &schema["items"]).into())
            }
            Content::Scalar(Value::String(text)) if is("string") => self.text(path, text, schema),
            Content::Scalar(other) if is("string") && !other.is_null() => self.text(
                path,
                tree::as_written(self.text, tree).unwrap_or(&other.to_string()),
                schema,
            ),
            Content::Scalar(value @ Value::Bool(_)) if is("boolean") => Some(value.clone()),
            Content::Scalar(value)
                if is("integer")
                    && value
                        .as_u64()
                        .is_some_and(|n| Some(n) <= schema["maximum"].as_u64()) =>
            {
                Some(value.clone())
            }
            _ if is("string") => self.refuse(path, "expected text"),
            Content::Scalar(Value::String(text))
                if is("integer") && text.parse::<u64>().is_ok() =>
            {
                self.refuse(path, "expected a number, with no quotes around it")
            }
            _ if is("integer") => self.refuse(
                path,
                format!("expected a whole number from 0 to {}", schema["maximum"]),
            ),
            _ if is("boolean") => self.refuse(path, "expected true or false"),
            _ if is("array") => self.refuse(path, "expected a list"),
            _ => self.refuse(path, "expected keys with values"),
        }
    }

    fn list(&mut self, path: &str, items: &[Tree], item_schema: &Value) -> Vec<Value> {
        let mut list = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let path = format!("{path}[{index}]");
            self.note_position(&path, item.referenced);
            match self.value(&path, item, item_schema) {
                Some(value) => list.push(value),
                // An empty object stands in for a faulty one, so that later items keep their index.
                None if item_schema["type"] == "object" => list.push(Map::new().into()),
                None => {}
            }
        }
        list
    }

    fn map(
        &mut self,
        path: &str,
        entries: &[(serde_saphyr::Spanned<String>, Tree)],
        schema: &Value,
    ) -> Map<String, Value> {
        let required = strings(&schema["required"]);
        let known: Vec<_> = match schema["properties"].as_object() {
            Some(properties) => properties.keys().map(String::as_str).collect(),
            None => Vec::new(),
        };
        let mut map = Map::new();
        let mut hints = Vec::new();
        for (key, value) in entries {
            let name = key.value.as_str();
            let is_unknown = schema["additionalProperties"] == false && !known.contains(&name);
            let is_hidden = is_unknown && may_be_a_password(path, name);
            let path = child_path(path, if is_hidden { "…" } else { name });
            self.note_position(&path, key.referenced);

            let Some(field) = field_schema(schema, name) else {
                let hint = hint_for(name, &known);
                self.refuse::<()>(&path, format!("unknown key{hint}"));
                hints.push(hint);
                continue;
            };
            let is_null = matches!(value.value, Content::Scalar(Value::Null));
            if !is_null {
                if let Some(value) = self.value(&path, value, field) {
                    map.insert(name.to_owned(), value);
                }
            } else if !self.is_unset_on_purpose(value, field) {
                // A template with a missing variable leaves a blank, and the default in its place
                // could remove nodes.
                let remedy = if required.contains(&name) {
                    "give it a value"
                } else {
                    "give it a value, or remove the key"
                };
                self.refuse::<()>(&path, format!("it is blank; {remedy}"));
            }
        }
        for key in required {
            let is_given = entries.iter().any(|(found, _)| found.value == key);
            let is_misspelt = hints
                .iter()
                .any(|hint| hint.ends_with(&format!("`{key}`?")));
            if !is_given && !is_misspelt {
                self.refuse::<()>(&child_path(path, key), "it is missing");
            }
        }
        map
    }

    fn note_position(&mut self, path: &str, location: serde_saphyr::Location) {
        if let Some(position) = tree::position(location) {
            self.positions.insert(path.to_owned(), position);
        }
    }

    /// A field that has no default may be `null`, as it is in a stored spec and in what `cluster
    /// get` prints.
    fn is_unset_on_purpose(&self, null: &Tree, schema: &Value) -> bool {
        let is_from_file = self.read_file.is_some();
        let is_spelt_out = !is_from_file || tree::as_written(self.text, null) == Some("null");
        is_spelt_out && strings(&schema["type"]).contains(&"null")
    }

    fn text(&mut self, path: &str, text: &str, schema: &Value) -> Option<Value> {
        let choices = strings(&schema["enum"]);
        if !choices.is_empty() && !choices.contains(&text) {
            let one_of = if choices.len() > 2 { "one of " } else { "" };
            let hint = match suggestion(text, choices.iter().copied()) {
                Some(hint) if choices.len() > 1 => hint,
                _ => String::new(),
            };
            return self.refuse(
                path,
                format!(
                    "expected {one_of}{}{hint}",
                    choices.join(if choices.len() > 2 { ", " } else { " or " })
                ),
            );
        }
        match check_format(schema["format"].as_str().unwrap_or_default(), text) {
            Err(message) => self.refuse(path, message),
            Ok(()) if text.trim().is_empty() && !path.starts_with("spec.tags.") => {
                self.refuse(path, "it is empty")
            }
            Ok(()) if text == Secret::REDACTED => {
                self.refuse(path, "this is the placeholder, not the secret")
            }
            Ok(()) => Some(text.into()),
        }
    }

    fn secret(&mut self, path: &str, source: &Map<String, Value>) -> Option<Value> {
        let get = |key| source.get(key).and_then(Value::as_str);
        let text = match (self.read_file, get("file"), get("env")) {
            (None, ..) => Err("expected text".into()),
            (Some(read), Some(file), None) => {
                read(file).map_err(|cause| format!("cannot read {file}: {cause}"))
            }
            (_, None, Some(name)) => {
                std::env::var(name).map_err(|_| format!("the variable {name} is not set"))
            }
            _ => Err("give either `file` or `env`".into()),
        };
        match text {
            Ok(text) => self.text(path, text.trim_end_matches(['\r', '\n']), &Value::Null),
            Err(message) => self.refuse(path, message),
        }
    }
}

fn hint_for(key: &str, known: &[&str]) -> String {
    // What other tools, and the gRPC API, call these.
    const SYNONYMS: [(&str, &str); 9] = [
        ("servicecidr", "clusterCidr"),
        ("kubernetesversion", "version"),
        ("pools", "nodePools"),
        ("count", "replicas"),
        ("role", "type"),
        ("nodetype", "type"),
        ("vmsize", "size"),
        ("registry", "containerRegistry"),
        ("manifest", "deploymentManifest"),
    ];
    let synonym = SYNONYMS
        .iter()
        .find(|(other, ours)| other.eq_ignore_ascii_case(key) && known.contains(ours));
    suggestion(synonym.map_or(key, |(_, ours)| ours), known.iter().copied())
        .unwrap_or_else(|| format!("; here there are {}", known.join(", ")))
}

fn check_format(format: &str, text: &str) -> Result<(), String> {
    let expect = |holds: bool, what: &str| {
        if holds {
            Ok(())
        } else {
            Err(format!("expected {what}"))
        }
    };
    let is_octet = |part: &str| part.len() == 2 && part.chars().all(|c| c.is_ascii_hexdigit());
    match format {
        "version" => text.parse::<Version>().map(drop),
        "size" => Size::try_from(text.to_owned()).map(drop),
        "cidr" => expect(
            text.parse::<Ipv4Net>().is_ok(),
            "an IPv4 range such as 10.244.0.0/16",
        ),
        "ipv4" => expect(text.parse::<Ipv4Addr>().is_ok(), "an IPv4 address"),
        "mac" => expect(
            text.len() == 17 && text.split([':', '-']).all(is_octet),
            "an address such as 02:00:00:00:00:01",
        ),
        "limit" => expect(
            text.parse::<Limit>().is_ok(),
            "a number from 1, or a percentage",
        ),
        "time-limit" => expect(
            parse_duration(text).is_ok(),
            "a duration such as 90s or 30m",
        ),
        _ => Ok(()),
    }
}

fn child_path(parent: &str, key: &str) -> String {
    if parent.is_empty() {
        key.to_owned()
    } else {
        format!("{parent}.{key}")
    }
}

/// Returns `None` if the object's schema allows no such key.
fn field_schema<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let field = object["properties"]
        .get(key)
        .or(object.get("additionalProperties"));
    field.filter(|field| field.is_object())
}

/// YAML reads a password as a key if it has a comma, or no space before it.
fn may_be_a_password(parent: &str, key: &str) -> bool {
    parent.starts_with("spec.containerRegistry") || !key.chars().all(char::is_alphanumeric)
}
