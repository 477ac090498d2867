//! Versions and secrets.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

/// A version of Kubernetes. The major version is always 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub(crate) minor: u32,
    pub(crate) patch: Option<u32>,
}

impl Version {
    pub(crate) fn is_missing(&self) -> bool {
        *self == Self::default()
    }

    /// Whether something that runs `exact` is what this asks for.
    pub(crate) fn is_met_by(self, exact: Self) -> bool {
        self.minor == exact.minor && self.patch.is_none_or(|patch| Some(patch) == exact.patch)
    }

    /// Parses the version that a server reports, which may have a distribution's suffix.
    pub(crate) fn reported(text: &str) -> Option<Self> {
        text.split(['-', '+']).next()?.parse().ok()
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| {
            part.parse()
                .ok()
                .filter(|number| *number < 1000 && !part.starts_with('+'))
        };
        let numbers: Option<Vec<u32>> = text
            .trim()
            .trim_start_matches(['v', 'V'])
            .split('.')
            .map(number)
            .collect();
        match numbers.as_deref() {
            Some(&[1, minor]) if minor > 0 => Ok(Self { minor, patch: None }),
            Some(&[1, minor, patch]) if minor > 0 => Ok(Self {
                minor,
                patch: Some(patch),
            }),
            _ => Err("expected a Kubernetes version such as 1.34 or v1.34.3".into()),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!(
            "v1.{}{}",
            self.minor,
            self.patch
                .map(|patch| format!(".{patch}"))
                .unwrap_or_default()
        ))
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number"], "format": "version" })
    }
}

/// Text that no log or error shows. It is serialized in full, for the store.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Secret(SecretString);

impl Secret {
    /// Stands in for a secret in what careen shows. Where it comes back, it means "unchanged".
    pub const REDACTED: &str = "** Redacted **";

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "object"],
            "writeOnly": true,
            "properties": {
                "file": {
                    "type": "string",
                    "description": "A file that holds it, from the spec file's folder.",
                },
                "env": {
                    "type": "string",
                    "description": "An environment variable that holds it.",
                },
            },
            "additionalProperties": false,
            "minProperties": 1,
            "maxProperties": 1,
        })
    }
}
