//! A timeline as HTML: its charts, and the page of one run.

use std::{collections::BTreeMap, fmt, time::Duration};

use careen_model::format_duration;
use careen_planner::{NodeReport, NodeResult, Report, Stage};
use maud::{Markup, html};

use super::{html::document, summary, text::counted};
use crate::timeline::{AppLine, NodeLine, Timeline};

/// The page shows this many apps and this many blockers. The JSON has all.
const MAX_ROWS: usize = 500;

pub(crate) struct Page<'a> {
    pub(crate) title: &'a str,
    pub(crate) subtitle: &'a str,
    pub(crate) report: &'a Report,
    pub(crate) timeline: &'a Timeline,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let charts = Charts(self.timeline);
        let body = html! {
            (self.outcome())
            (charts.blockers("Blockers", &self.report.nodes))
            h2 { "Nodes" }
            (charts.nodes())
            h2 { "Apps" }
            (charts.apps())
        };
        f.write_str(&document(self.title, self.subtitle, &body))
    }
}

impl Page<'_> {
    fn outcome(&self) -> Markup {
        let outcome = format!("{:?}", self.report.outcome);
        let done = self.report.count(NodeResult::Done);
        let apps = &self.timeline.apps;
        let down = apps.iter().filter(|app| app.lowest == 0).count();
        html! {
            p {
                b { (outcome) " after " (duration(self.timeline.seconds)) "." }
                " " (done) " of " (counted(self.report.nodes.len(), "node")) " done;"
                " " (down) " of " (counted(apps.len(), "app")) " went down."
            }
        }
    }
}

pub(super) struct Charts<'a>(pub(super) &'a Timeline);

impl Charts<'_> {
    /// Those that `nodes` ended with, and then those that the run waited for.
    pub(super) fn blockers(&self, heading: &str, nodes: &[NodeReport]) -> Markup {
        let mut rows = Vec::new();
        for node in nodes {
            for blocker in &node.blockers {
                let message = blocker.cause.to_string();
                let remedy = blocker.cause.remedy().to_string();
                rows.push(blocker_row(&node.name, "at the end", &message, &remedy));
            }
        }
        for wait in &self.0.blockers {
            let node = wait.node.as_deref().unwrap_or("the roll");
            let when = format!("at {}", duration(wait.seconds));
            rows.push(blocker_row(node, &when, &wait.message, &wait.remedy));
        }
        rows.truncate(MAX_ROWS);
        html! {
            @if !rows.is_empty() {
                h2 { (heading) }
                table {
                    tr { th { "node" } th { "when" } th { "what" } }
                    @for row in rows { (row) }
                }
            }
        }
    }

    pub(super) fn nodes(&self) -> Markup {
        let nodes = &self.0.nodes;
        let mut stages_in_order = BTreeMap::new();
        for (_, stage) in nodes.iter().flat_map(|node| &node.stages) {
            stages_in_order.insert(*stage as u8, stage);
        }
        html! {
            p.key {
                @for stage in stages_in_order.values() {
                    i class=(class_of(**stage)) {}
                    (stage)
                }
            }
            table {
                (self.header_with_time_axis("node", "result"))
                @for node in nodes { (self.node_row(node)) }
            }
        }
    }

    fn node_row(&self, node: &NodeLine) -> Markup {
        let (end, result) = match node.end {
            Some((time, result)) => {
                let text = summary::styled_result(result).force_styling(false);
                (time, text.to_string())
            }
            None => (
                node.cut_off_at.unwrap_or(self.0.seconds),
                "cut off".to_owned(),
            ),
        };
        let is_done = matches!(node.end, Some((_, NodeResult::Done)));
        let later_starts = node.stages.iter().skip(1).map(|(time, _)| *time);
        let stage_ends = later_starts.chain([end]);
        html! {
            tr {
                td { (node.name) }
                td class=(if is_done { "good" } else { "bad" }) { (result) }
                td {
                    div.track {
                        @for ((from, stage), to) in node.stages.iter().zip(stage_ends) {
                            @let left = self.percent(*from);
                            @let width = self.percent(to - from);
                            i class=(class_of(*stage))
                                style=(format!("left:{left:.2}%;width:{width:.2}%"))
                                title=(format!("{stage}: {:.1}s", to - from)) {}
                        }
                    }
                }
            }
        }
    }

    pub(super) fn apps(&self) -> Markup {
        let apps = &self.0.apps;
        let shown: Vec<_> = apps
            .iter()
            .filter(|app| !app.changes.is_empty())
            .take(MAX_ROWS)
            .collect();
        let hidden = apps.len() - shown.len();
        html! {
            p { "Ready pods, from none up. The hardest hit come first." }
            table {
                (self.header_with_time_axis("app", "fewest ready"))
                @for app in shown { (self.app_row(app)) }
            }
            @if hidden > 0 {
                p { "Not shown: " (counted(hidden, "app")) ", none of them hit harder." }
            }
        }
    }

    fn app_row(&self, line: &AppLine) -> Markup {
        let class = if line.lowest == 0 {
            "bad"
        } else if line.lowest < line.ready {
            "short"
        } else {
            "good"
        };
        html! {
            tr {
                td { (line.app.key) " " small { (line.app.kind) } }
                td class=(class) {
                    (line.lowest) " of " (line.ready)
                    @if line.lowest == 0 { (format!(", down {:.1}s", line.down_seconds)) }
                }
                td class=(class) {
                    svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                        path d=(self.ready_pods_path(line)) {}
                    }
                }
            }
        }
    }

    /// A step chart of the app's ready pods, as an SVG path in a square of 100 by 100.
    fn ready_pods_path(&self, line: &AppLine) -> String {
        let counts = line.changes.iter().map(|(_, count)| *count);
        let highest = counts.fold(line.ready, u32::max);
        let y = |count: u32| 95.0 - 90.0 * f64::from(count) / f64::from(highest);
        let mut path = format!("M0 {:.1}", y(line.ready));
        for (time, count) in &line.changes {
            path += &format!("H{:.2}V{:.1}", self.percent(*time), y(*count));
        }
        path + "H100"
    }

    fn header_with_time_axis(&self, first: &str, second: &str) -> Markup {
        html! {
            tr {
                th { (first) }
                th { (second) }
                th {
                    div.axis {
                        @for quarter in 0..=4 {
                            span { (duration(self.0.seconds * f64::from(quarter) / 4.0)) }
                        }
                    }
                }
            }
        }
    }

    fn percent(&self, seconds: f64) -> f64 {
        100.0 * seconds / self.0.seconds.max(0.1)
    }
}

