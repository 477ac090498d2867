//! One roll of a fleet, by careen and by the loop that people write round `kubectl drain`.

use std::{
    collections::BTreeMap,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use crate::profile::{Group, Kind, NAMESPACE, Profile};
use anyhow::{Result, ensure};
use careen_sandbox::{AppVerdict, NodeSpec, Referee, Sandbox, Verdict};
use clap::ValueEnum;

/// Tells the referee that it has begun, and takes three seconds.
const ACTION: &str = r#"echo "$CAREEN_NODE" >> "$ACTIONS" && sleep 3"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Tool {
    Kubectl,
    /// The kubectl loop, with the guard running
    Guarded,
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
            Self::Guarded => "the kubectl loop under the guard",
            Self::Careen => "careen",
            Self::NoSurge => "careen --no-surge",
            Self::Steer => "careen --steer",
        }
    }

    fn script(self, at_a_time: usize) -> String {
        let flags = match self {
            Self::Kubectl | Self::Guarded => {
                return format!(
                    r#"kubectl get nodes -o name | cut -d/ -f2 | xargs -P{at_a_time} -I@ sh -c \
                    'kubectl drain @ --ignore-daemonsets --delete-emptydir-data && CAREEN_NODE=@ sh -c "$ACTION" && kubectl uncordon @'"#
                );
            }
            Self::Careen => "",
            Self::NoSurge => "--no-surge",
            Self::Steer => "--steer",
        };
        format!(
            r#""$CAREEN" roll --all --yes --max-unavailable {at_a_time} --exec "$ACTION" {flags}"#
        )
    }
}

fn apps_of<'a>(group: &Group, verdict: &'a Verdict) -> impl Iterator<Item = &'a AppVerdict> {
    let own = verdict
        .apps
        .iter()
        .filter(|(name, _)| name.starts_with(group.prefix));
    own.map(|(_, app)| app)
}

/// How many of the group's apps lost more than `allowed` pods at once.
fn apps_that_fell(group: &Group, verdict: &Verdict, allowed: u32) -> f64 {
    let apps = apps_of(group, verdict);
    apps.filter(|app| app.fewest_ready + allowed < group.replicas)
        .count() as f64
}

