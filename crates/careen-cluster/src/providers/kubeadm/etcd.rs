//! The members' etcd, through `etcdctl` on their hosts.

use std::{fs::File, path::Path};

use futures::future::{join_all, select_ok};
use serde::Deserialize;

use super::{bootstrapper::Bootstrapper, command::HostCommand, retry::retry};
use crate::{
    error::{Doing, Error, Result},
    machine::Machine,
    providers::provider::EtcdMember,
};

#[derive(Deserialize)]
struct MemberList {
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
    Ok(format!("https://{}:2380", machine.placement()?.address))
}

impl Bootstrapper<'_> {
    async fn has_quorum(&self, member: &Machine) -> Result<()> {
        self.host(member).run(HostCommand::EtcdHealth).await?;
        Ok(())
    }

    /// Finds a member other than `except` that has a quorum, and returns it with its member list.
    async fn membership(&self, except: &str) -> Result<(Machine, Vec<Listed>)> {
        let mut members = self.members();
        members.retain(|member| member.name != except);
        if members.is_empty() {
            return Err(Error::Etcd("it has no members".into()));
        }
        let questions = members
            .into_iter()
            .map(|member| Box::pin(self.ask_for_members(member)));
        match select_ok(questions).await {
            Ok((answer, _)) => Ok(answer),
            Err(error) => Err(Error::Etcd(format!("no member has a quorum: {error}"))),
        }
    }

    async fn ask_for_members(&self, member: Machine) -> Result<(Machine, Vec<Listed>)> {
        self.has_quorum(&member).await?;
        let printed = self.host(&member).run(HostCommand::EtcdMembers).await?;
        let list: MemberList = serde_json::from_str(&printed).doing("read etcd's members")?;
        Ok((member, list.members))
    }

    pub(super) async fn etcd_members(&self) -> Result<Vec<EtcdMember>> {
        let (_, membership) = self.membership("").await?;
        let voters = membership.iter().filter(|listed| !listed.is_learner);
        Ok(join_all(voters.map(|listed| self.check_member(listed))).await)
    }

    async fn check_member(&self, listed: &Listed) -> EtcdMember {
        let is_listed =
            |it: &Machine| peer_url(it).is_ok_and(|url| listed.peer_urls.contains(&url));
        let Some(machine) = self.context.machines().into_iter().find(is_listed) else {
            return EtcdMember {
                name: listed.peer_urls.join(" "),
                trouble: Some("it is no machine of this cluster".into()),
            };
        };
        let error = self.has_quorum(&machine).await.err();
        EtcdMember {
            name: machine.name,
            trouble: error.map(|error| error.to_string()),
        }
    }

    /// Retries, because etcd refuses for some seconds after its last change of members.
    pub(super) async fn leave_etcd(&self, machine: &Machine) -> Result<()> {
        let url = peer_url(machine)?;
        let attempt = async || {
            let (other, membership) = self.membership(&machine.name).await?;
            let Some(listed) = membership
                .iter()
                .find(|listed| listed.peer_urls.contains(&url))
            else {
                return Ok(());
            };
            self.host(&other)
                .run(HostCommand::RemoveEtcdMember(listed.id))
                .await?;
            Ok(())
        };
        retry(attempt).await
    }

    pub(super) async fn snapshot(&self, path: &Path) -> Result<()> {
        let (member, _) = self.membership("").await?;
        let file = File::create(path).doing("make the snapshot's file")?;
        let output = file.try_clone().doing("make the snapshot's file")?;
        self.host(&member)
            .pipe(HostCommand::Snapshot, output.into())
            .await?;
        file.sync_all().doing("write the snapshot")
    }
}
