//! Parses JSON documents that follow one another.

use std::io::{self, BufReader, Read};

use serde::Deserialize;
use serde_json::Value;

use super::{
    error::{DocumentError, SyntaxError},
    kubectl::START_OF_LOGS,
    tree::{Document, TOO_DEEP},
};
use crate::text::TextReader;

/// YAML's document separator, which cannot occur in JSON.
const SEPARATOR: &[u8] = b"\n---";

/// YAML may start with a bracket too, but then it is as good as always one of several documents.
pub(super) fn is_json(start: &[u8]) -> bool {
    let has_bracket = matches!(start.trim_ascii_start().first(), Some(b'{' | b'['));
    has_bracket && memchr::memmem::find(start, SEPARATOR).is_none()
}

/// Reads up to the end, or up to a line of `---`. Returns how many line breaks and documents it has read.
pub(super) fn read<T: From<Value>, E>(
    text: &mut TextReader,
    visit: &mut impl FnMut(usize, Document<T>) -> Result<(), DocumentError<E>>,
) -> Result<(usize, usize), DocumentError<E>> {
    let mut source = UntilSeparator { text, lines: 0 };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(&mut source));
    let mut documents = 0;
    // If there is more than whitespace, `end` fails at its position and leaves it unread.
    while let Err(next) = parser.end() {
        let line = next.line();
        match Document::deserialize(&mut parser) {
            Ok(Document::Null) => {}
            Ok(document) => {
                documents += 1;
                visit(line, document)?;
            }
            Err(error) => return Err(describe(error, line).into()),
        }
    }
    Ok((source.lines, documents))
}

fn describe(error: serde_json::Error, document_line: usize) -> SyntaxError {
    if error.is_eof() {
        SyntaxError::JsonCutOff {
            line: error.line(),
            column: error.column(),
        }
    } else if error.to_string().starts_with(TOO_DEEP) {
        SyntaxError::JsonTooDeep {
            line: document_line,
        }
    } else {
        SyntaxError::Json(error)
    }
}

/// Ends before the first [`SEPARATOR`] or [`START_OF_LOGS`], and leaves that unread.
struct UntilSeparator<'a, 'b> {
    text: &'a mut TextReader<'b>,
    lines: usize,
}

impl Read for UntilSeparator<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ahead = self.text.peek_io(buffer.len() + START_OF_LOGS.len())?;
        let mut length = buffer.len().min(ahead.len());
        for position in memchr::memchr_iter(b'\n', &ahead[..length]) {
            let rest = &ahead[position..];
            if rest.starts_with(SEPARATOR) || rest.starts_with(START_OF_LOGS) {
                length = position;
                break;
            }
            self.lines += 1;
        }
        self.text.read(&mut buffer[..length])
    }
}
