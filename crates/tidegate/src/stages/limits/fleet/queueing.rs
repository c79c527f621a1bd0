//! Requests that wait for a slot in the store.
//!
//! Waiters form a line in each instance. The first of each line keeps asking, and the store keeps its
//! place among the other lines' firsts by when it began to wait. Under `fair_by`, the lighter goes first.

use std::{sync::Arc, time::Duration};

use tidegate_core::{
    Micros, SECOND, micros,
    protect::{Place, Rank},
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    Fleet,
    attempt::Attempt,
    exact::counters,
    key_of,
    tenants::{Holding, Tenure},
};
use crate::{
    engine::Check,
    stages::limits::{
        slots::has_room_in,
        wait::{Waiting, max_slot_wait},
    },
    store::redis::Key,
};

/// How soon a slot that another instance has freed is noticed.
const POLL: Duration = Duration::from_millis(5);

/// A request's place in this instance's line for one key's slots.
pub(super) struct Queueing {
    fleet: Arc<Fleet>,
    key: Key,
    cost: u64,
    number: u64,
    /// By the store's clock, and a second later for each unit that its member has had.
    since: Micros,
    started: Instant,
    waited_before: Micros,
    place: Place,
    woken: Arc<Notify>,
    /// Whether it is the one that asks the store.
    is_front: bool,
    _counted: Waiting,
}

impl Queueing {
    /// `None` if the line is full.
    pub fn join(fleet: &Arc<Fleet>, check: &Check<'_>, waited_before: Micros) -> Option<Self> {
        let (key, cost, usage) = (key_of(check), check.cost, check.usage);
        let woken = Arc::new(Notify::new());
        let place = fleet.tenants.change(key, |tenure| {
            has_room_in(&tenure.line, usage).then(|| {
                tenure.wanted = tenure.wanted.saturating_add(cost);
                tenure.line.push(Rank { band: 0, usage }, Arc::clone(&woken))
            })
        })?;
        Some(Self {
            fleet: Arc::clone(fleet),
            key,
            cost,
            number: fleet.tenants.number(),
            since: fleet.redis.now(&key).saturating_sub(waited_before) + u64::from(usage) * SECOND,
            started: Instant::now(),
            waited_before,
            place,
            woken,
            is_front: false,
            _counted: Waiting::on(&counters(check)),
        })
    }

    pub fn is_for(&self, key: Key) -> bool {
        self.key == key
    }

    /// How the store knows it, if it is the first of the line for `key`.
    pub fn as_first(&self, key: Key) -> Option<(u64, Micros)> {
        (self.is_for(key) && self.is_front).then_some((self.number, self.since))
    }

    fn is_first(&self) -> bool {
        let first = |tenure: &mut Tenure| tenure.line.first().map(|(place, _)| place);
        self.fleet.tenants.change(self.key, first) == Some(self.place)
    }

    /// One that is no longer the front gives up its place in the store.
    fn set_front(&mut self, is_front: bool) {
        if std::mem::replace(&mut self.is_front, is_front) && !is_front {
            drop(self.fleet.release(Holding { key: self.key, holder: self.number, cost: 0 }));
        }
    }

    fn waited(&self) -> Micros {
        self.waited_before + micros(self.started.elapsed())
    }
}

/// Waits until it is worth trying again. Gives how long the request has waited in all.
pub(super) async fn wait(queueing: Option<&mut Queueing>, check: &Check<'_>) -> Micros {
    let max_wait = max_slot_wait(check);
    let Some(queueing) = queueing else { return max_wait };
    let left = Duration::from_micros(max_wait.saturating_sub(queueing.waited()));
    if queueing.is_front || !queueing.is_first() {
        let longest = if queueing.is_front { left.min(POLL) } else { left };
        _ = timeout(longest, queueing.woken.notified()).await;
    }
    queueing.set_front(queueing.is_first());
    queueing.waited().min(max_wait)
}

impl Drop for Queueing {
    fn drop(&mut self) {
        self.set_front(false);
        self.fleet.tenants.change(self.key, |tenure| {
            tenure.wanted = tenure.wanted.saturating_sub(self.cost);
            tenure.line.remove(self.place);
            tenure.wake_first();
        });
    }
}

impl Attempt<'_, '_> {
    /// The slots of `key` that requests ahead of this one are waiting for in this instance.
    pub fn waiting_ahead(&self, key: Key) -> u64 {
        let wanted = self.fleet.tenants.wanted(key);
        match self.queueing.filter(|queueing| queueing.is_for(key)) {
            Some(Queueing { is_front: true, .. }) => 0,
            own => wanted.saturating_sub(own.map_or(0, |own| own.cost)),
        }
    }
}
