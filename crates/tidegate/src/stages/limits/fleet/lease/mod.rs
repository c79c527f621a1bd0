//! `sync: leased`: an instance debits a batch in the store and spends it without asking again.
//!
//! Whatever passes was debited at most [`LEASE_LIFE`] before. So no span of time passes more than the
//! exact limit would in a span that much longer, and in the long run no more at all.

mod draw;
mod stock;

use std::{collections::hash_map::Entry, sync::Arc};

use ahash::{AHashMap, RandomState};
use draw::Drawing;
use parking_lot::Mutex;
use stock::Stock;
use tidegate_core::{
    LEASE_LIFE, Micros,
    meter::{Denial, Meter, Reading, Receipt},
};
use tidegate_policy::{OnStoreError, SyncMode};
use tokio::sync::Notify;

use super::{
    Fleet, Remote,
    attempt::{Attempt, catch_up},
    exact::{address, counters, numbers_of},
    key_of,
    refusals::Verdict,
    sync_mode,
};
use crate::{
    engine::{Check, Decision, Manner},
    stages::limits::{Charge, Counters, at_once},
    store::redis::{Key, limits::Numbers},
};

const SHARDS: usize = 64;
/// Keys beyond 65,536 in all are decided exactly.
const MOST_IN_A_SHARD: usize = 1_024;

pub(super) struct Leases {
    hasher: RandomState,
    shards: [Mutex<AHashMap<u64, Arc<Lease>>>; SHARDS],
}

pub(super) struct Lease {
    key: Key,
    meter: Meter,
    counters: Arc<Counters>,
    hash: u64,
    falls_back: bool,
    stock: Mutex<Stock>,
    drawn: Notify,
}

enum Take {
    Taken(Option<(Key, Receipt)>, Reading),
    Dry(Micros, Reading),
    Empty,
}

impl Default for Leases {
    fn default() -> Self {
        Self { hasher: RandomState::new(), shards: std::array::from_fn(|_| Mutex::default()) }
    }
}

impl Leases {
    pub async fn finish_draws(&self) {
        for shard in &self.shards {
            let leases: Vec<_> = shard.lock().values().cloned().collect();
            for lease in leases {
                let drawn = lease.drawn.notified();
                if lease.stock.lock().is_drawing {
                    drawn.await;
                }
            }
        }
    }

    #[inline]
    fn name(&self, key: Key, meter: &Meter) -> u64 {
        self.hasher.hash_one((key, numbers_of(meter)))
    }

    fn of(&self, check: &Check<'_>, meter: &Meter) -> Option<Arc<Lease>> {
        let key = key_of(check);
        let name = self.name(key, meter);
        let mut shard = self.shards[name as usize % SHARDS].lock();
        let has_room = shard.len() < MOST_IN_A_SHARD;
        let lease = match shard.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(has_room.then(|| {
                Arc::new(Lease {
                    key,
                    meter: *meter,
                    counters: counters(check),
                    hash: address(check).hash,
                    falls_back: check.terms.on_store_error == OnStoreError::Local,
                    stock: Mutex::default(),
                    drawn: Notify::new(),
                })
            })?),
        };
        Some(Arc::clone(lease))
    }
}

impl Lease {
    pub fn restock(&self, cost: u64, receipt: Receipt) -> bool {
        self.stock.lock().restock(cost, receipt)
    }
}

impl Attempt<'_, '_> {
    /// Spacing, fairness between clients and a slowed pace all need the store's own state.
    pub fn may_lease(&self, check: &Check<'_>) -> bool {
        let is_plain = |meter: &Meter| {
            !meter.is_spaced()
                && meter.never(check.cost).is_none()
                && meter.pace().interval() as f64 == meter.interval()
        };
        self.decision.manner != Manner::Peek
            && check.cost > 0
            && check.meter().is_some_and(is_plain)
            && check.rule.limit().is_some_and(|limit| limit.fair_by.is_empty())
    }

