use serde_json::json;

use super::*;

const YAML: &str = "apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      ssd: \"yes\"
    name: n1
    uid: u1
  spec:
    unschedulable: true
  status:
    allocatable:
      cpu: \"4\"
kind: List
";

fn node(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "uid": name }, "spec": { "unschedulable": true }, "status": {} })
}

/// The names of the cordoned nodes, which shows that the fields were read too.
fn read(bytes: impl Into<Vec<u8>>) -> Result<String, String> {
    let mut snapshot = Snapshot::default();
    let bytes: Vec<u8> = bytes.into();
    snapshot
        .add_text(TextReader::new(&bytes[..], MAX_FILE_BYTES), "kube-system")
        .map_err(|error| error.to_string())?;
    Ok(Vec::from_iter(
        snapshot
            .cluster
            .nodes()
            .filter(|node| node.cordoned)
            .map(|node| &*node.name),
    )
    .join(" "))
}

#[test]
fn files_are_read_as_shells_save_them() {
    for text in [
        YAML.to_owned(),
        format!("{:#}\n", json!({ "kind": "List", "items": [node("n1")] })),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
            Vec::from_iter(text.encode_utf16().flat_map(bytes))
        };
        let forms = [
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
        ];
        for bytes in forms.into_iter().chain([windows.into(), text.into()]) {
            assert_eq!(read(bytes).as_deref(), Ok("n1"));
        }
    }
}

#[test]
fn lists_and_documents_add_up() {
    let mut bare = node("n2");
    bare.as_object_mut()
        .unwrap()
        .retain(|key, _| key != "kind" && key != "apiVersion");
    let other =
        json!({ "apiVersion": "example.com/v1", "kind": "Node", "metadata": { "name": "theirs" } });
    for text in [
        format!("{}\n{}", node("n1"), node("n2")),
        format!(
            "---\n{YAML}---\n# a comment\n---\n{}\n---\n{other}",
            node("n2")
        ),
        format!("{}\n---\n{}", node("n1"), node("n2")),
        format!(
            "{} {}",
            node("n1"),
            json!({ "apiVersion": "v1", "kind": "NodeList", "items": [bare] })
        ),
        json!([node("n1"), node("n2")]).to_string(),
    ] {
        assert_eq!(read(text.clone()).as_deref(), Ok("n1 n2"), "{text}");
    }
}

#[test]
fn a_list_that_is_cut_off_anywhere_is_refused() {
    let json = format!("{:#}", json!({ "kind": "List", "items": [node("n1")] }));
    for text in [YAML.trim_end(), &json] {
        for length in 0..text.len() {
            assert!(read(&text[..length]).is_err(), "{}", &text[..length]);
        }
    }
}

#[test]
fn one_page_of_a_list_is_refused() {
    let list = |metadata| json!({ "apiVersion": "v1", "kind": "NodeList", "metadata": metadata, "items": [node("n1")] });
    let page = list(json!({ "continue": "token" }));
    for text in [
        page.to_string(),
        json!([page]).to_string(),
        list(json!({ "remainingItemCount": 7 })).to_string(),
        format!("{YAML}metadata:\n  continue: token\n"),
    ] {
        assert!(
            read(text.clone()).is_err_and(|error| error.contains("only one page of a list")),
            "{text}"
        );
    }
    assert_eq!(
        read(list(json!({ "continue": "", "remainingItemCount": 0 })).to_string()).as_deref(),
        Ok("n1")
    );
}

#[test]
fn errors_say_what_is_wrong_and_where() {
    let deep = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
    let aliases: String = (1..12)
        .map(|level| {
            format!(
                "a{level}: &a{level} [{}]\n",
                format!("*a{},", level - 1).repeat(9)
            )
        })
        .collect();
    for (text, message) in [
        (String::new(), "it is empty"),
        (
            "{\n\"kind\": \"Li".into(),
            "it is cut off at line 2, column 11",
        ),
        (
            "{\n\"kind\" 1}".into(),
            "it is not valid JSON: expected `:` at line 2 column 8",
        ),
        ("a: 1\n b: [\n".into(), "line 2"),
        (
            "NAME   STATUS\nn1     Ready\n".into(),
            "the document at line 1: it is not a Kubernetes object",
        ),
        (
            format!("{YAML}---\nreplicas: 3\n"),
            "the document at line 17: it is not a Kubernetes object",
        ),
        (
            YAML.replace("    uid: u1\n", ""),
            "item 1: Node n1: it has no metadata.uid",
        ),
        (
            YAML.replace("\"4\"", "four"),
            "item 1: Node n1: \"four\" is not a quantity",
        ),
        (
            YAML.replace("kind: Node", "kind: node"),
            "item 1: \"node\" is not a Kubernetes kind",
        ),
        (YAML.repeat(2), "put a line of --- between them"),
        (deep.clone(), "nests deeper than the limit of 100"),
        (format!("a: {deep}"), "nests deeper than the limit of 100"),
        (format!("a0: &a0 x\n{aliases}"), "is not valid YAML"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(message), "{error:?} lacks {message:?}");
    }
}

#[test]
fn a_file_past_the_size_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    let error = Snapshot::default()
        .with_files(&[file.path().into()], "")
        .err()
        .unwrap();
    assert!(
        error
            .to_string()
            .ends_with(": it is larger than the limit of 2 GiB")
    );
}

#[test]
fn only_the_leases_in_the_state_namespace_count() {
    let lease = |namespace: &str, uid: Value| {
        let metadata = json!({ "namespace": namespace, "name": "a", "uid": uid });
        json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata })
            .to_string()
    };
    assert!(read(lease("other", Value::Null)).is_ok());
    let error = read(lease("kube-system", Value::Null)).unwrap_err();
    assert!(error.contains("Lease a: it has no metadata.uid"), "{error}");
}

#[test]
fn a_written_snapshot_is_read_back_with_no_gap() {
    let listed = |api: careen_model::ApiResource| {
        let item = json!({ "metadata": { "name": "n1", "uid": "u1" }, "status": {} });
        let objects = match api.kind {
            "Node" | "DaemonSet" => vec![item.into()],
            _ => Vec::new(),
        };
        ListedKind { api, objects }
    };
    let listing = Listing {
        kubernetes: "v1.34.3".into(),
        taken: jiff::Timestamp::UNIX_EPOCH,
        kinds: snapshot_kinds().map(listed).collect(),
    };
    let mut file = Vec::new();
    listing.write(&mut file).unwrap();

    let mut snapshot = Snapshot::keeping_objects();
    let gaps = snapshot.unchecked();
    assert_eq!(gaps.len(), 12);
    assert_eq!(
        gaps[11].kinds,
        "ValidatingWebhookConfiguration or MutatingWebhookConfiguration"
    );
    snapshot
        .add_text(TextReader::new(&file[..], MAX_FILE_BYTES), "")
        .unwrap();
    assert!(snapshot.unchecked().is_empty() && snapshot.cluster.node("n1").is_some());
    assert_eq!(snapshot.kubernetes.as_deref(), Some("v1.34.3"));
    assert_eq!(snapshot.objects.unwrap()["u1"]["apiVersion"], "apps/v1");
}
