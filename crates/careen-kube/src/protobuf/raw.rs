//! The wire format: numbered fields, each with a number or with bytes.

use crate::Error;

pub(crate) const MAGIC: &[u8] = b"k8s\0";

pub(super) fn damaged() -> Error {
    Error::Decode("it is not whole protobuf".into())
}

#[derive(Clone, Copy)]
pub(super) enum Raw<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Raw<'a> {
    pub(super) fn number(self) -> Option<i64> {
        if let Self::Number(number) = self {
            Some(number.cast_signed())
        } else {
            None
        }
    }

    pub(super) fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self {
            Some(bytes)
        } else {
            None
        }
    }
}

pub(super) fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

pub(super) fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Raw<'a>)> {
    let tag = take_varint(bytes)?;
    let length = match tag & 7 {
        0 => return Some((tag >> 3, Raw::Number(take_varint(bytes)?))),
        1 => 8,
        2 => take_varint(bytes)?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    Some((tag >> 3, Raw::Bytes(bytes.split_off(..length)?)))
}

pub(super) fn find(mut message: &[u8], number: u64) -> Option<Raw<'_>> {
    std::iter::from_fn(|| take_field(&mut message))
        .find(|(found, _)| *found == number)
        .map(|(_, raw)| raw)
}

/// Empty if it is absent.
pub(super) fn bytes_at(message: &[u8], number: u64) -> &[u8] {
    find(message, number)
        .and_then(Raw::bytes)
        .unwrap_or_default()
}
