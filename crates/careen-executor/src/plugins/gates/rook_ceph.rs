//! `rook-ceph`: holds unless every CephCluster reports healthy, in a status newer than the last disruption.
//!
//! Rook looks at Ceph once a minute, so HEALTH_OK lingers after a daemon has gone.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use careen_kube::{Resource, Selectors};
use careen_model::{PendingPostDrain, between, format_duration};
use careen_planner::some_of;
use careen_plugin::{Answer, Plugin, Result};
use jiff::Timestamp;
use serde::Deserialize;

use super::common::{Labels, list_custom, pending_for_gate, yes_unless};
use crate::{Session, plugins::setup::TimeLimit};

/// The daemons whose loss shows in Ceph's health.
const DAEMONS: &str = "ceph_daemon_type in (mon,osd,mgr,mds)";

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::plugins) struct Config {
    selector: Labels,
    /// Health checks, such as OSDMAP_FLAGS, that do not hold a node while they are only warnings.
    ignore: Vec<String>,
    /// An older status means that the operator has stopped looking.
    max_age: TimeLimit,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            selector: Labels::default(),
            ignore: Vec::new(),
            max_age: TimeLimit(Duration::from_secs(5 * 60)),
        }
    }
}

pub(in crate::plugins) struct RookCeph {
    config: Config,
    session: Session,
    last_hook: Mutex<Timestamp>,
}

impl Plugin for RookCeph {
    const ID: &str = "rook-ceph";
    type Config = (Config, Session);

    async fn init((config, session): Self::Config) -> Result<Self> {
        Ok(Self {
            config,
            session,
            last_hook: Mutex::default(),
        })
    }

    async fn is_supported(&self) -> Result<bool> {
        Ok(self.clusters().await?.is_some())
    }

    async fn is_healthy(&self) -> Result<Answer> {
        let out = pending_for_gate(&self.session, Self::ID).await?;
        let mut reasons = Vec::new();
        let last_hook = *self
            .last_hook
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for cluster in self.clusters().await?.unwrap_or_default() {
            let Metadata {
                namespace, name, ..
            } = &cluster.metadata;
            let pods = Resource::PODS.in_namespace(namespace);
            let daemons: Vec<Daemon> = self
                .session
                .client
                .list(&pods, &Selectors::default().labels(DAEMONS))
                .await?;
            let trouble = self.config.trouble(
                &cluster.status.ceph,
                &daemons,
                &out,
                last_hook,
                self.session.client.now(),
            );
            if let Some(trouble) = trouble {
                reasons.push(format!("{namespace}/{name} {trouble}"));
            }
        }
        Ok(yes_unless(reasons))
    }

    async fn pre_drain(&self, _: &str) -> Result<()> {
        *self
            .last_hook
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = self.session.client.now();
        Ok(())
    }

    async fn post_drain(&self, node: &str) -> Result<()> {
        self.pre_drain(node).await
    }
}

impl RookCeph {
    async fn clusters(&self) -> Result<Option<Vec<CephCluster>>> {
        list_custom(
            &self.session.client,
            &Resource::new("ceph.rook.io", "v1", "cephclusters"),
            &self.config.selector,
        )
        .await
    }
}

