//! A forecast as people and pipelines read it.

use std::{collections::BTreeMap, time::Duration};

use careen_plan::{
    Assumptions, Ending, Fleet, Forecast, Limit, Misfit, NodeForecast, NodeResult, PodFate,
    RollSpec, Stay, Unchecked, WorkFate, format_duration, some_of,
};
use console::style;
use serde::Serialize;

use super::{counted, summary};

/// The result of `careen plan -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    pub(crate) version: u32,
    pub(crate) cluster: String,
    pub(crate) roll: String,
    pub(crate) continues: bool,
    pub(crate) max_unavailable: Limit,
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
}

impl LeftOut {
    pub(crate) fn of(spec: &RollSpec, fleet: &Fleet) -> Self {
        let names = |is_virtual| {
            spec.left_out(fleet)
                .filter(move |node| node.is_virtual() == is_virtual)
                .map(|node| node.name.clone())
        };
        Self {
            control_plane: names(false).collect(),
            virtual_nodes: names(true).collect(),
        }
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let kinds = [
            ("the control plane", &self.control_plane),
            ("virtual nodes", &self.virtual_nodes),
        ];
        kinds
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(kind, names)| format!("leaves out {kind}: {}", some_of(names)))
    }
}

impl Plan {
    pub(crate) fn new(
        cluster: String,
        spec: &RollSpec,
        fleet: &Fleet,
        assumptions: Assumptions,
        forecast: Forecast,
    ) -> Self {
        let earlier = spec.check_records(fleet).ok().flatten();
        Self {
            version: 1,
            cluster,
            roll: spec.roll.name.clone(),
            continues: earlier.is_some(),
            max_unavailable: spec
                .max_unavailable
                .or(earlier.map(|record| record.max_unavailable))
                .unwrap_or_default(),
            left_out: LeftOut::of(spec, fleet),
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
        let forecast = &self.forecast;
        let count = |test: fn(&NodeForecast) -> bool| {
            forecast.nodes.iter().filter(|node| test(node)).count()
        };
        let done_before = count(|node| node.result == NodeResult::Done && node.start.is_none());
        let blocked =
            count(|node| matches!(node.result, NodeResult::LeftOver | NodeResult::Failed));
        let due = counted(
            count(|node| node.result == NodeResult::Done && node.start.is_some()) + blocked,
            "node",
        );
        let action = match self.assumptions.action {
            Duration::ZERO => "plus the actions' time (--action-time)".to_owned(),
            action => format!("if an action takes {}", format_duration(action)),
        };
        let mut lines = vec![
            format!("{} {}", style("Cluster").bold(), self.cluster),
            format!(
                "{}    {}: {due}, at most {} at a time",
                style("Roll").bold(),
                self.roll,
                self.max_unavailable
            ),
        ];
        let note = |text: String| format!("        {text}");
        lines.extend(self.continues.then(|| {
            note(format!(
                "goes on from an earlier run, which finished {done_before}"
            ))
        }));
        lines.extend(self.left_out.lines().map(note));
        lines.extend(
            (!self.plugins.is_empty())
                .then(|| format!("{} {}", style("Plugins").bold(), self.plugins.join(", "))),
        );
        let waits = if blocked > 0 {
            ", and any wait for blocked nodes to time out"
        } else {
            ""
        };
        let cut_short = forecast
            .work
            .iter()
            .filter(|work| work.fate == WorkFate::CutShort)
            .count();
        let work = match forecast.work.len() - cut_short {
            0 => String::new(),
            awaited => format!(", and the wait for {} to finish", counted(awaited, "pod")),
        };
        lines.push(format!(
            "{}    about {}, {action}{work}{waits}",
            style("Time").bold(),
            format_duration(forecast.duration)
        ));
        let blocking = match forecast.outcome {
            Ending::Finished => style("nothing will block".to_owned()).green(),
            Ending::Aborted => style(
                "the earlier run is being aborted, and this one only completes that".to_owned(),
            )
            .yellow(),
            _ if blocked == 0 => style("a PostDrain will stay owed".to_owned()).red(),
            _ => style(format!("{} will be left over", counted(blocked, "node"))).red(),
        };
        let downtime = match forecast.downtime.len() {
            0 => style("no app will be down".to_owned()).green(),
            apps => style(format!("{} will be down for a time", counted(apps, "app"))).yellow(),
        };
        let loss = match cut_short {
            0 => String::new(),
            pods => format!(
                "; {}",
                style(format!(
                    "the work of {} will be cut short",
                    counted(pods, "pod")
                ))
                .yellow()
            ),
        };
        lines.push(format!(
            "{} {blocking}; {downtime}{loss}",
            style("Outlook").bold()
        ));
        lines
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
        let fate = match work.fate {
            WorkFate::Awaited => "is waited for",
            WorkFate::GivenTime => "is cut short if it outlasts --finish-wait",
            WorkFate::CutShort => "is cut short; --finish-wait gives it time",
        };
        format!("  {} on {}: {fate}", work.pod, work.node)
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
            [blockers, summary::owed(&forecast.owed)].concat(),
        ),
    ]
    .concat()
}

fn pods(node: &NodeForecast, width: usize) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for pod in &node.pods {
        let group = match &pod.fate {
            PodFate::Refused => (0, "refused", String::new()),
            PodFate::Awaited => (0, "awaited", String::new()),
            PodFate::Surged => (1, "surged", String::new()),
            PodFate::Evicted { reason } => (2, "evicted", format!("({reason})")),
            PodFate::Stays { reason } => (3, "stays", format!("({})", describe_stay(*reason))),
        };
        groups.entry(group).or_default().push(pod.pod.to_string());
    }
    let mut lines = Vec::from_iter((!groups.is_empty()).then(|| format!("  {}", node.name)));
    for ((_, fate, reason), pods) in groups {
        let mut line = format!("    {fate:<8}");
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
            let middle = column(node.empty.unwrap_or(end)).max(first + 1);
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
        "  {:label_width$} {} emptying  {} action and recovery",
        "",
        style("▒").cyan(),
        style("█").green()
    ));
    lines
}
