//! Text to objects: JSON or YAML, one document or several, each an object or a List.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

/// Kubernetes objects, with their managed fields, nest about 20 deep.
const DEEPEST: usize = 100;

type Visit<'a> = &'a mut dyn FnMut(&Value) -> Result<()>;

/// For what kubectl has printed, so no text at all is an error.
pub fn for_each_object(text: &str, visit: Visit) -> Result<()> {
    let documents = documents(text)?;
    ensure!(!documents.is_empty(), "it is empty");
    for (line, document) in &documents {
        unpack(document, visit).with_context(|| format!("the document at line {line}"))?;
    }
    Ok(())
}

/// Those that are not empty, each with the line on which it starts.
pub(super) fn documents(text: &str) -> Result<Vec<(usize, Value)>> {
    let mut documents = if text.trim_start().starts_with(['{', '[']) && !text.contains("\n---") {
        json(text)?
    } else {
        yaml(text)?
    };
    documents.retain(|(_, document)| !document.is_null());
    Ok(documents)
}

/// Which document a line is in, counting from 1 and only those that are not empty.
fn document_at(text: &str, line: usize) -> usize {
    let has_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let lines: Vec<_> = text
        .lines()
        .take(line)
        .filter(has_content)
        .map(|line| line.starts_with("---"))
        .collect();
    1 + lines
        .windows(2)
        .filter(|is_divider| !is_divider[0] && is_divider[1])
        .count()
}

pub(super) fn unpack(document: &Value, visit: Visit) -> Result<()> {
    let Some(items) = document
        .get("items")
        .or(document.is_array().then_some(document))
    else {
        return visit(document);
    };
    // kubectl prints a List's kind after its items, so this is how a cut between two lines of YAML shows.
    let kind = document["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"));
    let items = items.as_array().map_or(&[][..], Vec::as_slice);
    ensure!(
        kind.is_some() || document.is_array(),
        "it is cut off in item {}: no `kind: List` follows the items",
        items.len()
    );
    ensure!(
        !has_more_pages(&document["metadata"]),
        "it is only one page of a list, and the server has more items; get the list with `kubectl get`, or with no `limit`"
    );
    for (index, item) in items.iter().enumerate() {
        let visited = match (kind, item.as_object()) {
            // In a list straight from the API, only the list says what its items are.
            (Some(kind), Some(fields)) if !kind.is_empty() && !fields.contains_key("kind") => {
                let mut item = item.clone();
                (item["kind"], item["apiVersion"]) = (kind.into(), document["apiVersion"].clone());
                visit(&item)
            }
            _ => unpack(item, visit),
        };
        visited.with_context(|| format!("item {}", index + 1))?;
    }
    Ok(())
}

fn has_more_pages(metadata: &Value) -> bool {
    let has_token = metadata["continue"]
        .as_str()
        .is_some_and(|token| !token.is_empty());
    has_token
        || metadata["remainingItemCount"]
            .as_u64()
            .is_some_and(|count| count > 0)
}

fn json(text: &str) -> Result<Vec<(usize, Value)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            None => return Ok(documents),
            Some(Ok(document)) if depth(&document) <= DEEPEST => documents.push((line, document)),
            Some(Err(error)) if error.is_eof() => {
                bail!(
                    "it is cut off at line {}, column {}",
                    error.line(),
                    error.column()
                )
            }
            Some(Err(error)) if !error.to_string().starts_with("recursion limit") => {
                bail!("it is not valid JSON: {error}")
            }
            Some(_) => {
                bail!("the document at line {line} nests deeper than the limit of {DEEPEST}")
            }
        }
    }
}

fn depth(value: &Value) -> usize {
    let children = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|map| map.values()));
    children.map(|child| depth(child) + 1).max().unwrap_or(0)
}

fn yaml(text: &str) -> Result<Vec<(usize, Value)>> {
    // The parser's default budget is for hand-written files. Aliases stay within its defaults.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: text.len().max(1000),
            max_total_scalar_bytes: text.len().max(1000) * 2,
        },
        // As kubectl reads them: `yes` is true, and a file mode of 0644 is octal.
        strict_booleans: false,
        legacy_octal_numbers: true,
        // A snippet could quote a Secret.
        with_snippet: false,
    };
    let documents: Vec<serde_saphyr::Spanned<Value>> =
        serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|error| describe(text, &error))?;
    Ok(documents
        .into_iter()
        .map(|document| (document.referenced.line() as usize, document.value))
        .collect())
}

fn describe(text: &str, error: &serde_saphyr::Error) -> anyhow::Error {
    let (message, line) = (
        error.to_string(),
        error.location().map_or(0, |at| at.line()),
    );
    let document = document_at(text, line as usize);
    if message.contains("recursion limit")
        || (message.contains("budget") && message.contains("Depth"))
    {
        anyhow!("line {line} nests deeper than the limit of {DEEPEST}")
    } else if message.contains("duplicate") {
        anyhow!(
            "document {document} is not valid YAML: {message}; if outputs were joined, put a line of --- between them"
        )
    } else {
        anyhow!("document {document} is not valid YAML: {message}")
    }
}
