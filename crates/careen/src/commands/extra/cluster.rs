//! `cluster apply`, `validate`, `get`, `kubeconfig` and `delete`.

use std::{collections::BTreeMap, io::IsTerminal, path::Path, time::Instant};

use anyhow::{Context, Result, anyhow, bail};
use careen_cluster::{
    Changes, Cluster, Clusters, Draft, Error, Key, LARGEST_SPEC, Problems, Proposal, Secret,
    Strategy,
};
use careen_executor::PluginSetup;
use careen_input::{input_name, read_text};
use careen_model::format_duration;
use careen_planner::NodeResult;

use serde_json::json;

use super::stores::providers;
use crate::{
    commands::invocation::Invocation,
    config,
    exit::{Exit, UsageError},
    flags::{
        PluginFlags,
        extra::{ClusterCommand, ClusterFlags, StateFlag, cluster_key},
    },
    timeline::tenths,
    ui::{cluster as show, counted, plan, summary},
};

impl Invocation<'_> {
    pub(super) async fn cluster(
        &self,
        ClusterFlags { command, state }: ClusterFlags,
    ) -> Result<Exit> {
        let open = async |key: Key| self.clusters_with(&key, &state, false).await;
        match command {
            ClusterCommand::Apply { spec, yes, plugins } => {
                return self.apply(&spec.file, &state, Some((yes, &plugins))).await;
            }
            ClusterCommand::Validate(spec) => return self.apply(&spec.file, &state, None).await,
            ClusterCommand::Delete {
                cluster,
                yes,
                skip_unreachable,
            } => {
                self.delete(
                    &open(cluster.key()).await?,
                    &cluster.key(),
                    yes,
                    skip_unreachable,
                )
                .await?
            }
            ClusterCommand::Load { cluster, archive } => {
                self.load(&open(cluster.key()).await?, &cluster.key(), &archive)
                    .await?
            }
            ClusterCommand::RotateCerts {
                cluster,
                at_once: true,
                yes,
                ..
            } => {
                self.renew_certs_at_once(&open(cluster.key()).await?, &cluster.key(), yes)
                    .await?
            }
            ClusterCommand::RotateCerts {
                cluster,
                yes,
                plugins,
                ..
            } => {
                return self
                    .rotate_certs(open(cluster.key()).await?, &cluster.key(), yes, &plugins)
                    .await;
            }
            ClusterCommand::Backup { cluster, file } => {
                self.back_up(&open(cluster.key()).await?, &cluster.key(), &file)
                    .await?
            }
            ClusterCommand::Restore {
                cluster,
                file,
                keys_only: true,
                ..
            } => {
                self.restore_keys(&open(cluster.key()).await?, &cluster.key(), &file)
                    .await?
            }
            ClusterCommand::Restore {
                cluster,
                file,
                skip_unreachable,
                yes,
                ..
            } => {
                self.restore(
                    &open(cluster.key()).await?,
                    &cluster.key(),
                    &file,
                    skip_unreachable,
                    yes,
                )
                .await?
            }
            ClusterCommand::Get {
                name: Some(name),
                group,
            } => {
                let key = cluster_key(&name, group.as_deref());
                let status = self
                    .interruptibly(open(key.clone()).await?.status(&key))
                    .await?;
                self.ui.result(&status, || show::status(&status));
            }
            ClusterCommand::Get { name: None, group } => {
                let clusters = self.clusters(&state, self.ui.cluster_observer()).await?;
                let all = self.interruptibly(clusters.list(group.as_deref())).await?;
                self.ui
                    .result(&json!({ "clusters": all }), || show::list(&all));
            }
            ClusterCommand::Kubeconfig(cluster) => self.ui.out(
                open(cluster.key())
                    .await?
                    .kubeconfig(&cluster.key())
                    .await?
                    .expose()
                    .trim_end(),
            ),
            ClusterCommand::Schema => self.ui.out(&format!("{:#}", careen_cluster::schema())),
            ClusterCommand::Keep { folder } => {
                self.stop
                    .run_until_cancelled(careen_cluster::supervise(&folder))
                    .await
                    .transpose()?;
            }
        }
        Ok(Exit::Done)
    }

    /// The plugins are started for each drain, and once here so that a broken one is found before anything is changed.
    pub(super) async fn checked_plugins(&self, flags: &PluginFlags) -> Result<PluginSetup> {
        let setup = config::plugin_setup(flags)?;
        self.interruptibly(async { setup.load().await?.without_failures().await })
            .await?
            .stop()
            .await;
        Ok(setup)
    }

    /// `go_on` has `--yes` and the plugins. Without it, this stops after the checks.
    async fn apply(
        &self,
        file: &Path,
        state: &StateFlag,
        go_on: Option<(bool, &PluginFlags)>,
    ) -> Result<Exit> {
        let draft = self.read_spec(file).await?;
        let cluster: Cluster = match draft.cluster() {
            Ok(cluster) => cluster,
            Err(problems) => return Ok(self.refuse(file, &problems)),
        };
        let key = cluster.key();
        let is_pivoted = cluster.spec.management_strategy == Strategy::Pivoted;
        let mut clusters = self.clusters_with(&key, state, is_pivoted).await?;
        let Some((yes, plugins)) = go_on else {
            return self.change(&clusters, (file, &draft), cluster, None).await;
        };
        clusters.plugins = self.checked_plugins(plugins).await?;
        // Only here is the spec known to be the user's own. A stored one may have come from a client of the agent.
        clusters.environment = environment();
        let exit = self
            .change(&clusters, (file, &draft), cluster, Some(yes))
            .await;
        if !matches!(exit, Ok(Exit::Done))
            && let Err(error) = clusters.restore_autoscaler(&key).await
        {
            self.ui.notice(&format!(
                "an autoscaler may stay paused until the next apply: {error}"
            ));
        }
        self.ui.end_live_view();
        exit
    }

    async fn change(
        &self,
        clusters: &Clusters,
        (file, draft): (&Path, &Draft),
        cluster: Cluster,
        yes: Option<bool>,
    ) -> Result<Exit> {
        let key = cluster.key();
        let start = Instant::now();
        let proposed = self.showing_if_slow("Checking the cluster", async {
            anyhow::Ok(clusters.propose(cluster.clone(), None).await)
        });
        let proposal = match proposed.await? {
            Ok(proposal) => proposal,
            Err(Error::Invalid(problems)) => return Ok(self.refuse(file, &draft.locate(problems))),
            Err(error) => return self.blocked(&key, error),
        };
        let (changes, lines) = (
            proposal.changes.clone(),
            show::changes(&cluster, &proposal.changes),
        );
        let only_validates = yes.is_none();
        if only_validates || changes.is_empty() {
            if !only_validates {
                self.showing_if_slow("Checking the machines", async {
                    anyhow::Ok(proposal.check_machines().await?)
                })
                .await?;
            }
            self.ui.result(
                &json!({ "cluster": key.to_string(), "changes": changes }),
                || lines,
            );
            return Ok(Exit::Done);
        }
        self.ui.tell(lines);
        if changes.is_destructive() {
            self.ask(yes == Some(true), &format!("Change {key}?"))
                .await?;
        }
        match self.carry_out(proposal).await {
            Ok(()) => self.report_applied(&key, &changes, start),
            Err(error) => return self.blocked(&key, error),
        }
        Ok(Exit::Done)
    }

    async fn read_spec(&self, file: &Path) -> Result<Draft> {
        let path = file.to_owned();
        let source = self
            .interruptibly(tokio::task::spawn_blocking(move || {
                read_text(&path, LARGEST_SPEC)
            }))
            .await?;
        let source = source.with_context(|| format!("cannot read {}", input_name(file)))?;
        let beside = |name: &str| file.parent().unwrap_or(Path::new("")).join(name);
        let home = |name: &str| Some(std::env::home_dir()?.join(name.strip_prefix("~/")?));
        let read_file = |name: &str| {
            read_text(&home(name).unwrap_or(beside(name)), LARGEST_SPEC)
                .map_err(|error| error.to_string())
        };
        let mut draft = Draft::from_text(&source, &read_file);
        let providers = providers()?;
        draft.anchor_in(&beside("."));
        let review = async {
            providers.review(&mut draft).await;
            anyhow::Ok(())
        };
        self.showing_if_slow("Checking the spec", review).await?;
        Ok(draft)
    }

    fn refuse(&self, file: &Path, Problems(problems): &Problems) -> Exit {
        self.ui.tell(problems.iter().map(|problem| {
            let position = problem
                .position
                .map(|at| format!(":{}:{}", at.line, at.column))
                .unwrap_or_default();
            format!("{}{position}: {problem}", input_name(file))
        }));
        self.ui.result(&json!({ "problems": problems }), Vec::new);
        self.ui.error(&format!(
            "the spec has {}, so nothing was changed",
            counted(problems.len(), "problem")
        ));
        Exit::Error
    }

    /// For the errors that a later try may get past. Any other stays an error.
    pub(super) fn blocked(&self, key: &Key, error: Error) -> Result<Exit> {
        let (lines, nodes) = match &error {
            Error::Blocked(report) if report.count(NodeResult::Failed) == 0 => {
                (summary::drain(report), json!(report.nodes))
            }
            Error::WouldBlock(forecast) => (
                plan::problems(forecast, self.ui.width()),
                json!(forecast.nodes),
            ),
            Error::Checks(_) | Error::Interrupted => (Vec::new(), json!([])),
            _ => return Err(error.into()),
        };
        self.ui.tell(lines);
        let result =
            json!({ "cluster": key.to_string(), "blocked": error.to_string(), "nodes": nodes });
        self.ui
            .result(&result, || vec![format!("Cluster {key}: {error}.")]);
        Ok(Exit::Blocked)
    }

    pub(super) async fn ask(&self, yes: bool, question: &str) -> Result<()> {
        if !yes && !std::io::stdin().is_terminal() {
            bail!(UsageError(
                "there is no terminal to ask on; give --yes to go on without asking"
            ));
        }
        if !yes && !self.interruptibly(self.ui.confirm(question)).await? {
            bail!("not confirmed, so nothing was changed");
        }
        Ok(())
    }

    pub(super) async fn carry_out(&self, proposal: Proposal<'_>) -> Result<(), Error> {
        let result = async { proposal.accept().await?.run(&self.stop).await }.await;
        self.ui.end_live_view();
        result
    }

    fn report_applied(&self, key: &Key, changes: &Changes, start: Instant) {
        let seconds = tenths(start.elapsed().as_secs_f64());
        let took = format_duration(start.elapsed());
        let mut lines = vec![format!("Cluster {key} is ready after {took}.")];
        if changes.creates {
            lines.push(format!(
                "To use it: careen cluster kubeconfig {key} > {}.kubeconfig",
                key.name
            ));
        }
        let result = json!({ "cluster": key.to_string(), "changes": changes, "seconds": seconds });
        self.ui.result(&result, || lines);
    }

    async fn delete(
        &self,
        clusters: &Clusters,
        key: &Key,
        yes: bool,
        skip_unreachable: bool,
    ) -> Result<()> {
        let hint = |error| match error {
            Error::Unreachable { .. } => anyhow!("{error}; try again, or give --skip-unreachable"),
            error => error.into(),
        };
        let proposed = async {
            clusters
                .propose_deletion(key, None, skip_unreachable)
                .await
                .map_err(hint)
        };
        let proposal = self
            .showing_if_slow("Checking the cluster", proposed)
            .await?;
        let only_forgets = proposal.only_forgets();
        let nodes = counted(
            proposal
                .changes
                .pools
                .iter()
                .map(|pool| pool.remove.len())
                .sum(),
            "node",
        );
        let question = match only_forgets {
            true => {
                format!("Forget cluster {key}? It is not managed from here, and keeps running.")
            }
            false => format!("Delete cluster {key}, with its {nodes}, its data and its snapshots?"),
        };
        self.ask(yes, &question).await?;
        self.carry_out(proposal).await.map_err(hint)?;
        let verb = if only_forgets { "forgotten" } else { "deleted" };
        self.ui.result(&json!({ "cluster": key.to_string() }), || {
            vec![format!("Cluster {key} is {verb}.")]
        });
        Ok(())
    }
}

fn environment() -> BTreeMap<String, Secret> {
    let variables = std::env::vars_os();
    variables
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_str()?.into())))
        .collect()
}
