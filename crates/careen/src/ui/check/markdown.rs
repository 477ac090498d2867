//! A check's result as Markdown, for a ticket or a pull request.

use careen_forecast::CheckedApp;

use super::{Checked, outcomes_of, title_of, yaml_of};

impl Checked {
    pub(crate) fn markdown(&self) -> Vec<String> {
        let mut blocks = vec![
            format!("# Check of {}", escaped(&self.source)),
            format!("**{}**", self.verdict()),
            list(
                self.totals()
                    .iter()
                    .map(|(drain, text)| format!("{drain}: {text}")),
            ),
            escaped(&self.remarks().join(" ")),
        ];
        for group in self.groups() {
            blocks.push(format!("## {}", escaped(&group.title())));
            blocks.extend(group.apps.iter().flat_map(|app| app_blocks(app)));
        }
        let notes = self.notes();
        if !notes.is_empty() {
            blocks.extend([
                "## Notes".to_owned(),
                list(notes.iter().map(|note| escaped(note))),
            ]);
        }
        blocks.retain(|block| !block.is_empty());
        vec![blocks.join("\n\n")]
    }
}

fn app_blocks(app: &CheckedApp) -> [String; 5] {
    let [(careen, under_careen), (plain, under_plain)] = outcomes_of(app);
    let findings = app.open_findings().map(|it| {
        format!(
            "`{}`: {} **Fix:** {}",
            it.kind,
            escaped(&it.message),
            escaped(&it.fix)
        )
    });
    [
        format!("### {}", escaped(&title_of(app))),
        format!("| {careen} | {plain} |\n|---|---|\n| {under_careen} | {under_plain} |"),
        list(findings),
        app.caveat.unwrap_or_default().to_owned(),
        yaml_of(app)
            .map(|yaml| code_block(&yaml))
            .unwrap_or_default(),
    ]
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items.map(|item| format!("- {item}"))).join("\n")
}

/// The fence is longer than any run of backticks inside.
fn code_block(yaml: &str) -> String {
    let longest_run = yaml.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}yaml\n{yaml}\n{fence}")
}

/// Names, labels and annotations stay text. A word joiner keeps GitHub from making a link or a
/// mention of them, which a backslash does not.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        match character {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '#' | '|' | '~' | '&' | '!' | '$' => {
                safe.extend(['\\', character])
            }
            '@' => safe.push_str("@&#8288;"),
            _ if character.is_control() => safe.push(' '),
            _ => safe.push(character),
        }
    }
    safe.replace("://", ":&#8288;//")
        .replace("www.", "www&#8288;.")
}
