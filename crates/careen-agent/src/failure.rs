//! Errors as MOC's clients match them: some by the code, and most by searching the text for a phrase.

use careen_cluster::{Error, Key};
use tonic::{Code, Status};

/// Each phrase that clients search for, in any case, and what takes its place in other text.
const REPLACEMENTS: [(&str, &str); 14] = [
    ("not found", "not-found"),
    ("already exists", "already-exists"),
    ("invalidversion", "invalid-version"),
    ("invalid input", "invalid-input"),
    ("invalid configuration", "invalid-configuration"),
    ("invalidgroup", "invalid-group"),
    ("not supported", "unsupported"),
    ("not implemented", "unimplemented"),
    ("in use", "in-use"),
    ("outofcapacity", "out-of-capacity"),
    ("pending state", "pending-state"),
    ("delete pending", "delete-pending"),
    ("timedout", "timed-out"),
    ("failed", "went wrong"),
];
/// A status travels in a header, and clients limit those to 8 KiB when encoded.
const MAX_MESSAGE_BYTES: usize = 2000;

pub(crate) fn status(entry: Option<(usize, &Key)>, error: &Error) -> Status {
    // The codes are those that MOC's own servers give.
    let (code, phrase) = match error {
        Error::NotFound(_) => (Code::NotFound, "Not Found"),
        Error::Exists(_) => (Code::AlreadyExists, "Already Exists"),
        Error::Stale(_) => (Code::Unknown, "InvalidVersion"),
        Error::Invalid(_) => (Code::Unknown, "Invalid Input"),
        Error::Checks(_) | Error::WouldBlock(_) => (Code::Unknown, "Invalid Configuration"),
        Error::Unsupported(_) => (Code::Unknown, "Not Supported"),
        Error::Busy(_) | Error::OwnershipLost(_) => (Code::Unknown, "Pending state"),
        Error::Deleting(_) => (Code::Unknown, "Delete Pending"),
        Error::Timeout(_) => (Code::Unknown, "Timedout"),
        Error::Interrupted => (Code::Unavailable, "Pending state"),
        _ => (Code::Unknown, "Failed"),
    };
    let detail = match error {
        Error::Interrupted => {
            "the agent is stopping, and goes on with what it has accepted when it starts again"
                .into()
        }
        other => other.to_string(),
    };
    let mut text = match entry {
        Some((index, key)) => format!("entry {index} ({key}): {detail}"),
        None => detail,
    };
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    replace_other_phrases(&mut text, phrase);
    Status::new(code, format!("{text}: {phrase}"))
}

/// A client would take the error for another kind if its text had that kind's phrase.
fn replace_other_phrases(text: &mut String, own_phrase: &str) {
    for (phrase, replacement) in REPLACEMENTS {
        if phrase.eq_ignore_ascii_case(own_phrase) {
            continue;
        }
        while let Some(at) = text.to_ascii_lowercase().find(phrase) {
            text.replace_range(at..at + phrase.len(), replacement);
        }
    }
}
