//! `pause`, `resume` and `abort`.

use std::collections::BTreeSet;

use careen_kube::{Resource, Selectors, patiently};
use careen_model::{
    ClusterState, DETACHED_LABEL, Lease, Limit, Node, PendingPostDrain, Pod, PodPolicy, RollRef,
    Stored, WatchedKind,
};
use careen_planner::{Blocker, Cause, Operation, Report};
use serde::{Serialize, de::IgnoredAny};

use crate::{
    Commands, DetachedPod, Error, Result, RollStatus, Session,
    executor::{Executor, clean_up_only},
    perform::Performer,
    rights::{self, Access},
    view::View,
};

#[derive(Debug, Clone, Copy)]
pub enum Adjustment {
    Pause,
    Resume {
        max_unavailable: Option<Limit>,
    },
    /// Leaves the pause as it is.
    Limit(Limit),
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Abort {
    /// `None` if there was no roll, only what an interrupted run has left.
    pub roll: Option<String>,
    #[serde(flatten)]
    pub report: Report,
    /// The detached pods whose holder may still be at work.
    pub still_held: Vec<DetachedPod>,
    /// The extra machines and the groups' settings that could not be put back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_restored: Vec<String>,
}

impl Session {
    /// Changes the record only. The process that holds the roll sees that and follows.
    pub async fn adjust(&self, name: Option<&str>, adjustment: Adjustment) -> Result<()> {
        self.write_adjustment(&Access::open(&self.client).await?, name, adjustment)
            .await
            .map(drop)
    }

    /// Like [`Self::adjust`], and then reads how the roll stands.
    pub async fn adjust_and_report(
        &self,
        name: Option<&str>,
        adjustment: Adjustment,
    ) -> Result<RollStatus> {
        let access = Access::open(&self.client).await?;
        access.require(&[("list", Resource::NODES)], None).await?;
        // The nodes come after the write: while they are listed, a renewal could outdate the Lease every time.
        let (name, lease) = self.write_adjustment(&access, name, adjustment).await?;
        let now = self.client.now();
        let cluster = self.read_records().await?;
        Ok(self.roll_status(&cluster, &name, &lease, lease.readable_roll()?, now))
    }

    async fn write_adjustment(
        &self,
        access: &Access,
        name: Option<&str>,
        adjustment: Adjustment,
    ) -> Result<(String, Lease)> {
        let leases = self.leases();
        access.require(&[("patch", leases.clone())], None).await?;
        loop {
            let cluster = self.read_leases().await?;
            let name = self.choose(
                name,
                cluster
                    .leases()
                    .filter_map(|lease| lease.roll_name())
                    .collect(),
            )?;
            let mut lease = cluster
                .roll_lease(&name)
                .map(|lease| Lease::clone(lease))
                .unwrap_or_default();
            let mut record = lease.readable_roll()?.clone();
            record.paused = match adjustment {
                Adjustment::Pause => true,
                Adjustment::Resume { .. } => false,
                Adjustment::Limit(_) => record.paused,
            };
            if let Adjustment::Resume {
                max_unavailable: Some(limit),
            }
            | Adjustment::Limit(limit) = adjustment
            {
                record.max_unavailable = limit;
            }
            lease.roll = Stored::Valid(record);
            let patch = lease.manifest();
            match patiently(|| {
                self.client
                    .patch::<IgnoredAny>(&leases, &lease.name, &patch)
            })
            .await
            {
                Err(error) if error.is_conflict() || error.is_not_found() => continue,
                result => result?,
            };
            return Ok((name, lease));
        }
    }

    /// Ends a roll and puts everything back. A live holder does that itself, and is waited for.
    pub async fn abort(&self, name: Option<&str>) -> Result<Abort> {
        self.abort_with(name, Commands::default()).await
    }

