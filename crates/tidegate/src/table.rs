//! One limit's state for every key, in memory that stays bounded whatever keys arrive.
//!
//! The table holds 63 bits of a keyed hash instead of the key. Two of ten million live keys share a
//! counter with a chance of 1 in 200,000, and a client cannot arrange it.
//!
//! Only state that is at rest is ever dropped, so a flood frees no key that is being limited. Past
//! `max_keys`, new keys share their shard's overflow counter while known keys keep their own. Callers
//! sweep a shard now and then in passing, so there is no thread to start.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};
use tidegate_core::{
    Micros, SECOND,
    meter::{Bucket, Gauge, Level, Log, Window},
};

use crate::prefetch::{Meanwhile, Whereabouts};

pub(crate) const DEFAULT_MAX_KEYS: usize = 10_000_000;

const SHARDS: usize = 64;
/// hashbrown uses a hash's lowest bits and its top seven, so the shard is chosen by others.
const SHARD_SHIFT: u32 = 48;
/// How long a key is remembered after it comes to rest, and how often every shard is swept.
const GRACE: Micros = 10 * SECOND;
/// How often every shard is swept in a table that is filling up.
const CROWDED_ROUND: Micros = SECOND;
/// A caller sweeps no further shard once it has visited this many entries.
const SWEEP_BUDGET: usize = 4_096;
/// Set on a key's second visit. In a crowded table only such keys get [`GRACE`].
const RETURNED: u64 = 1 << 40;

/// What a table can hold for a key.
pub(crate) trait State: Default {
    /// From this instant on the state is as good as new.
    fn rests_at(&self) -> Micros;

    /// The state that a new key starts with, given the overflow counter that it may have been using.
    fn inherit(&self) -> Self;
}

macro_rules! states {
    ($($state:ty: $rests_at:path),*) => {$(
        impl State for $state {
            fn rests_at(&self) -> Micros {
                $rests_at(self)
            }

            fn inherit(&self) -> Self {
                self.clone()
            }
        }
    )*};
}
states!(Bucket: Gauge::rests_at, Window: Gauge::rests_at, Log: Gauge::rests_at);

impl State for Level {
    fn rests_at(&self) -> Micros {
        self.full_at()
    }

    fn inherit(&self) -> Self {
        *self
    }
}

pub(crate) struct Table<S> {
    shards: Box<[Padded<Mutex<Shard<S>>>; SHARDS]>,
    whereabouts: [Whereabouts; SHARDS],
    sweep_due: AtomicU64,
    max_keys: AtomicUsize,
    /// Apart from the fields that every request reads, since new keys write it.
    keys: Box<Padded<AtomicUsize>>,
    next_to_sweep: Mutex<usize>,
}

#[derive(Default)]
#[repr(align(64))]
struct Padded<T>(T);

#[derive(Default)]
struct Shard<S> {
    entries: HashTable<Entry<S>>,
    /// Threads read the clock before they queue for the lock, so their times arrive out of order.
    latest: Micros,
    overflow: Option<Box<S>>,
}

impl<S: Default> Shard<S> {
    #[inline(always)]
    fn state(&mut self, place: Place) -> &mut S {
        match place {
            Place::Known(index) | Place::New(index) => {
                &mut self.entries.get_bucket_mut(index).expect("the lock keeps it in place").state
            }
            Place::Overflow => self.overflow.get_or_insert_default(),
        }
    }
}

struct Entry<S> {
    tag: Tag,
    state: S,
}

/// Aligned to four bytes, so that an entry with a [`Level`] takes 20 bytes and not 24.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Tag(u64);

impl<S> Entry<S> {
    #[inline]
    fn hash(&self) -> u64 {
        self.tag.0 | RETURNED
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Known(usize),
    New(usize),
    Overflow,
}

/// A key's state, locked.
#[cfg(feature = "engine")]
pub(crate) struct Locked<'a, S> {
    table: &'a Table<S>,
    shard: MutexGuard<'a, Shard<S>>,
    place: Place,
}

#[inline(always)]
fn shard_of(hash: u64) -> usize {
    (hash >> SHARD_SHIFT) as usize % SHARDS
}

