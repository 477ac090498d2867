//! Makes a new etcd cluster of a snapshot.

use std::{collections::BTreeMap, path::Path};

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use super::{API_PORT, Crew, Verb, crew::server_of, etcd::peer_url, files, keys::Keys, persist};
use crate::{Error, Result, Role, providers::Watchers};

/// `services/fence.sh` reads it.
const LEFT_OUT: &str = "careen-left-out";

/// Later than any revision that a watcher has seen, also after an earlier restore: it grows faster than etcd can write.
fn revision_at(now: Timestamp) -> i64 {
    now.as_millisecond() * 10
}

impl Crew<'_> {
    async fn on_each_member(&self, verb: Verb<'_>) -> Result<Vec<String>> {
        try_join_all(
            self.members()
                .iter()
                .map(async |member| self.host(member).run(verb).await),
        )
        .await
    }

    /// Builds each member's new data folder beside the one in use, so that a failure changes nothing.
    pub(super) async fn stage_restore(&self, snapshot: &Path) -> Result<Watchers> {
        let members = self.members();
        if members.is_empty() {
            return Err(Error::Unsupported(
                "no member that is still part of the control plane answers".into(),
            ));
        }
        let peers: Result<Vec<_>> = members
            .iter()
            .map(|it| Ok(format!("{}={}", it.name, peer_url(it)?)))
            .collect();
        let peers = peers?.join(",");
        // etcd derives its cluster and member IDs from this. With the old ones, members that were left out would lead it.
        let token = format!("careen-{:032x}", fastrand::u128(..));
        let can_bump = self
            .on_each_member(Verb::CanBumpRevision)
            .await?
            .iter()
            .all(|answer| !answer.is_empty());
        let revision = can_bump.then(|| revision_at(Timestamp::now()));
        try_join_all(members.iter().map(async |member| {
            let (name, peer_url) = (&member.name, &peer_url(member)?);
            let verb = Verb::StageRestore {
                name,
                peer_url,
                peers: &peers,
                token: &token,
                revision,
                snapshot,
            };
            self.host(member).run(verb).await
        }))
        .await?;
        Ok(if can_bump {
            Watchers::Relist
        } else {
            Watchers::NeedRestart
        })
    }

    /// Every member gets the same data before any starts again.
    pub(super) async fn finish_restore(&self, watchers: Watchers) -> Result<()> {
        self.on_each_member(Verb::StopControlPlane).await?;
        self.on_each_member(Verb::FinishRestore {
            files: &files::pack(&Keys::of(self.site)?.files())?,
        })
        .await?;
        self.on_each_member(Verb::StartControlPlane).await?;
        for member in &self.members() {
            persist(async || self.ask(member, "/readyz").await).await?;
        }
        self.publish_left_out().await?;
        if watchers == Watchers::Relist {
            return Ok(());
        }
        self.on_each_node(
            async |_, host| match host.run(Verb::RestartWatchers).await {
                Err(error @ Error::Unreachable { .. }) => {
                    tracing::warn!("{error}; reboot it once it is back");
                    Ok(())
                }
                result => result.map(drop),
            },
        )
        .await
    }

    async fn publish_left_out(&self) -> Result<()> {
        let left_out = self
            .site
            .machines()
            .into_iter()
            .filter(|it| it.role == Role::ControlPlane && it.is_lost);
        let data =
            BTreeMap::from_iter(left_out.map(|member| (member.name, "a restore has left it out")));
        let Some(member) = self.members().pop().filter(|_| !data.is_empty()) else {
            return Ok(());
        };
        let metadata = json!({ "namespace": "kube-system", "name": LEFT_OUT });
        let map =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data })
                .to_string();
        let (host, server) = (self.host(&member), &server_of(&member)?);
        persist(async || host.run(Verb::ApplyManifest { server, text: &map }).await).await?;
        // Those that are alive may hold the API's address until they have read this.
        let server = &format!(
            "https://{}:{API_PORT}",
            self.supply.open(self.site).await?.address
        );
        let path = &format!("/api/v1/namespaces/kube-system/configmaps/{LEFT_OUT}");
        persist(async || {
            let found = host.run(Verb::Get { server, path }).await?;
            let is_restored = data.keys().all(|name| found.contains(name));
            is_restored.then_some(()).ok_or(Error::Timeout(
                "the API's address to reach the restored members".into(),
            ))
        })
        .await
    }
}
