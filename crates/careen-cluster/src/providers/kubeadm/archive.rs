//! Files for a host, and the tar archive in which they travel there.

use crate::error::{Doing, Result};

pub(super) struct File {
    path: String,
    text: String,
    mode: u32,
}

impl File {
    pub(super) fn new(path: impl Into<String>, text: impl ToString) -> Self {
        Self {
            path: path.into(),
            text: text.to_string(),
            mode: 0o644,
        }
    }

    pub(super) fn script(path: impl Into<String>, text: impl ToString) -> Self {
        Self {
            mode: 0o755,
            ..Self::new(path, text)
        }
    }

    pub(super) fn secret(path: impl Into<String>, text: impl ToString) -> Self {
        Self {
            mode: 0o600,
            ..Self::new(path, text)
        }
    }
}

pub(super) fn pack(files: &[File]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for File { path, text, mode } in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(*mode);
        header.set_uid(0);
        header.set_gid(0);
        archive
            .append_data(&mut header, path.trim_start_matches('/'), text.as_bytes())
            .doing("pack a host's files")?;
    }
    archive.into_inner().doing("pack a host's files")
}
