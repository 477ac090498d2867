//! The membership, health and snapshots of a persistent cluster's etcd.

use std::{fs::File, io::Write, path::Path, time::Duration};

use careen_sandbox::{Member, PersistentCluster};
use futures::future::{join_all, select_ok};
use sha2::{Digest, Sha256};
use tonic::{
    Status,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use self::wire::{
    MemberId, Nothing, cluster_client::ClusterClient, kv_client::KvClient,
    maintenance_client::MaintenanceClient,
};
use crate::providers::provider::EtcdMember;

#[allow(unreachable_pub, dead_code, reason = "it is generated")]
mod wire {
    tonic::include_proto!("etcdserverpb");
}

const DEADLINE: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, String>;

pub(super) struct Etcd(Vec<(Member, Channel)>);

fn text(status: Status) -> String {
    status.message().to_owned()
}

impl Etcd {
    pub(super) fn of(cluster: &PersistentCluster) -> Result<Self> {
        let (authority, identity) = cluster
            .etcd_credentials()
            .map_err(|error| error.to_string())?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority))
            .identity(Identity::from_pem(identity.certificate, identity.key));
        let members = cluster
            .members()
            .map_err(|error| error.to_string())?
            .into_iter()
            .map(|member| {
                let endpoint = Endpoint::from_shared(member.etcd_url())
                    .and_then(|endpoint| endpoint.tls_config(tls.clone()));
                let endpoint = endpoint
                    .map_err(|error| error.to_string())?
                    .connect_timeout(DEADLINE)
                    .timeout(DEADLINE);
                Ok((member, endpoint.connect_lazy()))
            });
        members.collect::<Result<_>>().map(Self)
    }

    /// Finds a serving member that has a quorum, and returns its channel with its member list.
    async fn membership(&self) -> Result<(Channel, Vec<wire::Member>)> {
        let asked = self
            .0
            .iter()
            .filter(|(member, _)| member.serves)
            .map(|(_, channel)| {
                Box::pin(async move {
                    // This read also brings the member up to date, which listing alone does not.
                    read_through_quorum(channel).await?;
                    let listed = ClusterClient::new(channel.clone())
                        .member_list(Nothing {})
                        .await
                        .map_err(text)?;
                    Ok((channel.clone(), listed.into_inner().members))
                })
            });
        let asked: Vec<_> = asked.collect();
        if asked.is_empty() {
            return Err("it has no members".into());
        }
        select_ok(asked)
            .await
            .map(|(membership, _)| membership)
            .map_err(|cause: String| format!("no member has a quorum: {cause}"))
    }

    fn find(&self, listed: &wire::Member) -> Option<&(Member, Channel)> {
        self.0
            .iter()
            .find(|(member, _)| listed.peer_urls.contains(&member.peer_url()))
    }

    fn name_of(&self, listed: &wire::Member) -> String {
        self.find(listed).map_or_else(
            || listed.peer_urls.join(" "),
            |(member, _)| member.name.clone(),
        )
    }

    /// Returns `NAME=URL` for every member, which the new one needs in order to start.
    pub(super) async fn add_learner(&self, member: &Member) -> Result<Vec<String>> {
        let (channel, mut membership) = self.membership().await?;
        if entry(&membership, member).is_none() {
            let learner = wire::NewMember {
                peer_urls: vec![member.peer_url()],
                is_learner: true,
            };
            ClusterClient::new(channel)
                .member_add(learner)
                .await
                .map_err(text)?;
            membership = self.membership().await?.1;
        }
        Ok(membership
            .iter()
            .map(|listed| format!("{}={}", self.name_of(listed), listed.peer_urls.concat()))
            .collect())
    }

    /// Fails until it has caught up.
    pub(super) async fn promote(&self, member: &Member) -> Result<()> {
        let (channel, membership) = self.membership().await?;
        let listed = entry(&membership, member).ok_or("etcd does not know it")?;
        if listed.is_learner {
            ClusterClient::new(channel)
                .member_promote(MemberId { id: listed.id })
                .await
                .map_err(text)?;
        }
        Ok(())
    }

    pub(super) async fn remove(&self, member: &Member) -> Result<()> {
        let (channel, membership) = self.membership().await?;
        let Some(listed) = entry(&membership, member) else {
            return Ok(());
        };
        let leader = MaintenanceClient::new(channel.clone())
            .status(Nothing {})
            .await
            .map_err(text)?
            .into_inner()
            .leader;
        // Handing over takes an instant, and an election a second or more. The newest member stays
        // longest.
        let successor = self
            .0
            .iter()
            .rev()
            .filter(|(other, _)| other.serves)
            .find_map(|(other, _)| entry(&membership, other));
        if leader == listed.id
            && let Some(successor) = successor
            && let Some((_, own)) = self.find(listed)
        {
            MaintenanceClient::new(own.clone())
                .move_leader(MemberId { id: successor.id })
                .await
                .map_err(text)?;
        }
        ClusterClient::new(channel)
            .member_remove(MemberId { id: listed.id })
            .await
            .map_err(text)?;
        Ok(())
    }

    pub(super) async fn health(&self) -> Result<Vec<EtcdMember>> {
        let (_, membership) = self.membership().await?;
        let checks = membership
            .iter()
            .filter(|listed| !listed.is_learner)
            .map(async |listed| {
                let check = async {
                    let (_, channel) = self
                        .find(listed)
                        .ok_or("it is no machine of this cluster")?;
                    read_through_quorum(channel).await?;
                    let status = MaintenanceClient::new(channel.clone())
                        .status(Nothing {})
                        .await
                        .map_err(text)?;
                    status.into_inner().errors.pop().map_or(Ok(()), Err)
                };
                EtcdMember {
                    name: self.name_of(listed),
                    trouble: check.await.err(),
                }
            });
        Ok(join_all(checks).await)
    }

    /// Writes the form that `etcdutl snapshot restore` takes: the database, and then its SHA-256.
    pub(super) async fn snapshot(&self, path: &Path) -> Result<()> {
        let (channel, _) = self.membership().await?;
        let mut pieces = MaintenanceClient::new(channel)
            .snapshot(Nothing {})
            .await
            .map_err(text)?
            .into_inner();
        let mut file = File::create(path).map_err(|error| error.to_string())?;
        let mut digest = Sha256::new();
        let mut last = Vec::new();
        while let Some(piece) = tokio::time::timeout(DEADLINE * 6, pieces.message())
            .await
            .map_err(|_| "it stalled")?
            .map_err(text)?
        {
            file.write_all(&piece.blob)
                .map_err(|error| error.to_string())?;
            digest.update(std::mem::replace(&mut last, piece.blob));
        }
        file.sync_all().map_err(|error| error.to_string())?;
        if digest.finalize()[..] == last {
            Ok(())
        } else {
            Err("its checksum is wrong".into())
        }
    }
}

fn entry<'r>(membership: &'r [wire::Member], member: &Member) -> Option<&'r wire::Member> {
    membership
        .iter()
        .find(|listed| listed.peer_urls.contains(&member.peer_url()))
}

async fn read_through_quorum(channel: &Channel) -> Result<()> {
    KvClient::new(channel.clone())
        .range(wire::Key {
            key: "health".into(),
        })
        .await
        .map_err(text)?;
    Ok(())
}