impl<S: State> Table<S> {
    pub fn new(max_keys: usize) -> Self {
        Self {
            shards: Box::new(std::array::from_fn(|_| Padded::default())),
            whereabouts: std::array::from_fn(|_| Whereabouts::default()),
            sweep_due: 0.into(),
            max_keys: max_keys.into(),
            keys: Box::default(),
            next_to_sweep: Mutex::new(0),
        }
    }

    pub fn keys(&self) -> usize {
        self.keys.0.load(Relaxed)
    }

    /// Call it as soon as a key's hash is known, and do other work before using the key.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64, meanwhile: Meanwhile) {
        let number = shard_of(hash);
        self.whereabouts[number].prefetch::<Entry<S>>(&self.shards[number], hash, meanwhile);
    }

    /// Runs `spend` on the state of the key with this hash. A new key is kept only if it gives `true`.
    #[inline(always)]
    pub fn update<T>(
        &self,
        hash: u64,
        now: Micros,
        spend: impl FnOnce(&mut S, Micros) -> (T, bool),
    ) -> T {
        self.tidy(now);
        let hash = hash | RETURNED;
        let mut shard = self.lock_shard(hash, now);
        let now = shard.latest;
        let mut newcomer = None;
        let state = match shard.entries.find_mut(hash, |entry| { entry.tag.0 } == hash) {
            Some(entry) => &mut entry.state,
            None => {
                let place = *newcomer.insert(self.place_newcomer(&mut shard, hash));
                shard.state(place)
            }
        };
        let (answer, has_spent) = spend(state, now);
        if let Some(place) = newcomer.filter(|_| !has_spent) {
            self.forget_if_new(&mut shard, place);
        }
        answer
    }

    /// Sweeps the shards whose turn has come, within a small budget.
    #[inline]
    pub fn tidy(&self, now: Micros) {
        if now >= self.sweep_due.load(Relaxed) {
            self.sweep_those_due(now);
        }
    }

    #[inline(always)]
    fn lock_shard(&self, hash: u64, now: Micros) -> MutexGuard<'_, Shard<S>> {
        let mut shard = self.shards[shard_of(hash)].0.lock();
        shard.latest = shard.latest.max(now);
        shard
    }

    #[inline]
    fn forget_if_new(&self, shard: &mut Shard<S>, place: Place) {
        if let Place::New(index) = place
            && let Ok(entry) = shard.entries.get_bucket_entry(index)
        {
            entry.remove();
            self.keys.0.fetch_sub(1, Relaxed);
        }
    }

    /// Finds a key on its second visit, or makes room for it on its first.
    #[cold]
    #[inline(never)]
    fn place_newcomer(&self, shard: &mut Shard<S>, hash: u64) -> Place {
        if let Ok(mut entry) = shard.entries.find_entry(hash, |entry| entry.hash() == hash) {
            entry.get_mut().tag = Tag(hash);
            return Place::Known(entry.bucket_index());
        }
        let max_keys = self.max_keys.load(Relaxed);
        if self.keys.0.fetch_update(Relaxed, Relaxed, |n| (n < max_keys).then_some(n + 1)).is_err()
        {
            return Place::Overflow;
        }
        let overflow = shard.overflow.as_ref().filter(|state| state.rests_at() > shard.latest);
        let state = overflow.map(|state| state.inherit()).unwrap_or_default();
        let entry = Entry { tag: Tag(hash & !RETURNED), state };
        let index = shard.entries.insert_unique(hash, entry, Entry::hash).bucket_index();
        self.whereabouts[shard_of(hash)].note(&shard.entries);
        Place::New(index)
    }

    #[cold]
    fn sweep_those_due(&self, now: Micros) {
        let Some(mut next) = self.next_to_sweep.try_lock() else { return };
        let crowded = self.keys() > self.max_keys.load(Relaxed) / 2;
        let step = if crowded { CROWDED_ROUND } else { GRACE } / SHARDS as Micros;
        let mut due = self.sweep_due.load(Relaxed).max(now.saturating_sub(step * SHARDS as Micros));
        let mut visited = 0;
        while due <= now && visited < SWEEP_BUDGET {
            visited += self.sweep(*next, now, crowded);
            *next = (*next + 1) % SHARDS;
            due += step;
        }
        self.sweep_due.store(due, Relaxed);
    }

    fn sweep(&self, number: usize, now: Micros, crowded: bool) -> usize {
        let mut shard = self.shards[number].0.lock();
        shard.latest = shard.latest.max(now);
        let before = shard.entries.len();
        shard.entries.retain(|entry| {
            let grace = if crowded && entry.tag.0 & RETURNED == 0 { 0 } else { GRACE };
            entry.state.rests_at().saturating_add(grace) > now
        });
        let after = shard.entries.len();
        if after < shard.entries.capacity() / 4 {
            shard.entries.shrink_to(2 * after, Entry::hash);
            self.whereabouts[number].note(&shard.entries);
        }
        if after < before {
            self.keys.0.fetch_sub(before - after, Relaxed);
        }
        before
    }
}