    /// The action among the commands ends the extra machines that `--provision` has made.
    pub async fn abort_with(&self, name: Option<&str>, commands: Commands) -> Result<Abort> {
        let access = Access::open(&self.client).await?;
        access.require(&self.rights_to_drive(), None).await?;
        let may_reattach = access
            .has(&rights::to(&["list", "watch", "patch"], &[Resource::PODS]))
            .await?;
        let mut view = View::new(&self.client);
        view.watch(WatchedKind::Node, Selectors::default());
        view.watch_leases(&self.state_namespace);
        if may_reattach {
            view.watch(
                WatchedKind::Pod,
                Selectors::default().labels(DETACHED_LABEL),
            );
        }
        view.sync(self).await?;

        let has_leftovers = view.cluster.surged_pods().next().is_some()
            || view
                .cluster
                .pending_post_drains()
                .iter()
                .any(|call| call.is_due(&view.cluster));
        let roll = match self.choose(
            name,
            rolls_with_traces(&view.cluster, &self.state_namespace, name),
        ) {
            Err(Error::NoRoll { name: None, .. }) if has_leftovers => None,
            chosen => Some(chosen?),
        };
        let lease = roll
            .as_deref()
            .and_then(|name| view.cluster.roll_lease(name));
        let record = lease.and_then(|lease| lease.roll.get()).cloned();
        let job = match roll.clone() {
            Some(name) => Operation::Abort(RollRef {
                namespace: self.state_namespace.clone(),
                name,
            }),
            None => clean_up_only(),
        };
        let abandoned = Vec::from_iter(
            view.cluster
                .surged_pods()
                .filter(|pod| self.is_abandoned(pod))
                .map(|pod| Pod::clone(pod)),
        );
        let mut policy = PodPolicy {
            plugins: self.plugins.ids(),
            ..PodPolicy::default()
        };
        let table = view.cluster.readable_slot_table()?;
        let successor = roll
            .as_ref()
            .and_then(|roll| table.successors_of(roll).next());
        if let Some((_, successor)) = successor {
            policy.delete_emptydir_data = successor.delete_emptydir_data;
            policy.emptydir_ok.clone_from(&successor.emptydir_ok);
            view = self.watch_to_drain(&access, &mut policy).await?;
        }
        let mut performer = Performer::new(self, access.eviction, &policy);
        performer.groups.use_commands_to_take_back(commands);
        let mut report = Executor {
            view,
            performer,
            policy,
            publishes_events: true,
        }
        .run(job, &())
        .await?;
        if let Some((name, record)) = roll.as_ref().zip(record)
            && report.outcome == careen_model::Ending::Aborted
        {
            self.add_abort_to_history(name, &record).await;
        }
        self.tell_of_reattached(&abandoned).await?;
        // The roll's own process may have done the work, so the record has the last word.
        let cluster = self.read_records().await?;
        let is_left = |call: &&PendingPostDrain| match roll.as_deref() {
            Some(roll) => call.roll() == Some(roll),
            None => call.is_due(&cluster),
        };
        report.pending_post_drains = cluster
            .pending_post_drains()
            .iter()
            .filter(is_left)
            .map(Blocker::from)
            .collect();
        let still_held = self.status(None).await?.detached_pods;
        let not_restored = not_restored(&cluster, roll.as_deref().unwrap_or_default(), &report);
        Ok(Abort {
            roll,
            report,
            still_held,
            not_restored,
        })
    }

    /// A successor is drained before it is taken back, which takes all that a roll watches.
    async fn watch_to_drain(&self, access: &Access, policy: &mut PodPolicy) -> Result<View> {
        let mut needed = rights::to(&["list", "watch"], &[Resource::PODS, access.budgets()]);
        needed.extend(rights::to(
            &["list", "watch"],
            &[Resource::CLAIMS, Resource::PERSISTENT_VOLUMES],
        ));
        needed.push(rights::to_remove_pods(policy));
        access.require(&needed, None).await?;
        let abilities = access.abilities(&["list", "watch"]).await?;
        abilities.restrict(policy, self);

        let mut view = View::new(&self.client);
        view.watch_cluster(access, abilities);
        view.watch_persistent_volumes(abilities);
        view.watch_leases(&self.state_namespace);
        view.sync(self).await?;
        Ok(view)
    }

    /// The roll of that name, or the only one.
    fn choose(&self, name: Option<&str>, rolls: BTreeSet<&str>) -> Result<String> {
        let matching: Vec<_> = rolls
            .into_iter()
            .filter(|roll| name.is_none_or(|name| name == *roll))
            .map(String::from)
            .collect();
        match &matching[..] {
            [] => Err(Error::NoRoll {
                name: name.map(String::from),
                namespace: self.state_namespace.clone(),
            }),
            [only] => Ok(only.clone()),
            _ => Err(Error::SeveralRolls(matching)),
        }
    }
}

fn not_restored(cluster: &ClusterState, roll: &str, report: &Report) -> Vec<String> {
    let blockers = report.nodes.iter().flat_map(|node| &node.blockers);
    let unknown = blockers.filter_map(|blocker| match &blocker.cause {
        Cause::UnknownMachine { token, .. } => Some(format!("any machine with the token {token}")),
        _ => None,
    });
    let Some(table) = cluster.slot_table().get() else {
        return unknown.collect();
    };
    let successors = table
        .successors_of(roll)
        .map(|(node, _)| format!("the extra machine for {node}"));
    let groups = table.groups.iter().filter(|it| it.roll == roll);
    let settings = groups.map(|it| format!("the settings of {}", it.before.group));
    unknown.chain(successors).chain(settings).collect()
}

/// Rolls with a Lease, a slot or an extra machine. One that has only marks left must be named: marks do not all say whose they are.
fn rolls_with_traces<'a>(
    cluster: &'a ClusterState,
    namespace: &str,
    named: Option<&str>,
) -> BTreeSet<&'a str> {
    let slots = cluster
        .slot_table()
        .get()
        .into_iter()
        .flat_map(|table| table.rolls());
    let is_here = |node: &Node| {
        node.record
            .get()
            .is_none_or(|record| record.roll.namespace == namespace)
    };
    let marks = cluster
        .nodes()
        .filter(|node| is_here(node))
        .flat_map(|node| node.rolls())
        .filter(|roll| Some(*roll) == named);
    cluster
        .leases()
        .filter_map(|lease| lease.roll_name())
        .chain(slots)
        .chain(marks)
        .collect()
}
