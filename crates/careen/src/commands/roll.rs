//! `roll` and `plan`.

use std::{
    io::IsTerminal,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use careen_executor::{Commands, PreparedRoll, Session};
use careen_forecast::{Answers, Assumptions, Forecast, forecast};
use careen_model::{ClusterState, PodPolicy, RollSpec};
use careen_planner::{Operation, Report};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    invocation::{Invocation, describe_cluster, names_of},
    plugins::IfBroken,
};
use crate::{
    config,
    exit::{Exit, UsageError},
    flags::{HistoryFlags, ReportFlag, RollFlags},
    timeline::{Recorder, tenths},
    ui::{history::WholeRoll, history_page::HistoryPage, page::Page, plan::Plan, summary},
};

#[derive(Serialize)]
pub(super) struct Rolled {
    pub(super) roll: String,
    pub(super) seconds: f64,
    #[serde(flatten)]
    pub(super) report: Report,
}

impl Rolled {
    pub(super) fn exit(&self) -> Exit {
        Exit::after(
            self.report.outcome,
            self.report.nodes.iter().map(|node| node.result),
        )
    }

    pub(super) fn lines(&self) -> Vec<String> {
        summary::roll(
            &self.roll,
            &self.report,
            Duration::from_secs_f64(self.seconds),
        )
    }
}

/// The result of `careen roll -o json`.
#[derive(Serialize)]
struct RolledWithHistory<'a> {
    #[serde(flatten)]
    rolled: &'a Rolled,
    history: Option<&'a WholeRoll<'a>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct PlanDisplay {
    asks: bool,
    shows_pods: bool,
}

