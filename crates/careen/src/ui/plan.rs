//! A forecast as people and pipelines read it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::discriminant,
    time::Duration,
};

use careen_forecast::{Assumptions, Forecast, Unchecked, WorkDisposition};
use careen_model::{ClusterState, Ending, Key, Limit, MaxSurge, Misfit, RollSpec, format_duration};
use careen_planner::{Cause, NodeResult, app_key_of, some_of};
use console::style;
use serde::Serialize;

use super::{
    plan_nodes::{pods, timeline},
    summary,
    text::{counted, passed_over, wrapped},
};

/// Without `--show-pods`, a section has at most so many entries, so that the verdict stays in sight.
const MOST_ENTRIES: usize = 12;

/// The result of `careen plan -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    pub(crate) version: u32,
    pub(crate) cluster: String,
    pub(crate) roll: String,
    pub(crate) continues: bool,
    pub(crate) max_unavailable: Limit,
    /// Only a roll that replaces nodes has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_surge: Option<MaxSurge>,
    #[serde(flatten)]
    pub(crate) left_out: LeftOut,
    pub(crate) plugins: Vec<String>,
    pub(crate) assumptions: Assumptions,
    pub(crate) unchecked: Vec<Unchecked>,
    pub(crate) passed_over: usize,
    /// Other rolls over the same selection that have not finished.
    pub(crate) unfinished_rolls: Vec<String>,
    #[serde(flatten)]
    pub(crate) forecast: Forecast,
    /// If so, a percentage is of the nodes of one failure domain.
    #[serde(skip)]
    keeps_to_one_domain: bool,
    /// The app of each pod that blocks.
    #[serde(skip)]
    apps: BTreeMap<Key, Key>,
}

/// The nodes that the selection matches, and that are not rolled.
#[derive(Serialize)]
pub(crate) struct LeftOut {
    #[serde(rename = "leftOut")]
    control_plane: Vec<String>,
    #[serde(rename = "virtualNodes")]
    virtual_nodes: Vec<String>,
    /// Those that `--outdated` and `--older-than` do not select.
    #[serde(rename = "currentNodes", skip_serializing_if = "Vec::is_empty")]
    current_nodes: Vec<String>,
}

impl LeftOut {
    fn of(spec: &RollSpec, cluster: &ClusterState) -> Self {
        let names = |is_virtual| {
            spec.left_out(cluster)
                .filter(move |node| node.is_virtual() == is_virtual)
                .map(|node| node.name.clone())
        };
        let is_covered = |name: &&String| cluster.node(name).is_some_and(|node| spec.covers(node));
        Self {
            current_nodes: spec
                .current_nodes
                .iter()
                .filter(is_covered)
                .cloned()
                .collect(),
            control_plane: names(false).collect(),
            virtual_nodes: names(true).collect(),
        }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let kinds = [
            ("the control plane", &self.control_plane),
            ("virtual nodes", &self.virtual_nodes),
            ("nodes that need no replacing", &self.current_nodes),
        ];
        kinds
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(kind, names)| format!("leaves out {kind}: {}", some_of(names)))
    }
}

impl Plan {
    pub(crate) fn new(
        source: String,
        spec: &RollSpec,
        cluster: &ClusterState,
        assumptions: Assumptions,
        forecast: Forecast,
    ) -> Self {
        let earlier = spec.check_records(cluster).ok().flatten();
        let blockers = forecast.nodes.iter().flat_map(|node| &node.blockers);
        let blocking_pods = blockers.filter_map(|blocker| cluster.pod(blocker.cause.pod()?));
        Self {
            apps: blocking_pods
                .map(|pod| (pod.key.clone(), app_key_of(cluster, pod)))
                .collect(),
            keeps_to_one_domain: spec.topology_key.is_some(),
            unfinished_rolls: unfinished_rolls(spec, cluster),
            passed_over: 0,
            version: 1,
            cluster: source,
            roll: spec.roll.name.clone(),
            continues: earlier.is_some(),
            max_unavailable: spec
                .max_unavailable
                .or(earlier.map(|record| record.max_unavailable))
                .unwrap_or_default(),
            max_surge: spec.replace.max_surge,
            left_out: LeftOut::of(spec, cluster),
            plugins: Vec::new(),
            assumptions,
            unchecked: Vec::new(),
            forecast,
        }
    }

