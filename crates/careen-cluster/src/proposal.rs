//! A change is proposed and checked, then accepted and on record, and then run.

use careen_kube::patiently;
use tokio_util::sync::CancellationToken;

use crate::{
    Changes, Cluster, Clusters, Error, Job, Key, Problem, Problems, ProviderName, Provisioning,
    Result, Role, Strategy,
    custody::{Custody, TIME_TO_ANSWER},
    nodes,
    reconciler::{autoscaler, checks, compare, protection},
    record::{Home, Record},
};

/// A change that has passed its checks. Nothing has been changed, and nobody else can change the cluster meanwhile.
pub struct Proposal<'a> {
    pub changes: Changes,
    job: Job<'a>,
}

impl Clusters {
    /// With a `revision`, the stored cluster must still have it.
    pub async fn propose(
        &self,
        mut cluster: Cluster,
        revision: Option<u64>,
    ) -> Result<Proposal<'_>> {
        let key = cluster.key();
        let (custody, stored) = self.take(&key).await?;
        if let (None, Some(stored)) = (&cluster.spec.deployment_manifest, &stored) {
            cluster
                .spec
                .deployment_manifest
                .clone_from(&stored.cluster.spec.deployment_manifest);
        }
        // A request that failed has changed the revision itself, and its client has had no reply to learn that from.
        let is_retry = stored
            .as_ref()
            .is_some_and(|record| record.cluster == cluster && !record.state.is_settled());
        if revision.is_some()
            && revision != stored.as_ref().map(|record| record.revision)
            && !is_retry
        {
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
                return Err(Problems(vec![Problem::at(
                    "spec.provider",
                    "only an import makes such a cluster",
                )])
                .into());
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
        if let Some(provider) = self.providers.of(&record.cluster.spec) {
            Problems::check(provider.survey(&self.site(&record)).await)?;
            let spec = &record.cluster.spec;
            let strategy = if record.home.is_managers() {
                Strategy::Distinct
            } else {
                Strategy::Pivoted
            };
            changes.moves_to = Some(spec.management_strategy).filter(|wanted| *wanted != strategy);
            changes.contents = record.installed.changes_to(spec)?;
        }
        changes.recorded_only = self.recorded_only(&record.cluster.spec);
        Ok(Proposal::new(self, record, custody, changes))
    }

    /// It also marks the machines of `record` that are lost.
    pub(crate) async fn check_change(
        &self,
        record: &mut Record,
        stored: &Record,
    ) -> Result<Changes> {
        let cluster = record.cluster.clone();
        let spec = &cluster.spec;
        if stored.state.is_deletion() {
            return Err(Error::Deleting(cluster.key()));
        }
        let mut changes = Changes {
            fields: spec.differences(&stored.cluster.spec),
            continues: !stored.state.is_settled(),
            ..Changes::default()
        };
        let Some(provider) = self.providers.of(&stored.cluster.spec) else {
            return match changes
                .fields
                .iter()
                .find(|field| !matches!(field.as_str(), "tags" | "location"))
            {
                Some(field) => Err(Error::Unsupported(format!(
                    "an imported cluster's machines are not careen's, so its {field} cannot change"
                ))),
                None => Ok(changes),
            };
        };
        let members: Vec<_> = stored
            .control_plane()
            .map(|machine| machine.version)
            .collect();
        let fixed = spec.check_change_from(&stored.cluster.spec);
        Problems::check(
            [
                fixed,
                checks::versions(spec.version, &members, &nodes::Nodes::new()),
            ]
            .concat(),
        )?;
        changes.upgrades_from = members
            .iter()
            .copied()
            .min()
            .filter(|oldest| !spec.version.is_met_by(*oldest));
        if !stored.has_booted() {
            return Ok(Changes {
                pools: compare(spec, &stored.machines, None),
                ..changes
            });
        }

        let client = nodes::connect(&provider.open(&self.site(stored)).await?, None, None).await?;
        let lost = provider
            .lost(&self.site(record), &nodes::Nodes::new())
            .await;
        record
            .machines
            .iter_mut()
            .for_each(|it| it.is_lost = it.role == Role::LoadBalancer && lost.contains(&it.name));
        if record.is_cut_off() {
            changes.pools = compare(spec, &record.machines, None);
            return match changes
                .pools
                .iter()
                .all(|change| change.role == Role::LoadBalancer)
                || changes.fields.is_empty()
            {
                true => Ok(changes),
                false => Err(Error::Checks(vec![
                    "no load balancer is left; replace them in a change of its own".into(),
                ])),
            };
        }
        let nodes = tokio::time::timeout(TIME_TO_ANSWER, patiently(|| nodes::list(&client))).await;
        let nodes = nodes.map_err(|_| {
            Error::Timeout(format!("the API server of {} to answer", cluster.key()))
        })??;
        Problems::check(checks::versions(spec.version, &members, &nodes))?;
        let lost = provider.lost(&self.site(record), &nodes).await;
        record
            .machines
            .iter_mut()
            .for_each(|machine| machine.is_lost = lost.contains(&machine.name));
        let site = self.site(record);
        checks::removals(&client, provider, &site).await?;
        let session = self.session(client, &CancellationToken::new());
        let machines = protection::look_up(&session, record.machines.clone()).await?;
        changes.pools = compare(spec, &machines, Some(&nodes));
        protection::check(spec, &changes.pools, &machines, &nodes)?;
        // What only goes on has been checked before, and is half done.
        if changes.continues && changes.fields.is_empty() {
            return Ok(changes);
        }
        if let Some(change) = changes
            .pools
            .iter()
            .find(|change| change.role == Role::ControlPlane)
        {
            let is_unsettled = |name: &str| {
                change
                    .remove
                    .iter()
                    .chain(&change.finish)
                    .any(|it| it == name)
            };
            checks::etcd(provider, &site, is_unsettled).await?;
        }
        changes.downtime = checks::plan(&session, spec, &changes.pools, &nodes).await?;
        Ok(changes)
    }

