//! Concurrency: the slots of one key, and those who wait for them in order of arrival or,
//! under `fair_by`, the lightest member first.
//!
//! A [`Slot`] is a place in the queue or a share of the slots, and dropping it gives up whichever
//! it is at that moment. A waiter that leaves just as its turn comes therefore loses no slot.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tidegate_core::{
    Micros, SECOND,
    meter::Denial,
    protect::{Place, Rank, WaitQueue},
};
use tokio::sync::oneshot;

use super::counters::{Counters, Held};
use crate::table::{Address, Locked, State};

/// The most requests that wait for one key's slots.
const LONGEST_QUEUE: usize = 10_000;

#[derive(Default)]
pub(super) struct Slots {
    in_use: u64,
    /// As the latest request saw it, so that a reload reaches those who are already waiting.
    limit: u64,
    queue: WaitQueue<Waiter>,
    idle_since: Micros,
}

struct Waiter {
    cost: u64,
    grant: oneshot::Sender<()>,
}

/// Whether `cost` can be taken now. Nobody knows when a slot will free, so the wait is a jittered hint.
pub(super) fn verdict(limit: u64, cost: u64, free: u64) -> Result<(), Denial> {
    match limit {
        0 => Err(Denial::Closed),
        _ if cost > limit => Err(Denial::TooCostly),
        _ if cost <= free => Ok(()),
        _ => Err(Denial::For(fastrand::u64(SECOND / 2..SECOND * 3 / 2))),
    }
}

impl Slots {
    pub fn assess(&mut self, limit: u64, cost: u64, has_waited: bool) -> Result<(), Denial> {
        // The limit that a waiter came under may be older than the one in force.
        if !has_waited || self.rests_at() != Micros::MAX {
            self.limit = limit;
        }
        self.grant_waiters();
        verdict(limit, cost, self.free())
    }

    pub fn free(&self) -> u64 {
        if self.queue.is_empty() { self.limit.saturating_sub(self.in_use) } else { 0 }
    }

    pub fn has_room_to_wait(&self, usage: u32) -> bool {
        has_room_in(&self.queue, usage)
    }

    fn grant_waiters(&mut self) {
        while let Some((place, first)) = self.queue.first()
            && self.in_use + first.cost <= self.limit
            && let Some(waiter) = self.queue.remove(place)
        {
            self.in_use += waiter.cost;
            // A waiter that has stopped listening still has its `Slot`, which gives this back.
            let _ = waiter.grant.send(());
        }
    }
}

impl State for Slots {
    fn rests_at(&self) -> Micros {
        if self.in_use == 0 && self.queue.is_empty() { self.idle_since } else { Micros::MAX }
    }

    fn inherit(&self) -> Self {
        Self::default()
    }
}

/// A request's hold on a concurrency limit, or its place in the queue for one.
pub(crate) struct Slot {
    pub(super) counters: Arc<Counters>,
    pub(super) address: Address,
    pub(super) cost: u64,
    place: Option<Place>,
    is_in_flight: bool,
    /// If the slots are in the store, and not in `counters`.
    #[cfg(feature = "redis")]
    pub(super) tenancy: Option<super::fleet::Tenancy>,
}

impl Slot {
    pub(super) fn take(
        counters: Arc<Counters>,
        hash: u64,
        cost: u64,
        key: &mut Locked<'_, Slots>,
    ) -> Self {
        key.state().in_use += cost;
        let address = Address { hash, overflowed: key.overflowed() };
        Self {
            counters,
            address,
            cost,
            place: None,
            is_in_flight: false,
            #[cfg(feature = "redis")]
            tenancy: None,
        }
        .in_flight()
    }

    #[cfg(feature = "redis")]
    pub(super) fn shared(
        counters: Arc<Counters>,
        address: Address,
        tenancy: super::fleet::Tenancy,
    ) -> Self {
        let tenancy = Some(tenancy);
        Self { counters, address, cost: 0, place: None, is_in_flight: false, tenancy }.in_flight()
    }

    pub(super) fn queue(
        counters: Arc<Counters>,
        hash: u64,
        cost: u64,
        usage: u32,
        key: &mut Locked<'_, Slots>,
    ) -> (Self, oneshot::Receiver<()>) {
        let (grant, granted) = oneshot::channel();
        let address = Address { hash, overflowed: key.overflowed() };
        let place = key.state().queue.push(Rank { band: 0, usage }, Waiter { cost, grant });
        (
            Self {
                counters,
                address,
                cost,
                place: Some(place),
                is_in_flight: false,
                #[cfg(feature = "redis")]
                tenancy: None,
            },
            granted,
        )
    }

    /// Counts it among the requests in progress.
    pub(super) fn in_flight(mut self) -> Self {
        self.counters.slots_held.fetch_add(1, Relaxed);
        self.is_in_flight = true;
        self
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.counters.slots_held.fetch_sub(self.is_in_flight.into(), Relaxed);
        #[cfg(feature = "redis")]
        if self.tenancy.is_some() {
            return;
        }
        let Some(Held::Slots(mut key)) = self.counters.lock_again(self.address, 0) else { return };
        let now = key.now();
        let slots = key.state();
        if self.place.and_then(|place| slots.queue.remove(place)).is_none() {
            slots.in_use -= self.cost;
        }
        slots.idle_since = now;
        slots.grant_waiters();
    }
}

/// Half of the places are kept for those who would go ahead of others.
pub(super) fn has_room_in<T>(queue: &WaitQueue<T>, usage: u32) -> bool {
    let last = queue.last(None).filter(|_| usage > 0);
    let goes_last = last.is_some_and(|last| last.rank().usage <= usage.saturating_mul(2));
    queue.len() < LONGEST_QUEUE >> u32::from(goes_last)
}
