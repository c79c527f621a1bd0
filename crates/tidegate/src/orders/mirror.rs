//! The orders in memory, arranged so that a request pays next to nothing for them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
};

use ahash::AHashMap;
use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use tidegate_core::Micros;
use tidegate_policy::Mode;

use super::{Kind, Order, ban_scope};
use crate::store::records::Name;

/// So many that threads seldom read through the same lock.
const SHARDS: usize = 64;
/// The most orders that are kept.
const MOST: usize = if cfg!(test) { 10 } else { 1_000_000 };
/// Clients can earn penalties at will, so these must leave room for an operator's orders.
const MOST_WITH_PENALTIES: usize = MOST / 10 * 9;

const NO_SWITCH: u8 = 0;

pub(crate) struct Mirror {
    shards: Vec<RwLock<AHashMap<Name, Arc<Order>>>>,
    /// How many orders there are, not counting the switch.
    count: AtomicUsize,
    overrides: AtomicUsize,
    switch: AtomicU8,
    /// How many bans name each list of attributes.
    ban_counts: Mutex<BTreeMap<Vec<String>, usize>>,
    /// Those lists, each with its scope.
    pub ban_shapes: ArcSwap<Vec<(u64, Vec<String>)>>,
    next_to_tidy: AtomicUsize,
    /// How far the store's clock is ahead of this instance's.
    pub(super) skew: AtomicI64,
}

impl Mirror {
    pub fn new() -> Self {
        Self {
            shards: std::iter::repeat_with(RwLock::default).take(SHARDS).collect(),
            count: 0.into(),
            overrides: 0.into(),
            switch: NO_SWITCH.into(),
            ban_counts: Mutex::default(),
            ban_shapes: ArcSwap::default(),
            next_to_tidy: 0.into(),
            skew: 0.into(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn is_full(&self) -> bool {
        self.count.load(Relaxed) >= MOST
    }

    pub fn has_room_for_a_penalty(&self) -> bool {
        self.count.load(Relaxed) < MOST_WITH_PENALTIES
    }

    pub fn has_overrides(&self) -> bool {
        self.overrides.load(Relaxed) > 0
    }

    /// The position of the rollback switch, given the policy's own.
    #[inline]
    pub fn mode(&self, of_policy: Mode) -> Mode {
        match self.switch.load(Relaxed) {
            NO_SWITCH => of_policy,
            bits if (bits & 2 != 0) != (of_policy == Mode::Shadow) => of_policy,
            bits if bits & 4 != 0 => Mode::Shadow,
            _ => Mode::Enforce,
        }
    }

    fn shard(&self, name: Name) -> &RwLock<AHashMap<Name, Arc<Order>>> {
        &self.shards[name.part as usize % SHARDS]
    }

    /// The order of this name, whether or not it is still in force.
    pub fn get(&self, name: Name) -> Option<Arc<Order>> {
        self.shard(name).read().get(&name).cloned()
    }

    /// This instance's time by the store's clock. Orders are dated by that, so that they last as
    /// long on every instance.
    pub fn time(&self, now: Micros) -> Micros {
        now.saturating_add_signed(self.skew.load(Relaxed))
    }

    pub fn in_force(&self, name: Name, now: Micros) -> Option<Arc<Order>> {
        self.get(name).filter(|order| self.time(now) < order.until)
    }

    pub fn all(&self) -> Vec<(Name, Arc<Order>)> {
        let copy = |shard: &RwLock<AHashMap<Name, Arc<Order>>>| {
            shard.read().iter().map(|(name, order)| (*name, Arc::clone(order))).collect::<Vec<_>>()
        };
        self.shards.iter().flat_map(copy).collect()
    }

    pub fn set(&self, name: Name, order: Option<Order>) {
        let mut shard = self.shard(name).write();
        // Counted in before the old one is counted out, so that no request sees a gap between them.
        order.iter().for_each(|order| self.count_in(order));
        let is_replaced = order.is_some();
        let old = match order {
            Some(order) => shard.insert(name, Arc::new(order)),
            None => shard.remove(&name),
        };
        old.into_iter().for_each(|old| self.count_out(&old, is_replaced));
    }

    /// Forgets some of the orders that have run out.
    pub fn tidy(&self, now: Micros) {
        let now = self.time(now);
        for _ in 0..SHARDS / 8 {
            let mut shard = self.shards[self.next_to_tidy.fetch_add(1, Relaxed) % SHARDS].write();
            shard
                .extract_if(|_, order| order.kept_until <= now)
                .for_each(|(_, order)| self.count_out(&order, false));
        }
    }

    fn count_in(&self, order: &Order) {
        match order.kind {
            Kind::Switch { to_shadow, from_shadow } => {
                return self
                    .switch
                    .store(1 | u8::from(from_shadow) << 1 | u8::from(to_shadow) << 2, Relaxed);
            }
            Kind::Ban => self.count_shape(order, 1),
            Kind::Override { .. } => drop(self.overrides.fetch_add(1, Relaxed)),
            Kind::Penalty { .. } => {}
        }
        self.count.fetch_add(1, Relaxed);
    }

    fn count_out(&self, order: &Order, is_replaced: bool) {
        match order.kind {
            Kind::Switch { .. } if is_replaced => return,
            Kind::Switch { .. } => return self.switch.store(NO_SWITCH, Relaxed),
            Kind::Ban => self.count_shape(order, -1),
            Kind::Override { .. } => drop(self.overrides.fetch_sub(1, Relaxed)),
            Kind::Penalty { .. } => {}
        }
        self.count.fetch_sub(1, Relaxed);
    }

    fn count_shape(&self, ban: &Order, change: isize) {
        let mut counts = self.ban_counts.lock();
        let shapes = counts.len();
        let count =
            counts.entry(ban.subject.iter().map(|(name, _)| name.clone()).collect()).or_default();
        *count = count.saturating_add_signed(change);
        counts.retain(|_, count| *count > 0);
        if counts.len() != shapes {
            let scoped =
                |names: &Vec<String>| (ban_scope(names.iter().map(String::as_str)), names.clone());
            self.ban_shapes.store(Arc::new(counts.keys().map(scoped).collect()));
        }
    }
}
