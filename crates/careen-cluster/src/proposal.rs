//! A change is proposed and checked, then accepted and on record, and then run.

use careen_kube::patiently;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    clusters::Clusters,
    error::{Error, Result},
    job::Job,
    key::Key,
    nodes::{self, Nodes},
    ownership::{Ownership, TIME_TO_ANSWER},
    reconciler::{Changes, autoscaler, checks, compare, protection},
    record::{Provisioning, Record, RecordLocation},
    spec::{Cluster, Problem, Problems, ProviderName, Role, Spec, Strategy},
};

/// A change that has passed its checks. Nothing has been changed, and nobody else can change the
/// cluster meanwhile.
pub struct Proposal<'a> {
    pub changes: Changes,
    job: Job<'a>,
}

impl Clusters {
    /// If a `revision` is given, the stored cluster must still have it.
    pub async fn propose(
        &self,
        mut cluster: Cluster,
        revision: Option<u64>,
    ) -> Result<Proposal<'_>> {
        let key = cluster.key();
        let (ownership, stored) = self.take(&key).await?;
        // A copy of the spec that lacks the manifest, as on a second computer, must not empty the
        // cluster.
        if cluster.spec.deployment_manifest.is_none()
            && let Some(stored) = &stored
        {
            cluster.spec.deployment_manifest = stored.cluster.spec.deployment_manifest.clone();
        }
        // A request that failed has changed the revision itself, and its client has had no reply
        // to learn that from.
        let is_retry = stored
            .as_ref()
            .is_some_and(|record| record.cluster == cluster && !record.state.is_settled());
        let stored_revision = stored.as_ref().map(|record| record.revision);
        if revision.is_some() && revision != stored_revision && !is_retry {
            return Err(Error::Stale(key));
        }
        let (record, mut changes) = match stored {
            Some(stored) => {
                let mut record = Record {
                    cluster,
                    ..stored.clone()
                };
                let changes = self.check_change(&mut record, &stored).await?;
                (record, changes)
            }
            None if cluster.spec.provider == ProviderName::Imported => {
                let problem = Problem::at("spec.provider", "only an import makes such a cluster");
                return Err(Problems(vec![problem]).into());
            }
            None => {
                let changes = Changes {
                    creates: true,
                    pools: compare(&cluster.spec, &[], None),
                    ..Changes::default()
                };
                (Record::new(cluster, Provisioning::Creating), changes)
            }
        };
        let spec = &record.cluster.spec;
        if let Some(provider) = self.providers.of(spec) {
            Problems::check(provider.check_hosts(&self.context(&record)).await)?;
            let strategy = if record.home.is_with_manager() {
                Strategy::Distinct
            } else {
                Strategy::Pivoted
            };
            if spec.management_strategy != strategy {
                changes.moves_to = Some(spec.management_strategy);
            }
            changes.contents = record.installed.changes_to(spec)?;
        }
        changes.recorded_only = self.providers.recorded_only(spec);
        Ok(Proposal::new(self, record, ownership, changes))
    }

    /// Compares `record` with `stored`, and runs the checks. It also marks the machines of `record`
    /// that are lost.
    pub(crate) async fn check_change(
        &self,
        record: &mut Record,
        stored: &Record,
    ) -> Result<Changes> {
        let key = record.cluster.key();
        let spec = &record.cluster.spec.clone();
        if stored.state.is_deletion() {
            return Err(Error::Deleting(key));
        }
        let mut changes = Changes {
            fields: spec.differences(&stored.cluster.spec),
            continues: !stored.state.is_settled(),
            ..Changes::default()
        };
        let Some(provider) = self.providers.of(&stored.cluster.spec) else {
            check_imported(&changes)?;
            return Ok(changes);
        };

        let versions: Vec<_> = stored.control_plane().map(|it| it.version).collect();
        let mut problems = spec.check_change_from(&stored.cluster.spec);
        problems.extend(checks::versions(spec.version, &versions, &Nodes::new()));
        Problems::check(problems)?;
        let oldest = versions.iter().copied().min();
        changes.upgrades_from = oldest.filter(|oldest| !spec.version.is_met_by(*oldest));
        if !stored.has_booted() {
            changes.pools = compare(spec, &stored.machines, None);
            return Ok(changes);
        }

        // The API may be behind the load balancers, so they are looked at first.
        let kubeconfig = provider.open(&self.context(stored)).await?;
        let client = api::connect(&kubeconfig, None, None).await?;
        let lost = provider.lost(&self.context(record), &Nodes::new()).await;
        for machine in &mut record.machines {
            machine.is_lost = machine.role == Role::LoadBalancer && lost.contains(&machine.name);
        }
        if record.is_cut_off() {
            changes.pools = compare(spec, &record.machines, None);
            check_without_api(&changes)?;
            return Ok(changes);
        }

        let listed = timeout(TIME_TO_ANSWER, patiently(|| nodes::list(&client))).await;
        let nodes =
            listed.map_err(|_| Error::Timeout(format!("the API server of {key} to answer")))??;
        Problems::check(checks::versions(spec.version, &versions, &nodes))?;
        let lost = provider.lost(&self.context(record), &nodes).await;
        for machine in &mut record.machines {
            machine.is_lost = lost.contains(&machine.name);
        }
        let context = self.context(record);
        checks::removals(&client, provider, &context).await?;
        let session = self.session(client, &CancellationToken::new());
        let machines = protection::look_up(&session, record.machines.clone()).await?;
        changes.pools = compare(spec, &machines, Some(&nodes));
        protection::check(spec, &changes.pools, &machines, &nodes)?;

        // A change that is merely resumed has been checked before, and is half done.
        if changes.continues && changes.fields.is_empty() {
            return Ok(changes);
        }
        if let Some(change) = changes
            .pools
            .iter()
            .find(|pool| pool.role == Role::ControlPlane)
        {
            let is_coming_or_going = |name: &str| {
                let mut members = change.remove.iter().chain(&change.finish);
                members.any(|member| member == name)
            };
            checks::etcd(provider, &context, is_coming_or_going).await?;
        }
        changes.downtime = checks::plan(&session, spec, &changes.pools, &nodes).await?;
        Ok(changes)
    }

    /// The proposal's changes list every machine as one to remove. With `skip_unreachable`, hosts
    /// that cannot be reached are left as they are, and so is a record in the cluster.
    pub async fn propose_deletion(
        &self,
        key: &Key,
        revision: Option<u64>,
        skip_unreachable: bool,
    ) -> Result<Proposal<'_>> {
        let (mut ownership, known) = self.take_own_copy(key).await?;
        let known = known.ok_or_else(|| Error::NotFound(key.clone()))?;
        let provider = known.cluster.spec.provider;
        let has_machines = self.check_folder(&known).is_ok();
        // Ending the processes of a folder also ends whoever could hold the record in them.
        let ends_regardless =
            skip_unreachable || (provider.runs_in_a_folder() && !known.home.is_with_manager());
        let (mut record, only_forgets) = match ownership.follow(known.clone()).await {
            Ok(record) => (record, provider == ProviderName::Imported),
            Err(Error::Elsewhere(_)) => (known, true),
            Err(Error::Unreachable { .. }) if ends_regardless => {
                let record = Record {
                    home: RecordLocation::Here,
                    ..known
                };
                (record, !has_machines)
            }
            Err(error) => return Err(error),
        };
        if revision.is_some_and(|revision| revision != record.revision) {
            return Err(Error::Stale(key.clone()));
        }
        record.enter(Provisioning::Deleting);
        for machine in &mut record.machines {
            machine.is_lost = skip_unreachable;
        }
        let no_pools = Spec {
            node_pools: Vec::new(),
            ..record.cluster.spec.clone()
        };
        let changes = Changes {
            pools: compare(&no_pools, &record.machines, None),
            continues: true,
            ..Changes::default()
        };
        let mut proposal = Proposal::new(self, record, ownership, changes);
        proposal.job.only_forgets = only_forgets;
        Ok(proposal)
    }

    /// Call this after an apply that did not get to run. An earlier one that was killed may have
    /// left the autoscaler paused.
    pub async fn restore_autoscaler(&self, key: &Key) -> Result<()> {
        let is_due = |record: &Record| record.has_booted() && !record.state.is_settled();
        if !self.store.get(key).await?.as_ref().is_some_and(is_due) {
            return Ok(());
        }
        let (_ownership, record) = match self.take(key).await {
            Err(Error::Busy(_)) => return Ok(()),
            taken => taken?,
        };
        let Some(kubeconfig) = record.filter(is_due).and_then(|record| record.kubeconfig) else {
            return Ok(());
        };
        let client = api::connect(&kubeconfig, None, None).await?;
        autoscaler::restore_within(autoscaler::AFTER_FAILURE, &client, &|text| {
            self.say(key, &text)
        })
        .await
    }
}

