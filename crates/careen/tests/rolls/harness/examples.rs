//! The YAML examples of the README and the docs.

use std::{fs, path::Path};

use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const CONFIG_KEYS: [&str; 6] = [
    "roll",
    "version",
    "timeout",
    "hookTimeout",
    "sources",
    "plugins",
];

/// What a page leaves out where it shows only `spec`.
const CLUSTER_HEAD: &str =
    "apiVersion: careen.dev/v1alpha1\nkind: Cluster\nmetadata: {name: example}\n";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sort {
    ClusterSpec,
    CustomResource,
    ConfigFile,
    ChartValues,
}

pub(crate) struct Example {
    /// Such as `docs/reference/clusters.md:6`.
    pub(crate) origin: String,
    pub(crate) text: String,
}

/// It fails if any example is of no known sort, so that a new one cannot go untested.
pub(crate) fn examples(sort: Sort) -> Vec<Example> {
    let docs = ["docs", "docs/guides", "docs/reference"]
        .into_iter()
        .flat_map(|folder| {
            let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
            entries.map(move |entry| format!("{folder}/{}", entry.unwrap().file_name().display()))
        });
    let mut found = Vec::new();
    for page in docs
        .filter(|page| page.ends_with(".md"))
        .chain(["README.md".to_owned()])
    {
        for (line, text) in yaml_blocks(&fs::read_to_string(Path::new(ROOT).join(&page)).unwrap()) {
            found.extend(classify(format!("{page}:{line}"), text));
        }
    }
    let wanted: Vec<_> = found
        .into_iter()
        .filter(|(its, _)| *its == sort)
        .map(|(_, example)| example)
        .collect();
    assert!(!wanted.is_empty(), "the docs have no {sort:?}");
    wanted
}

/// Each with the line of its opening fence.
fn yaml_blocks(page: &str) -> Vec<(usize, String)> {
    let mut lines = (1..).zip(page.lines());
    let mut blocks = Vec::new();
    while let Some((number, line)) = lines.next() {
        let Some(language) = line.trim().strip_prefix("```") else {
            continue;
        };
        let body = lines
            .by_ref()
            .map(|(_, line)| line)
            .take_while(|line| line.trim() != "```");
        let text: String = body.flat_map(|line| [line, "\n"]).collect();
        if ["yaml", "yml"].contains(&language) || text.trim_start().starts_with("apiVersion:") {
            blocks.push((number, text));
        }
    }
    blocks
}

fn classify(origin: String, text: String) -> Vec<(Sort, Example)> {
    let value: Value =
        serde_saphyr::from_str(&text).unwrap_or_else(|error| panic!("{origin}: {error}"));
    let chart = fs::read_to_string(Path::new(ROOT).join("deploy/chart/values.yaml")).unwrap();
    let chart: Value = serde_saphyr::from_str(&chart).unwrap();
    let has_only = |is_known: &dyn Fn(&str) -> bool| {
        value
            .as_object()
            .is_some_and(|fields| fields.keys().all(|key| is_known(key)))
    };
    let mut found = Vec::new();
    let sort = if value["kind"] == "Cluster" {
        Sort::ClusterSpec
    } else if value["apiVersion"] == "careen.dev/v1alpha1" {
        Sort::CustomResource
    } else if has_only(&|key| key == "spec") {
        return classify(origin, format!("{CLUSTER_HEAD}{text}"));
    } else if has_only(&|key| CONFIG_KEYS.contains(&key)) {
        Sort::ConfigFile
    } else if has_only(&|key| chart.get(key).is_some()) {
        // The chart hands this value to the operator as its config file.
        found.extend(
            value
                .get("config")
                .into_iter()
                .flat_map(|config| classify(origin.clone(), config.to_string())),
        );
        Sort::ChartValues
    } else {
        panic!(
            "{origin}: no test knows this sort of YAML; add it to {}",
            file!()
        );
    };
    found.push((sort, Example { origin, text }));
    found
}
