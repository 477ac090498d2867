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
            let lacks_closing_brace = depth > 0;
            if lacks_closing_brace {
                return None;
            }
            return Some(expanded + rest);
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

/// Reads and expands what follows a `${`. Returns `None` if that is malformed.
fn variable(
    rest: &mut &str,
    depth: usize,
    value_of: Values,
    missing: &mut BTreeSet<String>,
) -> Option<String> {
    let start = rest.trim_start_matches(' ');
    let name_length = start.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
    if name_length == 0 {
        return None;
    }
    let (name, after) = start.split_at(name_length);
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
        return Some(replace(&value, sign, old, &new));
    }
    if ![":=", ":-", "="].iter().any(|sign| take(rest, sign)) {
        return None;
    }
    match value.filter(|value| !value.is_empty()) {
        Some(value) => {
            // The default is only read past, so its own variables need no values.
            expand(rest, depth + 1, value_of, &mut BTreeSet::new())?;
            Some(value)
        }
        None => expand(rest, depth + 1, value_of, missing),
    }
}

/// As in Bash, `//` replaces every match, `/#` a prefix, `/%` a suffix, and `/` the first match.
fn replace(value: &str, sign: &str, old: &str, new: &str) -> String {
    match sign {
        "//" => value.replace(old, new),
        "/#" => match value.strip_prefix(old) {
            Some(end) => format!("{new}{end}"),
            None => value.to_owned(),
        },
        "/%" => match value.strip_suffix(old) {
            Some(start) => format!("{start}{new}"),
            None => value.to_owned(),
        },
        _ => value.replacen(old, new, 1),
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