    /// Decides the check from its lease, or says that it cannot.
    pub async fn charge_lease(&mut self, index: usize) -> bool {
        let (fleet, check) = (self.fleet, &self.decision.checks[index]);
        let (cost, meter) = (check.cost, check.meter().expect("only rates are leased"));
        let may_wait = self.patience_for(check, meter) > 0;
        let Some(lease) =
            self.spare(check).is_none().then(|| fleet.leases.of(check, meter)).flatten()
        else {
            return false;
        };
        for round in 0.. {
            let drawn = lease.drawn.notified();
            match fleet.take(&lease, cost, self.spends(), round == 0, self.decision.now) {
                Take::Taken(paid_by, reading) => {
                    self.enter(index, Verdict { turn: Ok(0), reading });
                    if let Some((key, receipt)) = paid_by.filter(|_| self.keeps_receipts()) {
                        let check = &self.decision.checks[index];
                        let mut charge = Charge::new(
                            counters(check),
                            address(check),
                            lease.meter,
                            check,
                            receipt,
                        );
                        charge.remote = Some(Remote::leased(fleet, key, Arc::clone(&lease)));
                        self.decision.undo.entries().charges.push(charge);
                    }
                    return true;
                }
                Take::Dry(wait, reading) if !may_wait => {
                    self.enter(index, Verdict { turn: Err(Denial::For(wait)), reading });
                    return true;
                }
                // Others took each batch first, or it is larger than this request's batches ever get.
                Take::Empty if round < 8 && fleet.redis.is_reachable(&lease.key) => drawn.await,
                Take::Dry(..) | Take::Empty => break,
            }
            catch_up(self.decision, fleet.clock.now());
        }
        false
    }
}

impl Fleet {
    /// The commonest leased decision, kept short: one limit, of which plenty is in hand.
    /// In any other case this changes nothing, and the full way decides.
    pub fn charge_lease_at_once(&self, decision: &mut Decision<'_>) -> bool {
        let (is_plain, now) = (at_once::is_plain(decision), decision.now);
        let [check] = &mut decision.checks[..] else { return false };
        let is_leased = is_plain && check.cost > 0 && sync_mode(check) == Some(SyncMode::Leased);
        let Some(meter) =
            check.meter().filter(|meter| is_leased && meter.never(check.cost).is_none())
        else {
            return false;
        };
        let name = self.leases.name(key_of(check), meter);
        let shard = self.leases.shards[name as usize % SHARDS].lock();
        let reading =
            shard.get(&name).and_then(|lease| lease.stock.lock().take_from_plenty(check.cost, now));
        reading.map(|reading| check.reading = reading).is_some()
    }

    fn take(
        self: &Arc<Self>,
        lease: &Arc<Lease>,
        cost: u64,
        spends: bool,
        is_new: bool,
        now: Micros,
    ) -> Take {
        let mut stock = lease.stock.lock();
        self.return_ended(lease, &mut stock, now);
        if is_new && spends {
            stock.note(cost, now);
        }
        let paid_by = if spends { stock.take(cost) } else { None };
        let is_dry = now < stock.dry_until;
        let reading = stock.estimate();
        let take = match paid_by {
            Some(_) => Take::Taken(paid_by, reading),
            None if is_dry && stock.left < cost => Take::Dry(
                stock.retry_at.max(stock.dry_until) - now,
                Reading { remaining: stock.left, ..reading },
            ),
            None if !spends => return Take::Taken(None, reading),
            None => {
                stock.note_unmet(cost);
                Take::Empty
            }
        };
        let is_short = matches!(take, Take::Empty) || stock.runs_low(cost);
        if is_short && !is_dry && !stock.is_drawing && self.redis.is_reachable(&lease.key) {
            stock.is_drawing = true;
            let drawing = Drawing { fleet: Arc::clone(self), lease: Arc::clone(lease), cost };
            drop(stock);
            self.redis.spawn(async move { drawing.run().await });
        }
        take
    }

    fn return_ended(&self, lease: &Lease, stock: &mut Stock, now: Micros) {
        while let Some(batch) = stock.pop_ended(now) {
            if batch.left > 0 {
                drop(self.refund(
                    batch.key,
                    &Numbers::of_rate(&lease.meter),
                    batch.left,
                    batch.receipt,
                ));
            }
        }
    }

    /// Gives back the batches that have ended by `now`, and forgets the leases that are not in use.
    pub(super) fn return_leases(&self, now: Micros) {
        for shard in &self.leases.shards {
            shard.lock().retain(|_, lease| {
                let mut stock = lease.stock.lock();
                self.return_ended(lease, &mut stock, now);
                let is_idle = now.abs_diff(stock.used_at) > 2 * LEASE_LIFE;
                !is_idle || stock.left > 0 || Arc::strong_count(lease) > 1
            });
        }
    }
}
