//! What the ledger holds in memory, under its one lock.

use std::sync::Arc;

use tidegate_core::Micros;

use super::database::{Checkpoint, Kinds};
use super::journal::{FILES, FRAME_HEADER, Journal};
use super::{Sizes, closed, codec};
use crate::store::StoreError;
use crate::store::records::cache::{Cache, Entry};
use crate::store::records::{
    Abort, Acknowledgement, Applied, Commit, Kind, Lookup, Name, Source, Transaction, Work, Writes,
};

/// Past this many bytes in one group, transactions wait for the disk to catch up.
const LARGEST_GROUP: usize = 4 << 20;
/// A fold rewrites each page that it touches, so fewer and larger ones write less.
const FILES_IN_A_FOLD: u64 = FILES / 2;
/// Each of these is about one request, and is seldom read again. Left to wait for the cache to
/// fill, they would make memory creep up for hours and then crowd out the accounts.
const PASSING: Kinds =
    Kinds::of(&[Kind::Hold, Kind::Replay, Kind::Usage, Kind::Grant, Kind::Order]);

/// Transactions that are written, and so succeed or fail, together.
pub struct Group {
    pub number: u64,
    pub frame: Vec<u8>,
    /// The entries that the group replaced, for when it fails.
    replaced: Vec<(Name, Option<Entry>)>,
    pub acknowledgement: Arc<Acknowledgement>,
}

impl Group {
    pub fn new() -> Self {
        Self {
            number: 0,
            frame: vec![0; FRAME_HEADER],
            replaced: Vec::new(),
            acknowledgement: Arc::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.replaced.is_empty()
    }

    /// Tells the group's transactions how it went, and readies it for use again.
    pub fn finish(&mut self, outcome: Result<(), StoreError>) {
        std::mem::take(&mut self.acknowledgement).give(outcome);
        self.frame.truncate(FRAME_HEADER);
        self.replaced.clear();
    }

    pub fn take_back(&mut self, cache: &mut Cache) {
        for (name, entry) in self.replaced.drain(..).rev() {
            cache.replace(name, entry);
        }
    }
}

/// Why a transaction cannot be applied at once.
pub(in crate::store) enum Obstacle {
    NotCached(Name),
    Backlog(Commit),
}

pub struct State {
    pub cache: Cache,
    /// Of any other kind the cache holds every record, so one that it lacks does not exist.
    uncached: Kinds,
    pub filling: Group,
    /// The group before `filling`, while it is on its way to the disk.
    pub writing: Commit,
    pub checkpoint: Checkpoint,
    /// The journal generation being appended to. Those between it and the checkpoint are full.
    pub generation: u64,
    /// When it was begun, or first written to since the start.
    pub generation_began: Option<Micros>,
    /// The time of the last transaction, by which expired records are swept.
    pub now: Micros,
    pub write_failure: Option<StoreError>,
    pub checkpoint_failure: Option<StoreError>,
    pub closing: bool,
}

struct Reader<'a> {
    cache: &'a mut Cache,
    uncached: Kinds,
    newest_group: u64,
}

impl Source for Reader<'_> {
    fn lookup(&mut self, name: Name) -> Lookup<'_> {
        let Some(entry) = self.cache.get(name) else {
            return if self.uncached.has(name) { Lookup::NotFetched } else { Lookup::Absent };
        };
        entry.mark_used();
        self.newest_group = self.newest_group.max(entry.group());
        entry.record().map_or(Lookup::Absent, Lookup::Present)
    }
}

impl State {
    pub fn new(sizes: Sizes, checkpoint: Checkpoint, stored: Kinds) -> Self {
        Self {
            cache: Cache::new(sizes.cache),
            uncached: stored,
            filling: Group::new(),
            writing: Commit::DONE,
            checkpoint,
            generation: 0,
            generation_began: None,
            now: 0,
            write_failure: None,
            checkpoint_failure: None,
            closing: false,
        }
    }

    pub fn replay(&mut self, group: u64, writes: &[u8]) {
        for (name, body) in codec::writes(writes) {
            self.cache
                .replace(Name::from_bytes(name), Some(Entry::new(codec::record(body), group)));
        }
    }

    pub fn resume(&mut self, journal: &Journal) {
        (self.generation, self.filling.number) = (journal.generation(), journal.next_group);
    }

    pub(super) fn apply<T>(
        &mut self,
        now: Micros,
        work: &mut impl Work<T>,
    ) -> Result<Applied<T>, Obstacle> {
        if self.closing {
            return Ok(Err(closed()));
        }
        if self.filling.frame.len() > LARGEST_GROUP {
            return Err(Obstacle::Backlog(self.commit_of(self.filling.number)));
        }
        let mut reader =
            Reader { cache: &mut self.cache, uncached: self.uncached, newest_group: 0 };
        let mut writes = Writes::new();
        let value = match work(&mut Transaction::new(now, &mut reader, &mut writes)) {
            Ok(value) => value,
            Err(Abort::Fetch(name)) => return Err(Obstacle::NotCached(name)),
            Err(Abort::Failed(error)) => return Ok(Err(error)),
        };
        let group = if writes.is_empty() { reader.newest_group } else { self.filling.number };
        self.now = now;
        for (name, record) in writes {
            codec::push_write(&mut self.filling.frame, name, record.as_ref());
            let replaced = self.cache.replace(name, Some(Entry::new(record, group)));
            self.filling.replaced.push((name, replaced));
            self.make_room(name);
        }
        Ok(Ok((value, self.commit_of(group))))
    }

    /// The wait for this group and all before it.
    fn commit_of(&self, group: u64) -> Commit {
        match self.filling.number - group {
            0 => Commit::upon(&self.filling.acknowledgement),
            1 => self.writing.clone(),
            _ => Commit::DONE,
        }
    }

    /// The wait for everything that has been applied.
    pub fn commit_of_all(&self) -> Commit {
        self.commit_of(self.filling.number - u64::from(self.filling.is_empty()))
    }

    pub fn is_fold_due(&self) -> bool {
        self.generation > self.checkpoint.generation + FILES_IN_A_FOLD
    }

    /// Evicts what the database holds too and has not been used lately, from around `name`.
    pub fn make_room(&mut self, name: Name) {
        self.cache.trim(name, |name, entry| {
            let keep = entry.take_used() || entry.group() > self.checkpoint.group;
            if !keep {
                self.uncached.add(name);
            }
            keep
        });
    }

    /// After a fold, evicts the passing records that it stored from one part of the cache.
    pub fn drop_folded(&mut self, part: usize) {
        self.cache.sift(part, |name, entry| {
            let keep = !PASSING.has(name) || entry.group() > self.checkpoint.group;
            if !keep {
                self.uncached.add(name);
            }
            keep
        });
    }
}
