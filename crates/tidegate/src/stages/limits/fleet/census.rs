//! How many keys a limit has in the store, as far as this instance has made them.
//!
//! Redis drops keys without a word, so they are counted by when they end. A charge moves its key from
//! one end to a later one. The key may be another instance's, so a count can be negative; over the
//! fleet they add up.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tidegate_core::{Micros, SECOND};

use crate::store::redis::limits::Finding;

#[derive(Default)]
pub(crate) struct Census {
    by_end: Mutex<BTreeMap<Micros, i64>>,
    keys: AtomicI64,
    first_end: AtomicU64,
}

impl Census {
    /// If `finding` is of a charge, its key is now needed until `end`, by the store's clock.
    pub fn note(
        &self,
        finding: &Finding<'_>,
        end: Micros,
        period: Micros,
        store_now: Micros,
        now: Micros,
    ) {
        if finding.receipt.is_none() || finding.is_spared {
            return;
        }
        let grain = (period / 256).max(SECOND);
        let [from, to] = [finding.rested_at, end].map(|end| match end.saturating_sub(store_now) {
            0 => 0,
            left => (now + left).next_multiple_of(grain),
        });
        if from == to {
            return;
        }
        let mut by_end = self.by_end.lock();
        for (end, change) in [(from, -1), (to, 1)].into_iter().filter(|(end, _)| *end > 0) {
            *by_end.entry(end).or_default() += change;
            self.keys.fetch_add(change, Relaxed);
            self.first_end.fetch_min(end, Relaxed);
        }
    }

    pub fn keys(&self, now: Micros) -> u64 {
        if self.first_end.load(Relaxed) <= now {
            let mut by_end = self.by_end.lock();
            while let Some(ended) = by_end.first_entry().filter(|first| *first.key() <= now) {
                self.keys.fetch_sub(ended.remove(), Relaxed);
            }
            self.first_end.store(by_end.keys().next().copied().unwrap_or(Micros::MAX), Relaxed);
        }
        self.keys.load(Relaxed).try_into().unwrap_or(0)
    }
}
