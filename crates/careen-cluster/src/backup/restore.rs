//! Checks that a backup fits its cluster, and restores it.

use std::{fs, path::Path};

use careen_kube::{Resource, patiently};
use jiff::Timestamp;
use tempfile::TempDir;

use super::archive::{SNAPSHOT, unpack};
use crate::{
    api,
    clusters::Clusters,
    error::{Doing, Error, Result},
    installed::Installed,
    key::Key,
    machine::{Machine, Phase},
    nodes,
    ownership::Ownership,
    providers::Watchers,
    record::{Provisioning, Record, RecordLocation},
    spec::{ProviderName, Role},
    state_folder::{IRREPLACEABLE_FILES, private_folder},
};

/// A backup that is whole, and that fits its cluster. Nothing has been changed yet.
pub struct Restoration<'a> {
    pub taken: Timestamp,
    clusters: &'a Clusters,
    record: Record,
    unpacked: TempDir,
    ownership: Ownership<'a>,
    /// What was installed when the snapshot was taken.
    installed: Installed,
}

impl Clusters {
    pub async fn prepare_restoration(&self, key: &Key, file: &Path) -> Result<Restoration<'_>> {
        let (mut ownership, stored) = self.take_own_copy(key).await?;
        let unpacked = TempDir::new_in(self.folder()).doing("make a folder for the backup")?;
        let index = unpack(file, unpacked.path())
            .doing(format_args!("read the backup {}", file.display()))?;
        let saved = index.record;
        let known = self
            .choose_record(key, stored, &saved)
            .await
            .map_err(|why| Error::Unsupported(format!("nothing was changed, because {why}")))?;
        self.real_provider(&known, "a restore")?;
        self.check_folder(&known)?;
        let installed = saved.installed.clone();
        let record = match ownership.follow(known.clone()).await {
            // If a pivoted cluster cannot give its record, the backup's takes its place.
            Err(Error::Unreachable { .. } | Error::Elsewhere(_)) => Record {
                cluster: saved.cluster,
                installed: saved.installed,
                home: RecordLocation::Reclaimed,
                ..known
            },
            record => record?,
        };
        Ok(Restoration {
            taken: index.taken,
            clusters: self,
            record,
            unpacked,
            ownership,
            installed,
        })
    }

    /// Chooses between the store's record and the backup's. The error says why the backup does not
    /// fit the cluster.
    async fn choose_record(
        &self,
        key: &Key,
        stored: Option<Record>,
        saved: &Record,
    ) -> Result<Record, String> {
        if saved.cluster.key() != *key {
            return Err(format!("the backup is of cluster {}", saved.cluster.key()));
        }
        let Some(stored) = stored else {
            if saved.cluster.spec.provider != ProviderName::Ssh || !saved.names_its_own_folder() {
                return Err(format!(
                    "the machines of {key} are gone, and a backup does not hold those"
                ));
            }
            let mut record = saved.clone();
            // The cluster may have been pivoted since the backup.
            if self.holds_its_record(saved).await {
                record.home = RecordLocation::Inside;
            }
            return Ok(record);
        };
        if stored.id != saved.id {
            return Err(format!("the backup is of an earlier cluster named {key}"));
        }
        // A pointer is only as new as this manager's last change.
        let is_old_pointer = !stored.home.is_with_manager() && stored.revision < saved.revision;
        if is_old_pointer && saved.names_its_own_folder() {
            return Ok(Record {
                home: RecordLocation::Inside,
                ..saved.clone()
            });
        }
        let oldest_minor = |record: &Record| {
            let minors = record.control_plane().map(|member| member.version.minor);
            minors.min().unwrap_or(0)
        };
        if oldest_minor(&stored) != oldest_minor(saved) {
            return Err(format!(
                "the backup is of v1.{}, and the control plane runs v1.{}",
                oldest_minor(saved),
                oldest_minor(&stored)
            ));
        }
        Ok(stored)
    }
}

