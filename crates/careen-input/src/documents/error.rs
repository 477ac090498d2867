//! What can be wrong with a file of objects. No message quotes a value, which could be a Secret's.

use std::fmt;

use crate::text::TextError;

/// Kubernetes objects, with their managed fields, nest about 20 deep.
pub(super) const MAX_DEPTH: usize = 100;

/// `E` is the caller's objection to an object.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError<E> {
    #[error(transparent)]
    Text(#[from] TextError),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("the document at line {line}: {error}")]
    Content {
        /// Counts from 1, and only the documents that are not empty.
        number: usize,
        line: usize,
        error: ContentError<E>,
    },
}

impl<E> DocumentError<E> {
    /// The caller's objection, if it was to the very first object of the file.
    pub fn objection_to_first_object(&self) -> Option<&E> {
        let Self::Content {
            number: 1, error, ..
        } = self
        else {
            return None;
        };
        match &error.fault {
            Fault::Object(objection) if error.items.iter().all(|item| *item == 1) => {
                Some(objection)
            }
            _ => None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SyntaxError {
    #[error("line {line} is a warning of kubectl's; delete it, or save the output without 2>&1")]
    KubectlWarning { line: usize },
    #[error(
        "it has the logs that `kubectl cluster-info dump` prints; run that with --all-namespaces --output-directory DIR, and name the folder"
    )]
    DumpWithLogs,
    #[error("it is cut off at line {line}, column {column}")]
    JsonCutOff { line: usize, column: usize },
    #[error("it is not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("the document at line {line} nests deeper than the limit of {MAX_DEPTH}")]
    JsonTooDeep { line: usize },
    #[error("document {document} is not valid YAML: {message}")]
    Yaml { document: usize, message: String },
    #[error(
        "document {document} is not valid YAML: {message}; if outputs were joined, put a line of --- between them"
    )]
    YamlDuplicateKey { document: usize, message: String },
    #[error("line {line} nests deeper than the limit of {MAX_DEPTH}")]
    YamlTooDeep { line: usize },
}

/// A fault in a document that is valid JSON or YAML.
#[derive(Debug)]
pub struct ContentError<E> {
    /// The number of the item in each List around the fault, from the innermost List outwards.
    pub(super) items: Vec<usize>,
    pub(super) fault: Fault<E>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault<E> {
    #[error("it is cut off in item {item}: no `kind: List` follows the items")]
    CutOff { item: usize },
    #[error(
        "it is only one page of a list, and the server has more items; get the list with `kubectl get`, or with no `limit`"
    )]
    OnePage,
    #[error("{0:#}")]
    Object(E),
}

impl<E> From<Fault<E>> for ContentError<E> {
    fn from(fault: Fault<E>) -> Self {
        Self {
            items: Vec::new(),
            fault,
        }
    }
}

impl<E: fmt::Display> fmt::Display for ContentError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for item in self.items.iter().rev() {
            write!(f, "item {item}: ")?;
        }
        write!(f, "{}", self.fault)
    }
}
