//! The bytes of a journal file: a header, then one frame for each group.
//!
//! Files are overwritten in place, so that a sync has no metadata to write. Each use of a file has
//! a random salt that starts its frames, which tells them from whatever the file held before.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use crate::store::StoreError;
use crate::store::ledger::FORMAT;
use crate::store::ledger::codec::word;
use crate::store::ledger::folder::damaged;

const MAGIC: u64 = u64::from_le_bytes(*b"TIDEJRNL");
pub const HEADER: usize = 64;
/// Frames start in a block of their own, so that appending never rewrites the header.
pub const FIRST_FRAME: u64 = 4096;
/// The salt, the group's number, the length of the writes, and a checksum of all of those.
pub const FRAME_HEADER: usize = 24;

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub ledger: u64,
    /// Counts the uses of all files together; 0 in a file that has had none.
    pub generation: u64,
    pub first_group: u64,
    pub salt: u64,
    pub length: u64,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        let words = [
            MAGIC,
            FORMAT.into(),
            self.ledger,
            self.generation,
            self.first_group,
            self.salt,
            self.length,
        ];
        let mut bytes = words.map(u64::to_le_bytes).concat();
        bytes.extend(u64::from(crc32fast::hash(&bytes)).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8], path: &Path) -> Result<Self, StoreError> {
        let is_whole = |header: &&[u8]| {
            word(header, 0) == MAGIC && word(header, 7) == u64::from(crc32fast::hash(&header[..56]))
        };
        let header = bytes
            .get(..HEADER)
            .filter(is_whole)
            .ok_or_else(|| damaged(path, "its header is unreadable"))?;
        let [found, ledger, generation, first_group, salt, length] =
            [1, 2, 3, 4, 5, 6].map(|index| word(header, index));
        if found != u64::from(FORMAT) {
            return Err(StoreError::Format {
                what: path.display().to_string(),
                found: found as u32,
                known: FORMAT,
            });
        }
        Ok(Self { ledger, generation, first_group, salt, length })
    }
}

/// Fills in the header that `frame` begins with, and pads it to a multiple of eight bytes.
pub fn seal(frame: &mut Vec<u8>, salt: u64, group: u64) {
    let length = u32::try_from(frame.len() - FRAME_HEADER).expect("groups are bounded");
    frame[..8].copy_from_slice(&salt.to_le_bytes());
    frame[8..16].copy_from_slice(&group.to_le_bytes());
    frame[16..20].copy_from_slice(&length.to_le_bytes());
    let checksum = checksum(frame);
    frame[20..24].copy_from_slice(&checksum.to_le_bytes());
    frame.resize(frame.len().next_multiple_of(8), 0);
}

fn checksum(frame: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&frame[..20]);
    hasher.update(&frame[FRAME_HEADER..]);
    hasher.finalize()
}

/// The length of the frame that `bytes` begin with, if they begin with this salt.
fn length_of_frame(bytes: &[u8], salt: u64) -> Option<usize> {
    let header = bytes.get(..FRAME_HEADER).filter(|header| word(header, 0) == salt)?;
    Some(FRAME_HEADER + word(header, 2) as u32 as usize)
}

/// The group's number and writes, if `bytes` begin with a whole frame.
fn unseal(bytes: &[u8], salt: u64) -> Option<(u64, &[u8])> {
    let frame = bytes.get(..length_of_frame(bytes, salt)?)?;
    (checksum(frame) == (word(frame, 2) >> 32) as u32)
        .then(|| (word(frame, 1), &frame[FRAME_HEADER..]))
}

/// Whether `rest`, which begins with a group that is unreadable, holds a later one.
///
/// A group is only written once the one before is synced. So if one follows, the unreadable
/// group was acknowledged and has been damaged; if none does, a crash cut its writing short.
pub fn has_group_after(unreadable: u64, rest: &[u8], salt: u64) -> bool {
    let mut later = (0..rest.len()).step_by(8).filter_map(|offset| unseal(&rest[offset..], salt));
    later.any(|(group, _)| group > unreadable)
}

/// One journal file, read from the front a frame at a time.
pub struct Frames<'a> {
    file: BufReader<&'a File>,
    frame: Vec<u8>,
    salt: u64,
    pub offset: u64,
    pub next_group: u64,
}

impl<'a> Frames<'a> {
    pub fn new(mut file: &'a File, header: &Header) -> io::Result<Self> {
        Ok(Self {
            offset: file.seek(SeekFrom::Start(FIRST_FRAME))?,
            file: BufReader::with_capacity(128 << 10, file),
            frame: Vec::new(),
            salt: header.salt,
            next_group: header.first_group,
        })
    }

    /// The next group's number and its writes.
    pub fn next(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        self.frame.clear();
        self.read_up_to(FRAME_HEADER)?;
        let Some(length) = length_of_frame(&self.frame, self.salt) else { return Ok(None) };
        self.read_up_to(length.next_multiple_of(8))?;
        let found = unseal(&self.frame, self.salt).filter(|(group, _)| *group == self.next_group);
        if found.is_some() {
            self.offset += length.next_multiple_of(8) as u64;
            self.next_group += 1;
        }
        Ok(found)
    }

    fn read_up_to(&mut self, length: usize) -> io::Result<usize> {
        self.file.by_ref().take((length - self.frame.len()) as u64).read_to_end(&mut self.frame)
    }
}
