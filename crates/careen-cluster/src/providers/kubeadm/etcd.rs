//! The members' etcd, through `etcdctl` on their hosts.

use std::{fs::File, path::Path};

use futures::future::{join_all, select_ok, try_join_all};
use serde::Deserialize;

use super::{Crew, files, keys::Keys};
use crate::{
    Error, Result,
    error::Doing,
    providers::{
        EtcdMember,
        host::{Host, Input},
    },
    record::Machine,
};

#[derive(Deserialize)]
struct Roster {
    members: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "ID")]
    id: u64,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

fn peer_url(machine: &Machine) -> Result<String> {
    Ok(format!("https://{}:2380", machine.place()?.address))
}

impl Crew<'_> {
    async fn has_quorum(&self, member: &Machine) -> Result<()> {
        self.host(member).run(&["etcd", "endpoint", "health"]).await.map(drop)
    }

    /// A member that stays and has a quorum behind it, and the membership as it has it.
    async fn roster(&self, except: &str) -> Result<(Machine, Vec<Listed>)> {
        let asked = self.members().into_iter().filter(|member| member.name != except).map(|member| {
            Box::pin(async move {
                self.has_quorum(&member).await?;
                let listed = self.host(&member).run(&["etcd", "member", "list", "--write-out=json"]).await?;
                Ok::<_, Error>((member, serde_json::from_str::<Roster>(&listed).doing("read etcd's members")?.members))
            })
        });
        match Vec::from_iter(asked) {
            none if none.is_empty() => Err(Error::Etcd("it has no members".into())),
            asked => select_ok(asked)
                .await
                .map(|(roster, _)| roster)
                .map_err(|error| Error::Etcd(format!("no member has a quorum: {error}"))),
        }
    }

    pub(super) async fn etcd_members(&self) -> Result<Vec<EtcdMember>> {
        let ((_, roster), machines) = (self.roster("").await?, self.site.machines());
        let checks = roster.iter().filter(|listed| !listed.is_learner).map(async |listed| {
            match machines.iter().find(|machine| peer_url(machine).is_ok_and(|url| listed.peer_urls.contains(&url))) {
                Some(machine) => EtcdMember {
                    name: machine.name.clone(),
                    trouble: self.has_quorum(machine).await.err().map(|it| it.to_string()),
                },
                None => EtcdMember {
                    name: listed.peer_urls.join(" "),
                    trouble: Some("it is no machine of this cluster".into()),
                },
            }
        });
        Ok(join_all(checks).await)
    }

    /// etcd refuses for some seconds after its last change of members.
    pub(super) async fn leave_etcd(&self, machine: &Machine) -> Result<()> {
        let url = peer_url(machine)?;
        let attempt = async || {
            let (other, roster) = self.roster(&machine.name).await?;
            let Some(listed) = roster.iter().find(|listed| listed.peer_urls.contains(&url)) else { return Ok(()) };
            self.host(&other).run(&["etcd", "member", "remove", &format!("{:x}", listed.id)]).await.map(drop)
        };
        super::persist(attempt).await
    }

    pub(super) async fn snapshot(&self, path: &Path) -> Result<()> {
        let ((member, _), file) = (self.roster("").await?, File::create(path).doing("make the snapshot's file")?);
        self.host(&member)
            .pipe(&["snapshot"], Input::Nothing, file.try_clone().doing("make the snapshot's file")?.into())
            .await?;
        file.sync_all().doing("write the snapshot")
    }

    /// Every member gets the same data before any starts again.
    pub(super) async fn restore(&self, snapshot: &Path) -> Result<()> {
        let members = self.members();
        let peers: Vec<_> =
            members.iter().map(|member| Ok(format!("{}={}", member.name, peer_url(member)?))).collect::<Result<_>>()?;
        let on_all =
            async |verb| try_join_all(members.iter().map(async |member| self.host(member).run(&[verb]).await)).await;
        // No member is stopped unless all can be reached, and are still this cluster's.
        on_all("has_joined").await?;
        on_all("stop_control_plane").await?;
        let keys = files::pack(&Keys::of(self.site)?.files())?;
        let restores = members.iter().map(async |member| {
            self.host(member).feed(&["unpack"], Input::Bytes(&keys)).await?;
            self.host(member)
                .feed(&["restore", &member.name, &peer_url(member)?, &peers.join(",")], Input::File(snapshot))
                .await
        });
        try_join_all(restores).await?;
        on_all("start_control_plane").await?;
        for member in &members {
            super::persist(async || self.ask(member, "/readyz").await).await?;
        }
        let restart = async |host: &dyn Host| match host.run(&["restart_watchers"]).await {
            Err(error @ Error::Unreachable { .. }) => {
                tracing::warn!("{error}; reboot it once it is back");
                Ok(())
            }
            result => result.map(drop),
        };
        self.on_each_node(restart).await
    }
}
