//! A file that appears whole or not at all. Whether it can be written is found out before the work begins.

use std::{
    fmt,
    fs::{File, Permissions},
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

pub(crate) struct Output {
    path: PathBuf,
    partial: NamedTempFile,
}

impl Output {
    pub(crate) fn prepare(path: &Path) -> Result<Self> {
        ensure!(
            !path.exists() || path.is_file(),
            "cannot write {}: it is no file",
            path.display()
        );
        let folder = std::path::absolute(path)?.with_file_name("");
        let partial = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder);
        Ok(Self {
            path: path.into(),
            partial: partial
                .map_err(|error| anyhow!("cannot write {}: {}", path.display(), error.kind()))?,
        })
    }

    pub(crate) fn writer(&self) -> BufWriter<&File> {
        BufWriter::new(self.partial.as_file())
    }

    pub(crate) fn keep(self) -> Result<()> {
        self.partial
            .persist(&self.path)
            .map(drop)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub(crate) fn write(mut self, contents: impl fmt::Display) -> Result<()> {
        self.partial
            .write_all(contents.to_string().as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        self.keep()
    }
}
