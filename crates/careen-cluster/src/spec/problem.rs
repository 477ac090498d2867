//! What is wrong with a spec, and where.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Problem {
    /// Such as `spec.nodePools[1].replicas`.
    pub path: String,
    pub message: String,
    /// Only a spec that was read from a file has positions.
    #[serde(flatten)]
    pub position: Option<Position>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

impl Problem {
    pub fn at(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            message: message.into(),
            position: None,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// One or more problems.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub(crate) fn check(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Self(problems))
        }
    }
}

/// `; did you mean …?`, if one of the choices is close.
pub(super) fn suggestion<'a>(text: &str, choices: impl Iterator<Item = &'a str>) -> Option<String> {
    const CLOSE_ENOUGH: f64 = 0.8;
    let text = text[..text.floor_char_boundary(100)].to_lowercase();
    let scored =
        choices.map(|choice| (strsim::jaro_winkler(&text, &choice.to_lowercase()), choice));
    let (_, best) = scored
        .filter(|(score, _)| *score >= CLOSE_ENOUGH)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("; did you mean `{best}`?"))
}
