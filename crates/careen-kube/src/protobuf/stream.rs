//! Cuts a list or a watch into its objects as the bytes arrive, and keeps only the one that is incomplete.

use super::raw::{MAGIC, Raw, bytes_at, damaged, take_field, take_varint};
use crate::Result;

/// Far beyond what etcd stores. More than this without a whole object is no such stream.
const LARGEST_OBJECT: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct ListItems {
    pending: Vec<u8>,
    /// Of the list within its envelope, once that has begun.
    bytes_left: Option<u64>,
    pub(crate) version: String,
    pub(crate) next_page: String,
}

impl ListItems {
    pub(crate) fn push(
        &mut self,
        bytes: &[u8],
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        let mut rest = &self.pending[..];
        if self.bytes_left.is_none()
            && let Some((length, after)) = start_of_list(rest)
        {
            (self.bytes_left, rest) = (Some(length), after);
        }
        while let Some(left @ 1..) = self.bytes_left {
            let mut after = rest;
            let Some(field) = take_field(&mut after) else {
                break;
            };
            self.bytes_left = Some(
                left.checked_sub((rest.len() - after.len()) as u64)
                    .ok_or_else(damaged)?,
            );
            rest = after;
            match field {
                (1, Raw::Bytes(metadata)) => {
                    [self.version, self.next_page] = [2, 3]
                        .map(|number| String::from_utf8_lossy(bytes_at(metadata, number)).into());
                }
                (2, Raw::Bytes(item)) => visit(item)?,
                _ => {}
            }
        }
        self.pending.drain(..self.pending.len() - rest.len());
        if self.pending.len() > LARGEST_OBJECT {
            Err(damaged())
        } else {
            Ok(())
        }
    }

    /// A list that was cut off must not pass for a shorter one.
    pub(crate) fn finish(&self) -> Result<()> {
        if self.bytes_left == Some(0) {
            Ok(())
        } else {
            Err(damaged())
        }
    }
}

/// The envelope has the kind, and then the list as its field 2.
fn start_of_list(envelope: &[u8]) -> Option<(u64, &[u8])> {
    const LIST: u8 = 2 << 3 | 2;
    let mut rest = envelope.strip_prefix(MAGIC)?;
    while *rest.first()? != LIST {
        take_field(&mut rest)?;
    }
    rest = &rest[1..];
    Some((take_varint(&mut rest)?, rest))
}

/// A watch's events, each of which comes after its length.
#[derive(Default)]
pub(crate) struct Frames(Vec<u8>);

impl Frames {
    pub(crate) fn push(
        &mut self,
        bytes: &[u8],
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.0.extend_from_slice(bytes);
        let mut rest = &self.0[..];
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((frame, after)) =
                after.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            visit(frame)?;
            rest = after;
        }
        self.0.drain(..self.0.len() - rest.len());
        if self.0.len() > LARGEST_OBJECT {
            Err(damaged())
        } else {
            Ok(())
        }
    }
}
