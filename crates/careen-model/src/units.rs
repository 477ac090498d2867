//! Durations, limits and quantities, as people and Kubernetes write them.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Text that is not what it should be. The message names the text and shows a valid form.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub String);

const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Reads a duration as kubectl does: `90s`, `1h30m`, `1.5h`, `0`. It also takes days, as in `30d`.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    let bad = || {
        ParseError(format!(
            "{text:?} is not a duration such as 90s, 5m or 1h30m"
        ))
    };
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text;
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(bad)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86400.0,
            _ => return Err(bad()),
        };
        seconds += unit * number.parse::<f64>().map_err(|_| bad())?;
        rest = tail;
        if rest.is_empty() {
            let duration = Duration::try_from_secs_f64(seconds)
                .ok()
                .filter(|duration| *duration <= LONGEST);
            return duration
                .ok_or_else(|| ParseError(format!("{text:?} is longer than ten years")));
        }
    }
}

/// Writes a duration to the second, such as `1m05s`.
pub fn format_duration(duration: Duration) -> String {
    let seconds = (duration + Duration::from_millis(500)).as_secs();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds:02}s"),
        (hours, minutes, _) => format!("{hours}h{minutes:02}m"),
    }
}

/// Saturates, because both values may come from a server.
pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Zero if `to` is the earlier one.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// How many nodes may be out at once. It is read from a number or from text, and always written as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub enum Limit {
    Nodes(usize),
    Percent(usize),
}

impl Default for Limit {
    fn default() -> Self {
        Self::Nodes(1)
    }
}

impl Limit {
    /// A percentage rounds down, but never to zero.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => (nodes * percent / 100).max(1),
        }
    }
}

impl FromStr for Limit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match (text.strip_suffix('%').map(str::parse), text.parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (None, Ok(count @ 1..)) => Ok(Self::Nodes(count)),
            _ => Err(ParseError(format!(
                "{text:?} is neither a count of at least 1 nor a percentage from 1% to 100%"
            ))),
        }
    }
}

impl TryFrom<serde_json::Value> for Limit {
    type Error = ParseError;

    fn try_from(value: serde_json::Value) -> Result<Self, ParseError> {
        as_text(&value).parse()
    }
}

/// For a field that people write with or without quotes.
pub(crate) fn as_text(value: &serde_json::Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

impl From<Limit> for String {
    fn from(limit: Limit) -> Self {
        limit.to_string()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// Kubernetes' number of pods, or percentage of them.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum Share {
    Count(u32),
    Percent(String),
}

impl Share {
    /// Rounds up, as budgets and `maxSurge` do.
    pub fn of(&self, total: u32) -> u32 {
        match self {
            Self::Count(count) => *count,
            Self::Percent(text) => total
                .saturating_mul(text.trim_end_matches('%').parse().unwrap_or(0))
                .div_ceil(100),
        }
    }

    pub fn of_rounded_down(&self, total: u32) -> u32 {
        match self {
            Self::Count(count) => *count,
            Self::Percent(_) => total.saturating_mul(self.of(100)) / 100,
        }
    }
}

/// A Kubernetes quantity, in thousandths.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(crate) struct Quantity(pub(crate) u64);

impl TryFrom<serde_json::Value> for Quantity {
    type Error = ParseError;

    fn try_from(value: serde_json::Value) -> Result<Self, ParseError> {
        let text = as_text(&value);
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
            .into_iter()
            .zip((1..).map(|power| 1024_f64.powi(power)));
        let decimal = ["n", "u", "m", "k", "M", "G", "T", "P", "E", ""]
            .into_iter()
            .zip([-3, -2, -1, 1, 2, 3, 4, 5, 6, 0].map(|power| 1000_f64.powi(power)));
        let mut units = binary.chain(decimal);
        let value = units.find_map(|(suffix, unit)| {
            Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * unit)
        });
        let value = value.filter(|value| value.is_finite());
        value
            .map(|value| Self((value * 1000.0).round() as u64))
            .ok_or(ParseError(format!("{text:?} is not a quantity")))
    }
}

/// Such as `500m` or `16Gi`.
pub fn parse_quantity(text: &str) -> Option<f64> {
    Quantity::try_from(serde_json::Value::from(text))
        .ok()
        .map(|quantity| quantity.0 as f64 / 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("1h30m", 5_400_000),
            ("1.5s", 1500),
            ("250ms", 250),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_millis(millis)),
                "{text}"
            );
        }
        for text in [
            "",
            "5",
            "s",
            "-5s",
            "5 s",
            "1w",
            "1..2s",
            "5m3",
            "99999999999999999999h",
            "５s",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        let written =
            [0, 59, 65, 7260].map(|seconds| format_duration(Duration::from_secs(seconds)));
        assert_eq!(written, ["0s", "59s", "1m05s", "2h01m"]);
    }

    #[test]
    fn limits() {
        for (text, of_ten) in [("3", 3), ("25%", 2), ("1%", 1), ("100%", 10)] {
            assert_eq!(
                text.parse::<Limit>().map(|limit| limit.of(10)),
                Ok(of_ten),
                "{text}"
            );
        }
        for text in ["0", "0%", "101%", "-1", "1.5", "%", "ten", ""] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_limit_is_read_with_or_without_quotes_and_written_with_them() {
        for (json, written) in [
            ("2", r#""2""#),
            (r#""2""#, r#""2""#),
            (r#""25%""#, r#""25%""#),
        ] {
            let limit: Limit = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&limit).unwrap(), written);
        }
        for json in ["0", "-1", "1.5", "true", "null"] {
            assert!(serde_json::from_str::<Limit>(json).is_err(), "{json}");
        }
    }

    #[test]
    fn quantities() {
        let read = |json: &str| {
            serde_json::from_str::<Quantity>(json)
                .map(|quantity| quantity.0)
                .ok()
        };
        for (json, thousandths) in [
            (r#""250m""#, 250),
            (r#""2""#, 2000),
            ("0.5", 500),
            (r#""1Ki""#, 1_024_000),
            (r#""1e3""#, 1_000_000),
        ] {
            assert_eq!(read(json), Some(thousandths), "{json}");
        }
        assert_eq!(
            [read(r#""lots""#), read(r#""inf""#), read("null")],
            [None; 3]
        );
    }
}
