//! A room in the store: its steps in one order, which every instance applies to a replica of its own.
//!
//! Each entry names the one before it. So an instance whose past the store has lost, as Redis can
//! in a failover, finds that out and starts again from what the store has.

mod backing;
mod snapshot;

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use siphasher::sip::SipHasher13;
use tidegate_core::{
    Micros,
    room::{Objection, Room, Settings, Step},
};

use crate::{
    StoreError,
    store::{
        Durable, random,
        records::{Kind, Life, Name, Shelf, Stored, Transaction},
    },
};

/// Raised whenever a room, a step or what a step does to a room changes.
const FORMAT: u8 = 1;
/// What an entry costs a store besides its step, in bytes.
const OVERHEAD: u64 = 256;
const DISCARDED_AT_ONCE: usize = 16;

/// The numbers are stored.
#[derive(Clone, Copy)]
enum Part {
    Head,
    Entry,
    Manifest,
    Chunk,
    Backing,
}

/// A point in a log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// How many entries come before it.
    pub count: u64,
    /// The id of the last of them.
    pub last: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    /// The point that it follows.
    pub after: Mark,
    /// Random, and so also the step's seed.
    id: u64,
    pub at: Micros,
    step: Vec<u8>,
}

impl Stored for Mark {
    const WHAT: &'static str = "end of a waiting room's log";
    const VERSION: u8 = FORMAT;
}

impl Stored for Entry {
    const WHAT: &'static str = "step of a waiting room";
    const VERSION: u8 = FORMAT;
}

/// A room as of one point in its log.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Replica {
    pub room: Room,
    pub(super) mark: Mark,
    /// The bytes of the log up to there.
    pub(super) weight: u64,
    /// When, by the store's clock, it was last known to be up to date.
    #[serde(skip)]
    pub(super) fresh_at: Option<Micros>,
}

impl Entry {
    pub fn step(&self) -> Result<Step, StoreError> {
        decode(&self.step)
    }
}

impl Replica {
    pub(super) fn apply(&mut self, entry: &Entry, step: &Step) -> Vec<Result<(), Objection>> {
        self.mark = Mark { count: entry.after.count + 1, last: entry.id };
        self.weight += entry.step.len() as u64 + OVERHEAD;
        self.room.apply(entry.at, entry.id, step)
    }
}

pub(super) struct Log {
    durable: Arc<Durable>,
    group: u64,
}

impl Log {
    pub fn new(durable: Arc<Durable>, room: &str) -> Self {
        Self { durable, group: SipHasher13::new().hash(room.as_bytes()) }
    }

    /// Deletes some of the rooms that no instance has had for long, unless they are among the `kept`.
    pub async fn discard_abandoned(
        durable: &Arc<Durable>,
        kept: &[&Self],
    ) -> Result<(), StoreError> {
        let due = durable.records.due(durable.clock.now(), Kind::Room, DISCARDED_AT_ONCE).await?;
        for Name { tag: group, .. } in due {
            if kept.iter().all(|log| log.group != group) {
                Self { durable: Arc::clone(durable), group }.discard().await?;
            }
        }
        Ok(())
    }

    fn name(&self, part: Part, number: u64) -> Name {
        Shelf::new(Kind::Room, self.group).name(self.group, part as u64, number)
    }

    /// The end of the log, and the store's time.
    pub async fn head(&self) -> Result<(Mark, Micros), StoreError> {
        let head = self.name(Part::Head, 0);
        let read = |tx: &mut Transaction<'_>| Ok((tx.get(head)?.unwrap_or_default(), tx.now()));
        self.durable.records.commit(self.durable.clock.now(), &[head], read).await
    }

    /// Adds `step` durably. The first step of a log brings the `settings` in any case.
    pub async fn append(&self, step: &Step, settings: Settings) -> Result<Entry, StoreError> {
        let (head, id, bytes) =
            (self.name(Part::Head, 0), u64::from_le_bytes(random()), encode(step));
        let append = |tx: &mut Transaction<'_>| {
            if step.settings.is_some() || tx.get::<Mark>(head)?.is_none() {
                self.note_backing(tx);
            }
            let (after, step) = match tx.get(head)? {
                Some(end) => (end, bytes.clone()),
                None => {
                    (Mark::default(), encode(&Step { settings: Some(settings), ..step.clone() }))
                }
            };
            let entry = Entry { after, id, at: tx.now(), step };
            tx.put(self.name(Part::Entry, after.count), &entry, Life::FOREVER);
            tx.put(head, &Mark { count: after.count + 1, last: id }, Life::FOREVER);
            Ok(entry)
        };
        self.durable.records.commit(self.durable.clock.now(), &[head], append).await
    }

    /// These entries, or nothing if one of them has given way to a snapshot.
    pub async fn entries(&self, numbers: Range<u64>) -> Result<Option<Vec<Entry>>, StoreError> {
        let names: Vec<_> = numbers.map(|number| self.name(Part::Entry, number)).collect();
        let read = |tx: &mut Transaction<'_>| names.iter().map(|&name| tx.get(name)).collect();
        self.durable.records.commit(self.durable.clock.now(), &names, read).await
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a room is plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    postcard::from_bytes(bytes).map_err(|cause| {
        StoreError::Unavailable(format!("a stored waiting room cannot be read: {cause}"))
    })
}
