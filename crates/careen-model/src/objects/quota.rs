//! ResourceQuotas.

use serde::{Deserialize, de::IgnoredAny};

use super::resources::Resources;
use crate::{
    Key,
    meta::{Unread, Wire},
};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Unread>")]
pub struct ResourceQuota {
    pub key: Key,
    /// By the quota's own names for them, such as `requests.cpu`.
    pub hard: Resources,
    /// It counts only some pods, such as those of one priority class. careen does not judge it.
    pub is_scoped: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hard: Resources,
    scopes: Vec<IgnoredAny>,
    scope_selector: Option<IgnoredAny>,
}

impl From<Wire<Spec, Unread>> for ResourceQuota {
    fn from(Wire { metadata, spec, .. }: Wire<Spec, Unread>) -> Self {
        Self {
            key: metadata.key(),
            hard: spec.hard,
            is_scoped: !spec.scopes.is_empty() || spec.scope_selector.is_some(),
        }
    }
}
