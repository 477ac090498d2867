//! Machine sizes: MOC's names, or `CPUSxGIB`.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::problem::suggestion;

/// CPUs, memory in GiB, and GPUs. Each name has the prefix `Standard_`.
#[rustfmt::skip]
const STANDARD: [(&str, u32, u32, u32); 22] = [
    ("A2_v2", 2, 4, 0), ("A4_v2", 4, 8, 0), ("F16s_HPN", 16, 32, 0),
    ("D2s_v3", 2, 8, 0), ("D4s_v3", 4, 16, 0), ("D8s_v3", 8, 32, 0), ("D16s_v3", 16, 64, 0), ("D32s_v3", 32, 128, 0),
    ("DS2_v2", 2, 7, 0), ("DS3_v2", 2, 14, 0), ("DS4_v2", 8, 28, 0), ("DS5_v2", 16, 56, 0), ("DS13_v2", 8, 56, 0),
    ("K8S_v1", 4, 2, 0), ("K8S2_v1", 2, 2, 0), ("K8S3_v1", 4, 6, 0), ("K8S4_v1", 4, 4, 0), ("K8S5_v1", 2, 1, 0),
    ("NK6", 6, 12, 1), ("NV6", 6, 56, 1), ("NK12", 12, 24, 2), ("NV12", 12, 128, 2),
];
/// These come with each of the cards, as in `Standard_NC4_A2`.
const WITH_CARDS: [(&str, u32, u32, u32); 4] = [
    ("NC4", 4, 8, 1),
    ("NC8", 8, 16, 1),
    ("NC16", 16, 64, 2),
    ("NC32", 32, 128, 2),
];
const CARDS: [&str; 5] = ["A2", "A16", "A30", "A100_40", "A100_80"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    name: String,
    pub(crate) cpus: u32,
    pub(crate) gibibytes: u32,
    pub(crate) gpus: u32,
}

impl Default for Size {
    fn default() -> Self {
        Self {
            name: "Default".into(),
            cpus: 4,
            gibibytes: 4,
            gpus: 0,
        }
    }
}

impl Size {
    pub(crate) fn custom(cpus: u32, gibibytes: u32) -> Self {
        let cpus = cpus.clamp(1, 1024);
        let gibibytes = gibibytes.clamp(1, 65536);
        Self {
            name: format!("{cpus}x{gibibytes}"),
            cpus,
            gibibytes,
            gpus: 0,
        }
    }

    fn named() -> impl Iterator<Item = Self> {
        let size = |suffix: &str, (name, cpus, gibibytes, gpus)| Self {
            name: format!("Standard_{name}{suffix}"),
            cpus,
            gibibytes,
            gpus,
        };
        let with_cards = CARDS
            .into_iter()
            .flat_map(move |card| WITH_CARDS.map(|row| size(&format!("_{card}"), row)));
        [Self::default()]
            .into_iter()
            .chain(STANDARD.map(|row| size("", row)))
            .chain(with_cards)
    }

    /// Returns the size in the form of a Node's `status.capacity`.
    pub(crate) fn capacity(&self) -> serde_json::Value {
        let mut capacity = serde_json::json!({
            "cpu": self.cpus.to_string(),
            "memory": format!("{}Gi", self.gibibytes),
            "pods": "110",
        });
        if self.gpus > 0 {
            capacity["nvidia.com/gpu"] = self.gpus.to_string().into();
        }
        capacity
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let custom = || {
            text.split_once('x').and_then(|(cpus, memory)| {
                Some(Self::custom(cpus.parse().ok()?, memory.parse().ok()?))
            })
        };
        Self::named()
            .chain(custom())
            .find(|size| size.name.eq_ignore_ascii_case(&text))
            .ok_or_else(|| {
                let names: Vec<_> = Self::named().map(|size| size.name).collect();
                let hint = suggestion(&text, names.iter().map(String::as_str)).unwrap_or_default();
                format!("expected a size such as Standard_D4s_v3, or CPUs and GiB as in 4x16{hint}")
            })
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.name
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A name, or CPUs and GiB of memory as in 4x16.",
            "type": "string",
            "format": "size",
            "examples": Vec::from_iter(Self::named().map(String::from)),
        })
    }
}
