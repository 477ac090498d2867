//! A check's result. The wording is here, and each form of output has a module.

mod markdown;
mod page;
mod terminal;

use std::collections::BTreeMap;

use careen_forecast::{
    AppOwner, Change, ChangeAction, CheckReport, CheckedApp, Effect, Finding, FindingStatus,
    Unchecked,
};
use careen_model::format_duration;
use serde::Serialize;

use super::text::counted;

/// The result of `careen check -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checked {
    pub(crate) version: u32,
    pub(crate) source: String,
    pub(crate) unchecked: Vec<Unchecked>,
    pub(crate) passed_over: usize,
    #[serde(flatten)]
    pub(crate) report: CheckReport,
}

/// One owner's apps, worst first.
struct Group<'r> {
    owner: &'r AppOwner,
    apps: Vec<&'r CheckedApp>,
}

type EffectOf = fn(&Finding) -> Effect;

const DRAINS: [(&str, EffectOf); 2] = [
    ("under careen", |finding| finding.careen),
    ("under a plain drain", |finding| finding.plain_drain),
];

impl Checked {
    fn verdict(&self) -> String {
        let CheckReport {
            checked, healthy, ..
        } = self.report;
        let apps = counted(checked, "app");
        match checked - healthy {
            0 if checked == 0 => "There is no app to check.".to_owned(),
            0 if !self.unchecked.is_empty() => {
                format!("Checked {apps}, and nothing needs work, as far as the input tells.")
            }
            0 => format!("Checked {apps}, and nothing needs work."),
            1 => format!("1 of {apps} needs work before a drain."),
            count => format!("{count} of {apps} need work before a drain."),
        }
    }

    /// How many apps each kind of drain harms, and how.
    fn totals(&self) -> Vec<(&'static str, String)> {
        let verbs = [
            (Effect::Blocks, "blocks", "block"),
            (Effect::LosesData, "loses data", "lose data"),
            (Effect::LosesWork, "loses work", "lose work"),
            (Effect::Downtime, "goes down", "go down"),
        ];
        let total = |(drain, effect_of): (&'static str, EffectOf)| {
            let parts = verbs.into_iter().filter_map(|(effect, one, several)| {
                let has_effect =
                    |app: &&CheckedApp| app.open_findings().any(|it| effect_of(it) == effect);
                match self.report.apps.iter().filter(has_effect).count() {
                    0 => None,
                    1 => Some(format!("1 {one}")),
                    count => Some(format!("{count} {several}")),
                }
            });
            let text = Vec::from_iter(parts).join(", ");
            (
                drain,
                if text.is_empty() {
                    "none is harmed".to_owned()
                } else {
                    text
                },
            )
        };
        match self.report.worst() {
            None => Vec::new(),
            Some(_) => DRAINS.map(total).into(),
        }
    }

    /// What the reader should know beside the verdict.
    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        let healthy = self.report.healthy;
        if healthy > 0 && healthy < self.report.checked {
            let verb = if healthy == 1 { "is" } else { "are" };
            remarks.push(format!("{} {verb} healthy.", counted(healthy, "app")));
        }
        let findings = self.report.apps.iter().flat_map(|app| &app.findings);
        let accepted = findings
            .filter(|it| it.status == FindingStatus::Accepted)
            .count();
        if accepted > 0 {
            remarks.push(format!(
                "Their owners have accepted {}.",
                counted(accepted, "finding")
            ));
        }
        if !self.unchecked.is_empty() {
            let kinds = Vec::from_iter(self.unchecked.iter().map(|gap| gap.kinds.as_str()));
            remarks.push(format!(
                "Not in the input, and so not checked: {}.",
                kinds.join(", ")
            ));
        }
        remarks.extend(super::text::passed_over(self.passed_over));
        remarks
    }

    /// The apps that need work. The owner of the worst one comes first.
    fn groups(&self) -> Vec<Group<'_>> {
        let mut groups: Vec<Group> = Vec::new();
        let mut indexes = BTreeMap::new();
        for app in self.report.apps.iter().filter(|app| app.worst().is_some()) {
            let index = *indexes.entry(&app.owner).or_insert(groups.len());
            match groups.get_mut(index) {
                Some(group) => group.apps.push(app),
                None => groups.push(Group {
                    owner: &app.owner,
                    apps: vec![app],
                }),
            }
        }
        groups
    }

    /// Each message once, with the apps that it is about.
    fn notes(&self) -> Vec<String> {
        let mut apps_by_message: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for app in &self.report.apps {
            for note in app
                .findings
                .iter()
                .filter(|it| it.status == FindingStatus::Note)
            {
                apps_by_message
                    .entry(&note.message)
                    .or_default()
                    .push(title_of(app));
            }
        }
        let notes = apps_by_message.into_iter();
        notes
            .map(|(message, apps)| format!("{}: {message}", careen_planner::some_of(apps)))
            .collect()
    }
}

impl Group<'_> {
    fn title(&self) -> String {
        format!(
            "{} {}: {}",
            self.owner.by,
            self.owner.name,
            counted(self.apps.len(), "app")
        )
    }
}

fn title_of(app: &CheckedApp) -> String {
    format!("{} {}", app.app.kind, app.app.key)
}

/// What each kind of drain does to the app, worst first.
fn outcomes_of(app: &CheckedApp) -> [(&'static str, String); 2] {
    DRAINS.map(|(drain, effect_of)| {
        let findings = app
            .findings
            .iter()
            .filter(|it| effect_of(it) != Effect::NoGap);
        let phrases: BTreeMap<_, _> = findings
            .map(|it| (effect_of(it), phrase(it, effect_of(it))))
            .collect();
        let text = Vec::from_iter(phrases.into_values().rev()).join("; ");
        (
            drain,
            if text.is_empty() {
                "moves with no gap".to_owned()
            } else {
                text
            },
        )
    })
}

fn phrase(finding: &Finding, effect: Effect) -> String {
    match (effect, finding.downtime.and_then(|it| it.duration)) {
        (Effect::NoGap, _) => "moves with no gap".to_owned(),
        (Effect::Waits, _) => "is waited for".to_owned(),
        (Effect::Downtime, Some(time)) => {
            format!(
                "is down for about {}",
                format_duration(time.max(std::time::Duration::from_secs(1)))
            )
        }
        (Effect::Downtime, None) => "is down until its node is back".to_owned(),
        (Effect::LosesWork, _) => "loses work".to_owned(),
        (Effect::LosesData, _) => "loses data".to_owned(),
        (Effect::Blocks, _) => "blocks".to_owned(),
    }
}

/// The app's changes as YAML, each under a comment that says what to do with it.
fn yaml_of(app: &CheckedApp) -> Option<String> {
    let document = |change: &Change| {
        let verb = match change.action {
            ChangeAction::Patch => "Merge into",
            ChangeAction::Create => "Create",
            ChangeAction::Delete => "Delete",
        };
        // Long values stay on one line, so that they can be pasted at any indentation.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        let content = match change.action {
            ChangeAction::Delete => String::new(),
            _ => serde_saphyr::to_string_with_options(&change.content, options).unwrap_or_default(),
        };
        let object = format!("{} {}", change.kind, change.key).replace(char::is_control, " ");
        format!("# {verb} {object}\n{content}")
            .trim_end()
            .to_owned()
    };
    let documents: Vec<_> = app.changes.iter().map(document).collect();
    (!documents.is_empty()).then(|| documents.join("\n---\n"))
}
