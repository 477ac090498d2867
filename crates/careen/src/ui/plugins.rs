//! The results of `careen plugin`, as text.

use careen_executor::FoundPlugin;
use careen_plugin::host::{Finding, Verdict};
use console::style;

pub(crate) fn list(plugins: &[FoundPlugin]) -> Vec<String> {
    let width = plugins
        .iter()
        .map(|plugin| plugin.id.chars().count())
        .max()
        .unwrap_or(0);
    let row = |plugin: &FoundPlugin| {
        let state = if plugin.enabled {
            style("on ").green()
        } else {
            style("off").dim()
        };
        format!(
            "{:<width$}  {state}  {}",
            plugin.id,
            plugin.source.as_deref().unwrap_or("built in")
        )
    };
    plugins.iter().map(row).collect()
}

pub(crate) fn check(findings: &[Finding], conforms: bool) -> Vec<String> {
    let row = |Finding {
                   step,
                   verdict,
                   detail,
               }: &Finding| {
        let verdict = match verdict {
            Verdict::Pass => style("pass").green(),
            Verdict::Warn => style("warn").yellow(),
            Verdict::Fail => style("FAIL").red(),
            Verdict::Skip => style("skip").dim(),
        };
        format!("{verdict}  {step:<16} {detail}")
            .trim_end()
            .to_owned()
    };
    let verdict = if conforms {
        "The plugin conforms."
    } else {
        "The plugin does not conform."
    };
    findings
        .iter()
        .map(row)
        .chain([verdict.to_owned()])
        .collect()
}
