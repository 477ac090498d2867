//! Holds the verdicts of `careen check` against real drains, careen's and kubectl's.

use std::{collections::BTreeSet, ops::Range, path::Path, process::Output};

use anyhow::{Context, Result};
use careen_kube::{Client, Resource, Selectors};
use careen_sandbox::{Referee, Sandbox};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use crate::{
    forecast::{AT_ONCE, items, start_sandbox},
    random_fleet,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Drainer {
    Careen,
    Kubectl,
}

/// One drain of one node.
#[derive(Debug)]
pub struct Trial {
    pub drainer: Drainer,
    pub node: String,
    pub predicted: Effects,
    pub actual: Effects,
}

#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub is_blocked: bool,
    pub apps_down: BTreeSet<String>,
}

struct Fleet<'a> {
    sandbox: &'a Sandbox,
    careen: &'a Path,
    client: Client,
    pool: String,
}

/// Builds the seed's fleet in a pool of its own, and has each drainer drain up to `most_nodes` nodes.
pub async fn trials(
    sandbox: &Sandbox,
    careen: &Path,
    seed: u64,
    most_nodes: usize,
) -> Result<Vec<Trial>> {
    let fleet = Fleet {
        sandbox,
        careen,
        client: sandbox.new_client().await?,
        pool: format!("check{seed}"),
    };
    let generated = random_fleet::generate(seed, &fleet.pool);
    generated.create(&fleet.client, &fleet.pool).await?;
    let names = generated
        .nodes
        .iter()
        .filter_map(|node| node["metadata"]["name"].as_str());
    let mut trials = Vec::new();
    for node in names.take(most_nodes) {
        for drainer in [Drainer::Careen, Drainer::Kubectl] {
            trials.push(fleet.trial(drainer, node).await?);
        }
    }
    Ok(trials)
}

impl Fleet<'_> {
    async fn run(&self, program: &Path, arguments: &str) -> Result<Output> {
        let mut command = tokio::process::Command::new(program);
        command.args(arguments.split(' ')).kill_on_drop(true);
        command.env("KUBECONFIG", self.sandbox.kubeconfig());
        Ok(command
            .env("CAREEN_STATE_NAMESPACE", &self.pool)
            .output()
            .await?)
    }

    async fn trial(&self, drainer: Drainer, node: &str) -> Result<Trial> {
        self.settle().await?;
        let predicted = self.predict(drainer, node).await?;
        let referee = Referee::start(&self.client, &self.pool).await?;
        // A drain that is said to block would otherwise take the whole of the long limit.
        let limit = if predicted.is_blocked { "15s" } else { "100s" };
        let kubectl = self.sandbox.binaries().path("kubectl");
        let output = match drainer {
            Drainer::Careen => {
                let roll = format!("roll {node} --yes --exec=true --node-timeout={limit}");
                self.run(self.careen, &roll).await?
            }
            Drainer::Kubectl => {
                let drain = format!(
                    "drain {node} --ignore-daemonsets --force --delete-emptydir-data --timeout={limit}"
                );
                let output = self.run(&kubectl, &drain).await?;
                self.run(&kubectl, &format!("uncordon {node}")).await?;
                output
            }
        };
        let apps = referee.finish().await?.apps.into_iter();
        let actual = Effects {
            is_blocked: !output.status.success(),
            apps_down: apps
                .filter(|(_, app)| app.fewest_ready == 0)
                .map(|(name, _)| name)
                .collect(),
        };
        Ok(Trial {
            drainer,
            node: node.to_owned(),
            predicted,
            actual,
        })
    }

    /// Waits until every pod is ready and none is stopping, and the PDBs say so.
    async fn settle(&self) -> Result<()> {
        let pdbs = Resource::new("policy", "v1", "poddisruptionbudgets").in_namespace(&self.pool);
        let all = Selectors::default();
        loop {
            careen_sandbox::wait_until_ready(&self.client, &self.pool).await?;
            let pods: Vec<Value> = self
                .client
                .list(&Resource::PODS.in_namespace(&self.pool), &all)
                .await?;
            let pdbs: Vec<Value> = self.client.list(&pdbs, &all).await?;
            let is_steady = |pod: &Value| {
                pod["metadata"]["deletionTimestamp"].is_null()
                    && pod["status"]["containerStatuses"][0]["ready"] == true
            };
            let is_full = |pdb: &Value| {
                let status = &pdb["status"];
                status["expectedPods"].as_u64() > Some(0)
                    && status["currentHealthy"] == status["expectedPods"]
            };
            if pods.iter().all(is_steady) && pdbs.iter().all(is_full) {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    /// What the check says of the apps that have a pod on the node.
    async fn predict(&self, drainer: Drainer, node: &str) -> Result<Effects> {
        let output = self
            .run(self.careen, &format!("check -o json -n {}", self.pool))
            .await?;
        let report: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let pods: Vec<Value> = self
            .client
            .list(&Resource::PODS, &Selectors::on_node(node))
            .await?;
        let field = match drainer {
            Drainer::Careen => "careen",
            Drainer::Kubectl => "plainDrain",
        };
        let mut effects = Effects::default();
        for app in items(&report["apps"]) {
            let name = app["app"]
                .as_str()
                .and_then(|key| key.rsplit('/').next())
                .unwrap_or_default();
            if !pods
                .iter()
                .any(|pod| pod["metadata"]["labels"]["app"] == name)
            {
                continue;
            }
            let has =
                |effect: &str| items(&app["findings"]).any(|finding| finding[field] == effect);
            if has("blocks") {
                effects.is_blocked = true;
            } else if has("downtime") {
                effects.apps_down.insert(name.to_owned());
            }
        }
        // careen takes no app down on a node that it cannot finish.
        if effects.is_blocked && drainer == Drainer::Careen {
            effects.apps_down.clear();
        }
        Ok(effects)
    }
}

/// Prints a row for each seed, and returns the disagreements.
pub async fn compare(careen: &Path, seeds: Range<u64>) -> Result<Vec<String>> {
    let sandbox = start_sandbox().await?;
    println!(
        "| seed | drains | blocked | with an app down | as the check said |\n|---|---|---|---|---|"
    );
    let fleets = futures::stream::iter(seeds).map(async |seed| {
        let trials = trials(&sandbox, careen, seed, usize::MAX)
            .await
            .with_context(|| format!("seed {seed}"))?;
        let count = |test: fn(&Trial) -> bool| trials.iter().filter(|it| test(it)).count();
        println!(
            "| {seed} | {} | {} | {} | {} |",
            trials.len(),
            count(|it| it.actual.is_blocked),
            count(|it| !it.actual.apps_down.is_empty()),
            count(|it| it.predicted == it.actual),
        );
        let wrong = trials.iter().filter(|it| it.predicted != it.actual);
        anyhow::Ok(Vec::from_iter(
            wrong.map(|trial| format!("seed {seed}: {trial:?}")),
        ))
    });
    Ok(fleets
        .buffer_unordered(AT_ONCE)
        .try_collect::<Vec<_>>()
        .await?
        .concat())
}