impl Restoration<'_> {
    /// Lets this store manage the cluster again, and leaves the cluster itself alone.
    pub async fn restore_keys(&mut self) -> Result<()> {
        let provider = self.clusters.real_provider(&self.record, "a restore")?;
        let context = self.clusters.context(&self.record);
        private_folder(&context.folder)?;
        for name in IRREPLACEABLE_FILES
            .into_iter()
            .filter(|name| self.unpacked.path().join(name).exists())
        {
            fs::copy(self.unpacked.path().join(name), context.folder.join(name))
                .doing(format_args!("restore {name}"))?;
        }
        self.record.kubeconfig = Some(provider.open(&context).await?);
        self.ownership.put(&self.record).await
    }

    /// The members that do not answer are left out of the new etcd. Returns their names.
    pub async fn skip_unreachable_members(&mut self) -> Result<Vec<String>> {
        let provider = self.clusters.real_provider(&self.record, "a restore")?;
        let context = self.clusters.context(&self.record);
        for member in self
            .record
            .machines
            .iter_mut()
            .filter(|machine| machine.role == Role::ControlPlane)
        {
            member.is_lost = !provider.reaches(&context, member).await;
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

    /// Restores the keys and etcd, and brings the Nodes in line with the machines that exist now.
    pub async fn restore_all(mut self) -> Result<Watchers> {
        let clusters = self.clusters;
        let provider = clusters.real_provider(&self.record, "a restore")?;
        let snapshot = self.unpacked.path().join(SNAPSHOT);
        let watchers = provider
            .stage_restore(&clusters.context(&self.record), &snapshot)
            .await?;
        // Marking the left-out machines keeps a later apply from joining them to etcd again.
        for machine in &mut self.record.machines {
            if is_left_out(machine) {
                machine.phase = Phase::Removing;
                machine.is_lost = true;
            }
        }
        self.restore_keys().await?;
        self.ownership.move_out(&mut self.record).await?;
        // The snapshot may hold the record as it was then.
        self.record.home = RecordLocation::Reclaimed;
        self.ownership.put(&self.record).await?;

        let mut record = self.record;
        let context = clusters.context(&record);
        if record.machines.iter().any(is_left_out) {
            // This takes them out of the load balancers.
            provider.refresh(&context).await?;
        }
        provider.finish_restore(&context, watchers).await?;
        for member in record.machines.iter().filter(|it| is_left_out(it)) {
            provider.destroy(&context, member).await?;
        }
        record.machines.retain(|machine| !is_left_out(machine));
        context.follow(&record);

        let kubeconfig = record.kubeconfig.clone().unwrap_or_default();
        let client = api::connect(&kubeconfig, None, None).await?;
        let restored_nodes = patiently(|| nodes::list(&client)).await?;
        let own_store = clusters.own_store(client.clone());
        record = self.ownership.invalidate_copy_in(own_store, record).await?;
        record.installed = self.installed;

        // Machines may have come and gone since the backup.
        for (name, node) in &restored_nodes {
            let has_machine = record.machines.iter().any(|it| it.name == *name);
            if node.pool().is_some() && !has_machine {
                api::delete(&client, &Resource::NODES, name).await?;
            }
        }
        for machine in &record.machines {
            let node = restored_nodes.get(&machine.name);
            let has_labelled_node = node.is_some_and(|node| node.pool().is_some());
            if machine.role.is_node() && machine.is_serving() && !has_labelled_node {
                provider.create(&context, &client, machine).await?;
            }
        }
        if record.state.is_settled() {
            record.enter(Provisioning::Updated);
        }
        record.revise();
        self.ownership.put(&record).await?;
        // The data is back, even if this machine lacks the binaries that this step needs.
        if let Err(error) = provider.align_addons(&context, &client).await {
            tracing::warn!(
                "kube-proxy and CoreDNS stay at the backup's version until the next apply: {error}"
            );
        }
        Ok(watchers)
    }
}

/// Whether this is a member that does not become part of the restored etcd.
fn is_left_out(machine: &Machine) -> bool {
    machine.role == Role::ControlPlane && !machine.is_serving()
}
