//! The config file's `roll:` section, which holds defaults for the flags of `roll`, `plan` and
//! `rehearse`. `check` takes those that say how pods leave.
//!
//! Each entry becomes a flag on the command line, unless that has the flag already or one that
//! contradicts it. A list adds to the command line's. So there is one parser, with one set of rules.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, parser::ValueSource};
use serde_json::{Map, Value};

use crate::{
    config,
    flags::{Cli, Format},
};

const COMMANDS: [&str; 3] = ["roll", "plan", "rehearse"];
/// A command line that has one of these overrides them all.
const SELECTION: [&str; 3] = ["names", "selector", "all"];
/// These are defaults only for a roll that reboots.
const OF_A_REBOOT: [&str; 3] = ["if_required", "reboot_image", "reboot_command"];

pub(crate) enum ParseError {
    Usage(clap::Error),
    Config(Format, anyhow::Error),
}

pub(crate) fn parse(mut parser: Command, mut arguments: Vec<OsString>) -> Result<Cli, ParseError> {
    // What the command line lacks may be in the file, so this first reading demands nothing.
    let typed = parser
        .clone()
        .ignore_errors(true)
        .try_get_matches_from(&arguments);
    if let Ok(typed) = &typed
        && let Some((name, typed)) = typed.subcommand()
        && (COMMANDS.contains(&name) || name == "check")
        // One that this build lacks is hidden, and has none of the flags.
        && parser.find_subcommand(name).is_some_and(|it| !it.is_hide_set())
    {
        parser.build();
        let format = typed.get_one("format").copied().unwrap_or(Format::Text);
        let defaults = defaults_from_file(&parser, name, typed)
            .map_err(|error| ParseError::Config(format, error))?;
        let end_of_flags = arguments
            .iter()
            .position(|it| it == "--")
            .unwrap_or(arguments.len());
        arguments.splice(
            end_of_flags..end_of_flags,
            defaults.into_iter().map(OsString::from),
        );
    }
    let matches = parser
        .try_get_matches_from(arguments)
        .map_err(ParseError::Usage)?;
    Cli::from_arg_matches(&matches).map_err(ParseError::Usage)
}

fn defaults_from_file(parser: &Command, name: &str, typed: &ArgMatches) -> Result<Vec<String>> {
    let Some((path, config)) = config::load(typed.get_one::<PathBuf>("config").cloned())? else {
        return Ok(Vec::new());
    };
    let flags = match &config["roll"] {
        Value::Null => Ok(Vec::new()),
        Value::Object(section) => flags_for(parser, name, typed, section),
        _ => Err(anyhow!("`roll`: expected options with their values")),
    };
    flags.with_context(|| path.display().to_string())
}

fn flags_for(
    parser: &Command,
    name: &str,
    typed: &ArgMatches,
    section: &Map<String, Value>,
) -> Result<Vec<String>> {
    let command = parser
        .find_subcommand(name)
        .context("there is no such command")?;
    let mut wanted = Vec::new();
    for (key, value) in section {
        let mut commands = COMMANDS
            .iter()
            .filter_map(|name| parser.find_subcommand(name));
        if !commands.any(|command| option_named(command, key).is_some()) {
            bail!(
                "`roll.{key}`: there is no such option; keys are the flags' names, as in maxUnavailable"
            );
        }
        // `report`, for one, is no option of `plan`.
        let applies = |option: &&Arg| name != "check" || option.get_help_heading() == Some("Pods");
        if let Some(option) = option_named(command, key).filter(applies) {
            let flags = as_flags(option, value).with_context(|| format!("`roll.{key}`"))?;
            if !flags.is_empty() && !is_overridden(command, typed, option) {
                wanted.push((option.get_id().as_str(), flags));
            }
        }
    }
    let reboots = (name != "check" && is_typed(typed, "reboot"))
        || wanted.iter().any(|(id, _)| *id == "reboot");
    wanted.retain(|(id, _)| reboots || !OF_A_REBOOT.contains(id));
    Ok(wanted.into_iter().flat_map(|(_, flags)| flags).collect())
}

/// `maxUnavailable` and `max-unavailable` both name `--max-unavailable`.
fn option_named<'c>(command: &'c Command, key: &str) -> Option<&'c Arg> {
    let plain = |name: &str| name.replace('-', "").to_lowercase();
    let mut options = command.get_arguments();
    options.find(|option| {
        let long = option
            .get_long()
            .filter(|long| !matches!(*long, "config" | "help"));
        long.is_some_and(|long| plain(long) == plain(key))
    })
}

fn is_typed(typed: &ArgMatches, id: &str) -> bool {
    matches!(
        typed.value_source(id),
        Some(ValueSource::CommandLine | ValueSource::EnvVariable)
    )
}

fn is_overridden(command: &Command, typed: &ArgMatches, option: &Arg) -> bool {
    let conflicts = |one: &Arg, other: &Arg| {
        let rivals = command.get_arg_conflicts_with(one);
        rivals.iter().any(|rival| rival.get_id() == other.get_id())
    };
    let is_a_list = matches!(option.get_action(), ArgAction::Append);
    let selects = |it: &Arg| SELECTION.contains(&it.get_id().as_str());
    let mut given = command
        .get_arguments()
        .filter(|it| is_typed(typed, it.get_id().as_str()));
    given.any(|other| {
        (other.get_id() == option.get_id() && !is_a_list)
            || (selects(other) && selects(option))
            || conflicts(other, option)
            || conflicts(option, other)
    })
}

fn as_flags(option: &Arg, value: &Value) -> Result<Vec<String>> {
    let flag = format!("--{}", option.get_long().unwrap_or_default());
    let values = match (option.get_action(), value) {
        (ArgAction::SetTrue, Value::Bool(true)) => return Ok(vec![flag]),
        (ArgAction::SetTrue, Value::Bool(false)) => return Ok(Vec::new()),
        (ArgAction::SetTrue, _) => bail!("expected true or false"),
        (ArgAction::Append, Value::Array(values)) => values.iter().collect(),
        (_, value) => vec![value],
    };
    let mut flags = Vec::new();
    for value in values {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => bail!("expected a single value"),
        };
        check_value(option, &text)?;
        flags.push(format!("{flag}={text}"));
    }
    Ok(flags)
}

/// Without this, a bad value would be blamed on a flag that the user has not typed.
fn check_value(option: &Arg, text: &str) -> Result<()> {
    let value = Arg::new("value")
        .value_parser(option.get_value_parser().clone())
        .value_delimiter(option.get_value_delimiter());
    let checked = Command::new("careen")
        .arg(value)
        .try_get_matches_from(["careen", "--", text]);
    let Err(error) = checked else {
        return Ok(());
    };
    match std::error::Error::source(&error) {
        Some(cause) => bail!("{cause}"),
        None => bail!("{}", error.kind()),
    }
}
