//! A whole roll as one HTML page, for a change ticket.

use std::fmt;

use careen_executor::RollHistory;
use careen_model::between;
use careen_planner::NodeResult;
use maud::{Markup, html};

use super::{
    history::{WholeRoll, date, result_text, run_ending, time_taken, versions},
    html::document,
    page::Charts,
    text::who,
};
use crate::timeline::{NodeLine, Timeline};

pub(crate) struct HistoryPage<'a> {
    pub(crate) cluster: &'a str,
    pub(crate) whole: &'a WholeRoll<'a>,
    /// What only the process of a run knows: its waits, and each app's ready pods.
    pub(crate) last_run: Option<&'a Timeline>,
}

impl fmt::Display for HistoryPage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let history = self.whole.history;
        let body = html! {
            p { b { (self.whole.verdict()) } }
            (self.runs())
            (self.failures())
            (self.downtime())
            (self.nodes())
            h2 { "Timeline" }
            @if history.runs.len() > 1 { p { "The time between runs is left out." } }
            (Charts(&timeline_of(history)).nodes())
            @if let Some(timeline) = self.last_run {
                @let suffix = if history.runs.len() > 1 { " in the last run" } else { "" };
                (Charts(timeline).blockers(&format!("Waits{suffix}"), &[]))
                h2 { "Apps" (suffix) }
                (Charts(timeline).apps())
            }
        };
        let title = format!("Roll {}", history.roll);
        let subtitle = format!(
            "On {}, over {}, from {}.",
            self.cluster,
            history.selection,
            date(history.started)
        );
        f.write_str(&document(&title, &subtitle, &body))
    }
}

impl HistoryPage<'_> {
    fn numbered_runs(&self) -> impl Iterator<Item = (usize, &careen_executor::Run)> {
        let history = self.whole.history;
        (history.dropped_runs + 1..).zip(&history.runs)
    }

    fn runs(&self) -> Markup {
        html! {
            h2 { "Runs" }
            @if self.whole.history.dropped_runs > 0 { p { "Earlier runs were dropped for lack of room." } }
            table.plain {
                tr { th { "run" } th { "started" } th { "by" } th { "options" } th { "end" } }
                @for (number, run) in self.numbered_runs() {
                    tr {
                        td { (number) }
                        td.whole { (date(run.started)) }
                        td {
                            (who(run.user.as_ref(), &run.host))
                            @if let Some(reason) = &run.reason { br; small { (reason) } }
                        }
                        td { code { (run.options.join(" ")) } }
                        td { (run_ending(run)) }
                    }
                }
            }
        }
    }

    fn failures(&self) -> Markup {
        let of_runs = self.numbered_runs().flat_map(|(number, run)| {
            let attempts = run.attempts.iter();
            attempts.filter_map(move |attempt| Some((number, attempt, attempt.failure.as_ref()?)))
        });
        let failures = Vec::from_iter(of_runs);
        html! {
            @if !failures.is_empty() {
                h2 { "Failures" }
                table.plain {
                    tr { th { "run" } th { "node" } th { "result" } th { "cause" } }
                    @for (number, attempt, failure) in failures {
                        tr {
                            td { (number) }
                            td { (attempt.node) }
                            td.bad.whole { (result_text(attempt.result)) }
                            td { (failure) }
                        }
                    }
                }
            }
        }
    }

    fn downtime(&self) -> Markup {
        let of_runs = self
            .numbered_runs()
            .flat_map(|(number, run)| run.downtime.iter().map(move |it| (number, it)));
        let outages = Vec::from_iter(of_runs);
        html! {
            h2 { "Downtime" }
            @if outages.is_empty() {
                p { "No app went down while careen watched." }
            } @else {
                table.plain {
                    tr { th { "run" } th { "app" } th { "with no ready pod" } }
                    @for (number, outage) in outages {
                        tr {
                            td { (number) }
                            td { (outage.app) " " small { (outage.kind) } }
                            td { (format!("{:.1}s", outage.seconds)) }
                        }
                    }
                }
            }
        }
    }

    fn nodes(&self) -> Markup {
        let headings = [
            "node",
            "result",
            "attempts",
            "started (UTC)",
            "took",
            "kubelet",
            "kernel",
            "image",
        ];
        html! {
            h2 { "Nodes" }
            table.plain {
                tr { @for heading in headings { th { (heading) } } }
                @for node in &self.whole.nodes {
                    tr {
                        td {
                            (node.name)
                            @if let Some(successor) = node.successor { br; small { "→ " (successor) } }
                        }
                        td class=(if node.result == Some(NodeResult::Done) { "whole good" } else { "whole bad" }) {
                            (result_text(node.result))
                        }
                        td { (node.attempts) }
                        td.whole { @if let Some(time) = node.started { (time.strftime("%F %T")) } }
                        td.whole { (time_taken(node).unwrap_or_default()) }
                        @for version in versions(node) { td { (version) } }
                    }
                }
            }
        }
    }
}

/// A row for each attempt, with the runs laid end to end.
fn timeline_of(history: &RollHistory) -> Timeline {
    let mut timeline = Timeline::default();
    for run in &history.runs {
        let offset = timeline.seconds;
        let seconds = |time| offset + between(run.started, time).as_secs_f64();
        for attempt in run.attempts.iter().filter(|it| !it.stages.is_empty()) {
            timeline.nodes.push(NodeLine {
                name: attempt.node.clone(),
                stages: attempt
                    .stages
                    .iter()
                    .map(|(time, stage)| (seconds(*time), *stage))
                    .collect(),
                end: attempt
                    .result
                    .map(|result| (seconds(attempt.ended.unwrap_or(run.until)), result)),
                cut_off_at: Some(seconds(run.until)),
            });
        }
        timeline.seconds = seconds(run.until);
    }
    timeline
}
