use std::{cell::Cell, io::Read};

use serde_json::json;

use super::*;

/// The kind and name of each object, or the error.
fn read(text: TextReader, lookahead: usize) -> Result<String, String> {
    let mut found = Vec::new();
    let visit = |object: Value| {
        let name = object["name"].as_str().ok_or("it has no name")?;
        found.push(format!("{}/{name}", object["kind"].as_str().unwrap_or("?")));
        Ok::<_, &str>(())
    };
    with_lookahead(text, lookahead, visit).map_err(|error| error.to_string())?;
    Ok(found.join(" "))
}

fn streamed(text: &str) -> Result<String, String> {
    read(TextReader::new(text.as_bytes(), 1 << 20), 1)
}

fn from_memory(text: &str) -> Result<String, String> {
    read(TextReader::of_str(text), LOOKAHEAD_BYTES)
}

#[test]
fn a_list_may_give_its_kind_before_or_after_its_items() {
    for text in [
        r#"{"kind": "PodList", "apiVersion": "v1", "items": [{"name": "a"}]}"#,
        r#"{"apiVersion": "v1", "items": [{"name": "a"}], "kind": "PodList"}"#,
        r#"[{"kind": "List", "items": null}, {"items": [{"kind": "Pod", "name": "a"}], "kind": "List"}]"#,
        "kind: PodList\napiVersion: v1\nitems:\n- name: a\n",
        "apiVersion: v1\nitems:\n- name: a\nkind: PodList\n",
    ] {
        assert_eq!(streamed(text).as_deref(), Ok("Pod/a"), "{text}");
        assert_eq!(from_memory(text).as_deref(), Ok("Pod/a"), "{text}");
    }
}

#[test]
fn a_stream_has_the_same_errors_as_text_in_memory() {
    // Unoptimised, the YAML parser needs more than a test thread's stack to reach the depth limit.
    // The program's threads have this much.
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    thread.spawn(compare_errors).unwrap().join().unwrap();
}

fn compare_errors() {
    let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    let aliases: String = (1..12)
        .map(|level| {
            format!(
                "a{level}: &a{level} [{}]\n",
                format!("*a{},", level - 1).repeat(9)
            )
        })
        .collect();
    for (text, message) in [
        (
            "name: a\n---\n---\nb: hunter2\n c: [\n".into(),
            "document 2 is not valid YAML",
        ),
        (
            "name: a\n---\n\nb: hunter2\n".into(),
            "the document at line 4: it has no name",
        ),
        (
            "{\"name\": \"a\"}\nnull\n\n  {}".into(),
            "the document at line 4: it has no name",
        ),
        (
            "items:\n- name: a\n- b: c\n".into(),
            "it is cut off in item 2",
        ),
        (
            "[[], [{\"name\": \"a\"}, 7]]".into(),
            "item 2: item 2: it has no name",
        ),
        (
            "name: a\nname: b\n".into(),
            "put a line of --- between them",
        ),
        (format!("{{\"a\": {}}}", nested(99)), "it has no name"),
        (
            format!("{{\"a\": {}}}", nested(100)),
            "nests deeper than the limit of 100",
        ),
        (
            format!("a: {}", nested(200)),
            "line 1 nests deeper than the limit of 100",
        ),
    ] {
        let error = streamed(&text).unwrap_err();
        assert!(
            error.contains(message) && !error.contains("hunter2"),
            "{error}"
        );
        assert_eq!(from_memory(&text), Err(error));
    }
    let error = streamed(&format!("a0: &a0 x\n{aliases}")).unwrap_err();
    assert!(error.contains("is not valid YAML"), "{error}");
}

#[test]
fn yaml_may_follow_long_json() {
    let json = format!("{{\"name\": \"a\"{}}}\n---\n", "\n".repeat(100_000));
    for rest in ["name: b", "{name: b}\n---\n{}", "name: b\n c: ["] {
        let text = json.clone() + rest;
        assert_eq!(streamed(&text), from_memory(&text), "{rest}");
    }
    assert_eq!(streamed(&(json + "name: b")).as_deref(), Ok("?/a ?/b"));
}

#[test]
fn bad_bytes_far_into_a_stream_are_named() {
    for start in ["name: a", "{\"name\": \"a\"}"] {
        let bytes = [start.as_bytes(), &[b'\n'; 100_000], b"\xE9 "].concat();
        let error = read(TextReader::new(&bytes[..], 1 << 20), 1).unwrap_err();
        assert!(error.starts_with("line 100001 is not UTF-8"), "{error}");
    }
}

thread_local! {
    static BYTES_READ: Cell<usize> = const { Cell::new(0) };
}

struct Counting<'a>(&'a [u8]);

impl Read for Counting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.0.read(buffer)?;
        BYTES_READ.set(BYTES_READ.get() + length);
        Ok(length)
    }
}

/// How much of the input had been read when an object was converted.
struct ConvertedAt(usize);

impl From<Value> for ConvertedAt {
    fn from(_: Value) -> Self {
        Self(BYTES_READ.get())
    }
}

#[test]
fn an_item_is_converted_before_much_more_is_read() {
    const ITEMS: usize = 500;
    let padding = "x".repeat(1000);
    let typed = json!({ "kind": "Pod", "padding": padding });
    let bare = json!({ "padding": padding });
    let yaml_items = format!("- kind: Pod\n  padding: {padding}\n").repeat(ITEMS);
    for text in [
        json!({ "items": vec![typed; ITEMS], "kind": "List" }).to_string(),
        format!(
            r#"{{"kind":"PodList","apiVersion":"v1","items":{}}}"#,
            json!(vec![bare; ITEMS])
        ),
        format!("items:\n{yaml_items}kind: List\n"),
    ] {
        BYTES_READ.set(0);
        let mut positions = Vec::new();
        let visit = |ConvertedAt(position)| {
            positions.push(position);
            Ok::<_, &str>(())
        };
        with_lookahead(
            TextReader::new(Counting(text.as_bytes()), 1 << 20),
            1,
            visit,
        )
        .unwrap();
        assert_eq!(positions.len(), ITEMS);
        for (index, position) in positions.into_iter().enumerate() {
            assert!(position < index * text.len() / ITEMS + 100_000);
        }
    }
}
