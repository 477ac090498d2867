//! Generates the reference pages of flags, custom resources and blockers, and tests that they are current.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod blockers;
mod flags;
mod resources;

use std::path::Path;

/// What stands above this line in a page is not generated.
const MARKER: &str = "<!-- The rest is generated from the code. To update it: CAREEN_UPDATE_DOCS=1 cargo test reference -->";

fn assert_current(page: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../docs/reference")
        .join(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let (introduction, _) = text.split_once(MARKER).unwrap();
    let expected = format!("{introduction}{MARKER}\n\n{}\n", generated.trim());
    if std::env::var_os("CAREEN_UPDATE_DOCS").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == expected,
        "docs/reference/{page} is old; run `CAREEN_UPDATE_DOCS=1 cargo test reference`"
    );
}

/// A row of a Markdown table.
fn row<const N: usize>(cells: [&str; N]) -> String {
    let cells = cells.map(|cell| cell.replace('|', r"\|").replace('\n', " "));
    format!("| {} |\n", cells.join(" | "))
}

#[test]
fn the_flags_are_current() {
    assert_current("flags.md", &flags::generate());
}

#[test]
fn the_custom_resources_are_current() {
    assert_current("custom-resources.md", &resources::generate());
}

#[test]
fn the_blockers_are_current() {
    assert_current("blockers.md", &blockers::generate());
}
