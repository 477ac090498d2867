//! `cluster load`, `rotate-certs`, `backup` and `restore`.

use std::path::Path;

use anyhow::{Result, anyhow};
use careen_cluster::{Clusters, Error, Key, Watchers};
use careen_planner::some_of;
use serde_json::json;

use crate::{
    commands::invocation::Invocation,
    exit::Exit,
    flags::PluginFlags,
    ui::{cluster::certificates_expire, counted},
};

impl Invocation<'_> {
    pub(super) async fn load(&self, clusters: &Clusters, key: &Key, archive: &Path) -> Result<()> {
        let nodes = self
            .showing_if_slow("Loading", clusters.load_images(key, archive))
            .await?;
        let lines = || {
            vec![format!(
                "{} is on {} of {key}.",
                archive.display(),
                counted(nodes, "node")
            )]
        };
        self.ui.result(
            &json!({ "cluster": key.to_string(), "nodes": nodes }),
            lines,
        );
        Ok(())
    }

    pub(super) async fn rotate_certs(
        &self,
        mut clusters: Clusters,
        key: &Key,
        yes: bool,
        plugins: &PluginFlags,
    ) -> Result<Exit> {
        clusters.plugins = self.checked_plugins(plugins).await?;
        let proposed = self.showing_if_slow("Checking the cluster", async {
            anyhow::Ok(clusters.propose_rotation(key).await)
        });
        let proposal = match proposed.await? {
            Ok(proposal) => proposal,
            Err(error) => return self.blocked(key, error),
        };
        let members = some_of(proposal.changes.pools.iter().flat_map(|pool| &pool.renew));
        self.ask(
            yes,
            &format!(
                "Restart the control plane of {key} with new certificates, on {members} in turn?"
            ),
        )
        .await?;
        if let Err(error) = self.carry_out(proposal).await {
            return self.blocked(key, error);
        }
        self.report_expiry(&clusters, key)
            .await
            .map(|()| Exit::Done)
    }

    pub(super) async fn renew_certs_at_once(
        &self,
        clusters: &Clusters,
        key: &Key,
        yes: bool,
    ) -> Result<()> {
        self.ask(
            yes,
            &format!("Restart the whole control plane of {key} with new certificates?"),
        )
        .await?;
        self.showing_if_slow("Renewing", clusters.renew_certificates_at_once(key))
            .await?;
        self.report_expiry(clusters, key).await
    }

    async fn report_expiry(&self, clusters: &Clusters, key: &Key) -> Result<()> {
        let expiry = certificates_expire(&self.interruptibly(clusters.status(key)).await?);
        let lines = || {
            Vec::from_iter(expiry.map(|time| {
                format!(
                    "The certificates of {key} are valid until {}.",
                    time.strftime("%F")
                )
            }))
        };
        self.ui.result(
            &json!({ "cluster": key.to_string(), "certificatesExpire": expiry }),
            lines,
        );
        Ok(())
    }

    pub(super) async fn back_up(&self, clusters: &Clusters, key: &Key, file: &Path) -> Result<()> {
        self.showing_if_slow("Saving", clusters.back_up(key, file))
            .await?;
        let lines = || {
            vec![format!(
                "Cluster {key} is saved to {}. The file has its keys and Secrets, so guard it.",
                file.display()
            )]
        };
        self.ui
            .result(&json!({ "cluster": key.to_string(), "file": file }), lines);
        Ok(())
    }

    pub(super) async fn restore_keys(
        &self,
        clusters: &Clusters,
        key: &Key,
        file: &Path,
    ) -> Result<()> {
        let mut restoration = self
            .interruptibly(clusters.prepare_restoration(key, file))
            .await?;
        self.interruptibly(restoration.restore_keys()).await?;
        let result = json!({ "cluster": key.to_string(), "taken": restoration.taken });
        self.ui.result(&result, || {
            vec![format!("The record and keys of {key} are back.")]
        });
        Ok(())
    }

    pub(super) async fn restore(
        &self,
        clusters: &Clusters,
        key: &Key,
        file: &Path,
        skip_unreachable: bool,
        yes: bool,
    ) -> Result<()> {
        let mut restoration = self
            .interruptibly(clusters.prepare_restoration(key, file))
            .await?;
        let taken = restoration.taken;
        let when = restoration.taken.strftime("%F %T UTC");
        if skip_unreachable {
            let skipped = self
                .interruptibly(restoration.skip_unreachable_members())
                .await?;
            self.ui.tell(
                skipped
                    .iter()
                    .map(|member| format!("{member} does not answer, and is left out")),
            );
        }
        self.ask(
            yes,
            &format!(
                "Stop the API of {key}, and put it back to {when}? All later changes are lost."
            ),
        )
        .await?;
        let restore = async {
            restoration
                .restore_all()
                .await
                .map_err(|error| match error {
                    Error::Unreachable { .. } => {
                        anyhow!("{error}; try again, or give --skip-unreachable")
                    }
                    error => error.into(),
                })
        };
        let advice = match self.showing_if_slow("Restoring", restore).await? {
            Watchers::Relist => "",
            Watchers::NeedRestart => " Restart the pods that watch its API.",
        };
        let lines = || vec![format!("Cluster {key} is as it was at {when}.{advice}")];
        self.ui.result(
            &json!({ "cluster": key.to_string(), "taken": taken }),
            lines,
        );
        Ok(())
    }
}
