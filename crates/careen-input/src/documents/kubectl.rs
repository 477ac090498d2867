//! Recognises what kubectl prints besides objects, to name it as the cause of a syntax error.

use memchr::memmem;

use super::error::SyntaxError;

/// How `kubectl cluster-info dump` begins each container's log.
pub(super) const START_OF_LOGS: &[u8] = b"\n==== START logs for";

pub(super) fn stray_output_in(text: &[u8]) -> Option<SyntaxError> {
    if memmem::find(text, START_OF_LOGS).is_some() {
        return Some(SyntaxError::DumpWithLogs);
    }
    let mut lines = text.split(|byte| *byte == b'\n');
    let index = lines.position(|line| line.starts_with(b"Warning: "))?;
    Some(SyntaxError::KubectlWarning { line: index + 1 })
}
