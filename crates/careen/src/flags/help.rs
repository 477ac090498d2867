//! The layout of `--help`: examples first, and the connection flags behind `careen options`.

use clap::{Arg, ArgAction, Args, Command};

use super::{Connection, examples::examples_of};

const TEMPLATE: &str =
    "{about-with-newline}\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

const OPTIONS_HINT: &str =
    "`careen options` lists the flags that choose a cluster, which every command takes.";

pub(super) fn lay_out(parser: Command) -> Command {
    // The long form would put every description on a line of its own, and triple the length.
    let help = Arg::new("help")
        .short('h')
        .long("help")
        .global(true)
        .action(ArgAction::HelpShort)
        .help_heading("Output")
        .display_order(101)
        .help("Print help");
    let parser = parser.disable_help_flag(true).arg(help).mut_args(|flag| {
        let is_hidden = flag.is_hide_set() || flag.get_help_heading() == Some(Connection::HEADING);
        flag.hide(is_hidden)
    });
    with_examples(parser, "")
}

/// `path` is the command's name after `careen`, such as `cluster apply`.
fn with_examples(command: Command, path: &str) -> Command {
    if command.is_hide_set() {
        return command;
    }
    let examples = examples_of(path)
        .iter()
        .map(|(purpose, line)| format!("  # {purpose}\n  {line}"));
    let examples = Vec::from_iter(examples).join("\n");
    let footer = match command.get_after_help() {
        Some(own) => format!("{own}\n{OPTIONS_HINT}"),
        None => OPTIONS_HINT.to_owned(),
    };
    command
        .before_help(format!("Examples:\n{examples}"))
        .after_help(footer)
        .help_template(TEMPLATE)
        .mut_subcommands(|subcommand| {
            let path = format!("{path} {}", subcommand.get_name());
            with_examples(subcommand, path.trim_start())
        })
}

/// What `careen options` prints.
pub(crate) fn connection_options() -> String {
    Connection::augment_args(Command::new("careen"))
        .disable_help_flag(true)
        .max_term_width(110)
        .help_template("Every command takes these flags. Those that kubectl has work as in kubectl.\n\n{all-args}")
        .render_help()
        .to_string()
}

#[cfg(all(test, all_commands))]
mod tests {
    use super::*;
    use crate::flags::Cli;

    fn paths(command: &Command, path: &str) -> Vec<String> {
        let visible = command.get_subcommands().filter(|it| !it.is_hide_set());
        let below =
            visible.flat_map(|it| paths(it, format!("{path} {}", it.get_name()).trim_start()));
        [path.to_owned()].into_iter().chain(below).collect()
    }

    #[test]
    fn every_command_has_two_or_three_examples_that_parse() {
        for path in paths(&Cli::parser(), "") {
            let examples = examples_of(&path);
            assert!((2..=3).contains(&examples.len()), "careen {path}");
            for (_, line) in examples {
                let words = shlex::split(line).unwrap();
                let own = words.iter().skip_while(|word| *word != "careen");
                let own = own.take_while(|word| !matches!(word.as_str(), "|" | ">"));
                if let Err(error) = Cli::parser().try_get_matches_from(own) {
                    panic!("{line}: {error}");
                }
            }
        }
    }

    #[test]
    fn the_connection_flags_are_only_behind_options() {
        let help = Cli::parser()
            .try_get_matches_from(["careen", "roll", "--help"])
            .unwrap_err()
            .to_string();
        assert!(
            help.contains("Examples:") && !help.contains("--kubeconfig"),
            "{help}"
        );
        assert!(connection_options().contains("--tls-server-name"));
    }
}
