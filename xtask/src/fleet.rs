//! One roll of 24 nodes, by careen and by the loop that people write round `kubectl drain`.

use std::{
    collections::BTreeMap,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use careen_sandbox::{App, Delays, NodeSpec, Referee, Sandbox, Verdict};
use clap::ValueEnum;
use serde_json::json;

const NAMESPACE: &str = "bench";
const NODES: usize = 24;
/// Tells the referee that it has begun, and takes three seconds.
const ACTION: &str = r#"echo "$CAREEN_NODE" >> "$ACTIONS" && sleep 3"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Profile {
    Standard,
    /// Pods take 10 s to start
    Slow,
    /// Mostly StatefulSets
    Stateful,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Tool {
    Kubectl,
    Careen,
    /// careen with --no-surge
    NoSurge,
    /// careen with --steer
    Steer,
}

impl Tool {
    fn label(self) -> &'static str {
        match self {
            Self::Kubectl => "the kubectl loop",
            Self::Careen => "careen",
            Self::NoSurge => "careen --no-surge",
            Self::Steer => "careen --steer",
        }
    }

    fn script(self) -> String {
        let flags = match self {
            Self::Kubectl => {
                return r#"kubectl get nodes -o name | cut -d/ -f2 | xargs -P4 -I@ sh -c \
                    'kubectl drain @ --ignore-daemonsets --delete-emptydir-data && CAREEN_NODE=@ sh -c "$ACTION" && kubectl uncordon @'"#
                    .into();
            }
            Self::Careen => "",
            Self::NoSurge => "--no-surge",
            Self::Steer => "--steer",
        };
        format!(r#""$CAREEN" roll --all --yes --max-unavailable 4 --exec "$ACTION" {flags}"#)
    }
}

/// Apps of one shape. Those with a budget may lose one pod.
struct Group {
    prefix: &'static str,
    count: u32,
    replicas: u32,
    has_budget: bool,
    is_stateful: bool,
}

impl Profile {
    fn groups(self) -> Vec<Group> {
        let group = |prefix, count, replicas, has_budget| Group {
            prefix,
            count,
            replicas,
            has_budget,
            is_stateful: prefix == "db",
        };
        match self {
            Self::Stateful => vec![group("web", 2, 12, true), group("db", 24, 3, true)],
            Self::Standard | Self::Slow => vec![
                group("web", 4, 24, true),
                group("api", 12, 6, true),
                group("single", 12, 1, false),
                group("worker", 4, 12, false),
                group("db", 4, 3, true),
            ],
        }
    }

    fn delays(self) -> Delays {
        Delays {
            pod_start: Duration::from_secs(if self == Self::Slow { 10 } else { 2 }),
            pod_stop: Duration::from_secs(1),
            attach: Duration::from_secs(1),
            detach: Duration::from_millis(1500),
        }
    }
}

impl Group {
    fn apps(&self) -> impl Iterator<Item = App> {
        (1..=self.count).map(|index| {
            let name = format!("{}-{index}", self.prefix);
            let app = match self.is_stateful {
                true => App::stateful_set(&name, self.replicas).with_volumes(),
                false => App::deployment(&name, self.replicas),
            };
            if self.has_budget {
                app.with_budget(json!({ "maxUnavailable": 1 }))
            } else {
                app
            }
        })
    }

    /// How many of its apps lost more than `allowed` pods at once.
    fn fell(&self, verdict: &Verdict, allowed: u32) -> f64 {
        let own = verdict
            .apps
            .iter()
            .filter(|(name, _)| name.starts_with(self.prefix));
        own.filter(|(_, app)| app.fewest_ready + allowed < self.replicas)
            .count() as f64
    }
}

#[derive(Debug, Clone, Copy)]
struct Figures {
    seconds: f64,
    outage: f64,
    deployments_short: f64,
    budgets_broken: f64,
    hit: f64,
    most_cordoned: f64,
    moves: f64,
    requests: f64,
}

impl Figures {
    /// Medians, but the worst run for whatever must never happen.
    fn summarise(runs: &[Self]) -> Self {
        let ranked = |figure: fn(&Self) -> f64, rank: usize| {
            let mut values: Vec<_> = runs.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[rank]
        };
        let median = runs.len() / 2;
        let worst = runs.len() - 1;
        Self {
            seconds: ranked(|run| run.seconds, median),
            outage: ranked(|run| run.outage, worst),
            deployments_short: ranked(|run| run.deployments_short, worst),
            budgets_broken: ranked(|run| run.budgets_broken, worst),
            hit: ranked(|run| run.hit, worst),
            most_cordoned: ranked(|run| run.most_cordoned, worst),
            moves: ranked(|run| run.moves, median),
            requests: ranked(|run| run.requests, median),
        }
    }

    fn row(&self, tool: Tool, peer: Option<&Self>) -> String {
        let Self {
            seconds,
            outage,
            deployments_short,
            budgets_broken,
            hit,
            most_cordoned,
            moves,
            requests,
        } = self;
        let factor = peer.map_or(String::new(), |peer| {
            format!("{:.2}×", peer.seconds / seconds)
        });
        format!(
            "| {} | {seconds:.1} s | {factor} | {outage:.1} s | {deployments_short} | {budgets_broken} | {hit} | {most_cordoned} | {moves:.2} | {requests} |",
            tool.label()
        )
    }

    fn misses(&self, tool: Tool, profile: Profile, peer: Option<&Self>) -> Vec<String> {
        let surges = tool != Tool::NoSurge;
        let least_factor = match (tool, profile) {
            (Tool::NoSurge, Profile::Standard) => 1.8,
            (Tool::Careen, Profile::Standard) => 3.0,
            (Tool::Careen, Profile::Slow) => 2.8,
            _ => 1.0,
        };
        let most_moves = if tool == Tool::Steer { 1.2 } else { 1.4 };
        let targets = [
            (
                peer.is_none_or(|peer| peer.seconds / self.seconds >= least_factor),
                format!("{least_factor}× faster"),
            ),
            (
                peer.is_none_or(|peer| {
                    profile != Profile::Standard || self.requests <= peer.requests
                }),
                "no more requests".into(),
            ),
            (self.budgets_broken == 0.0, "no budget broken".into()),
            (self.hit == 0.0, "no pod or volume hit".into()),
            (self.most_cordoned <= 4.0, "at most 4 nodes cordoned".into()),
            (!surges || self.outage == 0.0, "no outage".into()),
            (
                !surges || self.deployments_short == 0.0,
                "no Deployment below its replicas".into(),
            ),
            (
                !surges || profile != Profile::Standard || self.moves <= most_moves,
                format!("at most {most_moves} moves a pod"),
            ),
        ];
        targets
            .into_iter()
            .filter(|(is_met, _)| !is_met)
            .map(|(_, target)| format!("{}: {target}", tool.label()))
            .collect()
    }
}

/// Prints a table, and returns the targets that careen missed.
pub async fn compare(
    careen: &Path,
    profile: Profile,
    runs: u8,
    tools: &[Tool],
) -> Result<Vec<String>> {
    let mut all: BTreeMap<Tool, Vec<Figures>> = BTreeMap::new();
    for run in 1..=runs {
        for &tool in tools {
            let figures = measure(careen, profile, tool).await?;
            eprintln!("run {run}: {}", figures.row(tool, None));
            all.entry(tool).or_default().push(figures);
        }
    }
    let summary: BTreeMap<_, _> = all
        .iter()
        .map(|(tool, runs)| (*tool, Figures::summarise(runs)))
        .collect();
    let peer = summary.get(&Tool::Kubectl);
    println!(
        "| | time | faster | outage | Deployments below replicas | budgets broken | pods or volumes hit | most cordoned | moves a pod | requests |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    summary
        .iter()
        .for_each(|(tool, figures)| println!("{}", figures.row(*tool, peer)));
    let ours = summary.iter().filter(|(tool, _)| **tool != Tool::Kubectl);
    Ok(ours
        .flat_map(|(tool, figures)| figures.misses(*tool, profile, peer))
        .collect())
}

async fn build(profile: Profile) -> Result<Sandbox> {
    let sandbox = crate::start_sandbox(profile.delays()).await?;
    let client = sandbox.client();
    careen_sandbox::create_namespace(client, NAMESPACE).await?;
    let nodes = (0..NODES).map(|index| {
        NodeSpec::new(
            NAMESPACE,
            format!("node-{index:02}"),
            ["a", "b", "c"][index % 3],
        )
    });
    careen_sandbox::apply(client, nodes.map(|node| node.manifest())).await?;
    careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
    let groups = profile.groups();
    let apps = groups
        .iter()
        .flat_map(Group::apps)
        .chain([App::daemon_set("agent")]);
    careen_sandbox::apply(client, apps.flat_map(|app| app.manifests(NAMESPACE))).await?;
    careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
    Ok(sandbox)
}

/// Rehearses the standard fleet's roll from a snapshot, and then runs it.
pub async fn rehearse(careen: &Path) -> Result<Vec<String>> {
    let sandbox = build(Profile::Standard).await?;
    let folder = tempfile::tempdir()?;
    let run = async |line: &str, action: &[&str]| {
        let mut command = tokio::process::Command::new(careen);
        command
            .args(line.split(' '))
            .args(action)
            .args(["-o", "json"])
            .env("KUBECONFIG", sandbox.kubeconfig())
            .current_dir(&folder);
        let output = command.output().await?;
        ensure!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(
            serde_json::from_slice::<serde_json::Value>(&output.stdout)?["seconds"]
                .as_f64()
                .unwrap_or_default(),
        )
    };
    run("snapshot fleet.json", &[]).await?;
    let rehearsal =
        "rehearse --from fleet.json --all --max-unavailable 4 --action-time 3s --detach-time 1.5s";
    let rehearsed = run(rehearsal, &[]).await?;
    let hastened = run(rehearsal, &["--speed", "2"]).await?;
    let real = run(
        "roll --all --yes --no-plugins --max-unavailable 4 --exec",
        &["sleep 3"],
    )
    .await?;
    let error = |seconds: f64| 100.0 * (seconds / real - 1.0);
    println!("| the roll | its rehearsal | with --speed 2 |\n|---|---|---|");
    println!(
        "| {real:.1} s | {rehearsed:.1} s ({:+.0}%) | {hastened:.1} s ({:+.0}%) |",
        error(rehearsed),
        error(hastened)
    );
    Ok(Vec::from_iter(
        (error(rehearsed).abs() > 15.0).then(|| "a rehearsal within 15% of the roll".into()),
    ))
}

/// Each run gets a control plane of its own.
async fn measure(careen: &Path, profile: Profile, tool: Tool) -> Result<Figures> {
    let sandbox = build(profile).await?;
    let home = tempfile::tempdir()?;
    let actions = home.path().join("actions");
    let log = home.path().join("log");
    let path = format!(
        "{}:{}",
        sandbox.binaries().path("").display(),
        std::env::var("PATH")?
    );
    let mut command = tokio::process::Command::new("sh");
    command
        .args(["-c", &tool.script()])
        .env("PATH", path)
        .env("HOME", home.path())
        .env("KUBECONFIG", sandbox.kubeconfig());
    command
        .env("CAREEN", careen)
        .env("ACTION", ACTION)
        .env("ACTIONS", &actions);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(std::fs::File::create(&log)?)
        .kill_on_drop(true);

    let referee = Referee::start(sandbox.client(), NAMESPACE).await?;
    let start = Instant::now();
    let mut child = command.spawn()?;
    let mut acted_on = 0;
    let mut hit = 0;
    let status = loop {
        for node in std::fs::read_to_string(&actions)
            .unwrap_or_default()
            .lines()
            .skip(acted_on)
        {
            hit += Referee::still_on(sandbox.client(), node).await?.len();
            acted_on += 1;
        }
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(10), child.wait()).await {
            break status?;
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    ensure!(
        status.success() && acted_on == NODES,
        "{} failed:\n{}",
        tool.label(),
        std::fs::read_to_string(log)?
    );
    // An outage that the last node caused is not over when the tool exits.
    careen_sandbox::wait_until_ready(sandbox.client(), NAMESPACE).await?;
    let verdict = referee.finish().await?;
    let groups = profile.groups();
    Ok(Figures {
        seconds,
        outage: verdict.outage().as_secs_f64(),
        deployments_short: groups
            .iter()
            .filter(|group| !group.is_stateful)
            .map(|group| group.fell(&verdict, 0))
            .sum(),
        budgets_broken: groups
            .iter()
            .filter(|group| group.has_budget)
            .map(|group| group.fell(&verdict, 1))
            .sum(),
        hit: hit as f64,
        most_cordoned: verdict.most_cordoned() as f64,
        moves: verdict.moves_per_pod(),
        requests: sandbox.audit_log()?.len() as f64,
    })
}
