//! Replaces every node of the standard fleet, with careen and with a script in the manner of
//! eks-rolling-update. Both ask the same stand-in for a cloud, through files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use careen_kube::{Client, Resource};
use careen_sandbox::{NodeSpec, Referee};

use crate::{
    fleet::{build, shell},
    profile::{NAMESPACE, Profile},
};

const BOOT: Duration = Duration::from_secs(20);
const MAX_SURGE: usize = 4;

const CAREEN: &str = r#""$CAREEN" roll --all --yes --max-surge 4 --max-unavailable 4 \
    --provision 'touch "launch/new-$CAREEN_NODE.$CAREEN_ZONE"' --exec 'touch "terminate/$CAREEN_NODE"'"#;

/// It doubles the group, waits for the new nodes, cordons the old ones, and takes them one at a time.
const SCRIPT: &str = r#"set -e
    kubectl get nodes --no-headers -L topology.kubernetes.io/zone | awk '{ print $1, $NF }' > old
    while read -r node zone; do touch "launch/new-$node.$zone"; done < old
    until [ "$(kubectl get nodes --no-headers | grep -c '^new-.* Ready')" = "$(wc -l < old)" ]; do sleep 1; done
    kubectl cordon $(cut -d' ' -f1 old)
    for node in $(cut -d' ' -f1 old); do
        kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data
        touch "terminate/$node"
    done"#;

struct Figures {
    seconds: f64,
    most_extra: usize,
    outage: f64,
    moves: f64,
}

#[derive(Default)]
struct Cloud {
    /// When each `NAME.ZONE` was asked for.
    launched: BTreeMap<String, Instant>,
    joined: BTreeSet<String>,
    terminated: BTreeSet<String>,
    most_extra: usize,
}

impl Cloud {
    async fn catch_up(&mut self, client: &Client, folder: &Path) -> Result<()> {
        // Read first, so that a launch is never counted against terminations from before it.
        let launches = file_names(&folder.join("launch"))?;
        for node in file_names(&folder.join("terminate"))? {
            if self.terminated.insert(node.clone()) {
                client
                    .delete(&Resource::NODES, &node, &Default::default())
                    .await?;
            }
        }
        for machine in launches {
            let since = self
                .launched
                .entry(machine.clone())
                .or_insert_with(Instant::now);
            if since.elapsed() >= BOOT && self.joined.insert(machine.clone()) {
                let (name, zone) = machine.split_once('.').context("no zone")?;
                let node = NodeSpec::new(NAMESPACE, name, zone);
                careen_sandbox::apply(client, [node.manifest()]).await?;
            }
        }
        let extra = self.launched.len().saturating_sub(self.terminated.len());
        self.most_extra = self.most_extra.max(extra);
        Ok(())
    }
}

fn file_names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        names.push(entry?.file_name().display().to_string());
    }
    Ok(names)
}

/// Prints a table, and returns the targets that careen missed.
pub async fn compare(careen: &Path) -> Result<Vec<String>> {
    let script = measure(careen, SCRIPT).await?;
    let ours = measure(careen, CAREEN).await?;
    println!("| | time | most extra machines | outage | moves a pod |\n|---|---|---|---|---|");
    for (label, it) in [("the script", &script), ("careen", &ours)] {
        println!(
            "| {label} | {:.1} s | {} | {:.1} s | {:.2} |",
            it.seconds, it.most_extra, it.outage, it.moves
        );
    }
    let targets = [
        (ours.seconds <= script.seconds, "as fast as the script"),
        (ours.most_extra <= MAX_SURGE, "at most 4 extra machines"),
        (ours.outage == 0.0, "no outage"),
        (ours.moves <= 1.1, "at most 1.1 moves a pod"),
    ];
    let missed = targets.into_iter().filter(|(is_met, _)| !is_met);
    Ok(missed.map(|(_, target)| target.to_owned()).collect())
}

async fn measure(careen: &Path, script: &str) -> Result<Figures> {
    let sandbox = build(Profile::Standard).await?;
    let client = sandbox.client();
    let home = tempfile::tempdir()?;
    std::fs::create_dir(home.path().join("launch"))?;
    std::fs::create_dir(home.path().join("terminate"))?;

    let referee = Referee::start(client, NAMESPACE).await?;
    let mut cloud = Cloud::default();
    let start = Instant::now();
    let mut child = shell(&sandbox, careen, home.path(), script)?.spawn()?;
    let status = loop {
        let exit = tokio::time::timeout(Duration::from_millis(50), child.wait()).await;
        cloud.catch_up(client, home.path()).await?;
        if let Ok(status) = exit {
            break status?;
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    ensure!(
        status.success() && cloud.terminated.len() == Profile::Standard.nodes(),
        "not every node was replaced:\n{}",
        std::fs::read_to_string(home.path().join("log"))?
    );
    careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
    let verdict = referee.finish().await?;
    Ok(Figures {
        seconds,
        most_extra: cloud.most_extra,
        outage: verdict.outage().as_secs_f64(),
        moves: verdict.moves_per_pod(),
    })
}
