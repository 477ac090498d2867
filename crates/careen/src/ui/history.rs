//! Rolls' histories as text and JSON.

use careen_executor::{NodeHistory, RollHistory, Run, Software};
use careen_model::{Ending, between, format_duration};
use careen_planner::NodeResult;
use console::style;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    summary::{describe_ending, styled_result},
    text::{counted, who, wrapped},
};

/// A roll with what all its runs add up to.
#[derive(Serialize)]
pub(crate) struct WholeRoll<'h> {
    version: u32,
    #[serde(flatten)]
    pub(super) history: &'h RollHistory,
    outcome: Option<Ending>,
    pub(super) nodes: Vec<NodeHistory<'h>>,
}

/// A roll in the list of them.
#[derive(Serialize)]
pub(crate) struct Entry<'h> {
    id: &'h str,
    roll: &'h str,
    started: Timestamp,
    outcome: Option<Ending>,
    done: usize,
    total: usize,
    runs: usize,
    by: String,
}

impl<'h> WholeRoll<'h> {
    pub(crate) fn of(history: &'h RollHistory) -> Self {
        Self {
            version: 1,
            history,
            outcome: history.outcome(),
            nodes: history.nodes(),
        }
    }

    fn done(&self) -> usize {
        self.nodes
            .iter()
            .filter(|node| node.result == Some(NodeResult::Done))
            .count()
    }

    /// A run that is under way, or was killed, has not reported the nodes that it did not begin.
    fn total(&self) -> usize {
        match self.outcome {
            Some(Ending::Finished) => self.nodes.len(),
            _ => self.nodes.len().max(self.history.total),
        }
    }

    pub(super) fn verdict(&self) -> String {
        format!(
            "Roll {} {}: {} of {} done, in {}.",
            self.history.roll,
            self.outcome.map_or("has not ended", describe_ending),
            self.done(),
            counted(self.total(), "node"),
            counted(self.history.runs.len() + self.history.dropped_runs, "run"),
        )
    }
}

impl<'h> Entry<'h> {
    pub(crate) fn of(history: &'h RollHistory) -> Self {
        let whole = WholeRoll::of(history);
        Self {
            id: &history.id,
            roll: &history.roll,
            started: history.started,
            outcome: whole.outcome,
            done: whole.done(),
            total: whole.total(),
            runs: history.runs.len() + history.dropped_runs,
            by: history
                .runs
                .first()
                .map(|run| run.user.as_ref().unwrap_or(&run.host).clone())
                .unwrap_or_default(),
        }
    }
}

pub(super) fn date(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

pub(super) fn run_ending(run: &Run) -> String {
    let time = format_duration(between(run.started, run.until));
    match run.outcome {
        Some(ending) => format!("{} after {time}", describe_ending(ending)),
        None => format!("was last heard of after {time}"),
    }
}

pub(super) fn result_text(result: Option<NodeResult>) -> String {
    match result {
        Some(result) => styled_result(result).force_styling(false).to_string(),
        None => "not ended".to_owned(),
    }
}

pub(super) fn time_taken(node: &NodeHistory) -> Option<String> {
    Some(format_duration(between(node.started?, node.ended?)))
}

/// The node's kubelet, kernel and image, each as "old → new" if it has changed.
pub(super) fn versions(node: &NodeHistory) -> [String; 3] {
    let fields: [fn(&Software) -> &String; 3] = [|it| &it.kubelet, |it| &it.kernel, |it| &it.image];
    fields.map(
        |field| match (node.before.map(field), node.after.map(field)) {
            (Some(before), Some(after)) if before != after => format!("{before} → {after}"),
            (before, after) => before.or(after).cloned().unwrap_or_default(),
        },
    )
}

fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:<width$}"));
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(crate) fn list(entries: &[Entry]) -> Vec<String> {
    if entries.is_empty() {
        return vec!["No roll has left a history.".to_owned()];
    }
    let mut rows = vec![["ID", "STARTED (UTC)", "OUTCOME", "DONE", "RUNS", "BY"].map(String::from)];
    rows.extend(entries.iter().map(|entry| {
        [
            entry.id.to_owned(),
            entry.started.strftime("%F %R").to_string(),
            entry.outcome.map_or("not ended".to_owned(), |it| {
                format!("{it:?}").to_lowercase()
            }),
            format!("{}/{}", entry.done, entry.total),
            entry.runs.to_string(),
            entry.by.clone(),
        ]
    }));
    columns(&rows)
}

pub(crate) fn details(whole: &WholeRoll, width: usize) -> Vec<String> {
    let history = whole.history;
    let mut lines = vec![style(whole.verdict()).bold().to_string(), String::new()];
    for (number, run) in (history.dropped_runs + 1..).zip(&history.runs) {
        let heading = format!(
            "Run {number}, at {}, {}.",
            date(run.started),
            run_ending(run)
        );
        lines.extend(wrapped(&heading, "", "  ", width));
        let mut facts = vec![format!("by {}", who(run.user.as_ref(), &run.host))];
        facts.extend(run.reason.iter().map(|reason| format!("reason: {reason}")));
        facts.push(format!("options: {}", run.options.join(" ")));
        facts.extend(
            run.downtime
                .iter()
                .map(|it| format!("{} {} was down for {:.1}s", it.kind, it.app, it.seconds)),
        );
        lines.extend(
            facts
                .iter()
                .flat_map(|fact| wrapped(fact, "  ", "    ", width)),
        );
    }
    lines.push(String::new());
    for node in &whole.nodes {
        let mut heading = format!("{}: {}", node.name, result_text(node.result));
        heading.extend(time_taken(node).map(|time| format!(" after {time}")));
        if node.attempts > 1 {
            heading += &format!(", in {} attempts", node.attempts);
        }
        heading.extend(
            node.successor
                .map(|name| format!("; its successor is {name}")),
        );
        lines.extend(wrapped(&heading, "", "  ", width));
        let named = ["kubelet", "kernel", "image"]
            .into_iter()
            .zip(versions(node));
        let changed = named
            .filter(|(_, text)| text.contains('→'))
            .map(|(name, text)| format!("{name} {text}"));
        let failures = node
            .failures
            .iter()
            .map(|failure| format!("stopped by: {failure}"));
        lines.extend(
            changed
                .chain(failures)
                .flat_map(|fact| wrapped(&fact, "  ", "    ", width)),
        );
    }
    lines
}
