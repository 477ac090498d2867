//! Takes a pool's nodes away as a roll: its gate brings up the successor, and its action ends the machine.

use std::{collections::BTreeSet, io::Write, sync::Arc};

use careen_kube::{Resource, patiently};
use careen_plan::{Command, Ending, NodeResult, Outcome, PodPolicy, Report, RollRef, RollSpec, Selection, some_of};
use careen_roll::{Actor, RETIREMENT_PREFIX, Session};
use futures::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{PoolChange, Reconciler, autoscaler};
use crate::{
    Error, Result, Role, Spec,
    error::Doing,
    nodes::{Node, Nodes, RETIRING_LABEL},
    record::Machine,
};

const LABELS_AT_ONCE: usize = 16;

pub(super) fn pod_policy(Spec { rollout, .. }: &Spec) -> PodPolicy {
    PodPolicy {
        force: rollout.force,
        delete_emptydir_data: rollout.delete_emptydir_data,
        ignore_holds: rollout.ignore_holds,
        allow_downtime: rollout.allow_downtime,
        ..PodPolicy::default()
    }
}

pub(super) fn roll_spec(session: &Session, spec: &Spec, pool: &str, selection: Selection) -> RollSpec {
    let roll = RollRef { namespace: session.state_namespace.clone(), name: format!("{RETIREMENT_PREFIX}{pool}") };
    RollSpec {
        include_control_plane: true,
        max_unavailable: Some(spec.rollout.max_unavailable),
        node_timeout: spec.rollout.node_timeout(),
        has_gate: true,
        ..RollSpec::new(roll, selection)
    }
}

impl Reconciler<'_> {
    pub(super) async fn retire(&self, change: &PoolChange, nodes: &Nodes) -> Result<()> {
        self.end_earlier_rolls(Some(change), nodes).await?;
        self.interruptibly(autoscaler::pause(&self.client, &|text| self.say(text))).await?;
        let verbs = [("replacing", &change.replace), ("removing", &change.remove)];
        verbs
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .for_each(|(verb, names)| self.say(format!("{verb} {}", some_of(*names))));

        let retirer = Retirer { reconciler: self, change };
        let down = change.retiring().find(|name| nodes.get(*name).is_some_and(|node| !node.is_ready()));
        let report = self.with_session(async |session| match down {
            Some(name) => {
                retirer.drain_and_destroy(session, name, nodes.get(name).is_some_and(Node::is_cordoned)).await
            }
            None => retirer.roll(session, nodes).await,
        });
        match report.await? {
            report if report.outcome == Ending::Interrupted => Err(Error::Interrupted),
            report if report.outcome == Ending::Finished && report.count(NodeResult::Skipped) == 0 => Ok(()),
            report => Err(Error::Blocked(Box::new(report))),
        }
    }

    /// A roll that was cut off goes on only if all of its nodes are still to go.
    pub(super) async fn end_earlier_rolls(&self, next: Option<&PoolChange>, nodes: &Nodes) -> Result<()> {
        let retiring: BTreeSet<_> = next.iter().flat_map(|change| change.retiring()).collect();
        let labelled = || nodes.iter().filter_map(|(name, node)| Some((name, node.retiring_from()?)));
        let goes_on = next
            .map(|change| change.pool.as_str())
            .filter(|next| labelled().all(|(name, pool)| (pool == *next) == retiring.contains(name)));
        let session = self.clusters.session(self.client.clone(), &self.stop);
        for roll in session.roll_names().await? {
            if roll.strip_prefix(RETIREMENT_PREFIX).is_some_and(|pool| Some(pool) != goes_on) {
                self.say(format!("ending the earlier roll {roll}"));
                let abort = self.with_session(async |session| Ok(session.abort(Some(&roll)).await?)).await?;
                if abort.report.outcome == Ending::Interrupted {
                    return Err(Error::Interrupted);
                }
                // An abort leaves a node closed once its action has begun. One whose machine still runs was not touched.
                for node in abort.report.nodes.iter().filter(|node| node.result == NodeResult::Failed) {
                    session.set_cordon(&Selection::Names([node.name.clone()].into()), false, None).await?;
                }
            }
        }
        self.label(labelled().filter(|(_, pool)| Some(*pool) != goes_on).map(|(name, _)| name), None).await
    }

    async fn label(&self, nodes: impl Iterator<Item = &String>, pool: Option<&str>) -> Result<()> {
        let (resource, patch) = (Resource::NODES, json!({ "metadata": { "labels": { RETIRING_LABEL: pool } } }));
        let writes = futures::stream::iter(nodes)
            .map(|name| patiently(|| self.client.patch::<IgnoredAny>(&resource, name, &patch)));
        self.interruptibly(async { Ok(writes.buffer_unordered(LABELS_AT_ONCE).try_for_each(async |_| Ok(())).await?) })
            .await
    }

    /// With the user's drain plugins, pointed at this cluster.
    async fn with_session<T>(&self, work: impl AsyncFnOnce(&Session) -> Result<T>) -> Result<T> {
        let (mut session, mut setup) =
            (self.clusters.session(self.client.clone(), &self.stop), self.clusters.plugins.clone());
        if setup.is_empty() {
            return work(&session).await;
        }
        let kubeconfig = self.record.lock().await.kubeconfig.clone().unwrap_or_default();
        let mut file =
            tempfile::NamedTempFile::new_in(&self.site.folder).doing("write a kubeconfig for the plugins")?;
        file.write_all(kubeconfig.expose().as_bytes()).doing("write a kubeconfig for the plugins")?;
        setup.environment =
            vec![("KUBECONFIG".into(), file.path().into()), ("CAREEN_CONTEXT".into(), self.client.context().into())];
        session.plugins = Arc::new(setup.load().await?.without_failures().await?.attach(&session).await?);
        let result = work(&session).await;
        session.plugins.stop().await;
        result
    }
}

