//! Installs what a cluster comes with: Cluster API first, whose kinds the manifest may use.

use std::collections::BTreeSet;

use careen_kube::patiently;

use super::state::Reconciler;
use crate::{
    capi::{self, CERT_MANAGER, CapiError},
    error::{Doing, Result},
    installed::{Installed, MANIFEST, digest_of, manifest_of},
    installer::Installer,
    manifest::{Id, Inventory, Object, StatefulKind},
};

impl Reconciler<'_> {
    pub(super) async fn install_contents(&self) -> Result<()> {
        let installed = self.record.lock().await.installed.clone();
        let warning = self.install_cluster_api(&installed).await?;
        if let Some(warning) = &warning {
            self.say(format!("warning: {warning}"));
        }
        if warning != installed.warning {
            self.change(|record| record.installed.warning = warning)
                .await?;
        }
        if let Some(objects) = manifest_of(self.spec())? {
            let may_remove = &self.spec().install.prune;
            self.install(MANIFEST, "the manifest", &objects, may_remove)
                .await?;
        }
        Ok(())
    }

    /// Returns a warning if the spec asks for Cluster API, but names no repository that has it.
    async fn install_cluster_api(&self, installed: &Installed) -> Result<Option<String>> {
        let Some((config, digest)) = installed.pending_capi(self.spec()) else {
            return Ok(None);
        };
        self.change(|record| record.installed.capi_digest = None)
            .await?;
        // A cert-manager that someone else has installed is not careen's to upgrade.
        let wants_cert_manager = installed.inventories.contains_key(CERT_MANAGER)
            || patiently(|| self.client.group_versions("cert-manager.io"))
                .await?
                .is_empty();
        let bundles =
            match capi::bundles(config, &self.clusters.environment, wants_cert_manager).await {
                Err(CapiError::NoRepository(why)) => {
                    return Ok(Some(format!(
                        "capiConfig names no provider repository: {why}"
                    )));
                }
                result => result.doing("install Cluster API")?,
            };
        for bundle in bundles {
            let title = format!("{} {}", bundle.label, bundle.version);
            self.install(&bundle.label, &title, &bundle.objects, &[])
                .await?;
        }
        self.change(|record| record.installed.capi_digest = Some(digest))
            .await?;
        Ok(None)
    }

    async fn install(
        &self,
        source: &str,
        title: &str,
        objects: &[Object],
        may_remove: &[StatefulKind],
    ) -> Result<()> {
        let inventory = self.record.lock().await.installed.inventory(source);
        let digest = Some(digest_of(objects));
        let (unwanted, kept) = inventory.surplus(objects, may_remove);
        if inventory.digest == digest && unwanted.is_empty() {
            return Ok(());
        }
        self.say(format!("installing {title}"));
        let earlier = unwanted.iter().chain(&kept).cloned();
        self.store_inventory(source, Inventory::of(objects, earlier))
            .await?;

        let installer = Installer::new(&self.client, source, self.spec().install.timeout());
        // Old webhooks go first, because one whose backend is down would refuse the very change
        // that drops it. One with a listed name waits until its UID can be compared.
        let is_listed = |id: &Id| {
            objects
                .iter()
                .any(|it| it.id.kind == id.kind && it.id.name == id.name)
        };
        let (hooks, others) = unwanted
            .iter()
            .partition(|id| id.is_hook() && !is_listed(id));
        self.remove_objects(&installer, hooks, &BTreeSet::new())
            .await?;
        let applied = installer.apply(objects).await?;
        // A new workload may need what an old one holds, such as a port, so this precedes the wait.
        self.remove_objects(&installer, others, &applied).await?;
        installer.wait_for(objects).await?;

        let finished = Inventory {
            digest,
            ..Inventory::of(objects, kept)
        };
        self.store_inventory(source, finished).await
    }

    async fn remove_objects(
        &self,
        installer: &Installer<'_>,
        ids: Vec<&Id>,
        applied_uids: &BTreeSet<String>,
    ) -> Result<()> {
        for id in ids {
            if installer.remove(id, applied_uids).await? {
                self.say(format!("removed {id}"));
            }
        }
        Ok(())
    }

    async fn store_inventory(&self, source: &str, inventory: Inventory) -> Result<()> {
        self.change(|record| {
            record
                .installed
                .inventories
                .insert(source.into(), inventory);
        })
        .await
    }
}