impl Invocation<'_> {
    pub(super) async fn roll(
        &self,
        flags: &RollFlags,
        report: &ReportFlag,
        history: &HistoryFlags,
    ) -> Result<Exit> {
        let spec = flags.spec(&self.connection.state_namespace);
        if flags.action().is_none() {
            bail!(UsageError(
                "a roll needs an action: give --exec, --reboot or --replace, or --expect if something else acts on the nodes"
            ));
        }
        if !flags.yes && !std::io::stdin().is_terminal() {
            bail!(UsageError(
                "there is no terminal to ask on; give --yes to roll without asking"
            ));
        }
        let page = report.prepare()?;
        let mut session = self.session_with(&flags.plugins, IfBroken::Refuse).await?;
        let recorder = page.is_some().then(|| Recorder::attach(&mut session, 1.0));
        let mut prepared = self
            .interruptibly(session.prepare_roll(spec, flags.policy()))
            .await?;
        let spec = prepared.spec().clone();
        if !flags.yes {
            self.ask_about_emptydirs(&mut prepared, &spec, session.client.now())
                .await?;
        }
        let display = PlanDisplay {
            asks: !flags.yes,
            shows_pods: flags.show_pods,
        };
        self.show_plan(&session, &prepared, &spec, flags.assumptions(), display)
            .await?;
        if let Some(recorder) = &recorder {
            recorder.begin(&mut prepared);
        }
        let history = prepared.keep_history(history.options());
        let rolled = self
            .run_roll(prepared, &spec, flags.commands(self.connection))
            .await?;
        let history = history.history();
        let whole = history.as_ref().map(WholeRoll::of);
        let result = RolledWithHistory {
            rolled: &rolled,
            history: whole.as_ref(),
        };
        self.ui.result(&result, || rolled.lines());
        if let Some((file, recorder)) = page.zip(recorder) {
            let cluster = session.client.context();
            let timeline = recorder.finish();
            match &whole {
                Some(whole) => file.write(HistoryPage {
                    cluster,
                    whole,
                    last_run: Some(&timeline),
                })?,
                // The run was stopped before it had taken the roll over.
                None => file.write(Page {
                    title: &format!("Roll {}", spec.roll),
                    subtitle: &format!("On {cluster}."),
                    report: &rolled.report,
                    timeline: &timeline,
                })?,
            }
        }
        Ok(rolled.exit())
    }

    pub(super) async fn show_plan(
        &self,
        session: &Session,
        prepared: &PreparedRoll,
        spec: &RollSpec,
        assumptions: Assumptions,
        display: PlanDisplay,
    ) -> Result<()> {
        let answers = self.ask_plugins(session, spec, prepared.cluster()).await?;
        let assumptions = Assumptions {
            answers,
            requests_a_second: session.client.rate_limit().qps(),
            ..assumptions
        };
        let forecast = self
            .foresee(
                Arc::new(prepared.cluster().clone()),
                spec,
                prepared.policy(),
                &assumptions,
                session.client.now(),
            )
            .await?;
        let mut plan = Plan::new(
            describe_cluster(session),
            spec,
            prepared.cluster(),
            assumptions,
            forecast,
        );
        plan.plugins = session.plugins.ids();
        self.ui
            .tell(plan.lines(self.ui.width(), display.shows_pods));
        if display.asks
            && !self
                .interruptibly(
                    self.ui
                        .confirm(&format!("Roll {}?", session.client.context())),
                )
                .await?
        {
            bail!("not confirmed, so nothing was changed");
        }
        self.ui.tell([String::new()]);
        self.ui.begin_live_view(Some(&plan.forecast));
        Ok(())
    }

    pub(super) async fn run_roll(
        &self,
        prepared: PreparedRoll,
        spec: &RollSpec,
        commands: Commands,
    ) -> Result<Rolled> {
        let start = Instant::now();
        let report = prepared.run(commands).await?;
        self.ui.end_live_view();
        Ok(Rolled {
            roll: spec.roll.name.clone(),
            seconds: tenths(start.elapsed().as_secs_f64()),
            report,
        })
    }

    async fn ask_plugins(
        &self,
        session: &Session,
        spec: &RollSpec,
        cluster: &ClusterState,
    ) -> Result<Answers> {
        let nodes: Vec<_> = cluster
            .nodes()
            .filter(|node| spec.covers(node))
            .map(|node| node.name.clone())
            .collect();
        self.showing_if_slow("Asking the plugins", async {
            anyhow::Ok(session.ask_plugins(&nodes).await)
        })
        .await
    }

    /// The forecast runs on a thread of its own, so that Ctrl-C is heard meanwhile.
    pub(super) async fn foresee(
        &self,
        cluster: Arc<ClusterState>,
        spec: &RollSpec,
        policy: &PodPolicy,
        assumptions: &Assumptions,
        now: Timestamp,
    ) -> Result<Forecast> {
        let job = Operation::Roll(Box::new(spec.clone()));
        let policy = policy.clone();
        let assumptions = assumptions.clone();
        let work = tokio::task::spawn_blocking(move || {
            forecast(&cluster, job, &policy, &assumptions, now)
        });
        self.showing_if_slow("Planning", work).await
    }

    pub(super) async fn plan(&self, flags: &RollFlags, files: &[PathBuf]) -> Result<Exit> {
        let mut spec = flags.spec(&self.connection.state_namespace);
        let mut policy = flags.policy();
        spec.check_action(&policy)?;
        let mut assumptions = flags.assumptions();
        let mut passed_over = 0;
        let (source, now, cluster, unchecked) = if files.is_empty() {
            let session = self.session_with(&flags.plugins, IfBroken::Refuse).await?;
            let cluster = self
                .interruptibly(session.look(&mut spec, &mut policy))
                .await?;
            assumptions.answers = self.ask_plugins(&session, &spec, &cluster).await?;
            assumptions.requests_a_second = session.client.rate_limit().qps();
            (
                describe_cluster(&session),
                session.client.now(),
                cluster,
                Vec::new(),
            )
        } else {
            if !config::plugin_setup(&flags.plugins)?.is_empty() {
                self.ui.notice(
                    "plugins speak of a running cluster, so a plan from files does not ask them",
                );
            }
            if spec.replace.outdated {
                bail!(UsageError(
                    "--outdated asks the nodes' groups, which a plan from files cannot"
                ));
            }
            let snapshot = self.read_snapshot(files).await?;
            passed_over = snapshot.passed_over;
            spec.check_selection(&snapshot.cluster)?;
            spec.check_records(&snapshot.cluster)?;
            spec.fit_to(
                &snapshot.cluster,
                &Default::default(),
                snapshot.cluster.last_change(),
            );
            assumptions.requests_a_second = self
                .connection
                .options()
                .rate_limit
                .unwrap_or_default()
                .qps();

            let unchecked = snapshot.unchecked();
            (
                names_of(files),
                snapshot.cluster.last_change(),
                snapshot.cluster,
                unchecked,
            )
        };
        let cluster = Arc::new(cluster);
        let forecast = self
            .foresee(Arc::clone(&cluster), &spec, &policy, &assumptions, now)
            .await?;
        let mut plan = Plan::new(source, &spec, &cluster, assumptions, forecast);
        plan.unchecked = unchecked;
        plan.passed_over = passed_over;
        plan.plugins = policy.plugins;
        self.ui
            .result(&plan, || plan.lines(self.ui.width(), flags.show_pods));
        Ok(Exit::after(plan.forecast.outcome, std::iter::empty()))
    }
}
