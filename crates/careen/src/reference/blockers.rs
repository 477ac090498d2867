//! A variant's comment cannot be had from the compiled type, so this reads the enum's source.

use super::row;

const SOURCE: &str = include_str!("../../../careen-planner/src/blocker/cause.rs");

#[derive(Default)]
struct Variant {
    name: String,
    renamed: Option<String>,
    meaning: Vec<String>,
    fields: Vec<String>,
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap();
    rest.split_once(end).unwrap().0
}

fn variants() -> Vec<Variant> {
    let mut variants: Vec<Variant> = Vec::new();
    let mut next = Variant::default();
    let mut is_skipped = false;
    for line in between(SOURCE, "pub enum Cause {", "\n}\n").lines() {
        let text = line.trim_start();
        let word = text
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap_or_default();
        match (line.len() - text.len(), text.strip_prefix("/// ")) {
            (4, Some(comment)) => next.meaning.push(comment.to_owned()),
            (4, _) if text.starts_with("#[serde(rename") => {
                next.renamed = Some(between(text, "\"", "\"").to_owned())
            }
            (4, _) if !word.is_empty() => {
                next.name = word.to_owned();
                // A short variant has its fields on the same line.
                let typed = text
                    .split_whitespace()
                    .filter_map(|word| word.strip_suffix(':'));
                next.fields = typed.map(camel_case).collect();
                if text.contains("(PluginCall)") {
                    next.fields = ["plugin", "call", "node"].map(String::from).into();
                }
                variants.push(std::mem::take(&mut next));
            }
            (8, _) if text == "#[serde(skip)]" => is_skipped = true,
            (8, _) if !word.is_empty() && !std::mem::take(&mut is_skipped) => {
                variants.last_mut().unwrap().fields.push(camel_case(word));
            }
            _ => {}
        }
    }
    variants
}

fn camel_case(name: &str) -> String {
    let capitalized: String = name
        .split('_')
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect();
    capitalized[..1].to_lowercase() + &capitalized[1..]
}

pub(super) fn generate() -> String {
    let finals: Vec<&str> = between(SOURCE, "fn is_final", "\n    }\n")
        .split_whitespace()
        .collect();
    let mut table = "| `kind` | fields | meaning |\n|---|---|---|\n".to_owned();
    for variant in variants() {
        assert!(
            !variant.meaning.is_empty(),
            "Cause::{} has no comment",
            variant.name
        );
        let kind = variant.renamed.unwrap_or_else(|| camel_case(&variant.name));
        let fields = Vec::from_iter(variant.fields.iter().map(|field| format!("`{field}`")));
        let mut meaning = variant.meaning.join(" ");
        if finals.contains(&variant.name.as_str()) {
            meaning += " *Final.*";
        }
        table += &row([&format!("`{kind}`"), &fields.join(", "), &meaning]);
    }
    table
}
