//! A check's result on a terminal.

use careen_forecast::{CheckedApp, Effect};
use console::style;

use super::{Checked, outcomes_of, title_of, yaml_of};
use crate::ui::text::wrapped;

impl Checked {
    pub(crate) fn lines(&self, width: usize) -> Vec<String> {
        let verdict = style(self.verdict()).bold();
        let verdict = match self.report.worst() {
            None => verdict.green(),
            Some(Effect::Blocks | Effect::LosesData) => verdict.red(),
            Some(_) => verdict.yellow(),
        };
        let mut lines = vec![verdict.to_string()];
        for (drain, text) in self.totals() {
            lines.extend(labelled("  ", drain, &text, width));
        }
        for remark in self.remarks() {
            lines.extend(wrapped(&remark, "", "  ", width));
        }
        for group in self.groups() {
            lines.extend([
                String::new(),
                style(group.title()).bold().underlined().to_string(),
            ]);
            lines.extend(group.apps.iter().flat_map(|app| app_lines(app, width)));
        }
        let notes = self.notes();
        if !notes.is_empty() {
            lines.extend([String::new(), style("Notes").bold().to_string()]);
            lines.extend(
                notes
                    .iter()
                    .flat_map(|note| wrapped(note, "  ", "    ", width)),
            );
        }
        lines
    }
}

fn labelled(indent: &str, drain: &str, text: &str, width: usize) -> Vec<String> {
    let label = format!("{indent}{:<21}", format!("{drain}:"));
    wrapped(text, &label, &" ".repeat(label.len()), width)
}

fn app_lines(app: &CheckedApp, width: usize) -> Vec<String> {
    let mut lines = vec![String::new(), format!("  {}", style(title_of(app)).bold())];
    for (drain, text) in outcomes_of(app) {
        lines.extend(labelled("    ", drain, &text, width));
    }
    for finding in app.open_findings() {
        let cause = format!("{}: {}", style(finding.kind).yellow(), finding.message);
        lines.extend(wrapped(&cause, "    ", "      ", width));
        lines.extend(wrapped(&finding.fix, "      → ", "        ", width));
    }
    if let Some(caveat) = app.caveat {
        lines.extend(wrapped(caveat, "    ", "    ", width));
    }
    // YAML is never wrapped, so that it can be copied.
    if let Some(yaml) = yaml_of(app) {
        lines.push(String::new());
        lines.extend(
            yaml.lines()
                .map(|line| format!("    {}", style(line).cyan())),
        );
    }
    lines
}
