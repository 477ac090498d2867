//! The one place where informers meet the wire format.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{
    Error, Field, Result, Status,
    pages::Item,
    protobuf::{self, Frames},
};

/// The namespace (empty for a cluster-scoped kind), a NUL and the name. The cache and its index share it.
pub(super) type Key = Arc<str>;

pub(super) fn key(namespace: &str, name: &str) -> Key {
    [namespace, name].join("\0").into()
}

/// An object as the caller's type, with what the cache itself needs to know of it.
pub(super) struct Decoded<T> {
    pub(super) key: Key,
    pub(super) uid: Box<str>,
    pub(super) version: Box<str>,
    pub(super) node: Option<Box<str>>,
    pub(super) object: Result<Arc<T>>,
}

/// In a second list most objects are as they were, and a copy of each would double the memory.
pub(super) enum Listed<T> {
    Unchanged(Key),
    New(Box<Decoded<T>>),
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

fn header(json: &[u8]) -> Result<Header> {
    #[derive(Deserialize)]
    struct MetadataOnly {
        metadata: Metadata,
    }
    // A custom resource's spec need not be an object.
    serde_json::from_slice(json).or_else(|_| {
        let MetadataOnly { metadata } =
            serde_json::from_slice(json).map_err(|error| Error::decode(&error))?;
        Ok(Header {
            metadata,
            spec: Spec::default(),
        })
    })
}

fn object<T: DeserializeOwned>(Header { metadata, spec }: Header, json: &[u8]) -> Decoded<T> {
    Decoded {
        key: key(&metadata.namespace, &metadata.name),
        uid: metadata.uid.into(),
        version: metadata.resource_version.into(),
        node: spec.node_name.as_str().map(Box::from),
        object: serde_json::from_slice(json).map_err(|error| Error::decode(&error)),
    }
}

/// `cached` gives the cache's own key for an object that it has at that version.
pub(super) fn listed<T: DeserializeOwned>(
    item: Item,
    fields: &[Field],
    scratch: &mut Vec<u8>,
    cached: impl Fn(&Key, &str) -> Option<Key>,
) -> Result<Listed<T>> {
    let json = match item {
        Item::Json(json) => json,
        Item::Protobuf(message) => {
            let [namespace, name, uid, version] =
                protobuf::identity(message).map(String::from_utf8_lossy);
            let key = key(&namespace, &name);
            if let Some(key) = cached(&key, &version) {
                return Ok(Listed::Unchanged(key));
            }
            protobuf::to_json(message, fields, scratch)?;
            let object = serde_json::from_slice(scratch).map_err(|error| Error::decode(&error));
            return Ok(Listed::New(Box::new(Decoded {
                key,
                uid: uid.into(),
                version: version.into(),
                node: None,
                object,
            })));
        }
    };
    let decoded = object(header(json)?, json);
    Ok(cached(&decoded.key, &decoded.version)
        .map_or_else(|| Listed::New(Box::new(decoded)), Listed::Unchanged))
}

/// An `ERROR` event, such as the 410 of an expired version, is an error.
fn change<T: DeserializeOwned>(kind: &[u8], json: &[u8]) -> Result<Change<T>> {
    if kind == b"ERROR" {
        return Err(Status::parse(500, None, json).into());
    }
    let header = header(json)?;
    Ok(match kind {
        b"ADDED" | b"MODIFIED" => Change::Applied(object(header, json)),
        b"DELETED" => {
            let Metadata {
                namespace,
                name,
                resource_version,
                ..
            } = header.metadata;
            Change::Deleted {
                key: key(&namespace, &name),
                version: resource_version,
            }
        }
        b"BOOKMARK" => Change::Bookmark {
            version: header.metadata.resource_version,
        },
        _ => {
            return Err(Error::Decode(
                "a watch has sent an unknown kind of event".into(),
            ));
        }
    })
}

/// One watch. Its first byte tells its format: no frame is so long that its length begins with a brace.
#[derive(Default)]
pub(super) struct Events {
    is_json: Option<bool>,
    frames: Frames,
    json: Vec<u8>,
}

impl Events {
    pub(super) fn push<T: DeserializeOwned>(
        &mut self,
        bytes: &[u8],
        fields: &[Field],
        mut visit: impl FnMut(Change<T>),
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        self.is_json = self.is_json.or(bytes.first().map(|first| *first == b'{'));
        if self.is_json != Some(true) {
            return self
                .frames
                .push(bytes, |frame| match protobuf::event(frame) {
                    (kind @ b"ERROR", status) => change(kind, status).map(&mut visit),
                    (kind, object) => {
                        protobuf::object_to_json(object, fields, &mut self.json)?;
                        change(kind, &self.json).map(&mut visit)
                    }
                });
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.json.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line: Line =
                    serde_json::from_slice(&self.json).map_err(|error| Error::decode(&error))?;
                visit(change(
                    line.r#type.as_bytes(),
                    line.object.get().as_bytes(),
                )?);
                self.json.clear();
            }
        }
        Ok(())
    }
}
