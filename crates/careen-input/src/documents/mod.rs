//! Reads Kubernetes objects from JSON or YAML: one document or several, each an object or a List.
//!
//! A file may be much larger than what is wanted of it. So it is read as a stream, and each object
//! is converted to the caller's own, smaller type as soon as it has been parsed.

mod error;
mod json;
mod kubectl;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use serde_json::Value;

pub use self::error::{ContentError, DocumentError, SyntaxError};
use self::tree::Document;
use crate::text::TextReader;

/// Text up to this length is parsed from memory, and longer text is told apart by this much of it.
const LOOKAHEAD_BYTES: usize = 4 << 20;

/// Calls `visit` with each object, and returns how many documents were not empty.
///
/// The items of a List are visited when the List has ended, because only then is it known to be whole.
pub fn for_each_object<T: From<Value>, E>(
    text: TextReader,
    visit: impl FnMut(T) -> Result<(), E>,
) -> Result<usize, DocumentError<E>> {
    with_lookahead(text, LOOKAHEAD_BYTES, visit)
}

fn with_lookahead<T: From<Value>, E>(
    mut text: TextReader,
    lookahead: usize,
    mut visit: impl FnMut(T) -> Result<(), E>,
) -> Result<usize, DocumentError<E>> {
    let stray_output = kubectl::stray_output_in(text.peek(lookahead)?);
    let mut number = 0;
    let result = for_each_document(&mut text, lookahead, |line, document: Document<T>| {
        number += 1;
        document
            .unpack(&mut visit)
            .map_err(|error| DocumentError::Content {
                number,
                line,
                error,
            })
    });
    if let Some(failure) = text.take_failure() {
        return Err(failure.into());
    }
    match (result, stray_output) {
        (Err(DocumentError::Syntax(_)), Some(cause)) => Err(cause.into()),
        (result, _) => result.map(|()| number),
    }
}

/// Calls `visit` with each document that is not empty, and the line on which it starts.
fn for_each_document<T: From<Value>, E>(
    text: &mut TextReader,
    lookahead: usize,
    mut visit: impl FnMut(usize, Document<T>) -> Result<(), DocumentError<E>>,
) -> Result<(), DocumentError<E>> {
    if json::is_json(text.peek(lookahead)?) {
        let (lines, documents) = json::read(text, &mut visit)?;
        let rest = text.peek(kubectl::START_OF_LOGS.len())?;
        if rest.starts_with(kubectl::START_OF_LOGS) {
            return Err(SyntaxError::DumpWithLogs.into());
        }
        // Whatever follows a line of `---` is YAML, of which JSON is a subset.
        if text.peek(1)?.is_empty() {
            return Ok(());
        }
        return yaml::read_stream(text, yaml::Preceding { lines, documents }, &mut visit);
    }
    match text.rest() {
        Some(whole) => yaml::read_str(whole, &mut visit),
        None => yaml::read_stream(text, yaml::Preceding::default(), &mut visit),
    }
}
