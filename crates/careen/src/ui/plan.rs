//! A forecast as people and pipelines read it.

use std::{collections::BTreeMap, time::Duration};

use careen_forecast::{
    Assumptions, Forecast, NodeForecast, PodDisposition, Unchecked, WorkDisposition,
};
use careen_model::{ClusterState, Ending, Limit, MaxSurge, Misfit, RollSpec, format_duration};
use careen_planner::{NodeResult, Stay, some_of};
use console::style;
use serde::Serialize;

use super::{summary, text::counted};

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
    #[serde(flatten)]
    pub(crate) forecast: Forecast,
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
        Self {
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

    /// The detail comes first, so that what needs a decision is still on the screen at the prompt.
    pub(crate) fn lines(&self, width: usize) -> Vec<String> {
        let nodes = &self.forecast.nodes;
        let unchecked = self
            .unchecked
            .iter()
            .map(|gap| format!("  no {}: {}", gap.kinds, gap.consequence));
        let mut lines = section("Pods", nodes.iter().flat_map(|node| pods(node, width)));
        lines.extend(section("Timeline", timeline(&self.forecast, width)));
        lines.extend(problems(&self.forecast));
        lines.extend(section("Not in the input", unchecked));
        lines.extend(self.verdict());
        lines
    }

    fn verdict(&self) -> Vec<String> {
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
        let row = |title: &str, text: &str| {
            let padding = " ".repeat("Cluster".len() - title.len());
            format!("{}{padding} {text}", style(title).bold())
        };
        let note = |text: String| format!("        {text}");

        let nodes = counted(to_do + blocked, "node");
        let roll = format!(
            "{}: {nodes}, at most {} at a time",
            self.roll, self.max_unavailable
        );
        let mut lines = vec![row("Cluster", &self.cluster), row("Roll", &roll)];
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
        lines.extend(self.left_out.lines().map(note));
        if !self.plugins.is_empty() {
            lines.push(row("Plugins", &self.plugins.join(", ")));
        }
        lines.push(row("Time", &self.time(blocked)));
        lines.push(row("Outlook", &self.outlook(blocked)));
        lines
    }

    fn pods_cut_short(&self) -> usize {
        let work = self.forecast.work.iter();
        work.filter(|work| work.disposition == WorkDisposition::CutShort)
            .count()
    }

    fn time(&self, blocked_nodes: usize) -> String {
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
        if blocked_nodes > 0 {
            text += ", and any wait for blocked nodes to time out";
        }
        text
    }

    fn outlook(&self, blocked_nodes: usize) -> String {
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

pub(crate) fn problems(forecast: &Forecast) -> Vec<String> {
    let no_room = forecast
        .no_room
        .iter()
        .map(|pod| format!("  {}: {}", pod.pod, Misfit::describe(&pod.nodes)));
    let downtime = forecast.downtime.iter().map(|down| {
        let how_long = down.duration.map_or("does not come back".into(), |time| {
            format!("about {}", format_duration(time))
        });
        format!(
            "  {} {}: {how_long}; not surged, because {}",
            down.kind, down.app, down.reason
        )
    });
    let work = forecast.work.iter().map(|work| {
        let disposition = match work.disposition {
            WorkDisposition::Awaited => "is waited for",
            WorkDisposition::GivenTime => "is cut short if it outlasts --finish-wait",
            WorkDisposition::CutShort => "is cut short; --finish-wait gives it time",
        };
        format!("  {} on {}: {disposition}", work.pod, work.node)
    });
    let blockers = summary::unfinished(
        forecast
            .nodes
            .iter()
            .map(|node| (&node.name, node.result, &node.blockers)),
    );
    [
        section("No room for a replacement", no_room),
        section("Downtime", downtime),
        section("Work that runs to completion", work),
        section(
            "Blockers",
            [
                blockers,
                summary::pending_post_drains(&forecast.pending_post_drains),
            ]
            .concat(),
        ),
    ]
    .concat()
}

fn pods(node: &NodeForecast, width: usize) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for pod in &node.pods {
        let group = match &pod.disposition {
            PodDisposition::Refused => (0, "refused", String::new()),
            PodDisposition::Awaited => (0, "awaited", String::new()),
            PodDisposition::Surged => (1, "surged", String::new()),
            PodDisposition::Evicted { reason } => (2, "evicted", format!("({reason})")),
            PodDisposition::Stays { reason } => {
                (3, "stays", format!("({})", describe_stay(*reason)))
            }
        };
        groups.entry(group).or_default().push(pod.pod.to_string());
    }
    if groups.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![format!("  {}", node.name)];
    for ((_, disposition, reason), pods) in groups {
        let mut line = format!("    {disposition:<8}");
        for (index, word) in pods
            .iter()
            .chain([&reason])
            .filter(|word| !word.is_empty())
            .enumerate()
        {
            if index > 0 && line.len() + word.len() >= width {
                lines.push(std::mem::replace(&mut line, " ".repeat(12)));
            }
            line = format!("{line} {word}");
        }
        lines.push(line);
    }
    lines
}

fn describe_stay(reason: Stay) -> &'static str {
    match reason {
        Stay::DaemonSet => "DaemonSet",
        Stay::Static => "static pod",
        Stay::Finished => "finished",
        Stay::BoundToNode => "bound to the node",
        Stay::InPlace => "--in-place",
        Stay::SkipLabel => "cluster.x-k8s.io/drain=skip",
        Stay::NotSelected => "outside --pod-selector",
        Stay::LongDeleted => "--skip-wait-for-delete-timeout",
    }
}

fn timeline(forecast: &Forecast, width: usize) -> Vec<String> {
    let started = || {
        forecast
            .nodes
            .iter()
            .filter_map(|node| Some((node, node.start?, node.end?)))
    };
    let label = |node: &NodeForecast| {
        format!(
            "{} {}",
            node.name,
            node.domain.as_deref().unwrap_or_default()
        )
    };
    let Some(label_width) = started()
        .map(|(node, ..)| label(node).chars().count())
        .max()
    else {
        return Vec::new();
    };
    // One node's long wait for its timeout must not squeeze all the others into a single column.
    let last_done = started()
        .filter(|(node, ..)| node.result == NodeResult::Done)
        .map(|(.., end)| end)
        .max();
    let span = last_done.map_or(forecast.duration, |end| forecast.duration.min(end * 5 / 4));
    let columns = width.saturating_sub(label_width + 14).clamp(10, 80);
    let column = |time: Duration| {
        ((time.div_duration_f64(span) * columns as f64).round() as usize).min(columns)
    };

    let mut lines: Vec<_> = started()
        .map(|(node, start, end)| {
            let first = column(start).min(columns - 1);
            let middle = column(node.drained.unwrap_or(end)).max(first + 1);
            let bar = match node.result {
                NodeResult::Done => {
                    let acting = "█".repeat(column(end).saturating_sub(middle).max(1));
                    format!(
                        "{}{}",
                        style("▒".repeat(middle - first)).cyan(),
                        style(acting).green()
                    )
                }
                _ => style(format!("{} blocked", "×".repeat(middle - first)))
                    .red()
                    .to_string(),
            };
            format!("  {:<label_width$} {}{bar}", label(node), " ".repeat(first))
        })
        .collect();
    lines.push(format!(
        "  {:label_width$} 0s{:>rest$}",
        "",
        format_duration(span),
        rest = columns - 2
    ));
    lines.push(format!(
        "  {:label_width$} {} draining  {} action and recovery",
        "",
        style("▒").cyan(),
        style("█").green()
    ));
    lines
}
