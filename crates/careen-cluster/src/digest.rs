//! A short, stable name for a text.

use sha2::{Digest, Sha256};

/// Returns the first sixteen hexadecimal digits of the SHA-256.
pub(crate) fn digest(text: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(text)[..8])
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
