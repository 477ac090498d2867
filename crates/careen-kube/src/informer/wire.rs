//! The one place where informers meet the wire format.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{Error, Result, Status};

/// Namespace (empty for a cluster-scoped kind) and name.
pub(super) type Key = (String, String);

/// An object as the caller's type, with what the cache itself needs to know of it.
pub(super) struct Decoded<T> {
    pub(super) key: Key,
    pub(super) uid: String,
    pub(super) version: String,
    pub(super) node: Option<String>,
    pub(super) object: Result<T>,
}

pub(super) enum Change<T> {
    Applied(Decoded<T>),
    Deleted { key: Key, version: String },
    Bookmark { version: String },
}

#[derive(Deserialize)]
struct Header {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Value,
}

fn header(raw: &RawValue) -> Result<Header> {
    #[derive(Deserialize)]
    struct MetadataOnly {
        metadata: Metadata,
    }
    // A custom resource's spec need not be an object.
    serde_json::from_str(raw.get()).or_else(|_| {
        let MetadataOnly { metadata } = serde_json::from_str(raw.get()).map_err(|error| Error::decode(&error))?;
        Ok(Header { metadata, spec: Spec::default() })
    })
}

pub(super) fn object<T: DeserializeOwned>(raw: &RawValue) -> Result<Decoded<T>> {
    let Header { metadata, spec } = header(raw)?;
    Ok(Decoded {
        key: (metadata.namespace, metadata.name),
        uid: metadata.uid,
        version: metadata.resource_version,
        node: spec.node_name.as_str().map(String::from),
        object: serde_json::from_str(raw.get()).map_err(|error| Error::decode(&error)),
    })
}

/// One line of a watch. An `ERROR` event, such as the 410 of an expired version, is an error.
pub(super) fn change<T: DeserializeOwned>(line: &[u8]) -> Result<Change<T>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    enum Kind {
        Added,
        Modified,
        Deleted,
        Bookmark,
        Error,
    }
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: Kind,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line: Line = serde_json::from_slice(line).map_err(|error| Error::decode(&error))?;
    Ok(match line.r#type {
        Kind::Added | Kind::Modified => Change::Applied(object(line.object)?),
        Kind::Deleted => {
            let Metadata { namespace, name, resource_version, .. } = header(line.object)?.metadata;
            Change::Deleted { key: (namespace, name), version: resource_version }
        }
        Kind::Bookmark => Change::Bookmark { version: header(line.object)?.metadata.resource_version },
        Kind::Error => return Err(Status::parse(500, None, line.object.get().as_bytes()).into()),
    })
}