    pub(crate) fn lines(&self, width: usize, shows_pods: bool) -> Vec<String> {
        let most = if shows_pods { usize::MAX } else { MOST_ENTRIES };
        let gaps = self
            .unchecked
            .iter()
            .map(|gap| format!("no {}: {}", gap.kinds, gap.consequence));
        let gaps = gaps.chain(passed_over(self.passed_over));
        let mut lines = self.verdict(width);
        lines.push(String::new());
        lines.extend(section("Blockers", self.blockers(width, most)));
        lines.extend(harm(&self.forecast, width, most));
        lines.extend(section("Timeline", timeline(&self.forecast, width, most)));
        if shows_pods {
            let nodes = self.forecast.nodes.iter();
            lines.extend(section("Pods", nodes.flat_map(|node| pods(node, width))));
        }
        lines.extend(section(
            "Not in the input",
            gaps.flat_map(|gap| wrapped(&gap, "  ", "    ", width)),
        ));
        lines.pop();
        lines
    }

    /// By app, since that is where they are fixed. Each kind of cause is shown once for an app.
    fn blockers(&self, width: usize, most: usize) -> Vec<String> {
        let mut by_app: BTreeMap<&Key, (BTreeSet<&String>, Vec<&Cause>)> = BTreeMap::new();
        let mut of_nodes = Vec::new();
        for node in &self.forecast.nodes {
            let mut others = Vec::new();
            for blocker in &node.blockers {
                let cause = &blocker.cause;
                let Some(app) = cause.pod().and_then(|pod| self.apps.get(pod)) else {
                    others.push(blocker.clone());
                    continue;
                };
                let (nodes, causes) = by_app.entry(app).or_default();
                nodes.insert(&node.name);
                if !causes
                    .iter()
                    .any(|known| discriminant(*known) == discriminant(cause))
                {
                    causes.push(cause);
                }
            }
            if !others.is_empty() || node.blockers.is_empty() {
                of_nodes.push((&node.name, node.result, others));
            }
        }

        // One answer clears all the emptyDir volumes, so they are one entry.
        let is_empty_dir = |cause: &&Cause| matches!(cause, Cause::EmptyDir { .. });
        let with_data = by_app
            .iter()
            .filter(|(_, (_, causes))| causes.iter().any(is_empty_dir));
        let with_data: Vec<&Key> = with_data.map(|(app, _)| *app).collect();
        let mut entries = Vec::new();
        for (app, (nodes, mut causes)) in by_app {
            causes.retain(|cause| with_data.len() == 1 || !is_empty_dir(cause));
            if !causes.is_empty() {
                let heading = format!("{}, on {}", style(app).bold(), some_of(nodes));
                let causes = causes
                    .into_iter()
                    .flat_map(|cause| summary::cause_and_remedy(cause, width));
                entries.push(
                    wrapped(&heading, "  ", "    ", width)
                        .into_iter()
                        .chain(causes)
                        .collect(),
                );
            }
        }
        let has_apps = !entries.is_empty() || !with_data.is_empty();
        let mut lines = limited(entries, most);
        if with_data.len() > 1 {
            let heading = format!(
                "{} would lose the data in their emptyDir volumes",
                counted(with_data.len(), "app")
            );
            let remedy =
                "give --emptydir-ok NAMESPACE/APP or --delete-emptydir-data if that data may go";
            lines.push(format!("  {}", style(heading).bold()));
            lines.extend(wrapped(&some_of(with_data), "    ", "    ", width));
            lines.extend(wrapped(remedy, "      → ", "        ", width));
        }
        lines.extend(summary::unfinished(
            of_nodes
                .iter()
                .map(|(name, result, blockers)| (*name, *result, blockers)),
        ));
        lines.extend(summary::pending_post_drains(
            &self.forecast.pending_post_drains,
        ));
        if has_apps {
            let hint =
                "One blocker can hide another. `careen check` lists them all, with their fixes.";
            lines.extend(wrapped(hint, "  ", "  ", width));
        }
        lines
    }

