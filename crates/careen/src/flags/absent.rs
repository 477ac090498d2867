//! In place of `extra/`, for a build without its commands: each of them says why it is missing.

use clap::{Arg, ArgMatches, Command, Error, FromArgMatches, Subcommand, error::ErrorKind};

const NAMES: [&str; 6] = ["rehearse", "cluster", "agent", "operator", "guard", "demo"];

const REASON: &str = if cfg!(target_os = "linux") {
    "not in this build; build careen with `--features all-commands`"
} else {
    "for Linux only"
};

pub(crate) enum ExtraCommand {}

impl ExtraCommand {
    pub(crate) fn is_rehearsal(&self) -> bool {
        match *self {}
    }

    pub(crate) fn is_service(&self) -> bool {
        match *self {}
    }
}

impl Subcommand for ExtraCommand {
    fn augment_subcommands(parser: Command) -> Command {
        let anything = Arg::new("arguments")
            .num_args(0..)
            .allow_hyphen_values(true)
            .hide(true);
        let commands = NAMES.map(|name| {
            Command::new(name)
                .about(format!("This command is {REASON}"))
                .hide(true)
                .disable_help_flag(true)
                .arg(&anything)
        });
        // A config file that has `roll.speed` must do for every build.
        let speed = Arg::new("speed").long("speed").hide(true);
        parser
            .subcommands(commands)
            .mut_subcommand("rehearse", |rehearse| rehearse.arg(speed))
    }

    fn augment_subcommands_for_update(parser: Command) -> Command {
        Self::augment_subcommands(parser)
    }

    fn has_subcommand(name: &str) -> bool {
        NAMES.contains(&name)
    }
}

impl FromArgMatches for ExtraCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let name = matches.subcommand_name().unwrap_or_default();
        Err(Error::raw(
            ErrorKind::InvalidSubcommand,
            format!("`careen {name}` is {REASON}\n"),
        ))
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), Error> {
        match *self {}
    }
}

#[cfg(all(test, all_commands))]
mod tests {
    use super::*;

    #[test]
    fn each_extra_command_says_that_it_is_missing_whatever_its_arguments() {
        let real = crate::flags::extra::ExtraCommand::augment_subcommands(Command::new("careen"));
        for name in real.get_subcommands().map(Command::get_name) {
            for arguments in ["", "--help", "apply -f spec.yaml --yes"] {
                let matches = ExtraCommand::augment_subcommands(Command::new("careen"))
                    .try_get_matches_from(format!("careen {name} {arguments}").split_whitespace())
                    .unwrap();
                let error = ExtraCommand::from_arg_matches(&matches).err().unwrap();
                let expected = format!("`careen {name}` is not in this build");
                assert!(error.to_string().contains(&expected), "{error}");
            }
        }
    }
}
