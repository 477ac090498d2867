//! Bytes to text, in the encodings that shells save.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Result, anyhow, bail, ensure};

/// `largest` is a whole number of MiB.
pub(crate) fn read(path: &Path, largest: u64) -> Result<String> {
    let (size, unit) = if largest >= 1 << 30 {
        (largest >> 30, "GiB")
    } else {
        (largest >> 20, "MiB")
    };
    let too_large = || anyhow!("it is larger than the limit of {size} {unit}");
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= largest, too_large());
        Box::new(file)
    };
    let mut bytes = Vec::new();
    source.take(largest + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= largest, too_large());
    decode(bytes)
}

pub(crate) fn decode(bytes: Vec<u8>) -> Result<String> {
    // Both formats begin with an ASCII character, so UTF-16 shows even without its mark.
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xFF, 0xFE, ..] | [1..=127, 0, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] | [0, 1..=127, ..] => u16::from_be_bytes,
        [0x1F, 0x8B, ..] => bail!("it is compressed; unpack it, or pipe it in and name the file -"),
        _ => {
            let text = String::from_utf8(bytes).map_err(|error| {
                let line = error.as_bytes()[..error.utf8_error().valid_up_to()]
                    .split(|byte| *byte == b'\n')
                    .count();
                anyhow!("line {line} is neither UTF-8 nor UTF-16")
            });
            return text.map(without_marks);
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    ensure!(
        odd.is_empty(),
        "it is cut off in the middle of a UTF-16 character, at byte {}",
        bytes.len()
    );
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.map(without_marks)
        .map_err(|_| anyhow!("it begins as UTF-16, but is not"))
}

/// Files that were joined have a byte order mark at the start of each.
fn without_marks(text: String) -> String {
    if text.contains('\u{feff}') {
        text.replace('\u{feff}', "")
    } else {
        text
    }
}
