//! Makes a new etcd cluster of a snapshot.

use std::{collections::BTreeMap, path::Path};

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use super::{
    archive::pack,
    bootstrapper::Bootstrapper,
    command::HostCommand,
    endpoint::{API_PORT, server_of},
    etcd::peer_url,
    keys::Keys,
    retry::retry,
};
use crate::{
    error::{Error, Result},
    providers::provider::Watchers,
    spec::Role,
};

/// The ConfigMap that names the members that a restore has left out. `services/fence.sh` reads it.
const LEFT_OUT: &str = "careen-left-out";

/// Returns a revision that is later than any that a watcher has seen, also after an earlier
/// restore. It grows faster than etcd can write.
fn revision_at(now: Timestamp) -> i64 {
    now.as_millisecond() * 10
}

impl Bootstrapper<'_> {
    async fn on_each_member(&self, command: HostCommand<'_>) -> Result<Vec<String>> {
        try_join_all(
            self.members()
                .iter()
                .map(async |member| self.host(member).run(command).await),
        )
        .await
    }

    /// Builds each member's new data folder beside the one in use, so that a failure changes
    /// nothing.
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
        // etcd derives its cluster and member IDs from this. With the old ones, members that were
        // left out would lead it.
        let token = format!("careen-{:032x}", fastrand::u128(..));
        let can_bump = self
            .on_each_member(HostCommand::CanBumpRevision)
            .await?
            .iter()
            .all(|answer| !answer.is_empty());
        let revision = can_bump.then(|| revision_at(Timestamp::now()));
        try_join_all(members.iter().map(async |member| {
            let name = &member.name;
            let peer_url = &peer_url(member)?;
            let command = HostCommand::StageRestore {
                name,
                peer_url,
                peers: &peers,
                token: &token,
                revision,
                snapshot,
            };
            self.host(member).run(command).await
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
        self.on_each_member(HostCommand::StopControlPlane).await?;
        self.on_each_member(HostCommand::FinishRestore {
            files: &pack(&Keys::of(self.context)?.files())?,
        })
        .await?;
        self.on_each_member(HostCommand::StartControlPlane).await?;
        for member in &self.members() {
            retry(async || self.ask(member, "/readyz").await).await?;
        }
        self.publish_left_out().await?;
        if watchers == Watchers::Relist {
            return Ok(());
        }
        self.on_each_node(
            async |_, host| match host.run(HostCommand::RestartWatchers).await {
                Err(error @ Error::Unreachable { .. }) => {
                    tracing::warn!("{error}; reboot it once it is back");
                    Ok(())
                }
                Err(error) => Err(error),
                Ok(_) => Ok(()),
            },
        )
        .await
    }

    async fn publish_left_out(&self) -> Result<()> {
        let data: BTreeMap<_, _> = self
            .context
            .machines()
            .into_iter()
            .filter(|it| it.role == Role::ControlPlane && it.is_lost)
            .map(|member| (member.name, "a restore has left it out"))
            .collect();
        if data.is_empty() {
            return Ok(());
        }
        let Some(member) = self.members().pop() else {
            return Ok(());
        };
        let config_map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "namespace": "kube-system", "name": LEFT_OUT },
            "data": data,
        });
        let text = &config_map.to_string();
        let host = self.host(&member);
        let server = &server_of(&member)?;
        retry(async || host.run(HostCommand::ApplyManifest { server, text }).await).await?;

        // A member that was left out, but is alive, may hold the API's address until it has read
        // this.
        let address = self.source.open(self.context).await?.address;
        let server = &format!("https://{address}:{API_PORT}");
        let path = &format!("/api/v1/namespaces/kube-system/configmaps/{LEFT_OUT}");
        retry(async || {
            let found = host.run(HostCommand::Get { server, path }).await?;
            if data.keys().all(|name| found.contains(name)) {
                return Ok(());
            }
            Err(Error::Timeout(
                "the API's address to reach the restored members".into(),
            ))
        })
        .await
    }
}
