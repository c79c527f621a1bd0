//! The write-ahead journal: a ring of files that are filled in turn.

mod layout;
mod ring;

pub use layout::FRAME_HEADER;
pub use ring::Ring;

use super::database::Checkpoint;
use super::folder::{Folder, damaged, failed, private};
use crate::store::StoreError;
use crate::store::secret::random;
use layout::{FIRST_FRAME, Header};

pub const FILES: u64 = 4;

/// Files start small, so that a ledger with little to do is quick to create and to open.
const FIRST_LENGTH: u64 = 128 << 10;

/// The end of the journal, where groups are appended.
pub struct Journal {
    header: Header,
    offset: u64,
    pub next_group: u64,
    /// A failed group may be on disk at `offset`.
    doubtful: bool,
}

impl Journal {
    pub fn create(folder: &Folder, ledger: u64) -> Result<(), StoreError> {
        for path in (0..FILES).map(|slot| folder.journal(slot)) {
            private().create(true).truncate(true).open(&path).map_err(failed("create", &path))?;
        }
        let ring = Ring::open(folder)?;
        (0..FILES).try_for_each(|slot| {
            let (generation, length) = (u64::from(slot == 1), ring.grow(slot, FIRST_LENGTH)?);
            let header = Header { ledger, generation, first_group: 1, salt: new_salt(), length };
            ring.write(slot, 0, &header.encode())
        })
    }

    /// Hands every group after `checkpoint` to `replay`, in order.
    pub fn recover(
        ring: &Ring,
        ledger: u64,
        checkpoint: Checkpoint,
        mut replay: impl FnMut(u64, &[u8]),
    ) -> Result<Self, StoreError> {
        let mut newest = checkpoint.generation + 1;
        for slot in 0..FILES {
            let header = ring.header(slot)?;
            if header.ledger != ledger {
                return Err(damaged(ring.path(slot), "it belongs to another ledger"));
            }
            newest = newest.max(header.generation);
        }
        let (mut generation, mut next_group) = (checkpoint.generation + 1, checkpoint.group + 1);
        loop {
            let header = ring.whole(generation)?;
            if header.first_group != next_group {
                return Err(unreadable(ring, generation - 1, next_group));
            }
            let end = ring.read(&header, &mut replay)?;
            next_group = end.next_group;
            if generation < newest {
                generation += 1;
                continue;
            }
            if layout::has_group_after(next_group, &ring.rest(generation, end.offset)?, header.salt)
            {
                return Err(unreadable(ring, generation, next_group));
            }
            // The last group may have been written and not synced, and is about to be built upon.
            ring.sync(generation)?;
            return Ok(Self { header, offset: end.offset, next_group, doubtful: false });
        }
    }

    pub fn generation(&self) -> u64 {
        self.header.generation
    }

    /// Whether `frame` fits, with room for an empty one after it.
    pub fn has_room_for(&self, frame: &[u8]) -> bool {
        let reserve = if frame.len() > FRAME_HEADER { FRAME_HEADER } else { 0 };
        self.offset + (frame.len().next_multiple_of(8) + reserve) as u64 <= self.header.length
    }

    /// Moves on to the next file, whose last use must have been checkpointed, making `frame` fit.
    pub fn advance(&mut self, ring: &Ring, frame: &[u8]) -> Result<(), StoreError> {
        self.erase_failed_group(ring)?;
        let generation = self.generation() + 1;
        let length =
            ring.grow(generation, FIRST_FRAME + (frame.len() + 2 * FRAME_HEADER) as u64)?;
        let header = Header {
            generation,
            first_group: self.next_group,
            salt: new_salt(),
            length,
            ..self.header
        };
        // The header may reach the disk even if this fails, so nothing more may go in this file.
        self.offset = self.header.length;
        ring.write(generation, 0, &header.encode())?;
        (self.header, self.offset) = (header, FIRST_FRAME);
        Ok(())
    }

    /// Writes the next group and syncs it. `frame` is room for a header, then the group's writes.
    pub fn append(&mut self, ring: &Ring, frame: &mut Vec<u8>) -> Result<(), StoreError> {
        layout::seal(frame, self.header.salt, self.next_group);
        let written = ring.write(self.generation(), self.offset, frame);
        #[cfg(test)]
        let written = written.and_then(|()| {
            super::tests::sync_outcome(self.header.ledger)
                .map_err(failed("write", ring.path(self.generation())))
        });
        self.doubtful = written.is_err();
        match written {
            Ok(()) => {
                (self.offset, self.next_group) =
                    (self.offset + frame.len() as u64, self.next_group + 1)
            }
            Err(_) => drop(self.erase_failed_group(ring)),
        }
        written
    }

    /// Keeps a group that was answered with an error from coming back at the next start.
    fn erase_failed_group(&mut self, ring: &Ring) -> Result<(), StoreError> {
        if self.doubtful {
            ring.write(self.generation(), self.offset, &[0; FRAME_HEADER])?;
            self.doubtful = false;
        }
        Ok(())
    }
}

pub fn unreadable(ring: &Ring, generation: u64, group: u64) -> StoreError {
    damaged(ring.path(generation), format!("group {group} is unreadable"))
}

fn new_salt() -> u64 {
    u64::from_le_bytes(random()) | 1
}