/// What only the engine does with a table.
#[cfg(feature = "engine")]
impl<S: State> Table<S> {
    /// Locks the state of the key with this hash, making it if need be.
    ///
    /// A thread holds one lock per table at most, and takes those of several tables in a fixed order.
    #[inline(always)]
    pub fn lock(&self, hash: u64, now: Micros) -> Locked<'_, S> {
        self.tidy(now);
        let hash = hash | RETURNED;
        let mut shard = self.lock_shard(hash, now);
        let place = match shard.entries.find_bucket_index(hash, |entry| { entry.tag.0 } == hash) {
            Some(index) => Place::Known(index),
            None => self.place_newcomer(&mut shard, hash),
        };
        Locked { table: self, shard, place }
    }

    pub fn set_max_keys(&self, max_keys: usize) {
        self.max_keys.store(max_keys, Relaxed);
    }

    /// Locks the state that an earlier charge went to, unless it has been dropped since.
    pub fn lock_again(&self, address: Address, now: Micros) -> Option<Locked<'_, S>> {
        let hash = address.hash | RETURNED;
        let shard = self.lock_shard(hash, now);
        let place = if address.overflowed {
            Place::Overflow
        } else {
            Place::Known(shard.entries.find_bucket_index(hash, |entry| entry.hash() == hash)?)
        };
        Some(Locked { table: self, shard, place })
    }
}

/// Carrying a table across a restart.
#[cfg(feature = "ledger")]
impl<S: State> Table<S> {
    /// For each shard in turn, `copy` of every state that is not at rest.
    pub fn export<T>(
        &self,
        now: Micros,
        copy: impl Fn(&S) -> T,
    ) -> impl Iterator<Item = Vec<(Address, T)>> {
        (0..).zip(self.shards.iter()).map(move |(index, shard): (u64, _)| {
            let shard = shard.0.lock();
            let own = |entry: &Entry<S>| Address { hash: entry.hash(), overflowed: false };
            let overflow = Address { hash: index << SHARD_SHIFT, overflowed: true };
            (shard.entries.iter().map(|entry| (own(entry), &entry.state)))
                .chain(shard.overflow.as_deref().map(|state| (overflow, state)))
                .filter(|(_, state)| state.rests_at() > now)
                .map(|(address, state)| (address, copy(state)))
                .collect()
        })
    }

    /// Puts back a state that was exported.
    pub fn import(&self, address: Address, state: S) {
        let known = self.lock_again(address, 0);
        let mut key = known.unwrap_or_else(|| self.lock(address.hash, 0));
        *key.state() = state;
    }
}

/// Where a key's state is: under its hash, or in the overflow counter of that hash's shard.
#[cfg(feature = "engine")]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub hash: u64,
    pub overflowed: bool,
}

#[cfg(feature = "engine")]
impl<S: State> Locked<'_, S> {
    /// Whether the key has no counter of its own.
    #[inline]
    pub fn overflowed(&self) -> bool {
        self.place == Place::Overflow
    }

    /// The time, which for one key never goes back.
    #[inline]
    pub fn now(&self) -> Micros {
        self.shard.latest
    }

    #[inline(always)]
    pub fn state(&mut self) -> &mut S {
        self.shard.state(self.place)
    }

    /// The last call before unlocking, if nothing was charged: refused requests make no keys.
    #[inline]
    pub fn leave_unspent(&mut self) {
        self.table.forget_if_new(&mut self.shard, self.place);
    }
}
