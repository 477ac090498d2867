//! A roll's timeline as one HTML page. It has no script, and loads nothing.

use std::{collections::BTreeMap, fmt, time::Duration};

use careen_plan::{NodeResult, Report, format_duration};

use super::{counted, summary};
use crate::timeline::{AppLine, NodeLine, Timeline};

/// Of apps and of blockers. The JSON has all.
const MOST_ROWS: usize = 500;

/// Whatever comes from a cluster or a user goes into the page as this.
struct Text<T>(T);

impl<T: fmt::Display> fmt::Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => write!(f, "{c}"),
        })
    }
}

pub(crate) struct Page<'a> {
    pub(crate) title: &'a str,
    pub(crate) subtitle: &'a str,
    pub(crate) report: &'a Report,
    pub(crate) timeline: &'a Timeline,
}

fn duration(seconds: f64) -> String {
    format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (title, Timeline { seconds, apps, .. }) = (Text(self.title), self.timeline);
        writeln!(
            f,
            r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">"#
        )?;
        writeln!(
            f,
            r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#
        )?;
        writeln!(
            f,
            "<title>{title}</title><style>\n{}</style>",
            include_str!("page.css")
        )?;
        writeln!(f, "<h1>{title}</h1><small>{}</small>", Text(self.subtitle))?;
        let (down, outcome) = (
            apps.iter().filter(|app| app.lowest == 0).count(),
            self.report.outcome,
        );
        let nodes = format!(
            "{} of {}",
            self.report.count(NodeResult::Done),
            counted(self.report.nodes.len(), "node")
        );
        writeln!(
            f,
            "<p><b>{outcome:?} after {}.</b> {nodes} done; {down} of {} went down.</p>",
            duration(*seconds),
            counted(apps.len(), "app")
        )?;
        self.blockers(f)?;
        self.nodes(f)?;
        self.apps(f)
    }
}

impl Page<'_> {
    fn percent(&self, seconds: f64) -> f64 {
        100.0 * seconds / self.timeline.seconds.max(0.1)
    }

    fn head(&self, f: &mut fmt::Formatter<'_>, first: &str, second: &str) -> fmt::Result {
        let ticks = (0..=4).map(|quarter| {
            format!(
                "<span>{}</span>",
                duration(self.timeline.seconds * f64::from(quarter) / 4.0)
            )
        });
        writeln!(
            f,
            r#"<table><tr><th>{first}<th>{second}<th><div class="axis">{}</div>"#,
            String::from_iter(ticks)
        )
    }

    fn blockers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waits = self.timeline.blockers.iter().map(|it| {
            (
                it.node.as_deref(),
                format!("at {}", duration(it.seconds)),
                it.message.clone(),
                it.remedy.clone(),
            )
        });
        let lasting = self.report.nodes.iter().flat_map(|node| {
            node.blockers.iter().map(|it| {
                (
                    Some(&*node.name),
                    "at the end".to_owned(),
                    it.cause.to_string(),
                    it.cause.remedy(),
                )
            })
        });
        let rows = Vec::from_iter(lasting.chain(waits).take(MOST_ROWS));
        if rows.is_empty() {
            return Ok(());
        }
        writeln!(f, "<h2>Blockers</h2><table><tr><th>node<th>when<th>what")?;
        for (node, when, message, remedy) in rows {
            writeln!(
                f,
                "<tr><td>{}<td>{when}<td>{}<br><small>{}</small>",
                Text(node.unwrap_or("the roll")),
                Text(message),
                Text(remedy)
            )?;
        }
        writeln!(f, "</table>")
    }

    fn nodes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = &self.timeline.nodes;
        let stages = BTreeMap::from_iter(
            nodes
                .iter()
                .flat_map(|node| &node.stages)
                .map(|(_, stage)| (*stage as u8, stage)),
        );
        let key = String::from_iter(
            stages
                .values()
                .map(|stage| format!(r#"<i class="{stage:?}"></i>{stage}"#)),
        );
        writeln!(f, r#"<h2>Nodes</h2><p class="key">{key}</p>"#)?;
        self.head(f, "node", "result")?;
        for NodeLine { name, stages, end } in nodes {
            let result = end.map_or("cut off".into(), |(_, result)| {
                summary::styled_result(result)
                    .force_styling(false)
                    .to_string()
            });
            let class = if end.is_some_and(|(_, result)| result == NodeResult::Done) {
                "good"
            } else {
                "bad"
            };
            write!(
                f,
                r#"<tr><td>{}<td class="{class}">{result}<td><div class="track">"#,
                Text(name)
            )?;
            let ends = stages
                .iter()
                .skip(1)
                .map(|(time, _)| *time)
                .chain([end.map_or(self.timeline.seconds, |(time, _)| time)]);
            for ((from, stage), to) in stages.iter().zip(ends) {
                let (left, width) = (self.percent(*from), self.percent(to - from));
                write!(
                    f,
                    r#"<i class="{stage:?}" style="left:{left:.2}%;width:{width:.2}%" title="{stage}: {:.1}s"></i>"#,
                    to - from
                )?;
            }
            writeln!(f, "</div>")?;
        }
        writeln!(f, "</table>")
    }

    fn apps(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let apps = &self.timeline.apps;
        let shown = Vec::from_iter(
            apps.iter()
                .filter(|app| !app.changes.is_empty())
                .take(MOST_ROWS),
        );
        writeln!(
            f,
            "<h2>Apps</h2><p>Ready pods, from none up. The hardest hit come first.</p>"
        )?;
        self.head(f, "app", "fewest ready")?;
        for AppLine {
            app,
            ready,
            lowest,
            down_seconds,
            changes,
        } in &shown
        {
            let (class, note) = match lowest {
                0 => ("bad", format!(", down {down_seconds:.1}s")),
                _ => (if lowest < ready { "short" } else { "good" }, String::new()),
            };
            let top = changes
                .iter()
                .map(|(_, count)| *count)
                .fold(*ready, u32::max);
            let height = |count: u32| 95.0 - 90.0 * f64::from(count) / f64::from(top);
            let steps =
                String::from_iter(changes.iter().map(|(time, count)| {
                    format!("H{:.2}V{:.1}", self.percent(*time), height(*count))
                }));
            write!(
                f,
                r#"<tr><td>{} <small>{}</small><td class="{class}">{lowest} of {ready}{note}"#,
                Text(&app.key),
                Text(&app.kind)
            )?;
            let path = format!(r#"<path d="M0 {:.1}{steps}H100"/>"#, height(*ready));
            writeln!(
                f,
                r#"<td class="{class}"><svg viewBox="0 0 100 100" preserveAspectRatio="none">{path}</svg>"#
            )?;
        }
        let rest = (apps.len() > shown.len()).then(|| {
            format!(
                "<p>Not shown: {}, none of them hit harder.</p>",
                counted(apps.len() - shown.len(), "app")
            )
        });
        writeln!(f, "</table>{}", rest.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use careen_plan::{App, Key, Stage};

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
                name: odd(),
                stages: vec![(0.0, Stage::Emptying)],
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
                page.matches("&#34;&#62;&#60;script&#62;&#38;").count()
            ),
            (false, 10)
        );
        assert!(page.contains("0 of 1, down 3.5s"));
    }
}
