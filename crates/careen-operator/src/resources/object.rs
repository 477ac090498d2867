use std::collections::BTreeMap;

use careen_roll::OPERATOR_PREFIX;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::options::RollOptions;
use crate::{Error, Result};

/// A custom resource of any kind. Its spec is read later, so that a bad one is a condition and not a broken watch.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Value,
    pub(crate) status: Value,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) generation: i64,
    pub(crate) creation_timestamp: Timestamp,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    pub(crate) finalizers: Vec<String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

impl Object {
    pub(crate) fn spec<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.spec).map_err(|error| {
            // serde loses the path inside a flattened struct, so those options are read once more on their own.
            let error = match error.path().iter().next() {
                Some(_) => error,
                None => serde_path_to_error::deserialize::<_, RollOptions>(&self.spec)
                    .err()
                    .unwrap_or(error),
            };
            Error::Invalid(error.to_string())
        })
    }

    /// The node that a NodeMaintenance names, even if the rest of its spec is invalid.
    pub(crate) fn node_name(&self) -> Option<&str> {
        self.spec["nodeName"].as_str()
    }

    /// Where two objects want one node, the older one gets it.
    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| (it.metadata.creation_timestamp, &it.metadata.name));
        ours < theirs
    }

    /// The UID is part of it, so a later object of the same name gets another roll.
    pub(crate) fn roll_name(&self) -> String {
        let start =
            |text: &str, length| String::from_iter(text.chars().take(length)).replace('.', "-");
        format!(
            "{OPERATOR_PREFIX}{}-{}",
            start(&self.metadata.name, 32),
            start(&self.metadata.uid, 6)
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::resources::{PolicySpec, RollResourceSpec};

    #[test]
    fn an_error_in_a_spec_names_its_field() {
        for (spec, field) in [
            (json!({ "maxUnavailable": 0 }), "maxUnavailable: "),
            (json!({ "nodeTimeout": "99999h" }), "nodeTimeout: "),
            (
                json!({ "pods": { "gracePeriod": "99999h" } }),
                "pods.gracePeriod: ",
            ),
            (
                json!({ "nodeSelector": { "matchLabels": 1 } }),
                "nodeSelector.matchLabels: ",
            ),
        ] {
            let object = Object {
                spec,
                ..Object::default()
            };
            for error in [
                object.spec::<PolicySpec>().unwrap_err(),
                object.spec::<RollResourceSpec>().unwrap_err(),
            ] {
                assert!(error.to_string().starts_with(field), "{error}");
            }
        }
    }
}
