//! A backup is a tar of a cluster's record, its keys, and a snapshot of etcd.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use careen_kube::{Resource, patiently};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    Clusters, Error, Key, ProviderName, Provisioning, Result, Role,
    custody::Custody,
    error::Doing,
    nodes, private_folder,
    providers::{Watchers, keys},
    reconciler::Installed,
    record::{Home, Machine, Phase, Record},
};

const FORMAT_VERSION: u64 = 1;
const INDEX: &str = "backup.json";
const SNAPSHOT: &str = "etcd.db";
/// Twice what etcd is meant to hold.
const LARGEST_SNAPSHOT: u64 = 16 << 30;
const LARGEST_OTHER: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    version: u64,
    taken: Timestamp,
    record: Record,
}

/// A backup that is whole, and that fits its cluster. Nothing has been changed yet.
pub struct Restoration<'a> {
    pub taken: Timestamp,
    clusters: &'a Clusters,
    record: Record,
    unpacked: TempDir,
    custody: Custody<'a>,
    /// As it is in the snapshot.
    installed: Installed,
}

impl Clusters {
    /// It never replaces a file.
    pub async fn back_up(&self, key: &Key, file: &Path) -> Result<()> {
        let (_custody, record) = self.take_existing(key).await?;
        let (provider, site) = (self.real_provider(&record, "a backup")?, self.site(&record));
        let writing = format!("write {}", file.display());
        if file.exists() {
            return Err("it exists").doing(&writing);
        }
        let partial = NamedTempFile::new_in(
            std::path::absolute(file)
                .doing(&writing)?
                .with_file_name(""),
        );
        let partial = partial.map_err(|error| error.kind()).doing(&writing)?;
        let scratch = TempDir::new_in(&site.folder).doing("make a folder for the snapshot")?;
        provider.open(&site).await?;
        let index = Index {
            version: FORMAT_VERSION,
            taken: Timestamp::now(),
            record,
        };
        provider
            .snapshot_etcd(&site, &scratch.path().join(SNAPSHOT))
            .await?;
        check_snapshot(&scratch.path().join(SNAPSHOT)).doing("take a snapshot of etcd")?;
        let pack = || {
            fs::write(scratch.path().join(INDEX), serde_json::to_vec(&index)?)?;
            let mut archive = tar::Builder::new(partial.as_file());
            let paths = [INDEX, SNAPSHOT]
                .map(|name| (scratch.path(), name))
                .into_iter()
                .chain(keys::KEPT_FILES.map(|name| (&*site.folder, name)));
            for (path, name) in paths
                .map(|(folder, name)| (folder.join(name), name))
                .filter(|(path, _)| path.exists())
            {
                archive.append_path_with_name(path, name)?;
            }
            archive.into_inner()?.sync_all()
        };
        pack().doing(&writing)?;
        partial.persist_noclobber(file).map(drop).doing(&writing)
    }

