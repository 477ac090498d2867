//! Checks one object of a file, and reduces it to what a snapshot needs.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    essentials,
    format::{HEADER, snapshot_kinds},
};
use crate::{
    MetadataIndex, ObjectMetadata,
    files::{ObjectError, SNAPSHOT_VERSION, group_and_version, text},
};
use careen_model::{DecodedObject, WatchedKind};

/// A List's entries are all in memory at once, so the large and rare variants are boxed.
pub(super) enum Entry {
    Header(Box<Header>),
    Watched(WatchedKind, DecodedObject, Option<Box<ObjectMetadata>>),
    /// Only a check reads its kind.
    Metadata(Box<ObjectMetadata>),
    Lease(Box<AnyLease>),
    /// A plan does not read its kind.
    Other,
    Invalid(Box<ObjectError>),
}

pub(super) struct Header {
    pub(super) kinds: Vec<String>,
    pub(super) kubernetes: Option<String>,
    pub(super) taken: Option<Timestamp>,
}

/// It counts, and need be valid, only if it is in the namespace where careen keeps its state.
pub(super) struct AnyLease {
    pub(super) namespace: Option<String>,
    pub(super) decoded: Result<DecodedObject, ObjectError>,
}

/// An entry for a rehearsal.
pub(super) struct EntryWithEssentials {
    pub(super) entry: Entry,
    /// The object's UID and essentials, if a snapshot has its kind.
    pub(super) essentials: Option<(String, Value)>,
}

impl From<Value> for Entry {
    fn from(object: Value) -> Self {
        Self::of(&object).unwrap_or_else(|error| Self::Invalid(Box::new(error)))
    }
}

impl From<Value> for EntryWithEssentials {
    fn from(object: Value) -> Self {
        let (group, _) = group_and_version(text(&object["apiVersion"]).unwrap_or_default());
        let is_saved = snapshot_kinds().any(|it| it.group == group && object["kind"] == it.kind);
        let essentials = match text(&object["metadata"]["uid"]) {
            Some(uid) if is_saved => Some((uid.to_owned(), essentials::of(&object))),
            _ => None,
        };
        Self {
            entry: object.into(),
            essentials,
        }
    }
}

impl Entry {
    fn of(object: &Value) -> Result<Self, ObjectError> {
        let metadata = &object["metadata"];
        let api_version = text(&object["apiVersion"]).ok_or(ObjectError::NotAnObject)?;
        let kind = text(&object["kind"]).ok_or(ObjectError::NotAnObject)?;
        let name = text(&metadata["name"]).ok_or(ObjectError::NotAnObject)?;
        // Kinds that a plan does not read are passed over, so a mistyped kind must not pass for one.
        let is_built_in = !api_version.contains('.');
        if is_built_in && !is_upper_camel_case(kind) {
            return Err(ObjectError::NotAKind(kind.into()));
        }
        if (api_version, kind) == HEADER {
            return Ok(Self::Header(Box::new(Header::of(object)?)));
        }
        let (group, version) = group_and_version(api_version);
        let metadata_of_app =
            MetadataIndex::wants(group, kind).then(|| Box::new(ObjectMetadata::from(object)));
        let Some(kind) = WatchedKind::find(group, kind) else {
            return Ok(metadata_of_app.map_or(Self::Other, Self::Metadata));
        };
        let decoded = decode(kind, version, name, object);
        if kind == WatchedKind::Lease {
            let namespace = text(&metadata["namespace"]).map(String::from);
            return Ok(Self::Lease(Box::new(AnyLease { namespace, decoded })));
        }
        Ok(Self::Watched(kind, decoded?, metadata_of_app))
    }
}

impl Header {
    fn of(object: &Value) -> Result<Self, ObjectError> {
        if object["version"] != SNAPSHOT_VERSION {
            return Err(ObjectError::FormatVersion(object["version"].clone()));
        }
        let kinds = object["kinds"].as_array().into_iter().flatten();
        Ok(Self {
            kinds: kinds.filter_map(text).map(String::from).collect(),
            kubernetes: text(&object["kubernetes"]).map(String::from),
            taken: text(&object["taken"]).and_then(|time| time.parse().ok()),
        })
    }
}

fn decode(
    kind: WatchedKind,
    version: &str,
    name: &str,
    object: &Value,
) -> Result<DecodedObject, ObjectError> {
    // Every object from a server has these fields, so their absence means a manifest or a cut-off file.
    let lacks = |field| ObjectError::Incomplete {
        kind,
        name: name.into(),
        field,
    };
    if !object["metadata"]["uid"].is_string() {
        return Err(lacks("metadata.uid"));
    }
    let needs_status = matches!(
        kind,
        WatchedKind::Node | WatchedKind::Pod | WatchedKind::PodDisruptionBudget
    );
    if needs_status && !object["status"].is_object() {
        return Err(lacks("status"));
    }
    kind.decode(version, object)
        .map_err(|cause| ObjectError::Undecodable {
            kind,
            name: name.into(),
            cause,
        })
}

fn is_upper_camel_case(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_uppercase())
        && word.chars().all(|c| c.is_ascii_alphanumeric())
        && word.chars().any(|c| c.is_ascii_lowercase())
}
