//! Turns the bytes of a file into text, a chunk at a time.
//!
//! A byte order mark selects UTF-8 or UTF-16, and a file without one is UTF-8. Nothing is guessed
//! and no character is replaced, so a file in any other encoding is an error.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs::{Decoder, DecoderResult, UTF_8};

const CHUNK_BYTES: u64 = 64 << 10;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// See ID1 and ID2 in RFC 1952.
const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {}", in_units(*limit))]
    TooLarge { limit: u64 },
    #[error("it is compressed; unpack it, or pipe it in and name the file -")]
    Compressed,
    #[error(
        "line {line} is not {encoding}; the file may be in Latin-1 or in several encodings, so save it as UTF-8"
    )]
    Malformed { line: usize, encoding: &'static str },
    #[error(
        "line {line} has a NUL character; the file may be UTF-16 with no byte order mark, so save it as UTF-8"
    )]
    Nul { line: usize },
    #[error("it is cut off in the middle of a {encoding} character, at byte {length}")]
    CutOff { encoding: &'static str, length: u64 },
}

fn in_units(bytes: u64) -> String {
    if bytes >= 1 << 30 {
        format!("{} GiB", bytes >> 30)
    } else {
        format!("{} MiB", bytes >> 20)
    }
}

/// How a message calls the file that [`TextReader::open`] reads.
pub fn input_name(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// Reads a whole file, or standard input for `-`. The limit is a whole number of MiB.
pub fn read_text(path: &Path, limit: u64) -> Result<String, TextError> {
    let mut reader = TextReader::open(path, limit)?;
    reader.peek(usize::MAX)?;
    Ok(String::from_utf8(reader.decoded).expect("the decoder writes UTF-8"))
}

/// Yields its source as UTF-8, without byte order marks.
pub struct TextReader<'a> {
    source: Box<dyn Read + 'a>,
    decoder: Decoder,
    /// The most bytes that the source may have.
    limit: u64,
    /// The source's length, if it is known in advance.
    length: Option<u64>,
    bytes_read: u64,
    /// The line in which `decoded` ends.
    line: usize,
    decoded: Vec<u8>,
    /// How much of `decoded` has been handed out.
    consumed: usize,
    is_exhausted: bool,
    /// A parser rewords the errors of its input, so the original is kept here.
    failure: Option<TextError>,
}

impl<'a> TextReader<'a> {
    pub fn new(source: impl Read + 'a, limit: u64) -> Self {
        Self {
            source: Box::new(source),
            // This decoder switches to UTF-16 if the source starts with such a byte order mark.
            decoder: UTF_8.new_decoder(),
            limit,
            length: None,
            bytes_read: 0,
            line: 1,
            decoded: Vec::new(),
            consumed: 0,
            is_exhausted: false,
            failure: None,
        }
    }

