//! The API server's own account of what a tool asked of it.

use std::path::Path;

use careen_bootstrap::Doing;
use serde::Deserialize;

use crate::error::Result;

/// Returns an audit policy that logs this user's requests, and no others.
pub(crate) fn policy(user: &str) -> String {
    let policy = serde_json::json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete", "Panic"],
        "rules": [{ "level": "Metadata", "users": [user] }],
    });
    policy.to_string()
}

/// One request, logged as it arrived.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    pub verb: String,
    #[serde(rename = "requestURI")]
    pub uri: String,
    #[serde(default)]
    pub user_agent: String,
}

impl AuditEntry {
    /// Whether it could change anything. An access review is a question, though it is a POST.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !self.uri.ends_with("/selfsubjectaccessreviews")
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<AuditEntry>> {
    let log = std::fs::read_to_string(path).doing("read the audit log")?;
    // Only the last line can fail to parse: the server may be writing it.
    Ok(log
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect())
}
