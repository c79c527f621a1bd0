//! How many records a shelf holds, so that the keys that clients invent cannot fill the store.
//!
//! Each instance counts the records it adds, and adds its count to a stored total a few times a
//! second. Records expire unseen, so the total only grows; a shelf that looks nearly full is
//! counted afresh.

mod sample;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ahash::AHashMap;
use parking_lot::{Mutex, RwLock};
pub(crate) use sample::Holder;
use sample::Sample;
use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};

use super::{
    Durable, StoreError,
    records::{Kind, Life, Name, Shelf, Stored},
};

/// The pause after a count for each record it found, which keeps counting to a sliver of one core.
const PAUSE_PER_RECORD: Micros = 100;

#[derive(Default)]
pub(crate) struct Census(RwLock<AHashMap<Shelf, Tally>>);

#[derive(Default)]
struct Tally {
    /// The stored total when it was last read, and what was added here since.
    count: AtomicU64,
    unreported: AtomicU64,
    is_nearly_full: AtomicBool,
    /// Only of idempotency keys, of which one caller can make any number.
    sample: Mutex<Sample>,
}

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
struct Total {
    count: u64,
    next_count_at: Micros,
}

impl Stored for Total {
    const WHAT: &'static str = "count of keys";
    const VERSION: u8 = 1;
}

impl Census {
    fn with<T>(&self, shelf: Shelf, read: impl Fn(&Tally) -> T) -> T {
        let known = self.0.read().get(&shelf).map(&read);
        known.unwrap_or_else(|| read(self.0.write().entry(shelf).or_default()))
    }

    /// Whether the shelf has fewer than `most` records.
    pub fn has_room(&self, shelf: Shelf, most: u64) -> bool {
        self.with(shelf, |tally| {
            let count = tally.count.load(Relaxed);
            tally.is_nearly_full.fetch_or(count >= most - most / 4, Relaxed);
            count < most
        })
    }

    pub fn add(&self, shelf: Shelf) {
        self.with(shelf, |tally| {
            tally.count.fetch_add(1, Relaxed);
            tally.unreported.fetch_add(1, Relaxed);
        });
    }

    /// [`add`](Self::add) for a record that counts towards its holder's share of `most`.
    pub fn add_held(&self, name: Name, holder: Holder, most: u64, expires: Micros) {
        self.with(name.shelf, |tally| tally.sample.lock().add(name, holder, most, expires));
        self.add(name.shelf);
    }

    /// If `holder` has as many records on the shelf as there is room left for, when that may change.
    pub fn share_is_used_until(
        &self,
        shelf: Shelf,
        holder: Holder,
        most: u64,
        now: Micros,
    ) -> Option<Micros> {
        self.with(shelf, |tally| {
            tally.sample.lock().share_is_used_until(holder, tally.count.load(Relaxed), most, now)
        })
    }

    fn shelves(&self, wanted: impl Fn(&Tally) -> bool) -> Vec<Shelf> {
        self.0.read().iter().filter(|(_, tally)| wanted(tally)).map(|(shelf, _)| *shelf).collect()
    }
}

impl Durable {
    /// Reports what this instance added to a shelf, and learns the total.
    pub async fn report_count(&self, shelf: Shelf) -> Result<(), StoreError> {
        self.change_total(shelf, |_, _| ()).await
    }

    pub async fn report_counts(&self) -> Result<(), StoreError> {
        for shelf in self.census.shelves(|tally| tally.unreported.load(Relaxed) > 0) {
            self.report_count(shelf).await?;
        }
        Ok(())
    }

    /// Counts the shelves that look nearly full, unless some instance has done so lately.
    pub async fn recount(&self) -> Result<(), StoreError> {
        let pause = |count: u64| SECOND.max(count.saturating_mul(PAUSE_PER_RECORD));
        for shelf in self.census.shelves(|tally| tally.is_nearly_full.swap(false, Relaxed)) {
            let take_turn = |total: &mut Total, now: Micros| {
                (total.next_count_at <= now).then(|| {
                    total.next_count_at = now + pause(total.count);
                    total.count
                })
            };
            let Some(before) = self.change_total(shelf, take_turn).await? else { continue };
            let found = self.records.scan(self.clock.now(), shelf).await?.count().await?;
            self.change_total(shelf, |total, _| {
                total.count = found + total.count.saturating_sub(before)
            })
            .await?;
        }
        Ok(())
    }

    async fn change_total<T>(
        &self,
        shelf: Shelf,
        change: impl Fn(&mut Total, Micros) -> T,
    ) -> Result<T, StoreError> {
        let name: Name = Shelf::new(Kind::Census, 0).name(shelf.0, 0, 0);
        let sample_name = (shelf.kind() == Kind::Replay as u8).then_some(Name { key: 1, ..name });
        let (added, ours) = self
            .census
            .with(shelf, |tally| (tally.unreported.swap(0, Relaxed), tally.sample.lock().clone()));
        let now = self.clock.now();
        let changed = self.records.commit(now, std::slice::from_ref(&name), |tx| {
            let before: Total = tx.get(name)?.unwrap_or_default();
            let mut total = Total { count: before.count + added, ..before };
            let changed = change(&mut total, tx.now());
            if (total.count, total.next_count_at) != (before.count, before.next_count_at) {
                tx.put(name, &total, Life::FOREVER);
            }
            let mut sample = Sample::default();
            if let Some(name) = sample_name {
                sample = tx.get(name)?.unwrap_or_default();
                if sample.absorb(&ours, now) {
                    tx.put(name, &sample, Life::FOREVER);
                }
            }
            Ok((total.count, sample, changed))
        });
        let changed = changed.await;
        self.census.with(shelf, |tally| match &changed {
            Ok((count, sample, _)) => {
                tally.count.store(count + tally.unreported.load(Relaxed), Relaxed);
                tally.sample.lock().absorb(sample, now);
            }
            Err(_) => drop(tally.unreported.fetch_add(added, Relaxed)),
        });
        changed.map(|(_, _, changed)| changed)
    }
}
