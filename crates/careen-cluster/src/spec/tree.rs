//! A document in which every key and value knows its position.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::problem::{Position, Problem};

pub(super) type Tree = Spanned<Content>;

pub(super) enum Content {
    Scalar(Value),
    List(Vec<Tree>),
    Map(Vec<(Spanned<String>, Tree)>),
}

pub(super) fn position(location: Location) -> Option<Position> {
    if location.line() == 0 {
        return None;
    }
    Some(Position {
        line: location.line(),
        column: location.column(),
    })
}

/// YAML, and so JSON too.
pub(super) fn parse(text: &str) -> Result<Tree, Problem> {
    // A snippet could quote a secret.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let mut documents: Vec<Tree> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| Problem {
            position: error.location().and_then(position),
            ..Problem::at(
                "",
                format!(
                    "this is not valid YAML: {error}{}",
                    no_break_space_hint(text)
                ),
            )
        })?;
    documents.retain(|document| !matches!(document.value, Content::Scalar(Value::Null)));
    match documents.get(1) {
        Some(second) => Err(Problem {
            position: position(second.referenced),
            ..Problem::at(
                "",
                "a file holds one cluster, and this is a second document",
            )
        }),
        None => documents.pop().ok_or(Problem::at("", "the file is empty")),
    }
}

/// Text that is copied from a web page has them, and no editor shows them.
fn no_break_space_hint(text: &str) -> String {
    match text.lines().position(|line| line.contains('\u{a0}')) {
        Some(index) => format!(
            "; line {} has a no-break space, which YAML does not take for a space",
            index + 1
        ),
        None => String::new(),
    }
}

pub(super) fn without_positions(value: Value) -> Tree {
    fn nowhere<T>(value: T) -> Spanned<T> {
        Spanned::new(value, Location::UNKNOWN, Location::UNKNOWN)
    }
    nowhere(match value {
        Value::Array(items) => Content::List(items.into_iter().map(without_positions).collect()),
        Value::Object(map) => Content::Map(
            map.into_iter()
                .map(|(key, value)| (nowhere(key), without_positions(value)))
                .collect(),
        ),
        scalar => Content::Scalar(scalar),
    })
}

/// A number or a boolean as it was written: `1.30` is not `1.3`.
pub(super) fn as_written<'t>(text: &'t str, tree: &Tree) -> Option<&'t str> {
    let span = tree.defined.span();
    let start = usize::try_from(span.byte_offset()?).ok()?;
    text.get(start..start + usize::try_from(span.byte_len()?).ok()?)
        .filter(|written| !written.is_empty())
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Anything)
    }
}

struct Anything;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Anything {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Content::Map)
    }
}
