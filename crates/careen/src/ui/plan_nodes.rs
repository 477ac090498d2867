//! The parts of a plan that go node by node: the timeline, and each pod's disposition.

use std::{collections::BTreeMap, time::Duration};

use careen_forecast::{Forecast, NodeForecast, PodDisposition};
use careen_model::format_duration;
use careen_planner::{NodeResult, Stay};
use console::style;

pub(super) fn pods(node: &NodeForecast, width: usize) -> Vec<String> {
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
            if index > 0 && line.len() + word.len() >= width.min(120) {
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

/// Beyond `most_rows`, the nodes in the middle are left out.
pub(super) fn timeline(forecast: &Forecast, width: usize, most_rows: usize) -> Vec<String> {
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
    let span = forecast.duration;
    let columns = width
        .min(100)
        .saturating_sub(label_width + 14)
        .clamp(10, 80);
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
    if lines.len() > most_rows {
        let hidden = most_rows - 2..lines.len() - 1;
        let gap = format!("  … {} more nodes", hidden.len());
        lines.splice(hidden, [gap]);
    }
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
