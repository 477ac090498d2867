//! `snapshot` and `rehearse`.

use std::{io::BufWriter, path::Path, time::Duration};

use anyhow::{Context, Result};
use careen_bootstrap::Lookup;
use careen_kube::{ConnectOptions, RateLimit};
use careen_plan::{Command, Outcome, PodPolicy, RollSpec};
use careen_roll::{Actor, Machines, Session};
use careen_sandbox::Delays;
use jiff::Timestamp;
use serde_json::json;

use super::{Invocation, roll::Rolled};
use crate::{
    Exit,
    flags::RehearseFlags,
    output::Output,
    rehearsal::{self, Likeness},
    snapshot::{self, Snapshot},
    timeline::Recorder,
    ui::{counted, page::Page, summary},
};

/// In place of the user's action.
struct Pause(Duration);

impl Actor for Pause {
    async fn act(&self, _: Command, _: &str) -> Outcome {
        tokio::time::sleep(self.0).await;
        Outcome::Done
    }
}

/// With nothing of the user's to run, and every time divided by `speed`.
fn as_rehearsed(spec: RollSpec, policy: PodPolicy, speed: f64) -> (RollSpec, PodPolicy) {
    let scaled = |time: Duration| time.div_f64(speed);
    let spec = RollSpec {
        has_action: true,
        has_gate: false,
        deletes_machines: false,
        reboot: None,
        expect: None,
        pause_between: scaled(spec.pause_between),
        min_ready: scaled(spec.min_ready),
        lb_wait: spec.lb_wait.map(scaled),
        node_timeout: spec.node_timeout.map(scaled),
        health_timeout: spec.health_timeout.map(scaled),
        timeout: spec.timeout.map(scaled),
        ..spec
    };
    (
        spec,
        PodPolicy {
            surge_timeout: scaled(policy.surge_timeout),
            endpoint_wait: scaled(policy.endpoint_wait),
            finish_wait: policy.finish_wait.map(scaled),
            ..policy
        },
    )
}

impl Invocation<'_> {
    async fn take_snapshot(&self, out: &mut impl std::io::Write) -> Result<usize> {
        let client = self.session().await?.client;
        let lacks = |kind: &str| {
            self.ui
                .notice(&format!("for lack of rights, the snapshot has no {kind}"))
        };
        self.showing_if_slow("Reading the cluster", snapshot::take(&client, out, lacks))
            .await
    }

    pub(super) async fn snapshot(&self, file: &Path) -> Result<()> {
        if file == Path::new("-") {
            return self
                .take_snapshot(&mut BufWriter::new(std::io::stdout()))
                .await
                .map(drop);
        }
        let output = Output::prepare(file)?;
        let objects = self.take_snapshot(&mut output.writer()).await?;
        output.keep()?;
        self.ui
            .result(&json!({ "file": file, "objects": objects }), || {
                vec![format!(
                    "{} has {}.",
                    file.display(),
                    counted(objects, "object")
                )]
            });
        Ok(())
    }

    async fn read_source(&self, flags: &RehearseFlags) -> Result<Snapshot> {
        let (mut snapshot, paths) = (Snapshot::keeping_objects(), flags.from.clone());
        if !paths.is_empty() {
            return self
                .interruptibly(tokio::task::spawn_blocking(move || {
                    snapshot.with_files(&paths, "")
                }))
                .await?;
        }
        let mut text = Vec::new();
        self.take_snapshot(&mut text).await?;
        snapshot
            .add_text(str::from_utf8(&text)?, "")
            .map(|()| snapshot)
    }

    pub(super) async fn rehearse(&self, flags: &RehearseFlags) -> Result<Exit> {
        let (speed, assumed) = (f64::from(flags.speed), flags.roll.assumptions());
        let (spec, policy) =
            as_rehearsed(flags.roll.spec("kube-system"), flags.roll.policy(), speed);
        let (page, source) = (flags.report.prepare()?, self.read_source(flags).await?);
        spec.check_selection(&source.fleet)?;

        let (ui, wanted) = (
            self.ui.clone(),
            source
                .kubernetes
                .as_deref()
                .unwrap_or(Lookup::DEFAULT_VERSION),
        );
        let programs = rehearsal::programs(wanted, move |at| {
            ui.busy(&format!("Fetching {}", at.what), at.done, at.total)
        });
        let programs = self.interruptibly(programs).await?;
        let version = programs.version()?;
        let mut likeness = Likeness::of(&source, speed, Timestamp::now());
        let stand_ins = std::mem::take(&mut likeness.stand_ins);
        // A pod's start, as it was measured, includes the wait for its volumes.
        let delays = Delays {
            pod_stop: assumed.stop.div_f64(speed),
            detach: assumed.detach.div_f64(speed),
            ..Delays::default()
        };
        let staging = rehearsal::stage(programs, likeness, delays, |warning| {
            self.ui.notice(&warning)
        });
        let sandbox = self.showing_if_slow("Setting up the copy", staging).await?;
        let setting = format!(
            "On a copy in Kubernetes {version}, at {speed}× speed; the cluster runs {}.",
            source.kubernetes.as_deref().unwrap_or("an unknown version")
        );
        self.ui.tell([setting.clone()]);

        // Nothing in this session leads to a real cluster: not the Machines' client, and no plugin.
        let mut options = ConnectOptions::default();
        (options.kubeconfig, options.rate_limit) = (
            Some(sandbox.kubeconfig()),
            self.connection
                .options()
                .rate_limit
                .filter(|_| flags.speed == 1)
                .or(Some(RateLimit::parse(Some("1000"), Some("1000")))),
        );
        let client = careen_kube::Client::connect(&options).await?;
        let mut session = Session {
            machines: Machines::new(client.clone()).into(),
            client,
            state_namespace: spec.roll.namespace.clone(),
            plugins: Default::default(),
            stop: self.stop.clone(),
            observer: self.ui.observer(),
        };
        let (recorder, roll) = (
            Recorder::attach(&mut session, speed),
            spec.roll.name.clone(),
        );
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
        page.map(|file| {
            file.write(Page {
                title: &title,
                subtitle: &setting,
                report: &report,
                timeline: &timeline,
            })
        })
        .transpose()?;
        let rolled = Rolled {
            roll,
            seconds: timeline.seconds,
            report,
        };
        let mut result = json!(rolled);
        (result["kubernetes"], result["speed"], result["timeline"]) =
            (json!(version), json!(flags.speed), json!(timeline));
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
