//! Parses YAML documents as kubectl does.

use std::io::{self, Read};

use serde_json::Value;
use serde_saphyr::{Options, Spanned};

use super::{
    error::{DocumentError, MAX_DEPTH, SyntaxError},
    tree::{Document, TOO_DEEP},
};
use crate::text::TextReader;

/// What has already been read of a file.
#[derive(Default)]
pub(super) struct Preceding {
    pub(super) lines: usize,
    pub(super) documents: usize,
}

/// The limits on aliases hold for all of `text` together, as they must for a manifest from a custom resource.
pub(super) fn read_str<T: From<Value>, E>(
    text: &str,
    visit: &mut impl FnMut(usize, Document<T>) -> Result<(), DocumentError<E>>,
) -> Result<(), DocumentError<E>> {
    let documents: Vec<Spanned<Document<T>>> =
        serde_saphyr::from_multiple_with_options(text, options(text.len()))
            .map_err(|error| describe(&error, document_at(text, line_of(&error))))?;
    for document in documents {
        if !matches!(document.value, Document::Null) {
            visit(document.referenced.line() as usize, document.value)?;
        }
    }
    Ok(())
}

/// Here the limits on aliases hold for each document.
pub(super) fn read_stream<T: From<Value>, E>(
    text: &mut TextReader,
    preceding: Preceding,
    visit: &mut impl FnMut(usize, Document<T>) -> Result<(), DocumentError<E>>,
) -> Result<(), DocumentError<E>> {
    let options = options(text.longest().try_into().unwrap_or(usize::MAX));
    // Empty lines in place of those that were read keep the parser's line numbers true.
    let mut source = io::repeat(b'\n').take(preceding.lines as u64).chain(text);
    let mut documents = preceding.documents;
    for parsed in serde_saphyr::read_with_options(&mut source, options) {
        let document: Spanned<Document<T>> =
            parsed.map_err(|error| describe(&error, documents + 1))?;
        if !matches!(document.value, Document::Null) {
            documents += 1;
            visit(document.referenced.line() as usize, document.value)?;
        }
    }
    Ok(())
}

/// For text of at most `length` bytes.
fn options(length: usize) -> Options {
    let length = length.max(1000);
    serde_saphyr::options! {
        // The parser's default budget is for hand-written files. Aliases stay within its defaults.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: length,
            max_total_scalar_bytes: length.saturating_mul(2),
            max_reader_input_bytes: None,
        },
        // For kubectl, `yes` is true, and a file mode of 0644 is octal.
        strict_booleans: false,
        legacy_octal_numbers: true,
        // A snippet could quote a Secret.
        with_snippet: false,
    }
}

fn line_of(error: &serde_saphyr::Error) -> usize {
    error.location().map_or(0, |at| at.line() as usize)
}

/// Which document a line is in, counting from 1 and only those that are not empty.
fn document_at(text: &str, line: usize) -> usize {
    let mut document = 1;
    let mut has_content = false;
    for line in text.lines().take(line) {
        if line.starts_with("---") {
            document += usize::from(has_content);
            has_content = false;
        } else if !line.trim().is_empty() && !line.trim_start().starts_with('#') {
            has_content = true;
        }
    }
    document
}

fn describe(error: &serde_saphyr::Error, document: usize) -> SyntaxError {
    let message = error.to_string();
    let is_over_depth_budget = message.contains("budget") && message.contains("Depth");
    if message.contains(TOO_DEEP) || is_over_depth_budget {
        SyntaxError::YamlTooDeep {
            line: line_of(error),
        }
    } else if message.contains("duplicate") {
        SyntaxError::YamlDuplicateKey { document, message }
    } else {
        SyntaxError::Yaml { document, message }
    }
}
