//! One limit's table, whichever shape of state it holds.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tidegate_core::{
    Micros,
    meter::{Algorithm, Bucket, Log, Window},
};

use super::{line::Lines, slots::Slots};
use crate::prefetch::Meanwhile;
use crate::table::{Address, DEFAULT_MAX_KEYS, Locked, Table};

/// Everything that this process keeps for one limit. It outlives reloads.
pub(crate) struct Counters {
    pub(super) tables: Tables,
    pub(super) lines: Lines,
    pub(super) slots_held: AtomicUsize,
    pub(super) waiting: AtomicUsize,
    #[cfg(feature = "redis")]
    pub(super) in_fleet: super::fleet::InFleet,
}

pub(super) enum Tables {
    Bucket(Table<Bucket>),
    Window(Table<Window>),
    Log(Table<Log>),
    Slots(Table<Slots>),
}

/// One key's state, locked.
pub(super) enum Held<'a> {
    Bucket(Locked<'a, Bucket>),
    Window(Locked<'a, Window>),
    Log(Locked<'a, Log>),
    Slots(Locked<'a, Slots>),
}

/// Runs `$body` on whichever variant of `$kind` that `$value` is.
macro_rules! on_any {
    ($kind:ident, $value:expr, $inner:pat => $body:expr) => {
        match $value {
            $kind::Bucket($inner) => $body,
            $kind::Window($inner) => $body,
            $kind::Log($inner) => $body,
            $kind::Slots($inner) => $body,
        }
    };
}

/// Runs `$body` on the locked state of a rate.
macro_rules! on_gauge {
    ($held:expr, $key:ident => $body:expr) => {
        match $held {
            Held::Bucket($key) => $body,
            Held::Window($key) => $body,
            Held::Log($key) => $body,
            Held::Slots(_) => unreachable!("a rate keeps no slots"),
        }
    };
}
pub(super) use on_gauge;

impl Counters {
    /// `algorithm` is `None` for a limit on concurrency.
    pub fn new(algorithm: Option<Algorithm>) -> Self {
        let most = DEFAULT_MAX_KEYS;
        let tables = match algorithm {
            Some(Algorithm::TokenBucket | Algorithm::LeakyBucket) => {
                Tables::Bucket(Table::new(most))
            }
            Some(Algorithm::FixedWindow | Algorithm::SlidingWindow) => {
                Tables::Window(Table::new(most))
            }
            Some(Algorithm::SlidingLog) => Tables::Log(Table::new(most)),
            None => Tables::Slots(Table::new(most)),
        };
        Self {
            tables,
            lines: Lines::default(),
            slots_held: 0.into(),
            waiting: 0.into(),
            #[cfg(feature = "redis")]
            in_fleet: Default::default(),
        }
    }

    pub fn set_max_keys(&self, max_keys: u64) {
        let max_keys = usize::try_from(max_keys).unwrap_or(usize::MAX);
        on_any!(Tables, &self.tables, table => table.set_max_keys(max_keys));
    }

    pub fn keys(&self) -> usize {
        #[cfg(feature = "redis")]
        if let Some(keys) = self.in_fleet.keys() {
            return keys;
        }
        on_any!(Tables, &self.tables, table => table.keys())
    }

    pub fn in_flight(&self) -> usize {
        self.slots_held.load(Relaxed)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    /// Whether the key has no counter of its own, for lack of room.
    pub fn overflows(&self, hash: u64, now: Micros) -> bool {
        let mut held = self.lock(hash, now);
        let overflows = on_any!(Held, &held, key => key.overflowed());
        held.leave_unspent();
        overflows
    }

    /// Gives a key of a rate its whole allowance back.
    pub fn reset(&self, hash: u64, now: Micros) {
        if let Some(mut held) = self.lock_again(Address { hash, overflowed: false }, now) {
            on_gauge!(&mut held, key => *key.state() = Default::default());
        }
    }

    pub fn tidy(&self, now: Micros) {
        on_any!(Tables, &self.tables, table => table.tidy(now));
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        // A test for the commonest shape is cheaper than a jump by all four.
        match &self.tables {
            Tables::Bucket(table) => table.prefetch(hash, Meanwhile::Much),
            _ => self.prefetch_any(hash),
        }
    }

    #[inline(never)]
    fn prefetch_any(&self, hash: u64) {
        on_any!(Tables, &self.tables, table => table.prefetch(hash, Meanwhile::Much));
    }

    #[inline(always)]
    pub(super) fn lock(&self, hash: u64, now: Micros) -> Held<'_> {
        match &self.tables {
            Tables::Bucket(table) => Held::Bucket(table.lock(hash, now)),
            Tables::Window(table) => Held::Window(table.lock(hash, now)),
            Tables::Log(table) => Held::Log(table.lock(hash, now)),
            Tables::Slots(table) => Held::Slots(table.lock(hash, now)),
        }
    }

    pub(super) fn lock_again(&self, address: Address, now: Micros) -> Option<Held<'_>> {
        match &self.tables {
            Tables::Bucket(table) => table.lock_again(address, now).map(Held::Bucket),
            Tables::Window(table) => table.lock_again(address, now).map(Held::Window),
            Tables::Log(table) => table.lock_again(address, now).map(Held::Log),
            Tables::Slots(table) => table.lock_again(address, now).map(Held::Slots),
        }
    }
}

impl Held<'_> {
    #[inline]
    pub fn leave_unspent(&mut self) {
        on_any!(Held, self, key => key.leave_unspent());
    }
}
