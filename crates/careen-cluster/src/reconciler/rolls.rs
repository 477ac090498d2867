//! The rolls by which the reconciler drains nodes. Each selects its nodes by a label that has its name.

use std::{collections::BTreeSet, io::Write, sync::Arc};

use careen_executor::{APPLY_LABEL, APPLY_PREFIX, Actor, Session};
use careen_kube::{Resource, patiently};
use careen_model::{Action, Ending, PodPolicy, RollRef, RollSpec, Selection};
use careen_planner::{NodeResult, Report};
use futures::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{autoscaler, state::Reconciler};
use crate::{
    error::{Doing, Error, Result},
    nodes::Nodes,
    spec::Spec,
};

const LABELS_AT_ONCE: usize = 16;

pub(super) fn pod_policy(Spec { rollout, .. }: &Spec) -> PodPolicy {
    rollout.pod_options().into_policy()
}

pub(super) fn roll_spec(
    session: &Session,
    spec: &Spec,
    name: &str,
    selection: Selection,
) -> RollSpec {
    let roll = RollRef {
        namespace: session.state_namespace.clone(),
        name: name.to_owned(),
    };
    RollSpec {
        include_control_plane: true,

        // The change as a whole was forecast before it was accepted, with the nodes that it adds.
        ignores_forecast: true,
        ..spec
            .rollout
            .roll_options()
            .into_spec(roll, selection, Action::default())
    }
}

pub(super) struct Wanted<'c> {
    name: String,
    nodes: BTreeSet<&'c String>,
    /// Nodes that the roll has finished are still there, with its label.
    keeps_nodes: bool,
}

impl<'c> Wanted<'c> {
    pub(super) fn retirement(pool: &str, nodes: impl Iterator<Item = &'c String>) -> Self {
        Self {
            name: format!("{APPLY_PREFIX}retire-{pool}"),
            nodes: nodes.collect(),
            keeps_nodes: false,
        }
    }

    pub(super) fn renewal(pool: &str, nodes: &'c [String]) -> Self {
        Self {
            name: format!("{APPLY_PREFIX}renew-{pool}"),
            nodes: nodes.iter().collect(),
            keeps_nodes: true,
        }
    }
}

pub(super) fn verdict(report: Report) -> Result<()> {
    match report.outcome {
        Ending::Interrupted => Err(Error::Interrupted),
        Ending::Finished if report.count(NodeResult::Skipped) == 0 => Ok(()),
        _ => Err(Error::Blocked(Box::new(report))),
    }
}

impl Reconciler<'_> {
    pub(super) async fn clear_the_way(&self, wanted: &Wanted<'_>, nodes: &Nodes) -> Result<()> {
        self.end_earlier_rolls(Some(wanted), nodes).await?;
        self.interruptibly(self.await_kube_proxy(nodes)).await?;
        self.interruptibly(autoscaler::pause(&self.client, &|text| self.say(text)))
            .await
    }

    pub(super) async fn roll(
        &self,
        session: &Session,
        wanted: &Wanted<'_>,
        nodes: &Nodes,
        actor: &impl Actor,
    ) -> Result<Report> {
        self.label(
            wanted
                .nodes
                .iter()
                .copied()
                .filter(|name| nodes.contains_key(*name)),
            Some(&wanted.name),
        )
        .await?;
        let selector = format!("{APPLY_LABEL}={}", wanted.name)
            .parse()
            .doing("select the pool's nodes")?;
        let spec = roll_spec(
            session,
            self.spec(),
            &wanted.name,
            Selection::Labels(selector),
        );
        let spec = if wanted.keeps_nodes {
            // The gate checks etcd before and after each member.
            RollSpec {
                has_gate: true,
                gate_reports_progress: true,
                ..spec
            }
        } else {
            RollSpec {
                action: Action::Retire,
                ..spec
            }
        };
        let prepare = async { Ok(session.prepare_roll(spec, pod_policy(self.spec())).await?) };
        Ok(self.interruptibly(prepare).await?.run_with(actor).await?)
    }

    /// A roll that was cut off goes on only if it has the nodes that are wanted now.
    pub(super) async fn end_earlier_rolls(
        &self,
        next: Option<&Wanted<'_>>,
        nodes: &Nodes,
    ) -> Result<()> {
        let labelled = || {
            nodes
                .iter()
                .filter_map(|(name, node)| Some((name, node.roll()?)))
        };
        let fits = |next: &&Wanted| {
            labelled().all(|(node, roll)| match next.nodes.contains(node) {
                true => roll == next.name,
                false => roll != next.name || next.keeps_nodes,
            })
        };
        let goes_on = next.filter(fits).map(|next| next.name.as_str());
        let session = self.clusters.session(self.client.clone(), &self.stop);
        for roll in session.roll_names().await? {
            if roll.starts_with(APPLY_PREFIX) && Some(&*roll) != goes_on {
                self.say(format!("ending the earlier roll {roll}"));
                let abort = self
                    .with_session(async |session| Ok(session.abort(Some(&roll)).await?))
                    .await?;
                if abort.report.outcome == Ending::Interrupted {
                    return Err(Error::Interrupted);
                }
                // An abort leaves a node cordoned once its action has begun. One whose machine still runs was not touched.
                for node in abort
                    .report
                    .nodes
                    .iter()
                    .filter(|node| node.result == NodeResult::Failed)
                {
                    session
                        .set_cordon(&Selection::Names([node.name.clone()].into()), false, None)
                        .await?;
                }
            }
        }
        self.label(
            labelled()
                .filter(|(_, roll)| Some(*roll) != goes_on)
                .map(|(name, _)| name),
            None,
        )
        .await
    }

    async fn label(&self, nodes: impl Iterator<Item = &String>, roll: Option<&str>) -> Result<()> {
        let resource = Resource::NODES;
        let patch = json!({ "metadata": { "labels": { APPLY_LABEL: roll } } });
        let writes = futures::stream::iter(nodes)
            .map(|name| patiently(|| self.client.patch::<IgnoredAny>(&resource, name, &patch)));
        self.interruptibly(async {
            Ok(writes
                .buffer_unordered(LABELS_AT_ONCE)
                .try_for_each(async |_| Ok(()))
                .await?)
        })
        .await
    }

    /// With the user's drain plugins, pointed at this cluster.
    pub(super) async fn with_session<T>(
        &self,
        work: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let mut session = self.clusters.session(self.client.clone(), &self.stop);
        let mut setup = self.clusters.plugins.clone();
        if setup.is_empty() {
            return work(&session).await;
        }
        let kubeconfig = self
            .record
            .lock()
            .await
            .kubeconfig
            .clone()
            .unwrap_or_default();
        let mut file = tempfile::NamedTempFile::new_in(&self.context.folder)
            .doing("write a kubeconfig for the plugins")?;
        file.write_all(kubeconfig.expose().as_bytes())
            .doing("write a kubeconfig for the plugins")?;
        setup.environment = vec![
            ("KUBECONFIG".into(), file.path().into()),
            ("CAREEN_CONTEXT".into(), self.client.context().into()),
        ];
        session.plugins = Arc::new(
            setup
                .load()
                .await?
                .without_failures()
                .await?
                .attach(&session)
                .await?,
        );
        let result = work(&session).await;
        session.plugins.stop().await;
        result
    }
}
