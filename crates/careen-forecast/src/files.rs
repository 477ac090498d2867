//! Reads the files and folders that a user names, and says what is wrong with them.

use std::path::{Path, PathBuf};

use careen_input::{
    DocumentError, TextReader, files_in, for_each_object, has_only_custom_resources, input_name,
    may_hold_objects,
};
use careen_model::WatchedKind;
use serde_json::Value;

/// The format version of the file that `careen snapshot` writes.
pub(crate) const SNAPSHOT_VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
#[error("{file}: {error}")]
pub struct FileError {
    pub file: String,
    pub error: InputError,
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("it is empty")]
    Empty,
    #[error("it has no JSON or YAML file with Kubernetes objects")]
    EmptyFolder,
    #[error(transparent)]
    Document(#[from] DocumentError<Box<ObjectError>>),
}

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("it is not a Kubernetes object: it needs apiVersion, kind and metadata.name")]
    NotAnObject,
    #[error("{0:?} is not a Kubernetes kind")]
    NotAKind(String),
    #[error("this {0} has no metadata.name")]
    Nameless(String),
    #[error(
        "its format version is {0}, not {SNAPSHOT_VERSION}, so it is damaged or from a newer careen"
    )]
    FormatVersion(Value),
    #[error("{} {name}: it has no {field}, so it is cut off or did not come from a cluster", kind.api().kind)]
    Incomplete {
        kind: WatchedKind,
        name: String,
        field: &'static str,
    },
    #[error("{} {name}: {cause}", kind.api().kind)]
    Undecodable {
        kind: WatchedKind,
        name: String,
        cause: serde_json::Error,
    },
}

/// Whether a file that could not be read is of another sort altogether, and not a damaged file of objects.
fn is_other_sort_of_file(file: &Path, error: &InputError) -> bool {
    let InputError::Document(error) = error else {
        return true;
    };
    match error.objection_to_first_object().map(Box::as_ref) {
        Some(ObjectError::NotAnObject) => !has_any_object(file),
        _ => has_only_custom_resources(file),
    }
}

fn has_any_object(file: &Path) -> bool {
    let stop_at_object = |value: Value| {
        let fields = [
            &value["apiVersion"],
            &value["kind"],
            &value["metadata"]["name"],
        ];
        if fields.into_iter().all(Value::is_string) {
            Err(())
        } else {
            Ok(())
        }
    };
    let result = TextReader::open(file, u64::MAX).map(|text| for_each_object(text, stop_at_object));
    matches!(result, Ok(Err(DocumentError::Content { .. })))
}

/// Calls `read` with each file, and with each file of objects in each folder. Returns how many
/// other files those folders have.
pub(crate) fn read_files(
    paths: &[PathBuf],
    limit: u64,
    mut read: impl FnMut(&Path, TextReader) -> Result<(), InputError>,
) -> Result<usize, FileError> {
    let mut read_file = |path: &Path| {
        let text = TextReader::open(path, limit).map_err(DocumentError::Text)?;
        read(path, text)
    };
    let mut passed_over = 0;
    for path in paths {
        if path == Path::new("-") || !path.is_dir() {
            read_file(path).map_err(|error| in_file(path, error))?;
        } else {
            passed_over += read_folder(path, &mut read_file)?;
        }
    }
    Ok(passed_over)
}

fn read_folder(
    folder: &Path,
    read_file: &mut impl FnMut(&Path) -> Result<(), InputError>,
) -> Result<usize, FileError> {
    let files = files_in(folder)
        .map_err(|error| in_file(folder, DocumentError::Text(error.into()).into()))?;
    let mut passed_over = 0;
    for file in &files {
        let is_candidate = may_hold_objects(file)
            .map_err(|error| in_file(file, DocumentError::Text(error).into()))?;
        match is_candidate.then(|| read_file(file)) {
            Some(Ok(())) => {}
            Some(Err(error)) if !is_other_sort_of_file(file, &error) => {
                return Err(in_file(file, error));
            }
            _ => passed_over += 1,
        }
    }
    if passed_over == files.len() {
        return Err(in_file(folder, InputError::EmptyFolder));
    }
    Ok(passed_over)
}

fn in_file(path: &Path, error: InputError) -> FileError {
    FileError {
        file: input_name(path),
        error,
    }
}

pub(crate) fn text(field: &Value) -> Option<&str> {
    field.as_str().filter(|text| !text.is_empty())
}

pub(crate) fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
