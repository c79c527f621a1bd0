//! The last write to each record in some journal files, in little more memory than those writes take.

use ahash::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

use super::codec;
use crate::store::records::Name;

pub struct Latest {
    /// Writes as the journal has them, some of them superseded.
    bytes: Vec<u8>,
    /// Where each record's last write begins.
    starts: HashTable<u32>,
    hasher: RandomState,
}

impl Latest {
    /// `most` is the length of the files. Only what is used of it becomes resident.
    pub fn new(most: u64) -> Self {
        let bytes = Vec::with_capacity(most as usize);
        Self { bytes, starts: HashTable::new(), hasher: RandomState::new() }
    }

    pub fn add(&mut self, writes: &[u8]) {
        let Self { bytes, starts, hasher } = self;
        for (name, body) in codec::writes(writes) {
            let end = u32::try_from(bytes.len()).expect("the journal is far smaller than 4 GiB");
            match starts.entry(
                hasher.hash_one(name),
                |&start| write_at(bytes, start).0 == name,
                |&start| hasher.hash_one(write_at(bytes, start).0),
            ) {
                Entry::Occupied(known) if write_at(bytes, *known.get()).1.len() == body.len() => {
                    let start = *known.get() as usize + codec::WRITE_HEADER;
                    bytes[start..start + body.len()].copy_from_slice(body);
                }
                entry => {
                    entry.insert(end);
                    codec::push_body(bytes, name, body);
                }
            }
        }
    }

    /// Names and bodies, in the database's order.
    pub fn sorted(&mut self) -> impl ExactSizeIterator<Item = (&[u8; 32], &[u8])> {
        let (mut starts, bytes) = (Vec::from_iter(std::mem::take(&mut self.starts)), &self.bytes);
        starts.sort_unstable_by_key(|&start| Name::from_bytes(write_at(bytes, start).0));
        starts.into_iter().map(|start| write_at(bytes, start))
    }
}

fn write_at(bytes: &[u8], start: u32) -> (&[u8; 32], &[u8]) {
    codec::writes(&bytes[start as usize..]).next().expect("a write begins there")
}