    /// The proposal's changes list every machine as one to remove. With `skip_unreachable`, hosts that cannot be reached are
    /// left as they are, and so is a record in the cluster.
    pub async fn propose_deletion(
        &self,
        key: &Key,
        revision: Option<u64>,
        skip_unreachable: bool,
    ) -> Result<Proposal<'_>> {
        let (mut custody, known) = self.take_own_copy(key).await?;
        let known = known.ok_or_else(|| Error::NotFound(key.clone()))?;
        let (provider, has_machines) = (
            known.cluster.spec.provider,
            self.check_folder(&known).is_ok(),
        );
        // Ending the processes of a folder also ends whoever could hold the record in them.
        let ends_regardless =
            skip_unreachable || (provider.runs_in_a_folder() && !known.home.is_managers());
        let (mut record, only_forgets) = match custody.follow(known.clone()).await {
            Ok(record) => (record, provider == ProviderName::Imported),
            Err(Error::Elsewhere(_)) => (known, true),
            Err(Error::Unreachable { .. }) if ends_regardless => (
                Record {
                    home: Home::Here,
                    ..known
                },
                !has_machines,
            ),
            Err(error) => return Err(error),
        };
        if revision.is_some_and(|revision| revision != record.revision) {
            return Err(Error::Stale(key.clone()));
        }
        record.enter(Provisioning::Deleting);
        record
            .machines
            .iter_mut()
            .for_each(|machine| machine.is_lost = skip_unreachable);
        let nothing = crate::Spec {
            node_pools: Vec::new(),
            ..record.cluster.spec.clone()
        };
        let changes = Changes {
            pools: compare(&nothing, &record.machines, None),
            continues: true,
            ..Changes::default()
        };
        let mut proposal = Proposal::new(self, record, custody, changes);
        proposal.job.only_forgets = only_forgets;
        Ok(proposal)
    }

    /// For an apply that did not get to run: an earlier one that was killed may have left the autoscaler paused.
    pub async fn restore_autoscaler(&self, key: &Key) -> Result<()> {
        let is_due = |record: &Record| record.has_booted() && !record.state.is_settled();
        if !self.store.get(key).await?.as_ref().is_some_and(is_due) {
            return Ok(());
        }
        let (_custody, record) = match self.take(key).await {
            Err(Error::Busy(_)) => return Ok(()),
            taken => taken?,
        };
        let Some(kubeconfig) = record.filter(is_due).and_then(|record| record.kubeconfig) else {
            return Ok(());
        };
        let client = nodes::connect(&kubeconfig, None, None).await?;
        autoscaler::restore_within(autoscaler::AFTER_FAILURE, &client, &|text| {
            self.say(key, &text)
        })
        .await
    }
}

impl<'a> Proposal<'a> {
    pub(crate) fn new(
        clusters: &'a Clusters,
        record: Record,
        custody: Custody<'a>,
        changes: Changes,
    ) -> Self {
        Self {
            changes,
            job: Job::new(clusters, record, custody),
        }
    }

    /// In place of accepting a proposal with no changes: mends what real machines have lost, and tries their network.
    pub async fn check_machines(self) -> Result<()> {
        self.job.check_machines().await
    }

    /// For a deletion: the cluster is not this store's to end, and keeps running.
    pub fn only_forgets(&self) -> bool {
        self.job.only_forgets
    }

    /// The spec is that of a pivoted cluster's own `Cluster` resource, which is then not written to.
    pub fn from_own_resource(mut self) -> Self {
        self.job.publishes = false;
        self
    }

    /// One with no changes leaves the record as it is.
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
            job.custody.move_out(record).await?;
        } else if job.publishes {
            // First, or an operator in the cluster could bring the earlier spec back.
            job.custody.publish(record, true).await?;
        }
        job.custody.put(record).await.map(|()| job)
    }
}
