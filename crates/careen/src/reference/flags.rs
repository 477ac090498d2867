use std::collections::BTreeMap;

use clap::{Arg, Command, CommandFactory};

use super::row;
use crate::flags::{Cli, Connection};

/// The rows of each table that the page has so far, and the command under which it stands.
type Tables = BTreeMap<String, String>;

pub(super) fn generate() -> String {
    let mut parser = Cli::command();
    parser.build();
    let mut page = format!(
        "## Every command\n\n{}",
        table(&rows(parser.get_arguments()))
    );
    let mut tables = Tables::new();
    for command in parser.get_subcommands() {
        page += &section(command, "careen", &mut tables);
    }
    page
}

fn section(command: &Command, parent: &str, tables: &mut Tables) -> String {
    if command.is_hide_set() || command.get_name() == "help" {
        return String::new();
    }
    let name = format!("{parent} {}", command.get_name());
    let mut text = format!("## {name}\n\n{}.\n\n", command.get_about().unwrap());
    let is_own = |arg: &&Arg| {
        arg.get_help_heading() != Some(Connection::HEADING)
            && !matches!(arg.get_id().as_str(), "format" | "verbosity")
    };
    let mut headings: Vec<Option<&str>> = Vec::new();
    for arg in command.get_arguments().filter(is_own) {
        if !headings.contains(&arg.get_help_heading()) {
            headings.push(arg.get_help_heading());
        }
    }
    let mut shared: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for heading in headings {
        let rows = rows(
            command
                .get_arguments()
                .filter(is_own)
                .filter(|arg| arg.get_help_heading() == heading),
        );
        match (tables.get(&rows), heading) {
            _ if rows.is_empty() => {}
            (Some(first), Some(heading)) if rows.lines().count() > 1 => {
                shared.entry(first.clone()).or_default().push(heading)
            }
            _ => {
                text.extend(heading.map(|heading| format!("**{heading}**\n\n")));
                text += &table(&rows);
                tables.insert(rows, name.clone());
            }
        }
    }
    for (first, headings) in shared {
        let link = format!("[`{first}`](#{})", first.replace(' ', "-"));
        text += &format!(
            "It also takes these groups of flags of {link}: {}.\n\n",
            headings.join("; ")
        );
    }
    for subcommand in command.get_subcommands() {
        text += &section(subcommand, &name, tables);
    }
    text
}

fn table(rows: &str) -> String {
    format!("| flag | what it does | default |\n|---|---|---|\n{rows}\n")
}

fn rows<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let shown = args
        .filter(|arg| !arg.is_hide_set() && !matches!(arg.get_id().as_str(), "help" | "version"));
    shown
        .map(|arg| row([&spelling(arg), &description(arg), &default(arg)]))
        .collect()
}

fn spelling(arg: &Arg) -> String {
    let takes_a_value = arg
        .get_num_args()
        .is_some_and(|range| range.min_values() > 0);
    let value = arg
        .get_value_names()
        .filter(|_| takes_a_value || arg.is_positional());
    let short = arg.get_short().map(|short| format!("-{short},"));
    let long = arg.get_long().map(|long| format!("--{long}"));
    let words = short
        .into_iter()
        .chain(long)
        .chain(value.map(|names| names[0].to_string()));
    format!("`{}`", Vec::from_iter(words).join(" "))
}

fn description(arg: &Arg) -> String {
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let mut parts = vec![
        help.split(" [default: ")
            .next()
            .unwrap_or_default()
            .to_owned(),
    ];
    let values = arg.get_possible_values();
    if !values.is_empty() && !values.iter().any(|value| value.get_name() == "true") {
        let describe = |value: &clap::builder::PossibleValue| match value.get_help() {
            Some(help) => format!("`{}` ({help})", value.get_name()),
            None => format!("`{}`", value.get_name()),
        };
        parts.push(format!(
            "One of {}",
            Vec::from_iter(values.iter().map(describe)).join(", ")
        ));
    }
    parts.extend(
        arg.get_env()
            .map(|name| format!("Variable: `{}`", name.display())),
    );
    parts.retain(|part| !part.is_empty());
    parts.join(". ")
}

fn default(arg: &Arg) -> String {
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    match (help.split_once(" [default: "), arg.get_default_values()) {
        (Some((_, rest)), _) => rest.trim_end_matches(']').to_owned(),
        (None, [value]) if value != "false" => format!("`{}`", value.display()),
        _ => String::new(),
    }
}
