//! The folder that describes a persistent cluster.

use std::{fs, path::PathBuf};

use careen_bootstrap::{
    Authority, Doing, Identity, Supervisor,
    files::{self, ignore_missing},
    free_ports, lock, supervisor,
};

use super::{
    member::Member,
    settings::{KUBECONFIG, Settings},
};
use crate::{
    components::{url, write_keys},
    error::Result,
};

/// The supervisor ends when this file is removed.
const SETTINGS: &str = "cluster.json";
const MEMBERS: &str = "members";
const MEMBER: &str = "member.json";
/// This file in a member's folder says why one of its processes last ended.
pub(super) const FAILURE: &str = "failure";

#[derive(Debug, Clone)]
pub struct PersistentCluster {
    pub(super) folder: PathBuf,
}

impl PersistentCluster {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Makes its keys and chooses its address, unless that has been done.
    pub fn create(&self, name: &str, pod_cidr: String, service_cidr: String) -> Result<()> {
        if self.settings()?.is_some() {
            return Ok(());
        }
        files::make_private_folder(&self.folder.join(MEMBERS))?;
        let authority = Authority::new(name)?;
        let [port] = free_ports()?;
        write_keys(&authority, &self.folder)?;
        let kubeconfig =
            authority.loopback_kubeconfig(name, &format!("{name}-admin"), &url(port))?;
        fs::write(self.folder.join(KUBECONFIG), kubeconfig).doing("write the kubeconfig")?;
        let settings = Settings {
            port,
            pod_cidr,
            service_cidr,
        };
        Ok(files::write(&self.folder.join(SETTINGS), &settings)?)
    }

    pub(super) fn settings(&self) -> Result<Option<Settings>> {
        Ok(files::read(&self.folder.join(SETTINGS))?)
    }

    fn text(&self, file: &str) -> Result<String> {
        let text = fs::read_to_string(self.folder.join(file));
        Ok(text.doing(format_args!("read {file} in {}", self.folder.display()))?)
    }

    pub fn exists(&self) -> bool {
        self.folder.join(SETTINGS).exists()
    }

    pub fn kubeconfig(&self) -> Result<String> {
        self.text(KUBECONFIG)
    }

    /// Returns the authority's certificate, and an identity that etcd accepts.
    pub fn etcd_credentials(&self) -> Result<(String, Identity)> {
        let authority = self.text("ca.crt")?;
        let identity = Identity {
            certificate: self.text("server.crt")?,
            key: self.text("server.key")?,
        };
        Ok((authority, identity))
    }

    pub fn is_supervised(&self) -> bool {
        supervisor::is_running(&self.folder)
    }

    pub async fn ensure_running(&self, supervisor: &Supervisor) -> Result<()> {
        let port = self.settings()?.map_or(0, |settings| settings.port);
        Ok(supervisor.ensure_running(&self.folder, port).await?)
    }

    pub(super) fn folder_of(&self, member: &str) -> PathBuf {
        self.folder.join(MEMBERS).join(member)
    }

    fn member_folders(&self) -> Vec<PathBuf> {
        files::entries_of(&self.folder.join(MEMBERS))
    }

    /// Returns the members, the oldest first.
    pub fn members(&self) -> Result<Vec<Member>> {
        let mut members = Vec::<Member>::new();
        for folder in self.member_folders() {
            if let Some(member) = files::read(&folder.join(MEMBER))? {
                members.push(member);
            }
        }
        members.sort_by_key(|member| member.created);
        Ok(members)
    }

    /// Adds or updates a member. The supervisor follows within a moment.
    pub fn put(&self, member: &Member) -> Result<()> {
        let folder = self.folder_of(&member.name);
        files::make_private_folder(&folder)?;
        files::write(&folder.join(MEMBER), member)?;
        tracing::debug!("wrote: member {}", member.name);
        Ok(())
    }

    /// Ends a member's processes, and deletes its data.
    pub async fn remove(&self, member: &str) -> Result<()> {
        let folder = self.folder_of(member);
        ignore_missing(fs::remove_file(folder.join(MEMBER))).doing("remove a member")?;
        lock::wait_until_free(&folder.join(lock::FILE)).await?;
        Ok(files::remove_folder(&folder)?)
    }

    /// Says why one of a member's processes last ended, if any has.
    pub fn last_failure(&self, member: &str) -> Option<String> {
        fs::read_to_string(self.folder_of(member).join(FAILURE)).ok()
    }

    /// Ends every process, and deletes the folder.
    pub async fn delete(&self) -> Result<()> {
        ignore_missing(fs::remove_file(self.folder.join(SETTINGS))).doing("stop the supervisor")?;
        lock::wait_until_free(&self.folder.join(lock::FILE)).await?;
        for folder in self.member_folders() {
            lock::wait_until_free(&folder.join(lock::FILE)).await?;
        }
        Ok(files::remove_folder(&self.folder)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' folders hold these. They must open in every later release, so add cases but edit
    /// none.
    #[test]
    fn format_1_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let cluster = PersistentCluster::at(folder.path().into());
        let settings =
            r#"{"version":1,"port":1,"podCidr":"10.0.0.0/16","serviceCidr":"10.1.0.0/16"}"#;
        let member = r#"{"version":1,"name":"m","created":"2026-01-01T00:00:00Z","programs":{"folder":"/p","minor":34},
            "apiPort":2,"etcdPort":3,"peerPort":4,"etcdPeers":["m=https://127.0.0.1:4"],"serves":true}"#;
        files::make_private_folder(&cluster.folder_of("m")).unwrap();
        fs::write(folder.path().join(SETTINGS), settings).unwrap();
        fs::write(cluster.folder_of("m").join(MEMBER), member).unwrap();
        let same = |mut content: serde_json::Value, text: &str| {
            content["version"] = 1.into();
            assert_eq!(content, text.parse::<serde_json::Value>().unwrap());
        };
        same(serde_json::json!(cluster.settings().unwrap()), settings);
        same(serde_json::json!(cluster.members().unwrap()[0]), member);
    }
}
