//! Permits whose holders are in another process, kept under an id until they are settled or lapse.

#[cfg(feature = "redis")]
mod fleet;
mod id;
mod restart;

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use ahash::AHashMap;
pub use id::{PermitError, PermitId};
use parking_lot::Mutex;
use tidegate_core::{Micros, SECOND, micros};

use super::{Engine, Outcome, Permit, permit::Entries};
use crate::stages::quotas::{Ending, State, Tab, Wish};

/// The most permits that are open at once, and the most whose ends are remembered.
const MOST: usize = if cfg!(test) { 100 } else { 1_000_000 };
/// How many of the permits that lapse soonest are looked at to make room for a new one.
const MOST_SEARCHED: usize = 64;
/// How long a repeated call still learns how a permit ended.
pub(crate) const REMEMBERED_FOR: Micros = 600 * SECOND;

pub(super) struct Parked {
    shelves: Mutex<Shelves>,
    /// Nothing lapses or is forgotten before this.
    next_due: AtomicU64,
}

#[derive(Default)]
struct Shelves {
    open: Shelf<Permit>,
    ended: Shelf<PermitError>,
}

/// Values by id, each with a deadline.
struct Shelf<T> {
    by_id: AHashMap<PermitId, (Micros, T)>,
    by_deadline: BTreeSet<(Micros, PermitId)>,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { by_id: AHashMap::new(), by_deadline: BTreeSet::new() }
    }
}

impl<T> Shelf<T> {
    fn put(&mut self, id: PermitId, deadline: Micros, value: T) {
        if let Some((before, _)) = self.by_id.insert(id, (deadline, value)) {
            self.by_deadline.remove(&(before, id));
        }
        self.by_deadline.insert((deadline, id));
    }

    fn take(&mut self, id: PermitId) -> Option<T> {
        let (deadline, value) = self.by_id.remove(&id)?;
        self.by_deadline.remove(&(deadline, id));
        Some(value)
    }

    fn take_due(&mut self, now: Micros) -> Option<(PermitId, T)> {
        let &(_, id) = self.by_deadline.first().filter(|(deadline, _)| *deadline <= now)?;
        Some((id, self.take(id)?))
    }

    fn next_due(&self) -> Micros {
        self.by_deadline.first().map_or(Micros::MAX, |(deadline, _)| *deadline)
    }
}

impl Shelves {
    fn take(&mut self, id: PermitId) -> Result<Permit, PermitError> {
        let ended = || self.ended.by_id.get(&id).map_or(PermitError::Unknown, |(_, end)| *end);
        self.open.take(id).ok_or_else(ended)
    }

    /// Takes out a permit that would soon lapse with no effect, so that callers who never settle
    /// their estimates do not shut everybody out.
    fn take_estimate(&mut self, now: Micros) -> Option<Permit> {
        let is_estimate = |id: &PermitId| {
            let entries = self.open.by_id[id].1.0.as_ref();
            entries.is_none_or(|entries| entries.slots.is_empty() && entries.attempt.is_none())
        };
        let mut soonest = self.open.by_deadline.iter().take(MOST_SEARCHED).map(|(_, id)| *id);
        let id = soonest.find(is_estimate)?;
        self.remember(id, PermitError::Released, now);
        self.open.take(id)
    }

    fn remember(&mut self, id: PermitId, end: PermitError, now: Micros) {
        // The record of a hold says how it ended, and for longer.
        if id.hold.is_some() {
            return;
        }
        if self.ended.by_id.len() >= MOST {
            self.ended.take_due(Micros::MAX);
        }
        self.ended.put(id, now + REMEMBERED_FOR, end);
    }
}

impl Default for Parked {
    fn default() -> Self {
        Self { shelves: Mutex::default(), next_due: Micros::MAX.into() }
    }
}

impl Parked {
    /// Releases the permits whose time is up.
    #[inline]
    pub fn lapse(&self, now: Micros) {
        if now >= self.next_due.load(Relaxed) {
            self.change(now, |_| {});
        }
    }

    fn change<T>(&self, now: Micros, change: impl FnOnce(&mut Shelves) -> T) -> T {
        // Declared first, so that they are released after the lock.
        let mut lapsed = Vec::new();
        let mut shelves = self.shelves.lock();
        while let Some((id, permit)) = shelves.open.take_due(now) {
            shelves.remember(id, PermitError::Released, now);
            lapsed.push(permit);
        }
        while shelves.ended.take_due(now).is_some() {}
        let changed = change(&mut shelves);
        self.next_due.store(shelves.open.next_due().min(shelves.ended.next_due()), Relaxed);
        changed
    }