impl Config {
    fn trouble(
        &self,
        ceph: &Ceph,
        daemons: &[Daemon],
        out: &[PendingPostDrain],
        last_hook: Timestamp,
        now: Timestamp,
    ) -> Option<String> {
        let checked = match ceph.last_checked {
            Some(checked) if !ceph.health.is_empty() => checked,
            _ => return Some("has not reported its health yet".into()),
        };
        let counted: Vec<_> = ceph
            .details
            .iter()
            .filter(|(check, _)| !self.ignore.contains(check))
            .collect();
        let is_excused =
            ceph.health == "HEALTH_WARN" && counted.is_empty() && !ceph.details.is_empty();
        let is_about_to_go = |daemon: &&Daemon| {
            daemon.metadata.deletion_timestamp.is_some()
                || out.iter().any(|call| call.node == daemon.spec.node_name)
        };
        let changes = daemons
            .iter()
            .flat_map(Daemon::changes)
            .chain(out.iter().map(|call| call.since));
        let disrupted = changes.fold(last_hook, Timestamp::max);
        if ceph.health != "HEALTH_OK" && !is_excused {
            let checks = counted
                .iter()
                .map(|(check, detail)| format!("{check} ({})", detail.message));
            Some(
                format!("is {} {}", ceph.health, some_of(checks))
                    .trim_end()
                    .to_owned(),
            )
        } else if let Some(daemon) = daemons.iter().find(is_about_to_go) {
            Some(format!(
                "is about to lose {} on {}",
                daemon.metadata.name, daemon.spec.node_name
            ))
        } else if checked <= disrupted {
            Some(format!(
                "last reported at {checked}, before the disruption at {disrupted:.0}"
            ))
        } else {
            let age = between(checked, now);
            (age > self.max_age.0).then(|| format!("last reported {} ago", format_duration(age)))
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CephCluster {
    metadata: Metadata,
    status: ClusterStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterStatus {
    ceph: Ceph,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ceph {
    health: String,
    last_checked: Option<Timestamp>,
    details: BTreeMap<String, Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Detail {
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Daemon {
    metadata: Metadata,
    spec: DaemonSpec,
    status: DaemonStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonSpec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonStatus {
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    last_transition_time: Option<Timestamp>,
}

impl Daemon {
    /// These tell of disruptions by other runs and other tools too, and by the cluster's own clocks.
    fn changes(&self) -> impl Iterator<Item = Timestamp> {
        let transitions = self
            .status
            .conditions
            .iter()
            .filter_map(|condition| condition.last_transition_time);
        transitions.chain(self.metadata.creation_timestamp)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn trouble(ceph: Value, daemon: Value, out: Value) -> Option<String> {
        let config = Config {
            ignore: vec!["OSDMAP_FLAGS".into()],
            ..Config::default()
        };
        let out: Vec<PendingPostDrain> = from_value(out).unwrap();
        let now = "2026-01-01T12:01:00Z".parse().unwrap();
        config.trouble(
            &from_value(ceph).unwrap(),
            &[from_value(daemon).unwrap()],
            &out,
            Timestamp::default(),
            now,
        )
    }

    #[test]
    fn health_counts_only_if_it_is_newer_than_every_disruption() {
        let before = "2026-01-01T11:00:00Z";
        let noon = "2026-01-01T12:00:00Z";
        let ceph = |health, checked, check: &str| json!({ "health": health, "lastChecked": checked, "details": { check: { "message": "m" } } });
        let ok = || ceph("HEALTH_OK", noon, "");
        let osd = |changed| json!({ "metadata": { "name": "osd" }, "spec": { "nodeName": "n1" }, "status": { "conditions": [{ "lastTransitionTime": changed }] } });
        let out = |node, since| json!([{ "node": node, "plugin": "rook-ceph", "since": since, "stage": "prepared" }]);
        let stale = Some(
            "last reported at 2026-01-01T12:00:00Z, before the disruption at 2026-01-01T12:00:00Z",
        );
        for (ceph, daemon, out, expected) in [
            (ok(), osd(before), out("n2", before), None),
            (
                ceph("HEALTH_WARN", noon, "OSDMAP_FLAGS"),
                osd(before),
                json!([]),
                None,
            ),
            (
                ceph("HEALTH_ERR", noon, "OSDMAP_FLAGS"),
                osd(before),
                json!([]),
                Some("is HEALTH_ERR"),
            ),
            (
                ceph("HEALTH_WARN", noon, "OSD_DOWN"),
                osd(before),
                json!([]),
                Some("is HEALTH_WARN OSD_DOWN (m)"),
            ),
            (
                json!({}),
                osd(before),
                json!([]),
                Some("has not reported its health yet"),
            ),
            (ok(), osd(noon), json!([]), stale),
            (ok(), osd(before), out("n2", noon), stale),
            (
                ok(),
                osd(before),
                out("n1", before),
                Some("is about to lose osd on n1"),
            ),
            (
                ceph("HEALTH_OK", "2026-01-01T11:51:00Z", ""),
                osd(before),
                json!([]),
                Some("last reported 10m00s ago"),
            ),
        ] {
            assert_eq!(trouble(ceph, daemon, out).as_deref(), expected);
        }
    }
}