    fn verdict(&self, width: usize) -> Vec<String> {
        let mut done_before = 0;
        let mut to_do = 0;
        let mut blocked = 0;
        for node in &self.forecast.nodes {
            match node.result {
                NodeResult::Done if node.start.is_none() => done_before += 1,
                NodeResult::Done => to_do += 1,
                NodeResult::LeftOver | NodeResult::Failed => blocked += 1,
                _ => {}
            }
        }
        const INDENT: &str = "        ";
        let row = |title: &str, text: &str| {
            let padding = &INDENT[title.len()..];
            wrapped(
                text,
                &format!("{}{padding}", style(title).bold()),
                INDENT,
                width,
            )
        };
        let note = |text: String| wrapped(&text, INDENT, INDENT, width);

        let nodes = counted(to_do + blocked, "node");
        let limit = match self.max_unavailable {
            Limit::Percent(percent) if self.keeps_to_one_domain => {
                format!("{percent}% of one failure domain")
            }
            limit => limit.to_string(),
        };
        let roll = format!("{}: {nodes}, at most {limit} at a time", self.roll);
        let mut lines = vec![
            row("Outlook", &self.outlook(to_do, blocked)),
            row("Time", &self.time()),
            row("Cluster", &self.cluster),
            row("Roll", &roll),
        ];
        match self.max_surge {
            Some(MaxSurge::Zero) => {
                lines.push(note("each node goes before its successor comes".into()))
            }
            Some(surge) => lines.push(note(format!(
                "each successor comes first, with a surge of at most {surge}"
            ))),
            None => {}
        }
        if self.continues {
            lines.push(note(format!(
                "goes on from an earlier run, which finished {done_before}"
            )));
        }
        lines.extend(self.unfinished_rolls.iter().map(|roll| {
            let hint = format!(
                "roll {roll} over the same nodes is unfinished; to go on with it, add --name {roll}"
            );
            note(style(hint).yellow().to_string())
        }));
        lines.extend(self.left_out.lines().map(note));
        if !self.plugins.is_empty() {
            lines.push(row("Plugins", &self.plugins.join(", ")));
        }
        lines.concat()
    }

    fn pods_cut_short(&self) -> usize {
        let work = self.forecast.work.iter();
        work.filter(|work| work.disposition == WorkDisposition::CutShort)
            .count()
    }

    fn time(&self) -> String {
        let mut text = format!("about {}, ", format_duration(self.forecast.duration));
        match self.assumptions.action {
            Duration::ZERO => text += "plus the actions' time (--action-time)",
            action => text += &format!("if an action takes {}", format_duration(action)),
        }
        match (self.max_surge, self.assumptions.boot) {
            (None | Some(MaxSurge::Zero), _) => {}
            (_, Duration::ZERO) => text += ", plus the successors' (--boot-time)",
            (_, boot) => text += &format!(", if a successor takes {}", format_duration(boot)),
        }
        let awaited = self.forecast.work.len() - self.pods_cut_short();
        if awaited > 0 {
            text += &format!(", and the wait for {} to finish", counted(awaited, "pod"));
        }
        let mut nodes = self.forecast.nodes.iter();
        if nodes.any(|node| node.result != NodeResult::Done && node.start.is_some()) {
            text += "; that includes any wait for a blocked node to time out";
        }
        text
    }

