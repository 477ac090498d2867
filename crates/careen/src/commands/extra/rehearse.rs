//! `rehearse`.

use std::time::Duration;

use anyhow::{Context, Result};
use careen_executor::{Actor, Machines, Session};
use careen_forecast::Snapshot;
use careen_input::TextReader;
use careen_kube::{ConnectOptions, RateLimit};
use careen_planner::{Command, Outcome};
use careen_sandbox::{
    Sandbox,
    rehearsal::{self, ClusterCopy},
};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    commands::{invocation::Invocation, roll::Rolled},
    exit::Exit,
    flags::RehearseFlags,
    timeline::Recorder,
    ui::{page::Page, passed_over, summary},
};

/// Takes the time of the user's action, and does nothing.
struct Pause(Duration);

impl Actor for Pause {
    async fn act(&self, _: Command, _: &str) -> Outcome {
        tokio::time::sleep(self.0).await;
        Outcome::Done
    }
}

impl Invocation<'_> {
    async fn read_source(&self, flags: &RehearseFlags) -> Result<Snapshot> {
        let mut snapshot = Snapshot::keeping_objects();
        if !flags.from.is_empty() {
            let paths = flags.from.clone();
            let reading = tokio::task::spawn_blocking(move || snapshot.with_files(&paths, ""));
            let snapshot = self.interruptibly(reading).await??;
            self.ui.tell(passed_over(snapshot.passed_over));
            return Ok(snapshot);
        }
        let mut file = Vec::new();
        self.list_cluster().await?.write(&mut file)?;
        snapshot.add_text(TextReader::new(file.as_slice(), u64::MAX), "")?;
        Ok(snapshot)
    }

    /// Nothing in this session leads to a real cluster: not the Machines' client, and no plugin.
    async fn sandbox_session(
        &self,
        sandbox: &Sandbox,
        flags: &RehearseFlags,
        state_namespace: &str,
    ) -> Result<Session> {
        let mut options = ConnectOptions::default();
        options.kubeconfig = Some(sandbox.kubeconfig());
        // The user's rate limit would distort a rehearsal that runs faster than real time.
        options.rate_limit = match self.connection.options().rate_limit {
            Some(limit) if flags.speed == 1 => Some(limit),
            _ => Some(RateLimit::parse(Some("1000"), Some("1000"))),
        };
        let client = careen_kube::Client::connect(&options).await?;
        Ok(Session {
            machines: Machines::new(client.clone()).into(),
            client,
            state_namespace: state_namespace.into(),
            plugins: Default::default(),
            stop: self.stop.clone(),
            observer: self.ui.observer(),
        })
    }

    pub(super) async fn rehearse(&self, flags: &RehearseFlags) -> Result<Exit> {
        let speed = f64::from(flags.speed);
        let assumed = flags.roll.assumptions();
        let mut spec = flags.roll.spec("kube-system");
        if spec.replace.spares_current_nodes() {
            anyhow::bail!(crate::exit::UsageError(
                "a rehearsal's nodes are all new, so it takes neither --outdated nor --older-than"
            ));
        }
        let page = flags.report.prepare()?;
        let source = self.read_source(flags).await?;
        spec.check_selection(&source.cluster)?;
        spec.fit_to(&source.cluster, &Default::default(), Timestamp::now());
        if spec.surge_limit().is_some() {
            self.ui.notice("a rehearsal adds no successors, so it has less room than the roll; `careen plan` counts theirs");
        }
        let (spec, policy) = rehearsal::as_rehearsed(spec, flags.roll.policy(), speed);

        let ui = self.ui.clone();
        let binaries = rehearsal::nearest_binaries(source.kubernetes.as_deref(), move |at| {
            ui.busy(&format!("Fetching {}", at.what), at.done, at.total)
        });
        let binaries = self.interruptibly(binaries).await?;
        let version = binaries.version()?;
        let mut copy = ClusterCopy::of(&source, speed, Timestamp::now());
        let stand_ins = std::mem::take(&mut copy.stand_ins);
        let delays = rehearsal::delays(&assumed, speed);
        let warn = |warning: String| self.ui.notice(&warning);
        let staging = rehearsal::stage(binaries, copy, delays, warn);
        let sandbox = self.showing_if_slow("Setting up the copy", staging).await?;
        let setting = format!(
            "On a copy in Kubernetes {version}, at {speed}× speed; the cluster runs {}.",
            source.kubernetes.as_deref().unwrap_or("an unknown version")
        );
        self.ui.tell([setting.clone()]);

        let mut session = self
            .sandbox_session(&sandbox, flags, &spec.roll.namespace)
            .await?;
        let recorder = Recorder::attach(&mut session, speed);
        let roll = spec.roll.name.clone();
        let mut prepared = session
            .prepare_roll(spec, policy)
            .await
            .context("in the copy")?;
        self.ui.begin_live_view(None);
        recorder.rename(stand_ins);
        recorder.begin(&mut prepared);
        let report = prepared
            .run_with(&Pause(assumed.action.div_f64(speed)))
            .await?;
        let timeline = recorder.finish();

        let title = format!("Rehearsal of roll {roll}");
        if let Some(file) = page {
            file.write(Page {
                title: &title,
                subtitle: &setting,
                report: &report,
                timeline: &timeline,
            })?;
        }
        let rolled = Rolled {
            roll,
            seconds: timeline.seconds,
            report,
        };
        let mut result = json!(rolled);
        result["kubernetes"] = json!(version);
        result["speed"] = json!(flags.speed);
        result["timeline"] = json!(timeline);
        self.ui.result(&result, || {
            [
                summary::rehearsal(&rolled.report, timeline.seconds),
                summary::timeline(&timeline),
            ]
            .concat()
        });
        Ok(rolled.exit())
    }
}