struct Retirer<'r> {
    reconciler: &'r Reconciler<'r>,
    change: &'r PoolChange,
}

impl Retirer<'_> {
    async fn roll(&self, session: &Session, nodes: &Nodes) -> Result<Report> {
        let (this, pool) = (self.reconciler, &self.change.pool);
        let unlabelled = self
            .change
            .retiring()
            .filter(|name| nodes.get(*name).is_some_and(|node| node.retiring_from() != Some(pool)));
        this.label(unlabelled, Some(pool)).await?;
        let selector = format!("{RETIRING_LABEL}={pool}").parse().doing("select the pool's nodes")?;
        let spec = roll_spec(session, this.spec(), pool, Selection::Labels(selector));
        let prepare = async { Ok(session.prepare_roll(spec, pod_policy(this.spec())).await?) };
        Ok(this.interruptibly(prepare).await?.run_with(self).await?)
    }

    /// A roll passes over a node that is down, and a drain does not.
    async fn drain_and_destroy(&self, session: &Session, name: &str, was_cordoned: bool) -> Result<Report> {
        let (this, selection) = (self.reconciler, Selection::Names([name.to_owned()].into()));
        this.interruptibly(self.make_way(name)).await?;
        let drain =
            session.prepare_drain(&selection, pod_policy(this.spec()), this.spec().rollout.node_timeout(), None);
        let report = drain.await?.run().await?;
        if report.outcome == Ending::Finished {
            this.destroy(name).await?;
        } else if !was_cordoned {
            session.set_cordon(&selection, false, None).await?;
        }
        Ok(report)
    }

    async fn make_way(&self, name: &str) -> Result<()> {
        let this = self.reconciler;
        if !self.change.retiring().any(|retiring| retiring == name) {
            return Err(Error::Unsupported(format!("{name} has the label {RETIRING_LABEL}, but is not to go")));
        }
        // Before the successor is on record too, because from then on the version cannot be taken back.
        let check_etcd = async || {
            if self.change.role == Role::ControlPlane { this.require_healthy_etcd(name).await } else { Ok(()) }
        };
        check_etcd().await?;
        if let (Some(pool), Some(old)) = (this.pool(&self.change.pool), this.machine(name).await)
            && self.change.replace.contains(&old.name)
        {
            let nodes = Resource::NODES;
            let inheritance = patiently(|| this.client.get::<Node>(&nodes, name)).await?.inheritance(&old);
            let successor = this.change(|record| {
                if let Some(begun) = record.machines.iter().find(|machine| machine.replaces.as_ref() == Some(&old.name))
                {
                    return begun.name.clone();
                }
                let machine = Machine::new(pool, this.version, &record.machines);
                let name = machine.name.clone();
                record.machines.push(Machine { replaces: Some(old.name), inheritance: Some(inheritance), ..machine });
                name
            });
            this.bring_up(&[successor.await?]).await?;
        }
        check_etcd().await
    }
}

impl Actor for Retirer<'_> {
    async fn act(&self, command: Command, node: &str) -> Outcome {
        let result = match command {
            Command::GateBefore => self.make_way(node).await,
            Command::Action if self.reconciler.machine(node).await.is_some() => self.reconciler.destroy(node).await,
            Command::Action => Err(Error::Unsupported(format!("{node} is no machine of this cluster"))),
            // Only a Node that has outlived its machine comes this far.
            Command::GateAfter => Err(Error::Timeout(format!("the Node {node} to be gone; it may have a finalizer"))),
        };
        result.map_or_else(|error| Outcome::Failed(error.to_string()), |()| Outcome::Done)
    }
}
