//! The slots that this instance holds in the store.
//!
//! A slot is held for [`LEASE`] and renewed while its request lives, so those of a dead instance lapse.

use std::{
    collections::hash_map::Entry,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ahash::AHashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tidegate_core::{Micros, SECOND, meter::Receipt, protect::WaitQueue};
use tokio::sync::Notify;

use super::Fleet;
use crate::store::{
    random,
    redis::{
        Answering, Key,
        limits::{self, MOST, Numbers},
    },
};

pub(super) const LEASE: Micros = 5 * SECOND;
const RENEWED_AFTER: Micros = 3 * SECOND / 2;
/// So few at a time that decisions do not queue behind them.
const RENEWED_TOGETHER: usize = 64;

pub(super) struct Tenants {
    by_key: Mutex<AHashMap<Key, Tenure>>,
    numbers: AtomicU64,
}

#[derive(Default)]
pub(super) struct Tenure {
    /// Each holder's cost, and when the store last heard of it.
    holders: AHashMap<u64, (u64, Micros)>,
    held: u64,
    pub wanted: u64,
    pub line: WaitQueue<Arc<Notify>>,
}

impl Default for Tenants {
    fn default() -> Self {
        Self { by_key: Mutex::default(), numbers: u64::from_le_bytes(random()).into() }
    }
}

impl Tenants {
    /// A number for a holder or a waiter: not zero, exact in Lua, and far from other instances' numbers.
    pub fn number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed) % MOST + 1
    }

    /// The slots of `key` that this instance's waiters want.
    pub fn wanted(&self, key: Key) -> u64 {
        self.by_key.lock().get(&key).map_or(0, |tenure| tenure.wanted)
    }

    pub fn change<T>(&self, key: Key, change: impl FnOnce(&mut Tenure) -> T) -> T {
        let mut by_key = self.by_key.lock();
        let mut tenure = match by_key.entry(key) {
            Entry::Occupied(known) => known,
            Entry::Vacant(new) => new.insert_entry(Tenure::default()),
        };
        let changed = change(tenure.get_mut());
        if tenure.get().holders.is_empty() && tenure.get().line.is_empty() {
            tenure.remove();
        }
        changed
    }
}

impl Tenure {
    pub fn wake_first(&self) {
        self.line.first().into_iter().for_each(|(_, first)| first.notify_one());
    }

    fn admit(&mut self, holder: u64, cost: u64, known_at: Micros) {
        self.holders.insert(holder, (cost, known_at));
        self.held = self.held.saturating_add(cost);
    }
}

/// A request's slots of one key. Dropping it frees them.
pub(crate) struct Tenancy {
    fleet: Arc<Fleet>,
    pub(super) held: Holding,
    is_handed_over: bool,
}

/// A holder's entry in the store.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Holding {
    pub key: Key,
    pub holder: u64,
    pub cost: u64,
}

impl Tenancy {
    /// For slots that the store has just granted.
    pub(super) fn begin(fleet: &Arc<Fleet>, key: Key, holder: u64, cost: u64) -> Self {
        fleet.tenants.change(key, |tenure| tenure.admit(holder, cost, fleet.clock.now()));
        Self {
            fleet: Arc::clone(fleet),
            held: Holding { key, holder, cost },
            is_handed_over: false,
        }
    }

    /// Without the store: what is free of this instance's `share`, and the slots if it `takes` them.
    /// The store learns of them when it is back.
    pub(super) fn within(
        fleet: &Arc<Fleet>,
        key: Key,
        share: u64,
        cost: u64,
        takes: bool,
    ) -> (u64, Option<Self>) {
        let holder = fleet.tenants.number();
        fleet.tenants.change(key, |tenure| {
            let free = share.saturating_sub(tenure.held);
            let tenancy = (takes && cost <= free).then(|| {
                tenure.admit(holder, cost, 0);
                Self {
                    fleet: Arc::clone(fleet),
                    held: Holding { key, holder, cost },
                    is_handed_over: false,
                }
            });
            (free, tenancy)
        })
    }

    /// Leaves the slots in the store, for whoever settles the permit.
    pub(super) fn hand_over(&mut self) {
        self.is_handed_over = true;
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let Holding { key, holder, cost } = self.held;
        // Under the lock, so that no renewal follows the release, and no waiter's try precedes it.
        self.fleet.tenants.change(key, |tenure| {
            tenure.holders.remove(&holder);
            tenure.held = tenure.held.saturating_sub(cost);
            if !self.is_handed_over {
                drop(self.fleet.release(self.held));
                tenure.wake_first();
            }
        });
    }
}

impl Fleet {
    pub(super) fn hold(&self, Holding { key, holder, cost }: Holding, time: Micros) -> Answering {
        self.redis.limits.submit(limits::charge(
            key,
            &Numbers::of_slots(0, holder, time, None),
            cost,
        ))
    }

    pub(super) fn release(&self, Holding { key, holder, cost }: Holding) -> Answering {
        self.refund(key, &Numbers::of_slots(0, holder, 0, None), cost, Receipt::default())
    }

    pub(super) async fn renew_slots(&self) {
        let now = self.clock.now();
        let due: Vec<Holding> = (self.tenants.by_key.lock().iter())
            .filter(|(key, _)| self.redis.is_reachable(key))
            .flat_map(|(&key, tenure)| {
                let old =
                    tenure.holders.iter().filter(|(_, (_, at))| now.abs_diff(*at) >= RENEWED_AFTER);
                old.map(move |(&holder, &(cost, _))| Holding { key, holder, cost })
            })
            .collect();
        for some in due.chunks(RENEWED_TOGETHER) {
            let renew = |held: &Holding| {
                self.tenants.change(held.key, |tenure| {
                    tenure.holders.get_mut(&held.holder)?.1 = now;
                    Some(self.hold(*held, LEASE))
                })
            };
            join_all(some.iter().filter_map(renew).collect::<Vec<_>>()).await;
        }
    }
}