    pub async fn prepare_restoration(&self, key: &Key, file: &Path) -> Result<Restoration<'_>> {
        let (mut custody, known) = self.take_own_copy(key).await?;
        let unpacked = TempDir::new_in(self.folder()).doing("make a folder for the backup")?;
        let Index {
            taken,
            record: saved,
            ..
        } = unpack(file, unpacked.path())
            .doing(format_args!("read the backup {}", file.display()))?;
        let refuse = |why: String| {
            Err(Error::Unsupported(format!(
                "nothing was changed, because {why}"
            )))
        };
        let oldest = |record: &Record| {
            record
                .control_plane()
                .map(|member| member.version.minor)
                .min()
                .unwrap_or(0)
        };
        let known = match known {
            _ if saved.cluster.key() != *key => {
                return refuse(format!("the backup is of cluster {}", saved.cluster.key()));
            }
            Some(stored) if stored.id != saved.id => {
                return refuse(format!("the backup is of an earlier cluster named {key}"));
            }
            // A pointer is only as new as this manager's last change.
            Some(stored)
                if !stored.home.is_managers()
                    && stored.revision < saved.revision
                    && saved.names_its_own_folder() =>
            {
                Record {
                    home: Home::Inside,
                    ..saved.clone()
                }
            }
            Some(stored) if oldest(&stored) != oldest(&saved) => {
                return refuse(format!(
                    "the backup is of v1.{}, and the control plane runs v1.{}",
                    oldest(&saved),
                    oldest(&stored)
                ));
            }
            Some(stored) => stored,
            None if saved.cluster.spec.provider == ProviderName::Ssh
                && saved.names_its_own_folder() =>
            {
                // It may have been pivoted since.
                Record {
                    home: if self.holds_its_record(&saved).await {
                        Home::Inside
                    } else {
                        saved.home.clone()
                    },
                    ..saved.clone()
                }
            }
            None => {
                return refuse(format!(
                    "the machines of {key} are gone, and a backup does not hold those"
                ));
            }
        };
        self.real_provider(&known, "a restore")?;
        self.check_folder(&known)?;
        let installed = saved.installed.clone();
        let record = match custody.follow(known.clone()).await {
            // A pivoted cluster that cannot give its record loses it to the backup.
            Err(Error::Unreachable { .. } | Error::Elsewhere(_)) => Record {
                cluster: saved.cluster,
                installed: saved.installed,
                home: Home::Reclaimed,
                ..known
            },
            record => record?,
        };
        Ok(Restoration {
            taken,
            clusters: self,
            record,
            unpacked,
            custody,
            installed,
        })
    }
}

impl Restoration<'_> {
    /// Lets this store manage the cluster again, and leaves the cluster itself alone.
    pub async fn restore_keys(&mut self) -> Result<()> {
        let (provider, site) = (
            self.clusters.real_provider(&self.record, "a restore")?,
            self.clusters.site(&self.record),
        );
        private_folder(&site.folder)?;
        for name in keys::KEPT_FILES
            .into_iter()
            .filter(|name| self.unpacked.path().join(name).exists())
        {
            fs::copy(self.unpacked.path().join(name), site.folder.join(name))
                .doing(format_args!("restore {name}"))?;
        }
        self.record.kubeconfig = Some(provider.open(&site).await?);
        self.custody.put(&self.record).await
    }

    /// The members that do not answer are left out of the new etcd. Returns their names.
    pub async fn skip_unreachable_members(&mut self) -> Result<Vec<String>> {
        let (provider, site) = (
            self.clusters.real_provider(&self.record, "a restore")?,
            self.clusters.site(&self.record),
        );
        for member in self
            .record
            .machines
            .iter_mut()
            .filter(|machine| machine.role == Role::ControlPlane)
        {
            member.is_lost = !provider.reaches(&site, member).await;
        }
        if self.record.control_plane().all(|member| member.is_lost) {
            return Err(Error::Unsupported(
                "no member of the control plane answers, so there is nothing to restore onto"
                    .into(),
            ));
        }
        Ok(self
            .record
            .control_plane()
            .filter(|member| member.is_lost)
            .map(|member| member.name.clone())
            .collect())
    }

    pub async fn restore_all(mut self) -> Result<Watchers> {
        let provider = self.clusters.real_provider(&self.record, "a restore")?;
        let snapshot = self.unpacked.path().join(SNAPSHOT);
        let watchers = provider
            .stage_restore(&self.clusters.site(&self.record), &snapshot)
            .await?;
        // From here on, nothing makes members of these again.
        let is_left_out = |machine: &Machine| {
            machine.role == Role::ControlPlane
                && (machine.is_lost || machine.phase != Phase::Running)
        };
        for member in self
            .record
            .machines
            .iter_mut()
            .filter(|machine| is_left_out(machine))
        {
            (member.phase, member.is_lost) = (Phase::Removing, true);
        }
        self.restore_keys().await?;
        self.custody.move_out(&mut self.record).await?;
        // The snapshot may hold the record as it was then.
        self.record.home = Home::Reclaimed;
        self.custody.put(&self.record).await?;
        let Self {
            clusters,
            mut record,
            custody,
            installed,
            ..
        } = self;
        let site = clusters.site(&record);
        if record.machines.iter().any(is_left_out) {
            // The load balancers let go of them.
            provider.refresh(&site).await?;
        }
        provider.finish_restore(&site, watchers).await?;
        for member in record
            .machines
            .iter()
            .filter(|machine| is_left_out(machine))
        {
            provider.destroy(&site, member).await?;
        }
        record.machines.retain(|machine| !is_left_out(machine));
        site.follow(&record);

        let client =
            nodes::connect(&record.kubeconfig.clone().unwrap_or_default(), None, None).await?;
        let found = patiently(|| nodes::list(&client)).await?;
        record = custody
            .void_copy_in(clusters.store_in(client.clone()), record)
            .await?;
        record.installed = installed;

        // Machines may have come and gone since the backup.
        for (name, _) in found.iter().filter(|(name, node)| {
            node.pool().is_some() && record.machines.iter().all(|it| it.name != **name)
        }) {
            nodes::delete(&client, &Resource::NODES, name).await?;
        }
        let is_unmarked = |name: &str| found.get(name).is_none_or(|node| node.pool().is_none());
        for machine in record.machines.iter().filter(|machine| {
            machine.role.is_node()
                && machine.phase == Phase::Running
                && !machine.is_lost
                && is_unmarked(&machine.name)
        }) {
            provider.create(&site, &client, machine).await?;
        }
        if record.state.is_settled() {
            record.enter(Provisioning::Updated);
        }
        record.revise();
        custody.put(&record).await?;
        // The data is back, even if this machine lacks the programs that this step needs.
        if let Err(error) = provider.align_addons(&site, &client).await {
            tracing::warn!(
                "kube-proxy and CoreDNS stay at the backup's version until the next apply: {error}"
            );
        }
        Ok(watchers)
    }
}