    /// Opens a file, or standard input for `-`. The limit is a whole number of MiB.
    pub fn open(path: &Path, limit: u64) -> Result<Self, TextError> {
        if path == Path::new("-") {
            return Ok(Self::new(io::stdin(), limit));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.len() > limit {
            return Err(TextError::TooLarge { limit });
        }
        Ok(Self {
            length: metadata.is_file().then_some(metadata.len()),
            ..Self::new(file, limit)
        })
    }

    /// For text that is already in memory.
    pub fn of_str(text: &str) -> Self {
        Self {
            decoded: text.trim_start_matches(BYTE_ORDER_MARK).into(),
            is_exhausted: true,
            ..Self::new(io::empty(), text.len() as u64)
        }
    }

    /// The source has at most this many bytes.
    pub(crate) fn longest(&self) -> u64 {
        self.length.unwrap_or(self.limit)
    }

    /// The unread text that is in memory: at least `wanted` bytes, unless the source ends sooner.
    pub(crate) fn peek(&mut self, wanted: usize) -> Result<&[u8], TextError> {
        while self.decoded.len() - self.consumed < wanted && !self.is_exhausted {
            self.decoded.drain(..self.consumed);
            self.consumed = 0;
            self.decode_chunk()?;
        }
        Ok(&self.decoded[self.consumed..])
    }

    /// All the unread text, if it is in memory.
    pub(crate) fn rest(&self) -> Option<&str> {
        if !self.is_exhausted {
            return None;
        }
        str::from_utf8(&self.decoded[self.consumed..]).ok()
    }

    /// Like [`Self::peek`], for use below a parser. [`Self::take_failure`] has the real error.
    pub(crate) fn peek_io(&mut self, wanted: usize) -> io::Result<&[u8]> {
        if self.failure.is_none() {
            self.failure = self.peek(wanted).err();
        }
        if self.failure.is_some() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(&self.decoded[self.consumed..])
    }

    pub(crate) fn take_failure(&mut self) -> Option<TextError> {
        self.failure.take()
    }

    fn decode_chunk(&mut self) -> Result<(), TextError> {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES as usize);
        (&mut self.source)
            .take(CHUNK_BYTES)
            .read_to_end(&mut bytes)?;
        let is_first = self.bytes_read == 0;
        let is_last = bytes.is_empty();
        self.bytes_read += bytes.len() as u64;
        if self.bytes_read > self.limit {
            return Err(TextError::TooLarge { limit: self.limit });
        }

        let capacity = self
            .decoder
            .max_utf8_buffer_length_without_replacement(bytes.len())
            .expect("a chunk is too short to overflow");
        let mut text = String::with_capacity(capacity);
        let (result, _) = self
            .decoder
            .decode_to_string_without_replacement(&bytes, &mut text, is_last);

        // ASCII in UTF-16 is valid UTF-8 too, but every second character is NUL.
        if let Some(position) = text.find('\0') {
            let line = self.line + count_lines(&text.as_bytes()[..position]);
            return Err(TextError::Nul { line });
        }
        self.line += count_lines(text.as_bytes());
        if result != DecoderResult::InputEmpty {
            let encoding = self.decoder.encoding().name();
            return Err(if is_last {
                TextError::CutOff {
                    encoding,
                    length: self.bytes_read,
                }
            } else if is_first && bytes.starts_with(GZIP_MAGIC) {
                TextError::Compressed
            } else {
                TextError::Malformed {
                    line: self.line,
                    encoding,
                }
            });
        }

        // Files that were joined have a byte order mark at the start of each.
        for part in text.split(BYTE_ORDER_MARK) {
            self.decoded.extend_from_slice(part.as_bytes());
        }
        self.is_exhausted = is_last;
        Ok(())
    }
}

impl Read for TextReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.peek_io(1)?.read(buffer)?;
        self.consumed += length;
        Ok(length)
    }
}

fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<String, String> {
        let mut reader = TextReader::new(bytes, 1 << 20);
        let mut text = String::new();
        match reader.read_to_string(&mut text) {
            Ok(_) => Ok(text),
            Err(_) => Err(reader.take_failure().unwrap().to_string()),
        }
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn marked_and_joined_files_give_the_same_text() {
        // It is long enough for the ends of chunks to fall inside characters.
        let clean = "é€🚢\n".repeat(20_000);
        let marked = format!("\u{feff}{clean}");
        for bytes in [
            clean.clone().into_bytes(),
            marked.clone().into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
        ] {
            assert!(decode(&bytes) == Ok(clean.clone()));
            assert!(decode(&bytes.repeat(2)) == Ok(clean.repeat(2)));
        }
    }

    #[test]
    fn other_bytes_get_an_error_with_the_likely_cause() {
        let marked = utf16("\u{feff}a: b\n", u16::to_le_bytes);
        let long = "a: b\n".repeat(20_000).into_bytes();
        for (bytes, message) in [
            (
                utf16("a: é", u16::to_le_bytes),
                "UTF-16 with no byte order mark",
            ),
            (
                utf16("a: é", u16::to_be_bytes),
                "UTF-16 with no byte order mark",
            ),
            (vec![0x1F, 0x8B, 8, 0], "it is compressed"),
            (
                b"a: b\nc: caf\xE9\n".into(),
                "line 2 is not UTF-8; the file may be in Latin-1",
            ),
            ([&long[..], &marked].concat(), "line 20001 is not UTF-8"),
            (
                [&marked[..], b"\x00\xDCa\x00"].concat(),
                "line 2 is not UTF-16LE",
            ),
            (
                marked[..5].into(),
                "in the middle of a UTF-16LE character, at byte 5",
            ),
            (
                b"a: \xE2\x82".into(),
                "in the middle of a UTF-8 character, at byte 5",
            ),
            (long.repeat(11), "it is larger than the limit of 1 MiB"),
        ] {
            let error = decode(&bytes).unwrap_err();
            assert!(error.contains(message), "{error:?} lacks {message:?}");
        }
    }
}
