//! `demo --guard`: the same `kubectl drain`, without the guard and with it.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, anyhow, ensure};
use careen_executor::Session;
use careen_guard::{Guard, Settings};
use careen_model::PodPolicy;
use careen_planner::GuardSpec;
use careen_sandbox::{Referee, Sandbox, Verdict};
use serde_json::json;
use tokio::time::Instant;

use crate::commands::invocation::Invocation;

struct Round {
    time: Duration,
    verdict: Verdict,
}

impl Invocation<'_> {
    pub(super) async fn demo_guard(
        &self,
        sandbox: &Sandbox,
        session: &Session,
        namespace: &str,
    ) -> Result<()> {
        self.ui.tell(["Without the guard:".to_owned()]);
        let without = self
            .interruptibly(self.drain_with_kubectl(sandbox, namespace))
            .await?;

        self.ui.tell([String::new(), "With the guard:".to_owned()]);
        let [port] = careen_bootstrap::free_ports()?;
        let listen = SocketAddr::from(([127, 0, 0, 1], port));
        let settings = Settings {
            listen,
            metrics: None,
            url: Some(
                format!("https://{listen}")
                    .parse()
                    .map_err(|why| anyhow!("{why}"))?,
            ),
            spec: GuardSpec {
                max_hold: Settings::MAX_HOLD,
                observes: false,
            },
            policy: PodPolicy::default(),
            renewal_period: Settings::RENEWAL_PERIOD,
        };
        let session = Session {
            stop: session.stop.child_token(),
            ..session.clone()
        };
        let guard = Guard::start(&session, settings).await?;
        let draining = async {
            let round = self
                .interruptibly(self.drain_with_kubectl(sandbox, namespace))
                .await;
            session.stop.cancel();
            round
        };
        let (guarded, with) = tokio::join!(guard.run(), draining);
        guarded?;
        let with = with?;

        let figures = |round: &Round| json!({ "seconds": round.time.as_secs_f64(), "downtimeSeconds": round.verdict.outage().as_secs_f64() });
        let result = json!({ "withoutGuard": figures(&without), "withGuard": figures(&with) });
        self.ui.result(&result, || comparison(&without, &with));
        Ok(())
    }

    /// Drains the nodes of the apps that have one replica, and uncordons them.
    async fn drain_with_kubectl(&self, sandbox: &Sandbox, namespace: &str) -> Result<Round> {
        let kubectl = async |line: &str| {
            let mut command = tokio::process::Command::new(sandbox.binaries().path("kubectl"));
            command.arg("--kubeconfig").arg(sandbox.kubeconfig());
            command
                .arg("--cache-dir")
                .arg(sandbox.kubeconfig().with_file_name("kubectl-cache"));
            let output = command
                .args(line.split_whitespace())
                .kill_on_drop(true)
                .output()
                .await?;
            ensure!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            Ok(String::from_utf8(output.stdout)?)
        };
        let referee = Referee::start(sandbox.client(), namespace).await?;
        let start = Instant::now();
        for app in ["checkout", "search"] {
            let node = kubectl(&format!(
                "get pods -n {namespace} -l app={app} -o jsonpath={{.items[0].spec.nodeName}}"
            ))
            .await?;
            let drain = format!("drain {node} --ignore-daemonsets");
            self.ui.tell([format!("  kubectl {drain}")]);
            kubectl(&drain).await?;
            kubectl(&format!("uncordon {node}")).await?;
            careen_sandbox::wait_until_ready(sandbox.client(), namespace).await?;
        }
        Ok(Round {
            time: start.elapsed(),
            verdict: referee.finish().await?,
        })
    }
}

fn comparison(without: &Round, with: &Round) -> Vec<String> {
    let mut lines = vec![
        String::new(),
        format!(
            "  {:<10}{:>20}{:>18}",
            "downtime", "without the guard", "with the guard"
        ),
    ];
    for ((name, without), with) in without.verdict.apps.iter().zip(with.verdict.apps.values()) {
        let [without, with] = [without, with].map(|app| app.outage.as_secs_f64());
        lines.push(format!("  {name:<10}{without:>19.1}s{with:>17.1}s"));
    }
    let [without, with] = [without, with].map(|round| round.time.as_secs_f64());
    lines.push(format!(
        "\nThe drains took {without:.0}s without the guard, and {with:.0}s with it."
    ));
    lines
}