    fn extend(
        &self,
        id: PermitId,
        ttl: Option<Duration>,
        now: Micros,
    ) -> Result<Duration, PermitError> {
        self.change(now, |shelves| {
            let permit = shelves.take(id)?;
            let ttl = ttl.or(permit.0.as_ref().map(|entries| entries.ttl())).unwrap_or_default();
            shelves.open.put(id, now + micros(ttl), permit);
            Ok(ttl)
        })
    }

    /// Takes the permit out to end it as `end`, or gives `None` if it has ended that way already.
    fn end(
        &self,
        id: PermitId,
        end: PermitError,
        now: Micros,
    ) -> Result<Option<Permit>, PermitError> {
        self.change(now, |shelves| match shelves.take(id) {
            Ok(permit) => {
                shelves.remember(id, end, now);
                Ok(Some(permit))
            }
            Err(ended) if ended == end => Ok(None),
            Err(error) => Err(error),
        })
    }
}

impl Entries {
    /// Readies it for a long wait, and leaves its hold to whoever has the id.
    fn shrink(&mut self) {
        self.tab.iter_mut().for_each(Tab::park);
        self.charges.shrink_to_fit();
        self.slots.shrink_to_fit();
    }

    /// Whether the store has all that its end can change, so that memory need keep nothing.
    fn is_all_in_its_hold(&self) -> bool {
        #[cfg(feature = "rooms")]
        if self.newcomer.is_some() {
            return false;
        }
        self.tab.as_ref().is_some_and(Tab::is_all_on_record)
            && self.charges.is_empty()
            && self.slots.is_empty()
            && self.claim.is_none()
            && self.attempt.is_none()
    }
}

/// Permits for callers in other processes. Each of these calls is safe to repeat.
impl Engine {
    /// Keeps `permit` under a new id until it is settled, cancelled or lapses, counted from the end
    /// of the caller's `wait`. An empty permit needs no id.
    ///
    /// # Errors
    /// A million permits are open, and the next to lapse all hold slots. This one is then cancelled.
    pub async fn park(
        &self,
        mut permit: Permit,
        wait: Duration,
    ) -> Result<Option<PermitId>, PermitError> {
        let Some(entries) = &permit.0 else { return Ok(None) };
        let id = entries.tab.as_ref().and_then(|tab| tab.id).unwrap_or_else(PermitId::random);
        if entries.is_replayed() {
            return Ok(Some(id));
        }
        let now = self.0.clock.now();
        let deadline = now + micros(wait) + micros(entries.ttl());
        let make_room = |shelves: &mut Shelves| {
            (shelves.open.by_id.len() >= MOST).then(|| shelves.take_estimate(now))
        };
        if let Some(None) = self.0.parked.change(now, make_room) {
            permit.cancel();
            return Err(PermitError::TooMany);
        }
        #[cfg(feature = "redis")]
        if let (Some(fleet), Some(entries)) = (&self.0.fleet, &mut permit.0) {
            entries.is_on_record = fleet.park(id, entries, wait).await;
        }
        permit.0.iter_mut().for_each(|entries| entries.shrink());
        if !permit.0.as_ref().is_some_and(|entries| entries.is_all_in_its_hold()) {
            self.0.parked.change(now, |shelves| shelves.open.put(id, deadline, permit));
        }
        Ok(Some(id))
    }

    /// Settles a parked permit. A repeat changes nothing.
    ///
    /// # Errors
    /// The permit is unknown, or has been released.
    pub async fn settle(&self, id: PermitId, outcome: &Outcome) -> Result<(), PermitError> {
        self.end(id, Some(outcome)).await
    }

    /// Gives back everything that a parked permit holds.
    ///
    /// # Errors
    /// The permit is unknown, or has been settled.
    pub async fn cancel(&self, id: PermitId) -> Result<(), PermitError> {
        self.end(id, None).await
    }

