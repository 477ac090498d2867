//! The file that `careen snapshot` writes: a List in JSON, with a header and one object on each line.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::essentials;
use crate::{MetadataIndex, files::SNAPSHOT_VERSION};
use careen_model::{ApiResource, IfAbsent, Scope, WatchedKind};

/// The `apiVersion` and `kind` of the first item.
pub(super) const HEADER: (&str, &str) = ("careen.dev/v1alpha1", "Snapshot");

/// No plan reads these, but a sandbox's controllers and admission need them.
const FOR_REHEARSALS: [ApiResource; 3] = [
    ApiResource {
        group: "apps",
        version: "v1",
        kind: "DaemonSet",
        plural: "daemonsets",
        scope: Scope::Namespaced,
    },
    ApiResource {
        group: "scheduling.k8s.io",
        version: "v1",
        kind: "PriorityClass",
        plural: "priorityclasses",
        scope: Scope::Cluster,
    },
    ApiResource {
        group: "",
        version: "v1",
        kind: "LimitRange",
        plural: "limitranges",
        scope: Scope::Namespaced,
    },
];

/// The kinds that a snapshot has.
pub fn snapshot_kinds() -> impl Iterator<Item = ApiResource> {
    WatchedKind::ALL
        .iter()
        .filter(|kind| kind.if_absent() != IfAbsent::Ignore)
        .map(|kind| kind.api())
        .chain(FOR_REHEARSALS)
        .chain([MetadataIndex::NAMESPACE])
}

/// What a snapshot keeps of an item of a list. As JSON text it takes a tenth of the memory.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Essentials(String);

impl From<Value> for Essentials {
    fn from(object: Value) -> Self {
        Self(essentials::of(&object).to_string())
    }
}

/// All the objects of one kind.
pub struct ListedKind {
    pub api: ApiResource,
    pub objects: Vec<Essentials>,
}

/// What was listed from a cluster, and is to be written.
pub struct Listing {
    pub kubernetes: String,
    pub taken: Timestamp,
    pub kinds: Vec<ListedKind>,
}

impl Listing {
    pub fn object_count(&self) -> usize {
        self.kinds.iter().map(|listed| listed.objects.len()).sum()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let kinds: Vec<_> = self.kinds.iter().map(|listed| listed.api.kind).collect();
        let header = json!({
            "apiVersion": HEADER.0,
            "kind": HEADER.1,
            "metadata": { "name": "snapshot" },
            "version": SNAPSHOT_VERSION,
            "kubernetes": self.kubernetes,
            "taken": self.taken,
            "kinds": kinds,
        });
        writeln!(out, r#"{{"apiVersion":"v1","kind":"List","items":["#)?;
        write!(out, "{header}")?;
        for listed in &self.kinds {
            // The items of an API list do not say what they are, so two fields go before their own.
            let type_fields = format!(
                r#""apiVersion":"{}","kind":"{}""#,
                listed.api.api_version(),
                listed.api.kind
            );
            for Essentials(object) in &listed.objects {
                write!(out, ",\n{{{type_fields},{}", &object[1..])?;
            }
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}
