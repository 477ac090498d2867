//! `check`.

use std::path::Path;

use anyhow::{Result, bail};
use careen_executor::list_metadata;
use careen_forecast::{Applied, Check, Manifests, MetadataIndex, Unchecked};
use careen_model::{ClusterState, PodPolicy, WatchedKind};
use careen_planner::some_of;
use jiff::Timestamp;

use super::invocation::{Invocation, describe_cluster, names_of};
use crate::{
    exit::{Exit, UsageError},
    flags::{CheckFlags, Format},
    ui::check::Checked,
};

/// What is checked.
#[derive(Default)]
struct Subject {
    /// For people to read.
    source: String,
    cluster: ClusterState,
    metadata: MetadataIndex,
    now: Timestamp,
    unchecked: Vec<Unchecked>,
    lacks_pdbs: bool,
    passed_over: usize,
    applied: Option<Applied>,
}

impl Invocation<'_> {
    pub(super) async fn check(&self, flags: CheckFlags) -> Result<Exit> {
        let paths = flags.filename.iter().chain(&flags.from);
        if paths.filter(|path| *path == Path::new("-")).count() > 1 {
            bail!(UsageError("standard input can be read only once"));
        }
        let page = flags.report.prepare()?;
        let mut policy = flags.pods.policy();
        let mut subject = self.cluster_to_check(&flags, &mut policy).await?;
        let mildest_effect = flags.fail_on.mildest_effect();
        let work = tokio::task::spawn_blocking(move || {
            subject.apply_manifests(&flags)?;
            subject.check(&flags, &policy)
        });
        let checked = self.showing_if_slow("Checking", work).await??;

        if let Some(file) = page {
            file.write(checked.page())?;
        }
        self.ui.result(&checked, || match self.ui.format() {
            Format::Markdown => checked.markdown(),
            _ => checked.lines(self.ui.width()),
        });
        Ok(if checked.report.worst() >= Some(mildest_effect) {
            Exit::Blocked
        } else {
            Exit::Done
        })
    }

    async fn cluster_to_check(
        &self,
        flags: &CheckFlags,
        policy: &mut PodPolicy,
    ) -> Result<Subject> {
        if !flags.from.is_empty() {
            let snapshot = self.read_snapshot(&flags.from).await?;
            return Ok(Subject {
                source: names_of(&flags.from),
                now: snapshot
                    .taken
                    .unwrap_or_else(|| snapshot.cluster.last_change()),
                unchecked: snapshot.unchecked(),
                lacks_pdbs: !snapshot.has(WatchedKind::PodDisruptionBudget),
                passed_over: snapshot.passed_over,
                cluster: snapshot.cluster,
                metadata: snapshot.metadata,
                applied: None,
            });
        }
        // A check of manifests must give the same answer on a laptop, which has a kubeconfig, as in CI.
        if !flags.filename.is_empty() && !flags.live && !self.connection.names_a_cluster() {
            return Ok(Subject::default());
        }
        let session = self.session().await?;
        let on_forbidden = |kind: &str| {
            self.ui.notice(&format!(
                "for lack of rights, careen reads no {kind}, so owners and fixes may be less exact"
            ))
        };
        let reading = futures::future::try_join(
            session.look_at_apps(policy),
            list_metadata(&session.client, on_forbidden),
        );
        let (cluster, metadata) = self.showing_if_slow("Reading the cluster", reading).await?;
        Ok(Subject {
            source: describe_cluster(&session),
            cluster,
            metadata,
            now: session.client.now(),
            ..Subject::default()
        })
    }
}

impl Subject {
    fn apply_manifests(&mut self, flags: &CheckFlags) -> Result<()> {
        if flags.filename.is_empty() {
            return Ok(());
        }
        let manifests = Manifests::read(&flags.filename, namespace(flags).unwrap_or("default"))?;
        self.applied = Some(manifests.apply(&mut self.cluster, &mut self.metadata)?);
        self.passed_over += manifests.passed_over;
        self.source = match self.source.as_str() {
            "" => names_of(&flags.filename),
            cluster => format!("{}, as if applied to {cluster}", names_of(&flags.filename)),
        };
        Ok(())
    }

    fn check(self, flags: &CheckFlags, policy: &PodPolicy) -> Result<Checked> {
        let check = Check {
            cluster: &self.cluster,
            metadata: &self.metadata,
            policy,
            now: self.now,
            lacks_pdbs: self.lacks_pdbs,
            namespace: namespace(flags),
            selector: flags.selector.as_ref(),
            owner: flags.owner.as_deref(),
            owner_key: flags.by.as_deref(),
            applied: self.applied.as_ref(),
        };
        let report = check.run();
        // A misspelt name must not pass for a clean result.
        let is_narrowed = check.selector.is_some()
            || check.owner.is_some()
            || check.namespace.is_some_and(|name| {
                self.applied
                    .as_ref()
                    .is_none_or(|it| it.is_all_outside(name))
            });
        if is_narrowed && report.checked == 0 {
            let owners = check.owners();
            if let Some(owner) = check.owner
                && !owners.is_empty()
                && !owners.contains(owner)
            {
                bail!(
                    "no app has the owner {owner:?}; the owners are {}",
                    some_of(owners)
                );
            }
            bail!("no app matches; see --namespace, --selector and --owner");
        }
        Ok(Checked {
            version: 1,
            source: self.source,
            unchecked: self.unchecked,
            passed_over: self.passed_over,
            report,
        })
    }
}

/// As in kubectl, an empty value is no value.
fn namespace(flags: &CheckFlags) -> Option<&str> {
    flags.namespace.as_deref().filter(|name| !name.is_empty())
}
