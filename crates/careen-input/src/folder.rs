//! Finds the files of Kubernetes objects in a folder that has other files too.

use std::{
    io,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{TextError, TextReader, read_text};

/// A file of objects has an `apiVersion` within this many bytes.
const SAMPLE_BYTES: usize = 64 << 10;
const LARGEST_CUSTOM_RESOURCES: u64 = 256 << 20;

/// All files below the folder, in the order of their names. Hidden ones, such as git's, are left out.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        });
    let mut files = Vec::new();
    for entry in entries {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            // Support bundles have links to logs that were not collected.
            Err(error)
                if error
                    .path()
                    .is_some_and(|path| !is_json_or_yaml(path) && !path.exists()) => {}
            Err(error) => return Err(io::Error::other(error)),
        }
    }
    Ok(files)
}

fn is_json_or_yaml(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    ["json", "yaml", "yml"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

/// A file for which this holds must be valid: one that was cut off may not pass for something else.
pub fn may_hold_objects(file: &Path) -> Result<bool, TextError> {
    if !is_json_or_yaml(file) {
        return Ok(false);
    }
    let mut text = TextReader::open(file, u64::MAX)?;
    Ok(memchr::memmem::find(text.peek(SAMPLE_BYTES)?, b"apiVersion").is_some())
}

/// Whether no `apiVersion` in the file is one of Kubernetes' own or careen's.
/// This goes by the text, because a support bundle's redaction can leave such files invalid.
pub fn has_only_custom_resources(file: &Path) -> bool {
    let Ok(text) = read_text(file, LARGEST_CUSTOM_RESOURCES) else {
        return false;
    };
    let is_built_in = |after_key: &str| {
        let rest = after_key.trim_start_matches(['"', '\'', '\\', ':', ' ']);
        let value = rest.split(['"', '\'', '\\', ',', ' ', '\r', '\n']).next();
        match value.unwrap_or_default().split_once('/') {
            Some((group, _)) => {
                !group.contains('.') || group.ends_with(".k8s.io") || group == "careen.dev"
            }
            None => value == Some("v1"),
        }
    };
    !text.split("apiVersion").skip(1).any(is_built_in)
}
