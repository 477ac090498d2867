//! SHA-256 sums.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::programs::output_of;

/// By the machine's program, which is many times as fast as an unoptimised library.
pub(super) fn of(file: &Path) -> Result<String> {
    let line = output_of(Command::new("sha256sum").stdin(File::open(file)?))?;
    let sum = line.split_whitespace().next();
    Ok(sum.context("sha256sum printed nothing")?.to_owned())
}

/// In the form that `sha256sum --check` reads.
pub(super) fn write(files: &[PathBuf], out: &Path) -> Result<PathBuf> {
    let line = |file: &PathBuf| {
        let name = file.strip_prefix(out)?.display();
        Ok(format!("{}  {name}\n", of(file)?))
    };
    let list = out.join("SHA256SUMS");
    fs::write(&list, files.iter().map(line).collect::<Result<String>>()?)?;
    Ok(list)
}