#[derive(Debug, Clone, Copy)]
struct Figures {
    seconds: f64,
    outage: f64,
    /// How many Deployments with the RollingUpdate strategy had no ready pod at some time.
    deployments_down: f64,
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
            deployments_down: ranked(|run| run.deployments_down, worst),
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
            deployments_down,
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
            "| {} | {seconds:.1} s | {factor} | {outage:.1} s | {deployments_down} | {deployments_short} | {budgets_broken} | {hit} | {most_cordoned} | {moves:.2} | {requests} |",
            tool.label()
        )
    }

    fn misses(&self, tool: Tool, profile: Profile, peer: Option<&Self>) -> Vec<String> {
        let surges = tool != Tool::NoSurge;
        // Its pace and its requests are kubectl's.
        let peer = peer.filter(|_| tool != Tool::Guarded);
        let least_factor = match (tool, profile) {
            (Tool::NoSurge, Profile::Standard) => 1.8,
            (Tool::Careen, Profile::Standard) => 3.3,
            (Tool::Careen, Profile::Slow) => 3.0,
            _ if profile.is_common() => 1.0 / 1.3,
            _ => 1.0,
        };
        // In the other fleets some apps cannot be surged, or their replacements have no room.
        let surges_all = surges && !profile.is_common() && profile != Profile::Full;
        let at_a_time = profile.nodes_at_a_time();
        let most_moves = if tool == Tool::Steer { 1.2 } else { 1.4 };
        let targets = [
            (
                peer.is_none_or(|peer| peer.seconds / self.seconds >= least_factor),
                format!("{least_factor:.2}× as fast"),
            ),
            (
                peer.is_none_or(|peer| {
                    profile != Profile::Standard || self.requests <= peer.requests
                }),
                "no more requests".into(),
            ),
            (self.budgets_broken == 0.0, "no budget broken".into()),
            (self.hit == 0.0, "no pod or volume hit".into()),
            (
                self.most_cordoned <= at_a_time as f64,
                format!("at most {at_a_time} nodes cordoned"),
            ),
            (
                !surges || self.deployments_down == 0.0,
                "no app down that can be surged".into(),
            ),
            (
                !surges || peer.is_none_or(|peer| self.outage <= peer.outage),
                "no more outage".into(),
            ),
            (!surges_all || self.outage == 0.0, "no outage".into()),
            (
                !surges_all || self.deployments_short == 0.0,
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
        "| | time | faster | outage | Deployments down | Deployments below replicas | PDBs broken | pods or volumes hit | most cordoned | moves a pod | requests |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|---|");
    summary
        .iter()
        .for_each(|(tool, figures)| println!("{}", figures.row(*tool, peer)));
    let ours = summary.iter().filter(|(tool, _)| **tool != Tool::Kubectl);
    Ok(ours
        .flat_map(|(tool, figures)| figures.misses(*tool, profile, peer))
        .collect())
}

pub(crate) async fn build(profile: Profile) -> Result<Sandbox> {
    let sandbox = crate::start_sandbox(profile.delays()).await?;
    let client = sandbox.client();
    careen_sandbox::create_namespace(client, NAMESPACE).await?;
    let nodes = (0..profile.nodes()).map(|index| NodeSpec {
        cpus: profile.cpus_of_a_node(),
        ..NodeSpec::new(
            NAMESPACE,
            format!("node-{index:02}"),
            ["a", "b", "c"][index % 3],
        )
    });
    careen_sandbox::apply(client, nodes.map(|node| node.manifest())).await?;
    careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
    careen_sandbox::apply(client, profile.manifests(NAMESPACE)).await?;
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

/// A script that runs in `home`, with the sandbox's kubectl. Its standard error goes to the file `log` there.
pub(crate) fn shell(
    sandbox: &Sandbox,
    careen: &Path,
    home: &Path,
    script: &str,
) -> Result<tokio::process::Command> {
    let path = format!(
        "{}:{}",
        sandbox.binaries().path("").display(),
        std::env::var("PATH")?
    );
    let mut command = tokio::process::Command::new("sh");
    command
        .args(["-c", script])
        .current_dir(home)
        .env("PATH", path)
        .env("HOME", home)
        .env("KUBECONFIG", sandbox.kubeconfig())
        .env("CAREEN", careen);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(std::fs::File::create(home.join("log"))?)
        .kill_on_drop(true);
    Ok(command)
}

/// Each run gets a control plane of its own.
async fn measure(careen: &Path, profile: Profile, tool: Tool) -> Result<Figures> {
    let sandbox = build(profile).await?;
    let home = tempfile::tempdir()?;
    let actions = home.path().join("actions");
    let log = home.path().join("log");
    let script = tool.script(profile.nodes_at_a_time());
    let mut command = shell(&sandbox, careen, home.path(), &script)?;
    command.env("ACTION", ACTION).env("ACTIONS", &actions);

    let _guard = match tool {
        Tool::Guarded => Some(crate::guard::start(careen, &sandbox).await?),
        _ => None,
    };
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
        status.success() && acted_on == profile.nodes(),
        "{} failed:\n{}",
        tool.label(),
        std::fs::read_to_string(log)?
    );
    // An outage that the last node caused is not over when the tool exits.
    careen_sandbox::wait_until_ready(sandbox.client(), NAMESPACE).await?;
    let verdict = referee.finish().await?;
    let groups = profile.groups();
    let deployments = || {
        groups
            .iter()
            .filter(|group| group.kind == Kind::RollingUpdate)
    };
    let with_pdbs = groups.iter().filter(|group| group.has_pdb);
    Ok(Figures {
        seconds,
        outage: verdict.outage().as_secs_f64(),
        deployments_down: deployments()
            .map(|group| apps_that_fell(group, &verdict, group.replicas - 1))
            .sum(),
        deployments_short: deployments()
            .map(|group| apps_that_fell(group, &verdict, 0))
            .sum(),
        budgets_broken: with_pdbs
            .map(|group| apps_that_fell(group, &verdict, 1))
            .sum(),
        hit: hit as f64,
        most_cordoned: verdict.most_cordoned() as f64,
        moves: verdict.moves_per_pod(),
        requests: sandbox.audit_log()?.len() as f64,
    })
}
