//! Installs what a cluster comes with: Cluster API first, whose kinds the manifest may use.

use std::collections::{BTreeMap, BTreeSet};

use careen_kube::patiently;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Reconciler;
use crate::{
    CapiConfig, Result, Spec,
    capi::{self, CERT_MANAGER, Trouble},
    digest,
    error::Doing,
    manifest::{self, Id, Installer, Inventory, Object},
    spec::Precious,
};

const MANIFEST: &str = "deploymentManifest";

/// What is on record of that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Installed {
    /// The manifest's, and each provider's by its label.
    inventories: BTreeMap<String, Inventory>,
    /// Of the `capiConfig` whose providers are all in.
    capi_digest: Option<String>,
    /// Why there is no Cluster API, though that has failed nothing.
    pub(crate) warning: Option<String>,
}

/// What an apply would do about it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContentChanges {
    pub installs_cluster_api: bool,
    /// How many objects of the manifest are applied.
    pub applies: Option<usize>,
    /// Objects that the manifest no longer lists. Those that careen made are removed.
    pub removes: Vec<String>,
    /// Others like them, which stay because they hold data.
    pub keeps: Vec<String>,
}

impl ContentChanges {
    pub(super) fn is_empty(&self) -> bool {
        !self.installs_cluster_api && self.applies.is_none() && self.removes.is_empty()
    }
}

fn manifest_of(spec: &Spec) -> Result<Option<Vec<Object>>> {
    spec.deployment_manifest
        .as_ref()
        .map(|text| manifest::parse(text.expose()))
        .transpose()
        .doing("read the manifest")
}

fn digest_of(objects: &[Object]) -> String {
    digest(json!(Vec::from_iter(objects.iter().map(|object| &object.body))).to_string())
}

impl Installed {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn inventory(&self, source: &str) -> Inventory {
        self.inventories.get(source).cloned().unwrap_or_default()
    }

    fn lacks<'s>(&self, spec: &'s Spec) -> Option<(&'s CapiConfig, String)> {
        let wanted = spec
            .capi_config
            .as_ref()
            .map(|config| (config, digest(json!(config).to_string())));
        wanted.filter(|(_, digest)| Some(digest) != self.capi_digest.as_ref())
    }

    pub(crate) fn changes_to(&self, spec: &Spec) -> Result<ContentChanges> {
        let mut changes = ContentChanges {
            installs_cluster_api: self.lacks(spec).is_some(),
            ..ContentChanges::default()
        };
        if let Some(objects) = manifest_of(spec)? {
            let inventory = self.inventory(MANIFEST);
            let (going, spared) = inventory.surplus(&objects, &spec.install.prune);
            changes.applies =
                (inventory.digest != Some(digest_of(&objects))).then_some(objects.len());
            [changes.removes, changes.keeps] =
                [going, spared].map(|ids| ids.iter().map(Id::to_string).collect());
        }
        Ok(changes)
    }
}

impl Reconciler<'_> {
    pub(super) async fn install_contents(&self) -> Result<()> {
        let installed = self.record.lock().await.installed.clone();
        let mut warning = None;
        if let Some((config, digest)) = installed.lacks(self.spec()) {
            self.change(|record| record.installed.capi_digest = None)
                .await?;
            // One that came by other means is not careen's to upgrade.
            let wants_cert_manager = installed.inventories.contains_key(CERT_MANAGER)
                || patiently(|| self.client.group_versions("cert-manager.io"))
                    .await?
                    .is_empty();
            match capi::bundles(config, &self.clusters.environment, wants_cert_manager).await {
                Err(Trouble::NoRepository(why)) => {
                    warning = Some(format!("capiConfig names no provider repository: {why}"))
                }
                bundles => {
                    for bundle in bundles.doing("install Cluster API")? {
                        let title = format!("{} {}", bundle.label, bundle.version);
                        self.install(&bundle.label, &title, &bundle.objects, &[])
                            .await?;
                    }
                    self.change(|record| record.installed.capi_digest = Some(digest))
                        .await?;
                }
            }
        }
        warning
            .iter()
            .for_each(|warning| self.say(format!("warning: {warning}")));
        if warning != installed.warning {
            self.change(|record| record.installed.warning = warning)
                .await?;
        }
        match manifest_of(self.spec())? {
            Some(objects) => {
                self.install(
                    MANIFEST,
                    "the manifest",
                    &objects,
                    &self.spec().install.prune,
                )
                .await
            }
            None => Ok(()),
        }
    }

    async fn install(
        &self,
        source: &str,
        title: &str,
        objects: &[Object],
        may_remove: &[Precious],
    ) -> Result<()> {
        let (inventory, digest) = (
            self.record.lock().await.installed.inventory(source),
            Some(digest_of(objects)),
        );
        let (going, spared) = inventory.surplus(objects, may_remove);
        if inventory.digest == digest && going.is_empty() {
            return Ok(());
        }
        let note = |inventory| {
            self.change(|record| {
                drop(
                    record
                        .installed
                        .inventories
                        .insert(source.into(), inventory),
                )
            })
        };
        self.say(format!("installing {title}"));
        note(Inventory::of(objects, going.iter().chain(&spared).cloned())).await?;
        let installer = Installer::new(&self.client, source, self.spec().install.timeout());
        let remove = async |ids: Vec<&Id>, applied| {
            for id in ids {
                if installer.remove(id, &applied).await? {
                    self.say(format!("removed {id}"));
                }
            }
            Result::<()>::Ok(())
        };
        // A webhook whose backend is down would refuse the very change that drops it. Namesakes are left to the check by UID.
        let is_listed = |id: &Id| {
            objects
                .iter()
                .any(|it| (&it.id.kind, &it.id.name) == (&id.kind, &id.name))
        };
        let (hooks, others) = going.iter().partition(|id| id.is_hook() && !is_listed(id));
        remove(hooks, BTreeSet::new()).await?;
        // Before the wait: a workload may need what its forerunner holds, such as a port.
        remove(others, installer.apply(objects).await?).await?;
        installer.wait_for(objects).await?;
        note(Inventory {
            digest,
            ..Inventory::of(objects, spared)
        })
        .await
    }
}
