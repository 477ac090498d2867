//! A control plane of several members that outlives the program that made it.

mod balancer;
mod keeper;
mod member;

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::keeper::keep;
pub use self::member::Member;
use crate::{
    Authority, Identity, Keeper, Result,
    components::{free_ports, url},
    error::Doing,
    kept::{self, LOCK, make_folder, read, unless_missing, until_free, write},
};

const SETTINGS: &str = "cluster.json";
const MEMBER: &str = "member.json";
const KUBECONFIG: &str = "admin.kubeconfig";

#[derive(Debug, Clone)]
pub struct StandingCluster {
    folder: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// Where the keeper passes connections on to a member that is ready.
    port: u16,
    pod_cidr: String,
    service_cidr: String,
}

impl StandingCluster {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Makes its keys and chooses its address, unless that has been done.
    pub fn found(&self, name: &str, pod_cidr: String, service_cidr: String) -> Result<()> {
        if self.settings()?.is_some() {
            return Ok(());
        }
        make_folder(&self.folder.join("members"))?;
        let (authority, [port]) = (Authority::new(name)?, free_ports()?);
        authority.equip(&self.folder)?;
        let kubeconfig = authority.kubeconfig(name, &format!("{name}-admin"), &url(port))?;
        fs::write(self.folder.join(KUBECONFIG), kubeconfig).doing("write the kubeconfig")?;
        write(
            &self.folder.join(SETTINGS),
            &Settings {
                port,
                pod_cidr,
                service_cidr,
            },
        )
    }

    fn settings(&self) -> Result<Option<Settings>> {
        read(&self.folder.join(SETTINGS))
    }

    fn text(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.folder.join(file))
            .doing(format_args!("read {file} in {}", self.folder.display()))
    }

    pub fn exists(&self) -> bool {
        self.folder.join(SETTINGS).exists()
    }

    pub fn kubeconfig(&self) -> Result<String> {
        self.text(KUBECONFIG)
    }

    /// The authority's certificate, and an identity that etcd accepts.
    pub fn etcd_credentials(&self) -> Result<(String, Identity)> {
        Ok((
            self.text("ca.crt")?,
            Identity {
                certificate: self.text("server.crt")?,
                key: self.text("server.key")?,
            },
        ))
    }

    pub fn is_kept(&self) -> bool {
        kept::is_kept(&self.folder)
    }

    pub async fn wake(&self, keeper: &Keeper) -> Result<()> {
        keeper
            .wake(
                &self.folder,
                self.settings()?.map_or(0, |settings| settings.port),
            )
            .await
    }

    fn folder_of(&self, member: &str) -> PathBuf {
        self.folder.join("members").join(member)
    }

    fn member_folders(&self) -> Vec<PathBuf> {
        kept::folders_in(&self.folder.join("members"))
    }

    /// The oldest first.
    pub fn members(&self) -> Result<Vec<Member>> {
        let members = self
            .member_folders()
            .into_iter()
            .filter_map(|folder| read(&folder.join(MEMBER)).transpose());
        let mut members: Vec<Member> = members.collect::<Result<_>>()?;
        members.sort_by_key(|member| member.created);
        Ok(members)
    }

    /// The keeper follows within a moment.
    pub fn put(&self, member: &Member) -> Result<()> {
        make_folder(&self.folder_of(&member.name))?;
        write(&self.folder_of(&member.name).join(MEMBER), member)
            .inspect(|()| tracing::debug!("wrote: member {}", member.name))
    }

    /// Ends a member's processes, and deletes its data.
    pub async fn remove(&self, member: &str) -> Result<()> {
        let folder = self.folder_of(member);
        unless_missing(fs::remove_file(folder.join(MEMBER))).doing("remove a member")?;
        until_free(&folder.join(LOCK)).await?;
        unless_missing(fs::remove_dir_all(&folder))
            .doing(format_args!("remove {}", folder.display()))
    }

    /// Why one of a member's programs last ended, if any has.
    pub fn last_failure(&self, member: &str) -> Option<String> {
        fs::read_to_string(self.folder_of(member).join("failure")).ok()
    }

    /// Ends every process, and deletes the folder.
    pub async fn dissolve(&self) -> Result<()> {
        unless_missing(fs::remove_file(self.folder.join(SETTINGS))).doing("stop the keeper")?;
        for folder in [self.folder.clone()]
            .into_iter()
            .chain(self.member_folders())
        {
            until_free(&folder.join(LOCK)).await?;
        }
        unless_missing(fs::remove_dir_all(&self.folder))
            .doing(format_args!("remove {}", self.folder.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kept::Versioned;

    /// Users' folders hold these. They must open in every later release, so add cases but edit none.
    #[test]
    fn format_1_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let cluster = StandingCluster::at(folder.path().into());
        let settings =
            r#"{"version":1,"port":1,"podCidr":"10.0.0.0/16","serviceCidr":"10.1.0.0/16"}"#;
        let member = r#"{"version":1,"name":"m","created":"2026-01-01T00:00:00Z","programs":{"folder":"/p","minor":34},
            "apiPort":2,"etcdPort":3,"peerPort":4,"etcdPeers":["m=https://127.0.0.1:4"],"serves":true}"#;
        make_folder(&cluster.folder_of("m")).unwrap();
        fs::write(folder.path().join(SETTINGS), settings).unwrap();
        fs::write(cluster.folder_of("m").join(MEMBER), member).unwrap();
        let same = |content: serde_json::Value, text: &str| {
            assert_eq!(
                serde_json::json!(Versioned {
                    version: 1,
                    content
                }),
                text.parse::<serde_json::Value>().unwrap()
            );
        };
        same(serde_json::json!(cluster.settings().unwrap()), settings);
        same(serde_json::json!(cluster.members().unwrap()[0]), member);
    }
}