/// Only members with known names are written, so no path in the archive decides where.
fn unpack(file: &Path, folder: &Path) -> io::Result<Index> {
    let damaged = |_| io::Error::other("it is damaged, or no backup of careen's");
    let mut archive = tar::Archive::new(File::open(file)?);
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let Some(name) = [INDEX, SNAPSHOT]
            .into_iter()
            .chain(keys::KEPT_FILES)
            .find(|name| *entry.path_bytes() == *name.as_bytes())
        else {
            continue;
        };
        if entry.size()
            > if name == SNAPSHOT {
                LARGEST_SNAPSHOT
            } else {
                LARGEST_OTHER
            }
        {
            return Err(io::Error::other(format!("its {name} is too large")));
        }
        let mut target = NamedTempFile::new_in(folder)?;
        io::copy(&mut entry, &mut target)?;
        target.persist(folder.join(name))?;
    }
    let index: serde_json::Value = fs::read(folder.join(INDEX))
        .and_then(|text| Ok(serde_json::from_slice(&text)?))
        .map_err(damaged)?;
    if index["version"]
        .as_u64()
        .is_some_and(|version| version > FORMAT_VERSION)
    {
        return Err(io::Error::other("it is from a newer careen"));
    }
    check_snapshot(&folder.join(SNAPSHOT))
        .and_then(|()| keys::check(folder))
        .map_err(damaged)?;
    serde_json::from_value(index).map_err(|error| damaged(error.into()))
}

/// A snapshot ends with the SHA-256 of all that is before that.
fn check_snapshot(path: &Path) -> io::Result<()> {
    let (mut file, mut digest, mut buffer, mut expected) =
        (File::open(path)?, Sha256::new(), vec![0; 1 << 16], [0; 32]);
    let mut database = (&file).take(file.metadata()?.len().saturating_sub(expected.len() as u64));
    while let length @ 1.. = database.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    file.read_exact(&mut expected)?;
    if digest.finalize()[..] == expected {
        Ok(())
    } else {
        Err(io::Error::other("its checksum is wrong"))
    }
}
