//! A check's result as one HTML page.

use careen_forecast::{CheckedApp, Effect};
use maud::{Markup, html};

use super::{Checked, outcomes_of, title_of, yaml_of};
use crate::ui::html::document;

impl Checked {
    pub(crate) fn page(&self) -> String {
        let groups = self.groups();
        let notes = self.notes();
        let body = html! {
            p { b class=(class_of(self.report.worst())) { (self.verdict()) } }
            ul {
                @for (drain, text) in self.totals() { li { (drain) ": " (text) } }
                @for remark in self.remarks() { li { (remark) } }
            }
            @if groups.len() > 1 {
                nav {
                    @for (index, group) in groups.iter().enumerate() {
                        a href=(format!("#owner-{index}")) { (group.title()) }
                    }
                }
            }
            @for (index, group) in groups.iter().enumerate() {
                section id=(format!("owner-{index}")) {
                    h2 { (group.title()) }
                    @for app in &group.apps { (article(app)) }
                }
            }
            @if !notes.is_empty() {
                h2 { "Notes" }
                ul { @for note in &notes { li { (note) } } }
            }
        };
        document("Readiness for a drain", &self.source, &body)
    }
}

fn article(app: &CheckedApp) -> Markup {
    let effects = [app.careen, app.plain_drain];
    html! {
        article {
            div {
                h3 { (title_of(app)) }
                @for ((drain, text), effect) in outcomes_of(app).into_iter().zip(effects) {
                    div { small { (drain) ": " } span class=(class_of(Some(effect))) { (text) } }
                }
                ul {
                    @for finding in app.open_findings() {
                        li { code { (finding.kind) } ": " (finding.message) br; b { "Fix: " } (finding.fix) }
                    }
                }
                @if let Some(caveat) = app.caveat { p { (caveat) } }
            }
            @if let Some(yaml) = yaml_of(app) { pre { (yaml) } }
        }
    }
}

fn class_of(effect: Option<Effect>) -> &'static str {
    match effect {
        None | Some(Effect::NoGap | Effect::Waits) => "good",
        Some(Effect::Downtime | Effect::LosesWork) => "short",
        Some(Effect::LosesData | Effect::Blocks) => "bad",
    }
}
