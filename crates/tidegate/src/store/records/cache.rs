//! Records in memory: all of them for the memory store, the recent ones for the ledger.

use std::collections::BTreeSet;

use ahash::AHashMap;
use smallvec::SmallVec;
use tidegate_core::Micros;

use super::{Kind, Life, Name, Record};

/// The cache is split so that growing or trimming it pauses one small part at a time.
pub const PARTS: usize = 256;

/// With its name it takes 128 bytes, which is two cache lines.
#[derive(Debug, Clone)]
pub struct Entry {
    /// One with no bytes remembers that there is no such record.
    record: Record,
    /// The group, and in the lowest bit whether it was used since its part was last trimmed.
    stamp: u64,
}

#[cfg_attr(not(feature = "ledger"), expect(dead_code, reason = "only the ledger evicts by use"))]
impl Entry {
    pub fn new(record: Option<Record>, group: u64) -> Self {
        let absent = || Record { bytes: SmallVec::new(), life: Life::FOREVER };
        Self { record: record.unwrap_or_else(absent), stamp: group << 1 | 1 }
    }

    pub fn record(&self) -> Option<&Record> {
        Some(&self.record).filter(|record| !record.bytes.is_empty())
    }

    /// The journal group that wrote it; 0 if it was read from the database.
    pub fn group(&self) -> u64 {
        self.stamp >> 1
    }

    pub fn mark_used(&mut self) {
        self.stamp |= 1;
    }

    /// Whether it has been used since this was last asked.
    pub fn take_used(&mut self) -> bool {
        let before = self.stamp;
        self.stamp &= !1;
        self.stamp != before
    }

    fn weight(&self) -> usize {
        let bytes = &self.record.bytes;
        size_of::<(Name, Self)>() + if bytes.spilled() { bytes.capacity() } else { 0 }
    }

    fn appointment(&self, name: Name) -> Option<Appointment> {
        let due = self.record.life.due;
        (due != Life::NEVER).then_some((name.shelf.kind(), due, name))
    }
}

type Appointment = (u8, Micros, Name);

#[derive(Default)]
struct Part {
    entries: AHashMap<Name, Entry>,
    weight: usize,
    /// What the last trim could not free, plus a margin: trimming sooner would be in vain.
    floor: usize,
}

pub struct Cache {
    parts: Vec<Part>,
    appointments: BTreeSet<Appointment>,
    part_budget: usize,
}

impl Cache {
    /// A cache that offers entries for eviction once they take more than `budget` bytes.
    pub fn new(budget: usize) -> Self {
        let parts = std::iter::repeat_with(Part::default).take(PARTS).collect();
        Self { parts, appointments: BTreeSet::new(), part_budget: budget / PARTS }
    }

    fn part_of(name: Name) -> usize {
        let mixed =
            (name.shelf.0 ^ name.tag ^ name.key.rotate_left(21) ^ name.part.rotate_left(42))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> 56) as usize % PARTS
    }

    pub fn get(&mut self, name: Name) -> Option<&mut Entry> {
        self.parts[Self::part_of(name)].entries.get_mut(&name)
    }

    /// Sets or removes an entry, and returns the one that was there.
    pub fn replace(&mut self, name: Name, entry: Option<Entry>) -> Option<Entry> {
        let part = &mut self.parts[Self::part_of(name)];
        let appointment = entry.as_ref().and_then(|entry| entry.appointment(name));
        part.weight += entry.as_ref().map_or(0, Entry::weight);
        let old = match entry {
            Some(entry) => part.entries.insert(name, entry),
            None => part.entries.remove(&name),
        };
        part.weight -= old.as_ref().map_or(0, Entry::weight);
        if let Some(cancelled) = old.as_ref().and_then(|old| old.appointment(name)) {
            self.appointments.remove(&cancelled);
        }
        self.appointments.extend(appointment);
        old
    }

    /// If the part that `name` belongs to is over its budget, drops the entries that `keep` turns down.
    pub fn trim(&mut self, name: Name, keep: impl FnMut(Name, &mut Entry) -> bool) {
        let number = Self::part_of(name);
        if self.parts[number].weight > self.part_budget.max(self.parts[number].floor) {
            self.sift(number, keep);
            let part = &mut self.parts[number];
            part.floor = part.weight + part.weight / 8;
        }
    }

    /// Drops the entries of one part that `keep` turns down, and lets the next trim look again.
    pub fn sift(&mut self, number: usize, mut keep: impl FnMut(Name, &mut Entry) -> bool) {
        let part = &mut self.parts[number];
        let before = part.entries.len();
        for (name, entry) in part.entries.extract_if(|name, entry| !keep(*name, entry)) {
            part.weight -= entry.weight();
            entry.appointment(name).map(|cancelled| self.appointments.remove(&cancelled));
        }
        part.floor = 0;
        // By what it held before, so that steady traffic keeps its table and a burst's is given back.
        if before < part.entries.capacity() / 4 {
            part.entries.shrink_to(before);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Name, &Entry)> {
        self.parts.iter().flat_map(|part| &part.entries).map(|(name, entry)| (*name, entry))
    }

    /// The cached records of this kind that are due, the longest overdue first.
    pub fn due(&self, now: Micros, kind: Kind) -> impl Iterator<Item = Name> {
        let first = (kind as u8, 0, Name::from_bytes(&[0; 32]));
        let last = (kind as u8, now, Name::from_bytes(&[u8::MAX; 32]));
        let is_live = move |name: &Name| {
            let entry = self.parts[Self::part_of(*name)].entries.get(name);
            entry.and_then(Entry::record).is_some_and(|record| record.is_live(now))
        };
        self.appointments.range(first..=last).map(|&(_, _, name)| name).filter(is_live)
    }
}
