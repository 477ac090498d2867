//! The variables in a provider's components.

use std::collections::BTreeSet;

/// Defaults may hold variables themselves.
const DEEPEST: usize = 10;

type Values<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Replaces `${NAME}`, `${NAME:=default}` also with `=` or `:-`, and `${NAME/old/new}` also with
/// `//`, `/#` or `/%`.
/// `$$` is a dollar sign.
pub(super) fn substitute(
    text: &str,
    value_of: Values,
    missing: &mut BTreeSet<String>,
) -> Result<String, String> {
    let mut rest = text;
    expand(&mut rest, 0, value_of, missing).ok_or_else(|| {
        let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
        format!(
            "line {line}: expected a variable as ${{NAME}}, ${{NAME:=default}} or ${{NAME/old/new}}"
        )
    })
}

/// Reads to the end of the text or, within a default, past its closing brace.
fn expand(
    rest: &mut &str,
    depth: usize,
    value_of: Values,
    missing: &mut BTreeSet<String>,
) -> Option<String> {
    let mut expanded = String::new();
    loop {
        let Some(at) = rest.find(|c| c == '$' || (depth > 0 && c == '}')) else {
            return (depth == 0).then(|| expanded + rest);
        };
        expanded.push_str(&rest[..at]);
        *rest = &rest[at..];
        if take(rest, "}") {
            return Some(expanded);
        } else if take(rest, "${") {
            expanded.push_str(&variable(rest, depth, value_of, missing)?);
        } else if take(rest, "$$") || take(rest, "$") {
            expanded.push('$');
        }
    }
}

fn variable(
    rest: &mut &str,
    depth: usize,
    value_of: Values,
    missing: &mut BTreeSet<String>,
) -> Option<String> {
    let start = rest.trim_start_matches(' ');
    let (name, after) = start.split_at(
        start
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|end| *end > 0)?,
    );
    *rest = after.trim_start_matches(' ');
    let value = value_of(name);
    if take(rest, "}") {
        if value.is_none() {
            missing.insert(name.to_owned());
        }
        return Some(value.unwrap_or_default());
    }
    if depth == DEEPEST {
        return None;
    }
    if let Some(sign) = ["//", "/#", "/%", "/"]
        .into_iter()
        .find(|sign| take(rest, sign))
    {
        let (old, after) = rest
            .split_once('/')
            .filter(|(old, _)| !old.is_empty() && !old.contains('}'))?;
        *rest = after;
        let value = value.unwrap_or_default();
        let new = expand(rest, depth + 1, value_of, missing)?;
        return Some(match sign {
            "//" => value.replace(old, &new),
            "/#" => value
                .strip_prefix(old)
                .map_or(value.clone(), |end| new + end),
            "/%" => value
                .strip_suffix(old)
                .map_or(value.clone(), |start| format!("{start}{new}")),
            _ => value.replacen(old, &new, 1),
        });
    }
    if ![":=", ":-", "="].iter().any(|sign| take(rest, sign)) {
        return None;
    }
    match value.filter(|value| !value.is_empty()) {
        Some(value) => expand(rest, depth + 1, value_of, &mut BTreeSet::new()).and(Some(value)),
        None => expand(rest, depth + 1, value_of, missing),
    }
}

/// Consumes the prefix, and says whether it was there.
fn take(rest: &mut &str, prefix: &str) -> bool {
    let Some(after) = rest.strip_prefix(prefix) else {
        return false;
    };
    *rest = after;
    true
}
