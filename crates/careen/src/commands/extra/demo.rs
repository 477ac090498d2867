//! `demo`: a real control plane on this machine, planned, rolled and judged by a referee.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use careen_bootstrap::{Binaries, Lookup};
use careen_executor::Commands;
use careen_forecast::{Assumptions, Forecast};
use careen_kube::ConnectOptions;
use careen_model::{Limit, PodPolicy, RollRef, RollSpec, Selection};
use careen_planner::some_of;
use careen_sandbox::{App, Delays, NodeSpec, Referee, Sandbox, Verdict};
use serde_json::json;

use crate::{
    commands::{invocation::Invocation, roll::PlanDisplay},
    exit::Exit,
    flags::extra::DemoFlags,
};

const NAMESPACE: &str = "shop";
const ACTION: Duration = Duration::from_secs(2);
const DELAYS: Delays = Delays {
    pod_start: Duration::from_secs(2),
    pod_stop: Duration::from_secs(1),
    attach: Duration::from_millis(500),
    detach: Duration::from_secs(1),
};

fn apps() -> [App; 6] {
    let one_at_a_time = || json!({ "maxUnavailable": 1 });
    [
        App::daemon_set("logs"),
        App::deployment("web", 8).with_budget(one_at_a_time()),
        App::deployment("api", 4).with_budget(one_at_a_time()),
        App::deployment("checkout", 1),
        App::deployment("search", 1),
        App::stateful_set("db", 3)
            .with_volumes()
            .with_budget(one_at_a_time()),
    ]
}

impl Invocation<'_> {
    pub(super) async fn demo(&self, flags: &DemoFlags) -> Result<Exit> {
        let sandbox = self.interruptibly(self.build_cluster(flags)).await;
        self.ui.end_live_view();
        let sandbox = sandbox?;
        let mut options = ConnectOptions::default();
        options.kubeconfig = Some(sandbox.kubeconfig());
        let session = careen_executor::Session {
            state_namespace: "kube-system".into(),
            ..self.session_for(&options).await?
        };

        if flags.guard {
            self.demo_guard(&sandbox, &session, NAMESPACE).await?;
            return Ok(Exit::Done);
        }

        let roll = RollRef {
            namespace: session.state_namespace.clone(),
            name: "demo".into(),
        };
        let spec = RollSpec {
            max_unavailable: Some(Limit::Nodes(2)),
            ..RollSpec::new(roll, Selection::All)
        };
        let commands = Commands {
            action: Some(format!("sleep {}", ACTION.as_secs())),
            ..Commands::default()
        };
        let mut prepared = session
            .prepare_roll(spec.clone(), PodPolicy::default())
            .await?;
        let assumptions = Assumptions {
            action: ACTION,
            stop: DELAYS.pod_stop,
            detach: DELAYS.detach,
            ..Assumptions::default()
        };
        let as_kubectl = PodPolicy {
            surge: false,
            allow_downtime: true,
            ..PodPolicy::default()
        };
        let plain = self
            .foresee(
                Arc::new(prepared.cluster().clone()),
                &spec,
                &as_kubectl,
                &assumptions,
                session.client.now(),
            )
            .await?;

        self.show_plan(
            &session,
            &prepared,
            &spec,
            assumptions,
            PlanDisplay::default(),
        )
        .await?;
        let referee = Referee::start(sandbox.client(), NAMESPACE).await?;
        prepared.keep_history(Default::default());
        let rolled = self.run_roll(prepared, &spec, commands).await?;
        let verdict = referee.finish().await?;
        let kubeconfig = flags.keep.then(|| sandbox.kubeconfig());
        let result = json!({ "roll": rolled, "downtimeSeconds": verdict.outage().as_secs_f64(), "kubeconfig": kubeconfig });
        self.ui.result(&result, || {
            let export = kubeconfig
                .iter()
                .map(|path| format!("\nexport KUBECONFIG={}", path.display()));
            [String::new()]
                .into_iter()
                .chain(rolled.lines())
                .chain(scorecard(&verdict, &plain))
                .chain(export)
                .collect()
        });
        if flags.keep {
            let kubectl = sandbox.binaries().path("kubectl");
            self.ui.tell([format!(
                "The cluster runs until Ctrl-C. A kubectl is at {}.",
                kubectl.display()
            )]);
            self.stop.cancelled().await;
        }
        Ok(rolled.exit())
    }

    async fn build_cluster(&self, flags: &DemoFlags) -> careen_sandbox::Result<Sandbox> {
        let ui = self.ui.clone();
        let lookup = Lookup {
            folder: flags.programs.clone(),
            ..Lookup::new(&flags.kubernetes)
        };
        let binaries = Binaries::find(&lookup, move |at| {
            ui.busy(&format!("Fetching {}", at.what), at.done, at.total)
        })
        .await?;
        self.ui.busy(
            "Starting etcd and a Kubernetes control plane on loopback",
            0,
            None,
        );
        let sandbox = Sandbox::start(binaries, DELAYS).await?;

        self.ui
            .busy("Adding six simulated nodes and a shop's apps", 0, None);
        let client = sandbox.client();
        careen_sandbox::create_namespace(client, NAMESPACE).await?;
        let nodes = ["a1", "a2", "b1", "b2", "c1", "c2"]
            .map(|id| NodeSpec::new(NAMESPACE, format!("node-{id}"), &id[..1]));
        careen_sandbox::apply(client, nodes.iter().map(NodeSpec::manifest)).await?;
        careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
        careen_sandbox::apply(
            client,
            apps().iter().flat_map(|app| app.manifests(NAMESPACE)),
        )
        .await?;
        careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
        Ok(sandbox)
    }
}

fn scorecard(verdict: &Verdict, plain: &Forecast) -> Vec<String> {
    let mut lines = vec![
        String::new(),
        format!(
            "  {:<10}{:>6}{:>14}{:>10}",
            "app", "pods", "fewest ready", "downtime"
        ),
    ];
    lines.extend(verdict.apps.iter().map(|(name, app)| {
        format!(
            "  {name:<10}{:>6}{:>14}{:>9.1}s",
            app.ready_at_start,
            app.fewest_ready,
            app.outage.as_secs_f64()
        )
    }));
    let without: Duration = plain.downtime.iter().filter_map(|down| down.duration).sum();
    lines.push(format!(
        "\nDowntime, as measured at the API server: {:.1}s.",
        verdict.outage().as_secs_f64()
    ));
    lines.push(format!(
        "With kubectl drain, {} would have been down for about {:.1}s in all.",
        some_of(plain.downtime.iter().map(|down| &down.app.name)),
        without.as_secs_f64(),
    ));
    lines
}
