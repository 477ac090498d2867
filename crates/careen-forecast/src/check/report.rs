//! What a check says.

use std::{fmt, time::Duration};

use careen_model::{App, Key};
use serde::Serialize;
use serde_json::Value;

use crate::seconds::optional_seconds;

#[derive(Debug, Clone, Serialize)]
pub struct CheckReport {
    /// How many apps were looked at.
    pub checked: usize,
    /// How many of them have no open finding.
    pub healthy: usize,
    /// Those that have a finding of any status, worst first.
    pub apps: Vec<CheckedApp>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckedApp {
    #[serde(flatten)]
    pub app: App,
    pub owner: AppOwner,
    /// The worst effect of its findings, whether or not they are accepted.
    pub careen: Effect,
    pub plain_drain: Effect,
    pub findings: Vec<Finding>,
    /// What fixes its open findings, as far as YAML can.
    pub changes: Vec<Change>,
    /// Why those changes cannot simply be applied to the cluster.
    pub caveat: Option<&'static str>,
}

/// Such as the `team` `payments`, or the `namespace` `shop`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AppOwner {
    pub by: String,
    pub name: String,
}

/// What a drain does to an app, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    NoGap,
    /// The drain waits for its pod to finish.
    Waits,
    Downtime,
    LosesWork,
    LosesData,
    Blocks,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub kind: FindingKind,
    pub status: FindingStatus,
    pub message: String,
    pub fix: String,
    pub careen: Effect,
    /// Under `kubectl drain --force --delete-emptydir-data`, which is what providers do.
    pub plain_drain: Effect,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub downtime: Option<Downtime>,
    #[serde(skip)]
    pub(super) changes: Vec<Change>,
    /// The app cannot be changed to avoid it, so the fix is to accept it.
    #[serde(skip)]
    pub(super) is_to_be_accepted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Downtime {
    /// `None` if the app is down until its node is back.
    #[serde(rename = "seconds", serialize_with = "optional_seconds")]
    pub duration: Option<Duration>,
}

/// Users name these in the annotation `careen.dev/accept`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum FindingKind {
    Budget,
    TwoBudgets,
    BudgetNotComputed,
    Unhealthy,
    Unmanaged,
    EmptyDir,
    LocalVolume,
    Held,
    JobWouldFail,
    Work,
    ComesBack,
    Stuck,
    NoRoom,
    OneReplica,
    SameNode,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum FindingStatus {
    Open,
    Accepted,
    /// It is worth knowing, and needs no work.
    Note,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    pub action: ChangeAction,
    pub kind: String,
    #[serde(rename = "object")]
    pub key: Key,
    /// A JSON merge patch, or the whole of a new object. It is null for a deletion.
    pub content: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeAction {
    Patch,
    Create,
    Delete,
}

impl CheckReport {
    pub(super) fn new(checked: usize, apps: Vec<CheckedApp>) -> Self {
        let in_need_of_work = apps.iter().filter(|app| app.worst().is_some()).count();
        Self {
            checked,
            healthy: checked - in_need_of_work,
            apps,
        }
    }

    /// The worst effect of any open finding.
    pub fn worst(&self) -> Option<Effect> {
        self.apps.iter().filter_map(CheckedApp::worst).max()
    }
}

impl CheckedApp {
    pub(super) fn new(
        app: App,
        owner: AppOwner,
        findings: Vec<Finding>,
        changes: Vec<Change>,
    ) -> Self {
        let worst = |effect: fn(&Finding) -> Effect| findings.iter().map(effect).max();
        Self {
            app,
            owner,
            careen: worst(|it| it.careen).unwrap_or(Effect::NoGap),
            plain_drain: worst(|it| it.plain_drain).unwrap_or(Effect::NoGap),
            findings,
            changes,
            caveat: None,
        }
    }

    pub fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|it| it.status == FindingStatus::Open)
    }

    /// The worst effect of its open findings, under either kind of drain.
    pub fn worst(&self) -> Option<Effect> {
        self.open_findings()
            .map(|it| it.careen.max(it.plain_drain))
            .max()
    }
}

impl Finding {
    pub(super) fn new(
        kind: FindingKind,
        careen: Effect,
        plain_drain: Effect,
        message: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            status: FindingStatus::Open,
            message: message.into(),
            fix: String::new(),
            careen,
            plain_drain,
            downtime: None,
            changes: Vec::new(),
            is_to_be_accepted: false,
        }
    }

    pub(super) fn fixed_by(
        self,
        fix: impl Into<String>,
        changes: impl IntoIterator<Item = Change>,
    ) -> Self {
        Self {
            fix: fix.into(),
            changes: changes.into_iter().collect(),
            ..self
        }
    }

    pub(super) fn into_note(self) -> Self {
        Self {
            status: FindingStatus::Note,
            ..self
        }
    }
}