fn check_imported(changes: &Changes) -> Result<()> {
    for field in &changes.fields {
        if field != "tags" && field != "location" {
            return Err(Error::Unsupported(format!(
                "an imported cluster's machines are not careen's, so its {field} cannot change"
            )));
        }
    }
    Ok(())
}

/// With no load balancer left nothing can be checked, so a new spec may only replace them.
fn check_without_api(changes: &Changes) -> Result<()> {
    let only_balancers = changes.pools.iter().all(|it| it.role == Role::LoadBalancer);
    if only_balancers || changes.fields.is_empty() {
        return Ok(());
    }
    Err(Error::Checks(vec![
        "no load balancer is left; replace them in a change of its own".into(),
    ]))
}

impl<'a> Proposal<'a> {
    pub(crate) fn new(
        clusters: &'a Clusters,
        record: Record,
        ownership: Ownership<'a>,
        changes: Changes,
    ) -> Self {
        Self {
            changes,
            job: Job::new(clusters, record, ownership),
        }
    }

    /// Call this in place of accepting a proposal with no changes. It restores the files that real
    /// machines have lost, and tests their network.
    pub async fn check_machines(self) -> Result<()> {
        self.job.check_machines().await
    }

    /// Whether this deletion only removes the record, because the cluster is not this store's to
    /// end.
    pub fn only_forgets(&self) -> bool {
        self.job.only_forgets
    }

    /// Says that the spec comes from a pivoted cluster's own `Cluster` resource, which is then not
    /// written to.
    pub fn from_own_resource(mut self) -> Self {
        self.job.publishes = false;
        self
    }

    /// Stores the change. A proposal with no changes leaves the record as it is.
    pub async fn accept(self) -> Result<Job<'a>> {
        let mut job = self.job;
        if self.changes.is_empty() || job.only_forgets {
            return Ok(job);
        }
        let record = &mut job.record;
        record.enter(match record.state {
            Provisioning::Creating | Provisioning::CreateFailed => Provisioning::Creating,
            state @ (Provisioning::Deleting | Provisioning::Imported) => state,
            _ => Provisioning::Updating,
        });
        if self
            .changes
            .fields
            .iter()
            .any(|field| field == "version" || field == "nodePools")
        {
            record.snapshot = None;
        }
        record.last_error = None;
        record.revise();
        if record.state.is_deletion()
            || record.cluster.spec.management_strategy == Strategy::Distinct
        {
            job.ownership.move_out(record).await?;
        } else if job.publishes {
            // This comes first, or an operator in the cluster could bring the earlier spec back.
            job.ownership.publish(record, true).await?;
        }
        job.ownership.put(record).await.map(|()| job)
    }
}
