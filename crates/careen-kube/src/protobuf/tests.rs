use serde_json::{Value, json};

use super::{Shape::*, *};
use crate::Result;

const FIELDS: &[Field] = &[
    Field(1, "name", Text),
    Field(2, "labels", Map(&Text)),
    Field(3, "words", List(&Text)),
    Field(
        4,
        "",
        Inline(&[Field(1, "count", Integer), Field(2, "empty", Message(&[]))]),
    ),
    Field(5, "since", Time),
    Field(6, "shares", List(&IntOrString)),
];

fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let length = bytes.as_ref().len();
    [
        &[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8],
        bytes.as_ref(),
    ]
    .concat()
}

fn object() -> Vec<u8> {
    let minus_one = [&[8][..], &[0xff; 9], &[1]].concat();
    [
        field(1, b"a\"\xff"),
        field(2, [field(1, "k"), field(2, "v")].concat()),
        field(2, field(1, "blank")),
        field(3, ""),
        field(3, "b"),
        field(9, "unread"),
        field(4, [minus_one, field(2, field(1, "unread"))].concat()),
        field(5, [8, 60]),
        field(6, [8, 0, 16, 3]),
        field(6, [vec![8, 1], field(3, "25%")].concat()),
    ]
    .concat()
}

fn read(message: &[u8]) -> Result<Value> {
    let mut json = Vec::new();
    to_json(message, FIELDS, &mut json).map(|()| serde_json::from_slice(&json).unwrap())
}

#[test]
fn the_wanted_fields_read_as_in_json() {
    let expected = json!({
        "name": "a\"\u{fffd}", "labels": { "k": "v", "blank": "" }, "words": ["", "b"], "count": -1, "empty": {},
        "since": "1970-01-01T00:01:00Z", "shares": [3, "25%"],
    });
    assert_eq!(read(&object()).unwrap(), expected);
    assert_eq!(
        read(&[field(1, ""), field(5, "")].concat()).unwrap(),
        json!({})
    );
}

#[test]
fn damaged_input_gives_json_or_an_error() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut bytes = object();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
        }
        bytes.truncate(rng.usize(..2 * bytes.len()));
        let _ = read(&bytes);
    }
}

#[test]
fn a_list_is_read_in_any_pieces_and_is_an_error_if_cut_anywhere() {
    let list = [
        field(1, [field(2, "7"), field(3, "more")].concat()),
        field(2, object()),
        field(2, ""),
    ]
    .concat();
    let body = [MAGIC.to_vec(), field(1, "kind"), field(2, list)].concat();
    for size in 1..body.len() {
        let mut items = ListItems::default();
        let mut found = Vec::new();
        for piece in body.chunks(size) {
            assert!(items.finish().is_err());
            let keep = |item: &[u8]| {
                found.push(item.to_vec());
                Ok(())
            };
            items.push(piece, keep).unwrap();
        }
        items.finish().unwrap();
        assert_eq!(
            (found, &*items.version, &*items.next_page),
            (vec![object(), vec![]], "7", "more")
        );
    }
}
