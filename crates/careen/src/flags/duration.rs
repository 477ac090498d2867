use std::{fmt, str::FromStr, time::Duration};

use careen_model::{ParseError, option_text, parse_duration};

/// A duration that clap can both read and show, so that `--help` has the option's real default.
#[derive(Clone, Copy)]
pub(super) struct DurationFlag(pub(super) Duration);

impl FromStr for DurationFlag {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_duration(text).map(Self)
    }
}

impl fmt::Display for DurationFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&option_text(self.0))
    }
}
