//! Reads users' files as text, and as JSON or YAML documents.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod documents;
mod folder;
mod text;

pub use documents::{ContentError, DocumentError, SyntaxError, for_each_object};
pub use folder::{files_in, has_only_custom_resources, may_hold_objects};
pub use text::{TextError, TextReader, input_name, read_text};