    fn outlook(&self, nodes_to_do: usize, blocked_nodes: usize) -> String {
        let blocking = match self.forecast.outcome {
            Ending::Finished => style("nothing will block".to_owned()).green(),
            Ending::Aborted => style(
                "the earlier run is being aborted, and this one only completes that".to_owned(),
            )
            .yellow(),
            _ if blocked_nodes == 0 => style("a PostDrain will stay pending".to_owned()).red(),
            _ => style(format!(
                "{} will be left over",
                counted(blocked_nodes, "node")
            ))
            .red(),
        };
        let downtime = match self.forecast.downtime.len() {
            // What the blocked nodes' apps would go through is not known.
            0 if blocked_nodes > 0 && nodes_to_do == 0 => return blocking.to_string(),
            0 if blocked_nodes > 0 => style("the others take no app down".to_owned()),
            0 => style("no app will be down".to_owned()).green(),
            apps => style(format!("{} will be down for a time", counted(apps, "app"))).yellow(),
        };
        let mut text = format!("{blocking}; {downtime}");
        let cut_short = self.pods_cut_short();
        if cut_short > 0 {
            let loss = format!(
                "the work of {} will be cut short",
                counted(cut_short, "pod")
            );
            text += &format!("; {}", style(loss).yellow());
        }
        text
    }
}

/// Nothing if there is no body.
fn section(title: &str, body: impl IntoIterator<Item = String>) -> Vec<String> {
    let body = Vec::from_iter(body);
    if body.is_empty() {
        body
    } else {
        [
            vec![style(title).bold().to_string()],
            body,
            vec![String::new()],
        ]
        .concat()
    }
}

/// The rolls that this command would continue if it had their name. An edited `--exec` gets another name.
fn unfinished_rolls(spec: &RollSpec, cluster: &ClusterState) -> Vec<String> {
    let rolls = cluster
        .leases()
        .filter_map(|lease| Some((lease.roll_name()?, lease.roll.get()?)));
    rolls
        .filter(|(name, record)| {
            *name != spec.roll.name
                && !record.abort
                && record.selection == spec.describe_selection()
        })
        .filter_map(|(name, _)| careen_executor::check_name(name).ok())
        .collect()
}

fn limited(entries: Vec<Vec<String>>, most: usize) -> Vec<String> {
    let hidden = entries.len().saturating_sub(most);
    let mut lines: Vec<String> = entries.into_iter().take(most).flatten().collect();
    if hidden > 0 {
        lines.push(format!("  … and {hidden} more; --show-pods lists all"));
    }
    lines
}

/// For the dry run of a drain.
pub(crate) fn problems(forecast: &Forecast, width: usize) -> Vec<String> {
    let nodes = forecast.nodes.iter();
    let mut blockers =
        summary::unfinished(nodes.map(|node| (&node.name, node.result, &node.blockers)));
    blockers.extend(summary::pending_post_drains(&forecast.pending_post_drains));
    [
        harm(forecast, width, usize::MAX),
        section("Blockers", blockers),
    ]
    .concat()
}

fn harm(forecast: &Forecast, width: usize, most: usize) -> Vec<String> {
    let no_room = forecast
        .no_room
        .iter()
        .map(|pod| format!("{}: {}", pod.pod, Misfit::describe(&pod.nodes)));
    let downtime = forecast.downtime.iter().map(|down| {
        let how_long = down.duration.map_or("does not come back".into(), |time| {
            format!("about {}", format_duration(time))
        });
        format!(
            "{} {}: {how_long}; not surged, because {}",
            down.kind, down.app, down.reason
        )
    });
    let work = forecast.work.iter().map(|work| {
        let disposition = match work.disposition {
            WorkDisposition::Awaited => "is waited for",
            WorkDisposition::GivenTime => "is cut short if it outlasts --finish-wait",
            WorkDisposition::CutShort => "is cut short; --finish-wait gives it time",
        };
        format!("{} on {}: {disposition}", work.pod, work.node)
    });
    let body = |entries: Vec<String>| {
        limited(
            entries
                .iter()
                .map(|entry| wrapped(entry, "  ", "    ", width))
                .collect(),
            most,
        )
    };
    [
        section("Downtime", body(downtime.collect())),
        section("No room for a replacement", body(no_room.collect())),
        section("Work that runs to completion", body(work.collect())),
    ]
    .concat()
}
