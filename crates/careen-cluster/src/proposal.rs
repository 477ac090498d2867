//! A change is proposed and checked, then accepted and on record, and then run.

use std::{fs, io, time::Duration};

use careen_kube::patiently;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Changes, Cluster, Clusters, Error, Key, Problem, Problems, ProviderName, Provisioning, Result, Role,
    error::Doing,
    nodes,
    reconciler::{Reconciler, autoscaler, checks, compare},
    record::Record,
    store::Claim,
};

/// For a control plane that has just been woken.
const TIME_TO_ANSWER: Duration = Duration::from_secs(90);

/// A change that has passed its checks. Nothing has been changed, and nobody else can change the cluster meanwhile.
pub struct Proposal<'a> {
    pub changes: Changes,
    job: Job<'a>,
}

/// A change that is on record, so that it can be taken up again if it is cut off.
pub struct Job<'a> {
    clusters: &'a Clusters,
    record: Record,
    _claim: Claim,
}

impl Clusters {
    /// With a `revision`, the stored cluster must still have it.
    pub async fn propose(&self, cluster: Cluster, revision: Option<u64>) -> Result<Proposal<'_>> {
        let key = cluster.key();
        let claim = self.claim(&key).await?;
        let stored = self.store.get(&key).await?;
        // A request that failed has changed the revision itself, and its client has had no reply to learn that from.
        let is_retry = stored.as_ref().is_some_and(|record| record.cluster == cluster && !record.state.is_settled());
        if revision.is_some() && revision != stored.as_ref().map(|record| record.revision) && !is_retry {
            return Err(Error::Stale(key));
        }
        let (record, mut changes) = match stored {
            Some(stored) => {
                let mut record = Record { cluster, ..stored.clone() };
                let changes = self.check_change(&mut record, &stored).await?;
                (record, changes)
            }
            None if cluster.spec.provider == ProviderName::Imported => {
                return Err(Problems(vec![Problem::at("spec.provider", "only an import makes such a cluster")]).into());
            }
            None => {
                let changes = Changes { creates: true, pools: compare(&cluster.spec, &[], None), ..Changes::default() };
                (Record::new(cluster, Provisioning::Creating), changes)
            }
        };
        if let Some(provider) = self.providers.of(&record.cluster.spec) {
            Problems::check(provider.survey(&self.site(&record)).await)?;
        }
        changes.recorded_only = self.recorded_only(&record.cluster.spec);
        Ok(Proposal::new(self, record, claim, changes))
    }

    /// It also marks the machines of `record` that are lost.
    pub(crate) async fn check_change(&self, record: &mut Record, stored: &Record) -> Result<Changes> {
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
            return match changes.fields.iter().find(|field| !matches!(field.as_str(), "tags" | "location")) {
                Some(field) => Err(Error::Unsupported(format!(
                    "an imported cluster's machines are not careen's, so its {field} cannot change"
                ))),
                None => Ok(changes),
            };
        };
        let members: Vec<_> = stored.control_plane().map(|machine| machine.version).collect();
        let fixed = spec.check_change_from(&stored.cluster.spec);
        Problems::check([fixed, checks::versions(spec.version, &members, &nodes::Nodes::new())].concat())?;
        changes.upgrades_from = members.iter().copied().min().filter(|oldest| !spec.version.is_met_by(*oldest));
        if !stored.has_booted() {
            return Ok(Changes { pools: compare(spec, &stored.machines, None), ..changes });
        }

        let client = nodes::connect(&provider.open(&self.site(stored)).await?, None, None).await?;
        let lost = provider.lost(&self.site(record), &nodes::Nodes::new()).await;
        record.machines.iter_mut().for_each(|it| it.is_lost = it.role == Role::LoadBalancer && lost.contains(&it.name));
        if record.is_cut_off() {
            changes.pools = compare(spec, &record.machines, None);
            return match changes.pools.iter().all(|change| change.role == Role::LoadBalancer)
                || changes.fields.is_empty()
            {
                true => Ok(changes),
                false => {
                    Err(Error::Checks(vec!["no load balancer is left; replace them in a change of its own".into()]))
                }
            };
        }
        let nodes = tokio::time::timeout(TIME_TO_ANSWER, patiently(|| nodes::list(&client))).await;
        let nodes = nodes.map_err(|_| Error::Timeout(format!("the API server of {} to answer", cluster.key())))??;
        Problems::check(checks::versions(spec.version, &members, &nodes))?;
        let lost = provider.lost(&self.site(record), &nodes).await;
        record.machines.iter_mut().for_each(|machine| machine.is_lost = lost.contains(&machine.name));
        let site = self.site(record);
        checks::removals(&client, provider, &site).await?;
        changes.pools = compare(spec, &record.machines, Some(&nodes));
        // What only goes on has been checked before, and is half done.
        if changes.continues && changes.fields.is_empty() {
            return Ok(changes);
        }
        if let Some(change) = changes.pools.iter().find(|change| change.role == Role::ControlPlane) {
            let is_unsettled = |name: &str| change.remove.iter().chain(&change.finish).any(|it| it == name);
            checks::etcd(provider, &site, is_unsettled).await?;
        }
        changes.downtime =
            checks::plan(&self.session(client, &CancellationToken::new()), spec, &changes.pools, &nodes).await?;
        Ok(changes)
    }

    /// The proposal's changes list every machine as one to remove.
    pub async fn propose_deletion(&self, key: &Key, revision: Option<u64>) -> Result<Proposal<'_>> {
        let claim = self.claim(key).await?;
        let mut record = self.record(key).await?;
        if revision.is_some_and(|revision| revision != record.revision) {
            return Err(Error::Stale(key.clone()));
        }
        record.enter(Provisioning::Deleting);
        record.machines.iter_mut().for_each(|machine| machine.is_lost = false);
        let nothing = crate::Spec { node_pools: Vec::new(), ..record.cluster.spec.clone() };
        let changes =
            Changes { pools: compare(&nothing, &record.machines, None), continues: true, ..Changes::default() };
        Ok(Proposal::new(self, record, claim, changes))
    }

    /// For an apply that did not get to run: an earlier one that was killed may have left the autoscaler paused.
    pub async fn restore_autoscaler(&self, key: &Key) -> Result<()> {
        let Some(_claim) = self.store.claim(key).await? else { return Ok(()) };
        let record = self.store.get(key).await?.filter(|record| record.has_booted() && !record.state.is_settled());
        let Some(kubeconfig) = record.and_then(|record| record.kubeconfig) else { return Ok(()) };
        let say = |text: String| (self.observer)(crate::Event::Step { cluster: key, text: &text });
        autoscaler::restore_within(autoscaler::AFTER_FAILURE, &nodes::connect(&kubeconfig, None, None).await?, &say)
            .await
    }

    pub async fn keys(&self) -> Result<Vec<Key>> {
        Ok(self.store.list().await?.iter().map(|record| record.cluster.key()).collect())
    }

    /// Takes up a job that was cut off, or wakes a cluster that has none. Nothing happens while another has the cluster.
    pub async fn resume(&self, key: &Key, stop: &CancellationToken) -> Result<()> {
        let Some(claim) = self.store.claim(key).await? else { return Ok(()) };
        let record = self.record(key).await?;
        match self.providers.of(&record.cluster.spec) {
            _ if record.state.is_under_way() => Job { clusters: self, record, _claim: claim }.run_resumably(stop).await,
            Some(provider) if record.has_booted() && !record.state.is_deletion() => {
                provider.open(&self.site(&record)).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}

impl<'a> Proposal<'a> {
    pub(crate) fn new(clusters: &'a Clusters, record: Record, claim: Claim, changes: Changes) -> Self {
        Self { changes, job: Job { clusters, record, _claim: claim } }
    }

    /// For a deletion: hosts that cannot be reached are left as they are.
    pub fn skipping_unreachable_hosts(mut self) -> Self {
        self.job.record.machines.iter_mut().for_each(|machine| machine.is_lost = true);
        self
    }

    /// One with no changes leaves the record as it is.
    pub async fn accept(self) -> Result<Job<'a>> {
        let mut job = self.job;
        if !self.changes.is_empty() {
            let record = &mut job.record;
            record.enter(match record.state {
                Provisioning::Creating | Provisioning::CreateFailed => Provisioning::Creating,
                state @ (Provisioning::Deleting | Provisioning::Imported) => state,
                _ => Provisioning::Updating,
            });
            if self.changes.fields.iter().any(|field| field == "version" || field == "nodePools") {
                record.snapshot = None;
            }
            record.last_error = None;
            record.revise();
            job.clusters.store.put(record).await?;
        }
        Ok(job)
    }
}

impl Job<'_> {
    /// Once `stop` is cancelled it puts back what it can, and leaves the rest for the next proposal.
    pub async fn run(self, stop: &CancellationToken) -> Result<()> {
        self.work(stop, false).await
    }

    /// Like [`Self::run`], but what is left stays under way, for [`Clusters::resume`].
    pub async fn run_resumably(self, stop: &CancellationToken) -> Result<()> {
        self.work(stop, true).await
    }

    async fn work(self, stop: &CancellationToken, resumes: bool) -> Result<()> {
        let (clusters, state, key) = (self.clusters, self.record.state, self.record.cluster.key());
        let (provider, site) = (clusters.providers.of(&self.record.cluster.spec), clusters.site(&self.record));
        let record = Mutex::new(self.record);
        let result = match (state, provider) {
            (Provisioning::Deleting, _) => {
                let deletion = async {
                    if let Some(provider) = provider {
                        provider.close(&site).await?;
                    }
                    match fs::remove_dir_all(&site.folder) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                        removed => removed.doing(format_args!("remove {}", site.folder.display())),
                    }
                };
                match deletion.await {
                    Ok(()) => return clusters.store.remove(&key).await,
                    failed => failed,
                }
            }
            (_, Some(provider)) if state.is_under_way() => {
                Reconciler::converge(clusters, provider, &record, stop).await
            }
            _ => return Ok(()),
        };
        let mut record = record.into_inner();
        let result = result.map_err(|error| if stop.is_cancelled() { Error::Interrupted } else { error });
        match &result {
            Err(Error::Interrupted) if resumes => return result,
            Err(error) => {
                record.enter(state.failed());
                record.last_error = Some(error.to_string());
            }
            Ok(()) => record.enter(if state == Provisioning::Creating {
                Provisioning::Created
            } else {
                Provisioning::Updated
            }),
        }
        clusters.store.put(&record).await.and(result)
    }
}
