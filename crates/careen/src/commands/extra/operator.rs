//! `operator`, `operator crds` and `operator agent`.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use careen_cluster::Event;
use careen_executor::Webhook;
use careen_model::Reboot;
use careen_operator::{Sentinel, Settings};
use serde_json::json;

use crate::{
    commands::invocation::Invocation,
    flags::extra::{OperatorCommand, OperatorFlags, SentinelFlags},
};

const WEBHOOK: &str = "CAREEN_WEBHOOK_URL";

impl Invocation<'_> {
    pub(super) async fn operator(&self, flags: OperatorFlags) -> Result<()> {
        match &flags.command {
            Some(OperatorCommand::Crds) => self.print_crds(),
            Some(OperatorCommand::Agent(flags)) => self.report_reboots(flags).await,
            None => self.operate(flags).await,
        }
    }

    fn print_crds(&self) -> Result<()> {
        let crds = careen_operator::crds();
        let documents = crds
            .iter()
            .map(|crd| Ok(format!("---\n{}", serde_saphyr::to_string(crd)?.trim_end())))
            .collect::<Result<_>>()?;
        self.ui.result(
            &json!({ "apiVersion": "v1", "kind": "List", "items": crds }),
            || documents,
        );
        Ok(())
    }

    async fn report_reboots(&self, flags: &SentinelFlags) -> Result<()> {
        careen_operator::deny_unix_sockets()?;
        let sentinel = flags
            .sentinel_command
            .clone()
            .map_or_else(|| Sentinel::File(flags.sentinel.clone()), Sentinel::Command);
        let client = self.session().await?.client;
        let period = flags.period.max(Duration::from_secs(1));
        self.stop
            .run_until_cancelled(careen_operator::report(
                &client,
                &flags.node,
                &sentinel,
                period,
            ))
            .await
            .transpose()?;
        Ok(())
    }

    async fn operate(&self, flags: OperatorFlags) -> Result<()> {
        let session = self.session().await?;
        let for_election = self.session().await?.client;
        let mut plugins = self.checked_plugins(&flags.plugins).await?;
        self.point_at_cluster(&mut plugins, Some(&session))?;
        let url = std::env::var(WEBHOOK).ok().filter(|url| !url.is_empty());
        let log_steps = Arc::new(|event: Event| {
            if let Event::Step { cluster, text } = event {
                tracing::info!(object = format!("Cluster/{}", cluster.name), "{text}");
            }
        });
        let settings = Settings {
            namespace: flags.own_namespace,
            state_namespace: session.state_namespace,
            listen: flags.listen,
            node: flags.own_node,
            plugins,
            management: self.management_client(&session.client).await?,
            gates: flags.gate.into_iter().collect(),
            reboot: Reboot {
                image: flags.reboot_image,
                command: flags.reboot_command,
            },
            allows_jobs: flags.allow_jobs,
            clusters: flags
                .clusters
                .map(|folder| self.open_store(folder, None, log_steps))
                .transpose()?,
            webhook: url
                .map(|url| Webhook::new(&url).map_err(|why| anyhow!(why)))
                .transpose()
                .context(WEBHOOK)?,
            cluster_name: flags
                .cluster_name
                .unwrap_or_else(|| session.client.context().to_owned()),
            notify_after: flags.notify_after,
            clock: flags.clock,
        };
        Ok(
            careen_operator::serve(session.client, for_election, settings, self.stop.clone())
                .await?,
        )
    }
}
