//! Writes the wanted fields of a message as JSON.

use std::io::Write;

use jiff::Timestamp;

use super::raw::{MAGIC, Raw, bytes_at, damaged, find, take_field};
use crate::Result;

/// Its number in `generated.proto`, its name in JSON, and its shape.
#[derive(Debug, Clone, Copy)]
pub struct Field(pub u64, pub &'static str, pub Shape);

#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Shape {
    Text,
    Integer,
    Boolean,
    Time,
    Quantity,
    IntOrString,
    Message(&'static [Field]),
    /// A message whose fields JSON has in its parent.
    Inline(&'static [Field]),
    List(&'static Shape),
    /// Its keys are text.
    Map(&'static Shape),
}

const STATUS: &[Field] = {
    use Shape::{Integer, List, Message, Text};
    const CAUSE: Shape = Message(&[Field(1, "reason", Text), Field(2, "message", Text)]);
    const DETAILS: Shape = Message(&[
        Field(4, "causes", List(&CAUSE)),
        Field(5, "retryAfterSeconds", Integer),
    ]);
    &[
        Field(3, "message", Text),
        Field(4, "reason", Text),
        Field(5, "details", DETAILS),
        Field(6, "code", Integer),
    ]
};

/// The object in an envelope, which also names its kind.
fn unwrap(envelope: &[u8]) -> Result<&[u8]> {
    envelope
        .strip_prefix(MAGIC)
        .and_then(|rest| find(rest, 2)?.bytes())
        .ok_or_else(damaged)
}

/// Replaces what `json` holds.
pub(crate) fn to_json(message: &[u8], fields: &[Field], json: &mut Vec<u8>) -> Result<()> {
    json.clear();
    write_message(message, fields, json).ok_or_else(damaged)
}

/// `None` if the body is in another format.
pub(crate) fn status_to_json(body: &[u8]) -> Option<Vec<u8>> {
    let mut json = Vec::new();
    to_json(unwrap(body).ok()?, STATUS, &mut json)
        .ok()
        .map(|()| json)
}

/// A watch's event: its type, and its object.
pub(crate) fn event(frame: &[u8]) -> (&[u8], &[u8]) {
    (bytes_at(frame, 1), bytes_at(bytes_at(frame, 2), 1))
}

pub(crate) fn object_to_json(envelope: &[u8], fields: &[Field], json: &mut Vec<u8>) -> Result<()> {
    to_json(unwrap(envelope)?, fields, json)
}

/// An object's namespace, name, UID and version, without reading the rest.
pub(crate) fn identity(object: &[u8]) -> [&[u8]; 4] {
    let metadata = bytes_at(object, 1);
    [3, 1, 5, 6].map(|number| bytes_at(metadata, number))
}

fn write_message(message: &[u8], fields: &[Field], json: &mut Vec<u8>) -> Option<()> {
    json.push(b'{');
    write_fields(message, fields, json)?;
    close(json, b'}');
    Some(())
}

/// Every value is followed by a comma, which the bracket takes the place of.
fn close(json: &mut Vec<u8>, bracket: u8) {
    json.pop_if(|last| *last == b',');
    json.push(bracket);
}

/// The elements of a repeated field come one after another, so each list is open only until another field comes.
fn write_fields(mut message: &[u8], fields: &[Field], json: &mut Vec<u8>) -> Option<()> {
    let mut open: Option<(u64, u8)> = None;
    loop {
        let next = if message.is_empty() {
            None
        } else {
            Some(take_field(&mut message)?)
        };
        if let Some((_, bracket)) =
            open.take_if(|(number, _)| Some(*number) != next.map(|(next, _)| next))
        {
            close(json, bracket);
            json.push(b',');
        }
        let Some((number, raw)) = next else {
            return Some(());
        };
        let Some(&Field(_, name, shape)) = fields.iter().find(|field| field.0 == number) else {
            continue;
        };
        match (shape, raw) {
            // Protobuf has these where JSON has nothing.
            (Shape::Text | Shape::Time, Raw::Bytes([])) => continue,
            (Shape::Inline(inner), _) => {
                write_fields(raw.bytes()?, inner, json)?;
                continue;
            }
            _ if open.is_some() => {}
            _ => [b"\"", name.as_bytes(), b"\":"]
                .into_iter()
                .for_each(|part| json.extend_from_slice(part)),
        }
        match shape {
            Shape::List(element) => {
                json.extend(open.replace((number, b']')).is_none().then_some(b'['));
                write_value(raw, *element, json)?;
            }
            Shape::Map(value) => {
                json.extend(open.replace((number, b'}')).is_none().then_some(b'{'));
                write_text(bytes_at(raw.bytes()?, 1), json)?;
                json.push(b':');
                write_value(Raw::Bytes(bytes_at(raw.bytes()?, 2)), *value, json)?;
            }
            _ => write_value(raw, shape, json)?,
        }
        json.push(b',');
    }
}

fn write_value(raw: Raw, shape: Shape, json: &mut Vec<u8>) -> Option<()> {
    let number_at = |number| {
        Some(
            find(raw.bytes()?, number)
                .and_then(Raw::number)
                .unwrap_or(0),
        )
    };
    match shape {
        Shape::Text => write_text(raw.bytes()?, json),
        Shape::Integer => serde_json::to_writer(json, &raw.number()?).ok(),
        Shape::Boolean => serde_json::to_writer(json, &(raw.number()? != 0)).ok(),
        Shape::Time => write!(json, "\"{}\"", Timestamp::from_second(number_at(1)?).ok()?).ok(),
        Shape::Quantity => write_text(bytes_at(raw.bytes()?, 1), json),
        Shape::IntOrString if number_at(1)? == 0 => {
            serde_json::to_writer(json, &number_at(2)?).ok()
        }
        Shape::IntOrString => write_text(bytes_at(raw.bytes()?, 3), json),
        Shape::Message(fields) => write_message(raw.bytes()?, fields, json),
        Shape::Inline(_) | Shape::List(_) | Shape::Map(_) => None,
    }
}

/// The server's own JSON mends bad UTF-8 in the same way.
fn write_text(text: &[u8], json: &mut Vec<u8>) -> Option<()> {
    match str::from_utf8(text) {
        Ok(text) => serde_json::to_writer(json, text).ok(),
        Err(_) => serde_json::to_writer(json, &String::from_utf8_lossy(text)).ok(),
    }
}