    /// Ends what is on record and what is parked here. Where both exist, the record has the say.
    async fn end(&self, id: PermitId, outcome: Option<&Outcome>) -> Result<(), PermitError> {
        let (ending, ends_as) = match outcome {
            Some(outcome) => (Ending::of(State::Settled, outcome), PermitError::Settled),
            None => (Ending::bare(State::Cancelled), PermitError::Released),
        };
        let on_record = self.0.quotas.change_permit(id, &Wish::End(ending.clone())).await;
        if let Some(Err(error @ (PermitError::StoreUnavailable | PermitError::Settled))) = on_record
        {
            return Err(error);
        }
        let on_record = on_record.map(|answer| answer.map(drop));
        #[cfg(feature = "redis")]
        let on_record = match self.0.fleet_for(id) {
            Some(fleet) => match fleet.end_permit(id, outcome).await {
                Some(Err(error))
                    if on_record.is_none() || error == PermitError::StoreUnavailable =>
                {
                    return Err(error);
                }
                in_fleet => on_record.or(in_fleet),
            },
            None => on_record,
        };
        let mut tab = None;
        let parked = self.0.parked.end(id, ends_as, self.0.clock.now()).map(|permit| {
            let Some(mut permit) = permit else { return };
            tab = permit.0.as_mut().and_then(|entries| entries.tab.take());
            match outcome {
                Some(outcome) => permit.settle(outcome),
                None => permit.cancel(),
            }
        });
        if let Some(tab) = tab {
            tab.end(&ending).await;
        }
        on_record.unwrap_or(parked)
    }

    /// Keeps a parked permit for `ttl` from now, or for its own `ttl` again. Gives the time it has.
    ///
    /// # Errors
    /// The permit is unknown, or has ended.
    pub async fn extend(
        &self,
        id: PermitId,
        ttl: Option<Duration>,
    ) -> Result<Duration, PermitError> {
        let on_record =
            self.0.quotas.change_permit(id, &Wish::Extend(ttl.map(micros))).await.transpose()?;
        let on_record = on_record.map(Duration::from_micros);
        #[cfg(feature = "redis")]
        let on_record = match self.0.fleet_for(id) {
            Some(fleet) => match fleet.extend_permit(id, ttl).await {
                Some(Err(error))
                    if on_record.is_none() || error == PermitError::StoreUnavailable =>
                {
                    return Err(error);
                }
                in_fleet => on_record.into_iter().chain(in_fleet.and_then(Result::ok)).min(),
            },
            None => on_record,
        };
        let parked = self.0.parked.extend(id, ttl, self.0.clock.now());
        // Its slots and its hold may each have a `ttl`, and the caller must be back within both.
        on_record.map_or(parked, |time| Ok(time.min(parked.unwrap_or(time))))
    }
}

#[cfg(all(test, feature = "yaml"))]
mod tests {
    use super::*;
    use crate::{ManualClock, Policy};

    /// A stop that is cut short can leave one permit in a new bundle and in an old one.
    #[test]
    fn a_permit_that_is_shelved_twice_holds_up_no_other() {
        let (mut shelf, twice, other) = (Shelf::default(), PermitId::random(), PermitId::random());
        for (id, deadline) in [(twice, 2), (twice, 1), (other, 3)] {
            shelf.put(id, deadline, ());
        }
        let due: Vec<_> = std::iter::from_fn(|| shelf.take_due(3)).map(|(id, ())| id).collect();
        assert_eq!(due, [twice, other]);
    }

    #[tokio::test]
    async fn estimates_that_nobody_settles_make_way_and_slots_do_not() {
        let policy = Policy::from_yaml(
            "attributes: {tokens: {}}
limits:
  spend: {match: {tokens: '*'}, rate: 1000/h, cost: tokens}
  busy: {unless: {tokens: '*'}, concurrency: 1000}",
        );
        let clock = ManualClock::default();
        let engine =
            Engine::builder(policy.unwrap()).in_memory().clock(&clock).open().await.unwrap();
        let park = async |attribute| {
            clock.advance(Duration::from_micros(1));
            let permit = engine.check([(attribute, "1")]).await.unwrap().permit;
            engine.park(permit, Duration::ZERO).await
        };
        let slot = park("path").await.unwrap().unwrap();
        for _ in 0..3 * MOST {
            park("tokens").await.unwrap();
        }
        let left = engine.peek([("tokens", "1")]).await.unwrap().standing().unwrap().remaining();
        assert!(left <= 700, "the estimates stand");
        assert_eq!(engine.settle(slot, &Outcome::new()).await, Ok(()));
        for _ in 0..MOST {
            park("path").await.unwrap();
        }
        assert_eq!(park("path").await, Err(PermitError::TooMany));
    }
}
