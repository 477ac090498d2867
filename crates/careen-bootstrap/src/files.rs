//! The folders and versioned JSON files that tell a supervisor what to run.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::error::{Doing, Result};

const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

/// Returns `None` if the file does not exist.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes
            .and_then(|bytes| parse(&bytes))
            .map(Some)
            .doing(format_args!("read {}", path.display())),
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let Versioned { version, content } = serde_json::from_slice(bytes)?;
    if version != FORMAT_VERSION {
        return Err(io::Error::other(format!(
            "it has format version {version}, from a newer careen"
        )));
    }
    Ok(content)
}

/// Replaces the file by a rename, so that the supervisor never reads half of it.
pub fn write(path: &Path, content: &impl Serialize) -> Result<()> {
    let versioned = Versioned {
        version: FORMAT_VERSION,
        content,
    };
    let write = || -> io::Result<()> {
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        serde_json::to_writer_pretty(&file, &versioned)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().doing(format_args!("write {}", path.display()))
}

/// Lists a folder. One that cannot be read counts as empty.
pub fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// Makes a folder, and any of its parents, that only this user can enter.
pub fn make_private_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .doing(format_args!("make {}", path.display()))
}

/// Removes a folder with all that is in it, unless it is gone already.
pub fn remove_folder(path: &Path) -> Result<()> {
    ignore_missing(fs::remove_dir_all(path)).doing(format_args!("remove {}", path.display()))
}

pub fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
