//! Label selectors, from objects and from the command line.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::Deserialize;

use crate::ParseError;

pub type Labels = BTreeMap<String, String>;

/// Matches labels that meet all its requirements. The empty selector matches everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireSelector")]
pub struct Selector(pub(crate) Vec<Requirement>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub(crate) struct Requirement {
    pub key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[serde(other)]
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<WireSelector> for Selector {
    fn from(wire: WireSelector) -> Self {
        let mut selector = Self::equal_to(wire.match_labels);
        selector.0.extend(wire.match_expressions);
        selector
    }
}

impl Selector {
    pub fn equal_to(labels: Labels) -> Self {
        Self(
            labels
                .into_iter()
                .map(|(key, v)| Requirement {
                    key,
                    operator: Operator::In,
                    values: vec![v],
                })
                .collect(),
        )
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.holds(labels.get(&requirement.key)))
    }

    /// The labels that whatever it matches must have, each with its value.
    pub fn required_labels(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0
            .iter()
            .filter_map(|it| Some((&it.key, it.only_value()?)))
    }

    /// Whether the answer would change if the label `key` were removed.
    pub fn depends_on(&self, key: &str, labels: &Labels) -> bool {
        let mentions_key = self.0.iter().any(|requirement| requirement.key == key);
        if !mentions_key {
            return false;
        }
        let matches_without_it = self.0.iter().all(|requirement| {
            let value = if requirement.key == key {
                None
            } else {
                labels.get(&requirement.key)
            };
            requirement.holds(value)
        });
        matches_without_it != self.matches(labels)
    }
}

impl Requirement {
    pub(crate) fn holds(&self, value: Option<&String>) -> bool {
        let listed = value.is_some_and(|value| self.values.contains(value));
        let order = || {
            Some(
                value?
                    .parse::<i64>()
                    .ok()?
                    .cmp(&self.values.first()?.parse().ok()?),
            )
        };
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
            Operator::Unknown => false,
        }
    }

    pub(crate) fn only_value(&self) -> Option<&String> {
        match (self.operator, &self.values[..]) {
            (Operator::In, [value]) => Some(value),
            _ => None,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let (negated, text) = text
            .trim()
            .strip_prefix('!')
            .map_or((false, text.trim()), |rest| (true, rest.trim()));
        let (key, rest) = text.split_at(
            text.find(|c| !is_plain(c) && c != '/')
                .unwrap_or(text.len()),
        );
        let rest = rest.trim();
        let single = |sign| rest.strip_prefix(sign).map(|value| vec![value]);
        let set = |word| {
            Some(
                rest.strip_prefix(word)?
                    .trim()
                    .strip_prefix('(')?
                    .strip_suffix(')')?
                    .split(',')
                    .collect(),
            )
        };
        let (operator, values) = match (negated, rest) {
            (true, "") => (Operator::DoesNotExist, Vec::new()),
            (true, _) => return None,
            (false, "") => (Operator::Exists, Vec::new()),
            (false, _) => [
                (Operator::In, single("==").or(single("=")).or(set("in"))),
                (Operator::NotIn, single("!=").or(set("notin"))),
                (Operator::Gt, single(">")),
                (Operator::Lt, single("<")),
            ]
            .into_iter()
            .find_map(|(operator, values)| Some((operator, values?)))?,
        };
        let mut values: Vec<String> = values.iter().map(|value| value.trim().to_owned()).collect();
        values.sort();
        let is_valid = |value: &String| match operator {
            Operator::Gt | Operator::Lt => value.parse::<i64>().is_ok(),
            _ => value.chars().all(is_plain),
        };
        let key_is_valid =
            key.matches('/').count() <= 1 && key.split('/').all(|part| !part.is_empty());
        (key_is_valid && values.iter().all(is_valid)).then(|| Self {
            key: key.to_owned(),
            operator,
            values,
        })
    }
}

impl FromStr for Selector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let bad = |part: &str| {
            ParseError(format!(
                "{part:?} is not a label requirement such as key=value, key!=value, key in (a,b) or !key"
            ))
        };
        let mut parsed = parts
            .map(|part| Requirement::parse(part).ok_or_else(|| bad(part)))
            .collect::<Result<Vec<_>, _>>()?;
        parsed.sort();
        Ok(Self(parsed))
    }
}

/// The same text for the same requirements, however they were typed.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(
            |Requirement {
                 key,
                 operator,
                 values,
             }| match (operator, values.join(",")) {
                (Operator::In, value) if values.len() == 1 => format!("{key}={value}"),
                (Operator::NotIn, value) if values.len() == 1 => format!("{key}!={value}"),
                (Operator::In, values) => format!("{key} in ({values})"),
                (Operator::NotIn, values) => format!("{key} notin ({values})"),
                (Operator::Exists | Operator::Unknown, _) => key.clone(),
                (Operator::DoesNotExist, _) => format!("!{key}"),
                (Operator::Gt, value) => format!("{key}>{value}"),
                (Operator::Lt, value) => format!("{key}<{value}"),
            },
        );
        f.write_str(&parts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_kubectl_reads_them() {
        let labels = Labels::from([
            ("a.io/pool".into(), "web".into()),
            ("cpus".into(), "8".into()),
        ]);
        for (text, matches) in [
            ("", true),
            ("a.io/pool=web", true),
            ("a.io/pool == web , cpus", true),
            ("a.io/pool!=web", false),
            ("gpu!=yes", true),
            ("a.io/pool in (db, web),!gpu", true),
            ("a.io/pool notin (db,web)", false),
            ("cpus>4,cpus<8", false),
            ("cpus=", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector), "{text}");
        }
        for text in [
            "=web", "a=b=c", "a in b", "a in (b", "!a=b", "a,,b", "a>b", "a b", "/a", "a=b c",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
