//! `drain`, `cordon` and `uncordon`. Their standard output has kubectl's lines.

use anyhow::{Context, Result};
use careen_executor::{Cordoned, Session};
use careen_forecast::PodDisposition;
use careen_model::none_if_zero;
use careen_planner::{Blocker, NodeResult};
use serde_json::json;

use super::{invocation::Invocation, plugins::IfBroken};
use crate::{
    config,
    exit::Exit,
    flags::{CordonFlags, DrainFlags, PluginFlags},
    ui::{Voice, plan, summary},
};

impl Invocation<'_> {
    async fn set_cordon(
        &self,
        flags: &CordonFlags,
        cordoned: bool,
    ) -> Result<(Session, Vec<Cordoned>)> {
        self.ui.speak(Voice::Kubectl {
            dry_run: flags.dry_run(),
            deletes: false,
        });
        let session = self.session().await?;
        let selection = flags.nodes.selection();
        let nodes = self
            .interruptibly(session.set_cordon(&selection, cordoned, flags.dry_run()))
            .await?;
        if flags.dry_run().is_none() {
            for pod in self.reattach_abandoned_pods(&session).await {
                let is_uncordoned = !cordoned
                    && nodes
                        .iter()
                        .any(|node| pod.node.as_deref() == Some(&node.name));
                if is_uncordoned && let Some(record) = pod.surge_record() {
                    self.ui.notice(&format!(
                        "{} is detached by {}; if that run has died, `careen abort` reattaches the pod from {:.0} on",
                        pod.key, record.holder, record.expires
                    ));
                }
            }
        }
        Ok((session, nodes))
    }

    pub(super) async fn cordon(&self, flags: &CordonFlags) -> Result<()> {
        let (_, nodes) = self.set_cordon(flags, true).await?;
        self.ui.result(&json!({ "nodes": nodes }), Vec::new);
        Ok(())
    }

    pub(super) async fn uncordon(
        &self,
        flags: &CordonFlags,
        plugins: &PluginFlags,
    ) -> Result<Exit> {
        let setup = config::plugin_setup(plugins)?;
        let (session, nodes) = self.set_cordon(flags, false).await?;
        let uncordoned: Vec<_> = match flags.dry_run() {
            None => nodes.iter().map(|node| &node.name).collect(),
            Some(_) => Vec::new(),
        };
        let mut pending = match self
            .interruptibly(async { anyhow::Ok(session.pending_post_drains_for(&uncordoned).await) })
            .await?
        {
            // kubectl's rights are enough for a user who has no plugins.
            Err(error) if error.is_forbidden() && setup.is_empty() => Vec::new(),
            pending => pending.context("cannot tell whether a PostDrain is pending")?,
        };
        if !pending.is_empty() && !setup.is_empty() {
            let session = self.add_plugins(session, setup, IfBroken::GoOn).await?;
            session.send_due_post_drains().await?;
            pending = session.pending_post_drains_for(&uncordoned).await?;
        }
        let blockers: Vec<_> = pending.iter().map(Blocker::from).collect();
        self.ui.tell(summary::pending_post_drains(&blockers));
        self.ui
            .result(&json!({ "nodes": nodes, "owed": blockers }), Vec::new);
        Ok(if blockers.is_empty() {
            Exit::Done
        } else {
            Exit::Blocked
        })
    }

    pub(super) async fn drain(&self, flags: &DrainFlags) -> Result<Exit> {
        let policy = flags.pods.policy().for_a_drain();
        let dry_run = flags.cordon.dry_run();
        let deletes = policy.disable_eviction;
        self.ui.speak(Voice::Kubectl { dry_run, deletes });
        let session = self.session_with(&flags.plugins, IfBroken::Refuse).await?;
        let selection = flags.cordon.nodes.selection();
        let mut drain = self
            .interruptibly(session.prepare_drain(
                &selection,
                policy,
                none_if_zero(flags.timeout),
                dry_run,
            ))
            .await?;
        if dry_run.is_none() {
            drain.sign(flags.reason.clone()).await;
            self.ui.begin_live_view(None);
            let report = drain.run().await?;
            self.ui.end_live_view();
            // Only now: those on its own nodes were the drain's to move.
            self.reattach_abandoned_pods(&session).await;
            self.ui.tell(summary::drain(&report));
            self.ui.result(&report, Vec::new);
            return Ok(Exit::after(
                report.outcome,
                report.nodes.iter().map(|node| node.result),
            ));
        }

        let forecast = self.interruptibly(drain.dry_run()).await?;
        for node in &forecast.nodes {
            let is_refused = node
                .pods
                .iter()
                .any(|pod| pod.disposition == PodDisposition::Refused)
                && node.result != NodeResult::Done;
            for pod in node.pods.iter().filter(|pod| {
                !is_refused
                    && matches!(
                        pod.disposition,
                        PodDisposition::Surged | PodDisposition::Evicted { .. }
                    )
            }) {
                self.ui.kubectl_line(&format!(
                    "{} pod {}",
                    if deletes { "deleting" } else { "evicting" },
                    pod.pod
                ));
            }
            if node.result == NodeResult::Done {
                self.ui.kubectl_line(&format!("node/{} drained", node.name));
            }
        }
        self.ui.tell(plan::problems(&forecast, self.ui.width()));
        self.ui.result(&forecast, Vec::new);
        Ok(Exit::after(forecast.outcome, std::iter::empty()))
    }
}
