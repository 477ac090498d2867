//! `roll` and `plan`.

use std::{
    io::IsTerminal,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use careen_plan::{Assumptions, Fleet, Forecast, Job, PodPolicy, Report, RollSpec, forecast};
use careen_roll::{PreparedRoll, Session};
use jiff::Timestamp;
use serde::Serialize;

use super::Invocation;
use crate::{
    Exit, UsageError,
    flags::RollFlags,
    snapshot::Snapshot,
    ui::{plan::Plan, summary},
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
        Exit::after(self.report.outcome, self.report.nodes.iter().map(|node| node.result))
    }

    pub(super) fn lines(&self) -> Vec<String> {
        summary::roll(&self.roll, &self.report, Duration::from_secs_f64(self.seconds))
    }
}

fn describe_cluster(session: &Session) -> String {
    format!("{} ({})", session.client.context(), session.client.server())
}

impl Invocation<'_> {
    pub(super) async fn roll(&self, flags: &RollFlags) -> Result<Exit> {
        let spec = flags.spec(&self.connection.state_namespace);
        if !spec.has_action && spec.expect.is_none() {
            bail!(UsageError("a roll needs an action: give --exec, or --expect if something else acts on the nodes"));
        }
        if !flags.yes && !std::io::stdin().is_terminal() {
            bail!(UsageError("there is no terminal to ask on; give --yes to roll without asking"));
        }
        let session = self.session().await?;
        let prepare = session.prepare_roll(spec.clone(), flags.policy(), flags.commands(self.connection));
        let prepared = self.interruptibly(prepare).await?;
        let rolled = self.show_and_roll(&session, prepared, &spec, flags.assumptions(), !flags.yes).await?;
        self.ui.result(&rolled, || rolled.lines());
        Ok(rolled.exit())
    }

    pub(super) async fn show_and_roll(
        &self,
        session: &Session,
        prepared: PreparedRoll,
        spec: &RollSpec,
        assumptions: Assumptions,
        asks: bool,
    ) -> Result<Rolled> {
        let forecast = self.foresee(prepared.fleet(), spec, prepared.policy(), &assumptions, Timestamp::now()).await?;
        let plan = Plan::new(describe_cluster(session), spec, prepared.fleet(), assumptions, forecast);
        self.ui.tell(plan.lines(self.ui.width()));
        if asks && !self.interruptibly(self.ui.confirm(&format!("Roll {}?", session.client.context()))).await? {
            bail!("not confirmed, so nothing was changed");
        }
        self.ui.tell([String::new()]);
        self.ui.begin_live_view(Some(&plan.forecast));
        let start = Instant::now();
        let report = prepared.run().await?;
        self.ui.end_live_view();
        Ok(Rolled {
            roll: spec.roll.name.clone(),
            seconds: (start.elapsed().as_secs_f64() * 10.0).round() / 10.0,
            report,
        })
    }

    /// On a thread of its own, so that Ctrl-C is heard meanwhile.
    pub(super) async fn foresee(
        &self,
        fleet: &Fleet,
        spec: &RollSpec,
        policy: &PodPolicy,
        assumptions: &Assumptions,
        now: Timestamp,
    ) -> Result<Forecast> {
        let (fleet, job) = (fleet.clone(), Job::Roll(Box::new(spec.clone())));
        let (policy, assumptions) = (policy.clone(), assumptions.clone());
        let mut work = tokio::task::spawn_blocking(move || forecast(&fleet, job, &policy, &assumptions, now));
        if let Ok(forecast) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            return Ok(forecast?);
        }
        self.ui.busy("Planning", 0, None);
        let forecast = self.interruptibly(work).await;
        self.ui.end_live_view();
        forecast
    }

    pub(super) async fn plan(&self, flags: &RollFlags, files: &[PathBuf]) -> Result<Exit> {
        let (spec, mut policy) = (flags.spec(&self.connection.state_namespace), flags.policy());
        let (cluster, fleet, unchecked) = if files.is_empty() {
            let session = self.session().await?;
            let fleet = self.interruptibly(session.look(&spec, &mut policy)).await?;
            (describe_cluster(&session), fleet, Vec::new())
        } else {
            let (paths, namespace) = (files.to_vec(), spec.roll.namespace.clone());
            let snapshot =
                self.interruptibly(tokio::task::spawn_blocking(move || Snapshot::read(&paths, &namespace))).await??;
            spec.check_selection(&snapshot.fleet)?;
            spec.check_records(&snapshot.fleet)?;
            let names: Vec<_> = files.iter().map(|file| crate::snapshot::name_of(file)).collect();
            let unchecked = snapshot.unchecked();
            (names.join(", "), snapshot.fleet, unchecked)
        };
        let assumptions = flags.assumptions();
        let now = if files.is_empty() { Timestamp::now() } else { fleet.last_change() };
        let forecast = self.foresee(&fleet, &spec, &policy, &assumptions, now).await?;
        let plan = Plan { unchecked, ..Plan::new(cluster, &spec, &fleet, assumptions, forecast) };
        self.ui.result(&plan, || plan.lines(self.ui.width()));
        Ok(Exit::after(plan.forecast.outcome, std::iter::empty()))
    }
}
