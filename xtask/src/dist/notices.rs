//! The licences of the crates that are compiled into careen. Most of them require that a copy goes with the program.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{CHECKOUT, Target, programs::output_of};

pub(super) const FILE_NAME: &str = "THIRD-PARTY-NOTICES";
const LICENCE_FILE_PREFIXES: [&str; 4] = ["COPYING", "COPYRIGHT", "LICEN", "NOTICE"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    /// `None` for careen's own crates.
    source: Option<String>,
    license: Option<String>,
    authors: Vec<String>,
    manifest_path: PathBuf,
}

impl Package {
    /// As `cargo tree` prints it.
    fn title(&self) -> String {
        format!("{} v{}", self.name, self.version)
    }

    fn licence_texts(&self) -> Result<Vec<String>> {
        let folder = self
            .manifest_path
            .parent()
            .context("a manifest has no folder")?;
        let mut texts = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().to_uppercase();
            let is_licence = LICENCE_FILE_PREFIXES.iter().any(|it| name.starts_with(it));
            if is_licence && entry.path().is_file() {
                texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).into_owned());
            }
        }
        Ok(texts)
    }
}

/// A list of the crates, and then each distinct text once, under the crates that have it.
pub(super) fn text(target: Target) -> Result<String> {
    let mut lines = vec!["careen contains these crates.\n".to_owned()];
    let mut crates_by_text: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for package in dependencies(target)? {
        let title = package.title();
        let licence = package.license.as_deref().unwrap_or("see below");
        lines.push(format!("{title} ({licence})"));
        lines.extend(package.authors.iter().map(|name| format!("    {name}")));
        for text in package.licence_texts()? {
            let crates = crates_by_text.entry(text.trim().to_owned()).or_default();
            crates.insert(title.clone());
        }
    }
    for (text, crates) in crates_by_text {
        lines.push(format!("\n{}", "=".repeat(80)));
        lines.extend(crates);
        lines.push(format!("\n{text}"));
    }
    Ok(lines.join("\n") + "\n")
}

/// `cargo tree` knows which crates the program needs, and `cargo metadata` knows where their files are.
fn dependencies(target: Target) -> Result<Vec<Package>> {
    let cargo = |arguments: &str| {
        let arguments = arguments.split(' ');
        output_of(crate::cargo().current_dir(CHECKOUT).args(arguments))
    };
    let tree = cargo(&format!(
        "tree --locked --package careen --target {target} --edges normal,no-proc-macro --prefix none --color never"
    ))?;
    // A star marks a crate that was listed before.
    let titles: BTreeSet<&str> = tree.lines().map(|it| it.trim_end_matches(" (*)")).collect();
    let metadata = cargo(&format!(
        "metadata --locked --format-version 1 --filter-platform {target}"
    ))?;
    let mut packages = serde_json::from_str::<Metadata>(&metadata)?.packages;
    packages.retain(|it| it.source.is_some() && titles.contains(it.title().as_str()));
    Ok(packages)
}
