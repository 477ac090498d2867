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
    text::{counted, printable, wrapped},
    time_left::{TimeLeft, is_held_up},
};

const BLOCKERS_PER_NODE: usize = 3;
const LINES_PER_BLOCKER: usize = 5;
/// A wait this long is worth the line that says how to end it.
const REMEDY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Live {
    bar: Bar,
    started: Instant,
    time_left: TimeLeft,
}

impl Live {
    fn new(bar: Bar) -> Self {
        Self {
            bar,
            started: Instant::now(),
            time_left: TimeLeft::default(),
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
        live.time_left = forecast.map(TimeLeft::by_plan).unwrap_or_default();
        Some(live)
    }

    pub(super) fn set_position(&self, position: u64) {
        self.bar.change(|frame| frame.position = position);
    }

    pub(super) fn show(&mut self, progress: &Progress) {
        let (rows, columns) = Term::stderr().size();
        let columns = usize::from(columns);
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
            .flat_map(|b| blocker_lines(b, columns, now))
            .collect();
        lines.extend(
            progress
                .under_way
                .iter()
                .flat_map(|node| node_lines(node, width, columns, now)),
        );
        // A view taller than the screen cannot be redrawn.
        let room = usize::from(rows).saturating_sub(3).max(1);
        if lines.len() > room {
            let hidden = lines.drain(room - 1..).count();
            lines.push(format!("… and {hidden} more lines"));
        }
        let fit = |line: &String| {
            truncate_str(&printable(line).replace(['\n', '\t'], " "), columns, "…").into_owned()
                + "\n"
        };
        let message = lines.iter().map(fit).collect();
        let left = match self.time_left.update(progress, self.started.elapsed()) {
            Some(left) if is_held_up(progress) => {
                format!(", about {} after this wait", format_duration(left))
            }
            Some(left) => format!(", about {} left", format_duration(left)),
            None => String::new(),
        };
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
}

fn node_lines(node: &NodeProgress, width: usize, columns: usize, now: Timestamp) -> Vec<String> {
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
            .flat_map(|blocker| blocker_lines(blocker, columns, now)),
    );
    if notable > shown {
        lines.push(format!("    and {} more", notable - shown));
    }
    lines
}

/// A message ends with its cause, so a long one is wrapped and not cut.
fn blocker_lines(blocker: &Blocker, columns: usize, now: Timestamp) -> Vec<String> {
    let cause = &blocker.cause;
    if cause.is_routine() {
        return vec![format!("    {}", style(cause).dim())];
    }
    let mut message = wrapped(&cause.for_the_terminal(), "    ", "      ", columns);
    if message.len() > LINES_PER_BLOCKER {
        let middle = 1..message.len() + 2 - LINES_PER_BLOCKER;
        message.splice(middle, ["      …".to_owned()]);
    }
    let mut lines: Vec<_> = message
        .iter()
        .map(|line| style(line).yellow().to_string())
        .collect();
    if between(blocker.since, now) > REMEDY_AFTER {
        lines.extend(wrapped(
            &cause.remedy().to_string(),
            "      → ",
            "        ",
            columns,
        ));
    }
    lines
}

#[cfg(test)]
mod tests {
    use careen_model::Key;
    use careen_planner::Cause;

    use super::*;

    #[test]
    fn the_cause_of_a_long_blocker_survives_on_a_narrow_terminal() {
        let pod = Key::new(
            "a-namespace-with-a-long-name",
            "an-application-with-a-long-name-5f7d9c8b64-x2x9z",
        );
        let blocker = Blocker {
            cause: Cause::Webhook {
                pod,
                detail: format!(
                    "{} the backup is still running",
                    "admission denied ".repeat(40)
                ),
            },
            since: Timestamp::UNIX_EPOCH,
        };
        let lines = blocker_lines(&blocker, 80, Timestamp::UNIX_EPOCH);
        assert_eq!(lines.len(), LINES_PER_BLOCKER);
        assert!(lines[0].contains("an-application-with"), "{lines:?}");
        assert!(
            lines[LINES_PER_BLOCKER - 1].contains("still running"),
            "{lines:?}"
        );
    }
}
