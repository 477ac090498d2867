//! Kubernetes' protobuf, which costs the server an eighth of what JSON does.
//!
//! A [`Field`] table says which fields of a kind are wanted. Those are written out as JSON, under their usual names, and all
//! others are skipped unread. So one serde type serves both formats, and no code is generated.

mod json;
mod raw;
mod stream;
#[cfg(test)]
mod tests;

pub use self::json::{Field, Shape};
pub(crate) use self::{
    json::{event, identity, object_to_json, status_to_json, to_json},
    raw::MAGIC,
    stream::{Frames, ListItems},
};

pub(crate) const ACCEPT: &str = "application/vnd.kubernetes.protobuf, application/json";
