use serde_json::{Value, json};

/// How to delete or evict. The default is an unconditional delete with the object's own grace period.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeleteOptions {
    pub grace_period_seconds: Option<u32>,
    /// Fail with a conflict unless the object has this UID.
    pub uid: Option<String>,
    /// Fail with a conflict unless the object has this version.
    pub resource_version: Option<String>,
    pub dry_run: bool,
    /// Also delete what it owns, which is the default for all kinds but Jobs and ReplicationControllers.
    pub with_dependents: bool,
    /// The labels of an Eviction object. Admission webhooks see them, and nothing stores them.
    pub eviction_labels: std::collections::BTreeMap<String, String>,
}

impl DeleteOptions {
    pub(crate) fn to_json(&self) -> Value {
        json!({
            "gracePeriodSeconds": self.grace_period_seconds,
            "preconditions": { "uid": self.uid, "resourceVersion": self.resource_version },
            "dryRun": self.dry_run.then_some(["All"]),
            "propagationPolicy": self.with_dependents.then_some("Background"),
        })
    }
}
