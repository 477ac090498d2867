//! The live view: a line for each node under way, its blockers, and a total bar with the time left.

use std::time::{Duration, Instant};

use careen_forecast::Forecast;
use careen_model::{between, format_duration};
use careen_planner::{Blocker, NodeProgress, Progress, Stage};
use console::{Term, style, truncate_str};
use jiff::Timestamp;

use super::{
    bar::Bar,
    printer::Printer,
    text::{counted, printable},
};

const BLOCKERS_PER_NODE: usize = 3;
/// A wait this long is worth the line that says how to end it.
const REMEDY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Live {
    bar: Bar,
    started: Instant,
    /// When each node is forecast to end, in order.
    expected: Vec<Duration>,
    /// `None` until the run has counted its nodes.
    pace: Option<Pace>,
}

struct Pace {
    /// How many nodes had ended when this run began.
    ended_before: usize,
    ended: usize,
    /// When the last of them ended, counted from the start of the run.
    last_end: Duration,
}

impl Live {
    fn new(bar: Bar) -> Self {
        Self {
            bar,
            started: Instant::now(),
            expected: Vec::new(),
            pace: None,
        }
    }

    /// `None` without a terminal.
    pub(super) fn busy(printer: &Printer, what: &str, bytes: Option<u64>) -> Option<Self> {
        let template = if bytes.is_some() {
            "{msg} {bar:30} {bytes}/{total_bytes}"
        } else {
            "{spinner} {msg} ({elapsed})"
        };
        Bar::new(printer, template, what, bytes.unwrap_or(0)).map(Self::new)
    }

    /// `None` without a terminal.
    pub(super) fn run(printer: &Printer, forecast: Option<&Forecast>) -> Option<Self> {
        let mut live = Self::new(Bar::new(printer, "{msg}{bar:30.cyan} {prefix}", "", 0)?);
        live.expected = forecast
            .iter()
            .flat_map(|forecast| &forecast.nodes)
            .filter_map(|node| node.end)
            .collect();
        live.expected.sort();
        Some(live)
    }

    pub(super) fn set_position(&self, position: u64) {
        self.bar.change(|frame| frame.position = position);
    }

    pub(super) fn show(&mut self, progress: &Progress) {
        let (rows, columns) = Term::stderr().size();
        let now = progress.now;
        let width = progress
            .under_way
            .iter()
            .map(|node| node.node.len())
            .max()
            .unwrap_or(0);
        let mut lines: Vec<_> = progress
            .blockers
            .iter()
            .take(BLOCKERS_PER_NODE)
            .flat_map(|b| blocker_lines(b, now))
            .collect();
        lines.extend(
            progress
                .under_way
                .iter()
                .flat_map(|node| node_lines(node, width, now)),
        );
        // A view taller than the screen cannot be redrawn.
        let room = usize::from(rows).saturating_sub(3).max(1);
        if lines.len() > room {
            let hidden = lines.drain(room - 1..).count();
            lines.push(format!("… and {hidden} more lines"));
        }
        let fit = |line: &String| {
            truncate_str(
                &printable(line).replace(['\n', '\t'], " "),
                columns.into(),
                "…",
            )
            .into_owned()
                + "\n"
        };
        let message = lines.iter().map(fit).collect();
        let left = self
            .time_left(progress)
            .map(|left| format!(", about {} left", format_duration(left)))
            .unwrap_or_default();
        let elapsed = format_duration(self.started.elapsed());
        self.bar.change(|frame| {
            frame.message = message;
            frame.prefix = format!(
                "{}/{}, {elapsed}{left}",
                progress.ended,
                counted(progress.total, "node")
            );
            frame.position = progress.ended as u64;
            frame.length = progress.total.max(1) as u64;
        });
    }

    /// The forecast, stretched by how the nodes so far compare with it. Without one, their pace alone.
    fn time_left(&mut self, progress: &Progress) -> Option<Duration> {
        let elapsed = self.started.elapsed();
        if self.pace.is_none() && progress.total == 0 {
            return None;
        }
        let pace = self.pace.get_or_insert(Pace {
            ended_before: progress.ended,
            ended: progress.ended,
            last_end: elapsed,
        });
        if progress.ended != pace.ended {
            pace.ended = progress.ended;
            pace.last_end = elapsed;
        }
        let done = pace.ended.saturating_sub(pace.ended_before);
        let last_was_due = done.checked_sub(1).and_then(|last| self.expected.get(last));
        let total = match (self.expected.last(), last_was_due) {
            (Some(total), Some(due)) => total.as_secs_f64() * pace.last_end.div_duration_f64(*due),
            (Some(total), None) => total.as_secs_f64(),
            (None, _) => {
                let to_do = progress.total.saturating_sub(pace.ended_before);
                pace.last_end.as_secs_f64() * to_do as f64 / done as f64
            }
        };
        Duration::try_from_secs_f64(total)
            .ok()?
            .checked_sub(elapsed)
    }
}

fn node_lines(node: &NodeProgress, width: usize, now: Timestamp) -> Vec<String> {
    let time = format_duration(between(node.since, now));
    let left = if node.stage == Stage::Draining {
        format!("  {} left", counted(node.pods_left, "pod"))
    } else {
        String::new()
    };
    let mut lines = vec![format!(
        "{:<width$}  {:<10} {time:>6}{left}",
        style(&node.node).bold(),
        style(node.stage).cyan()
    )];
    // Of the routine waits, which come last, one is enough to show what is going on.
    let notable = node
        .blockers
        .iter()
        .filter(|blocker| !blocker.cause.is_routine())
        .count();
    let shown = notable.clamp(1, BLOCKERS_PER_NODE);
    lines.extend(
        node.blockers
            .iter()
            .take(shown)
            .flat_map(|blocker| blocker_lines(blocker, now)),
    );
    if notable > shown {
        lines.push(format!("    and {} more", notable - shown));
    }
    lines
}

fn blocker_lines(blocker: &Blocker, now: Timestamp) -> Vec<String> {
    let cause = &blocker.cause;
    if cause.is_routine() {
        return vec![format!("    {}", style(cause).dim())];
    }
    let mut lines = vec![format!("    {}", style(cause).yellow())];
    if between(blocker.since, now) > REMEDY_AFTER {
        lines.push(format!("      → {}", cause.remedy()));
    }
    lines
}
