//! The bytes of a record, as the journal, the database and backups hold them.
//!
//! A body is a byte of flags, the times that the flags announce, and the record. A write is a name,
//! the length of a body, and the body; a deletion has an empty one. Numbers are little-endian.

use crate::store::records::{Life, Name, Record};

const EXPIRES: u8 = 1;
const DUE: u8 = 2;
/// The name and the length.
pub const WRITE_HEADER: usize = 36;

pub fn push_write(out: &mut Vec<u8>, name: Name, record: Option<&Record>) {
    out.extend_from_slice(&name.to_bytes());
    out.extend_from_slice(&[0; 4]);
    let Some(Record { bytes, life }) = record else { return };
    let body = out.len();
    out.push(0);
    for (flag, time) in [(EXPIRES, life.expires), (DUE, life.due)] {
        if time != Life::NEVER {
            out[body] |= flag;
            out.extend_from_slice(&time.to_le_bytes());
        }
    }
    out.extend_from_slice(bytes);
    let length = u32::try_from(out.len() - body).expect("a record is far smaller than 4 GiB");
    out[body - 4..body].copy_from_slice(&length.to_le_bytes());
}

/// Writes again what [`writes`] gave.
pub fn push_body(out: &mut Vec<u8>, name: &[u8; 32], body: &[u8]) {
    out.extend_from_slice(name);
    out.extend_from_slice(&(body.len() as u32).to_le_bytes());
    out.extend_from_slice(body);
}

/// The names and bodies in `bytes`, whose checksum has been verified.
pub fn writes(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8; 32], &[u8])> {
    std::iter::from_fn(move || {
        let (name, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        Some((name, body))
    })
}

fn split(body: &[u8]) -> Option<(Life, &[u8])> {
    let (flags, mut rest) = body.split_first()?;
    let mut life = Life::FOREVER;
    for (flag, time) in [(EXPIRES, &mut life.expires), (DUE, &mut life.due)] {
        if flags & flag != 0 {
            *time = u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?);
        }
    }
    Some((life, rest))
}

/// `None` for a deletion.
pub fn life(body: &[u8]) -> Option<Life> {
    split(body).map(|(life, _)| life)
}

/// `None` for a deletion.
pub fn record(body: &[u8]) -> Option<Record> {
    split(body).map(|(life, bytes)| Record { bytes: smallvec::SmallVec::from_slice(bytes), life })
}

/// The `index`th 64-bit number of a header.
pub fn word(header: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(header.as_chunks().0[index])
}