fn blocker_row(node: &str, when: &str, message: &str, remedy: &str) -> Markup {
    html! {
        tr {
            td { (node) }
            td { (when) }
            td { (message) br; small { (remedy) } }
        }
    }
}

fn duration(seconds: f64) -> String {
    format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// The class in `page.css` that gives a stage its colour.
fn class_of(stage: Stage) -> &'static str {
    match stage {
        Stage::Provisioning => "provisioning",
        Stage::Admitted => "admitted",
        Stage::Draining => "draining",
        Stage::LeavingLoadBalancers => "leaving-load-balancers",
        Stage::Acting => "acting",
        Stage::Rebooting => "rebooting",
        Stage::Recovering => "recovering",
        Stage::Verifying => "verifying",
    }
}

#[cfg(test)]
mod tests {
    use careen_model::{App, Key};

    use super::*;
    use crate::timeline::Wait;

    #[test]
    fn names_stay_text() {
        let odd = || r#""><script>&"#.to_owned();
        let app = AppLine::new(
            App {
                kind: odd(),
                key: Key::new(odd(), odd()),
            },
            1,
            vec![(1.0, 0), (3.5, 1), (9.0, 0)],
            10.0,
        );
        let timeline = Timeline {
            seconds: 10.0,
            nodes: vec![NodeLine {
                cut_off_at: None,
                name: odd(),
                stages: vec![(0.0, Stage::Draining)],
                end: None,
            }],
            apps: vec![app],
            blockers: vec![Wait {
                seconds: 1.0,
                node: Some(odd()),
                message: odd(),
                remedy: odd(),
            }],
        };
        let page = Page {
            title: &odd(),
            subtitle: &odd(),
            report: &Report::default(),
            timeline: &timeline,
        }
        .to_string();
        assert_eq!(
            (
                page.contains("<script"),
                page.matches("&quot;&gt;&lt;script&gt;&amp;").count()
            ),
            (false, 10)
        );
        assert!(page.contains("0 of 1, down 3.5s"));
        assert!(page.contains(r#"class="draining""#) && page.contains(".draining {"));
    }
}
