//! The members' etcd, through `etcdctl` on their hosts.

use std::{fs::File, path::Path};

use futures::future::{join_all, select_ok};
use serde::Deserialize;

use super::{Crew, Verb};
use crate::{Error, Result, error::Doing, providers::EtcdMember, record::Machine};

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

pub(super) fn peer_url(machine: &Machine) -> Result<String> {
    Ok(format!("https://{}:2380", machine.place()?.address))
}

impl Crew<'_> {
    async fn has_quorum(&self, member: &Machine) -> Result<()> {
        self.host(member).run(Verb::EtcdHealth).await.map(drop)
    }

    /// A member that stays and has a quorum behind it, and the membership as it has it.
    async fn roster(&self, except: &str) -> Result<(Machine, Vec<Listed>)> {
        let asked = self
            .members()
            .into_iter()
            .filter(|member| member.name != except)
            .map(|member| {
                Box::pin(async move {
                    self.has_quorum(&member).await?;
                    let listed = self.host(&member).run(Verb::EtcdMembers).await?;
                    Ok::<_, Error>((
                        member,
                        serde_json::from_str::<Roster>(&listed)
                            .doing("read etcd's members")?
                            .members,
                    ))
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
        let checks = roster
            .iter()
            .filter(|listed| !listed.is_learner)
            .map(async |listed| {
                match machines.iter().find(|machine| {
                    peer_url(machine).is_ok_and(|url| listed.peer_urls.contains(&url))
                }) {
                    Some(machine) => EtcdMember {
                        name: machine.name.clone(),
                        trouble: self
                            .has_quorum(machine)
                            .await
                            .err()
                            .map(|it| it.to_string()),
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
            let Some(listed) = roster.iter().find(|listed| listed.peer_urls.contains(&url)) else {
                return Ok(());
            };
            self.host(&other)
                .run(Verb::RemoveEtcdMember(listed.id))
                .await
                .map(drop)
        };
        super::persist(attempt).await
    }

    pub(super) async fn snapshot(&self, path: &Path) -> Result<()> {
        let ((member, _), file) = (
            self.roster("").await?,
            File::create(path).doing("make the snapshot's file")?,
        );
        self.host(&member)
            .pipe(
                Verb::Snapshot,
                file.try_clone().doing("make the snapshot's file")?.into(),
            )
            .await?;
        file.sync_all().doing("write the snapshot")
    }
}
