//! The two waits that limits cause: for a slot, and for a booked turn.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use smallvec::SmallVec;
use tidegate_core::{Micros, micros};
use tidegate_policy::Allowance;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout},
};

use super::{
    counters::{Counters, Held},
    slots::Slot,
};
use crate::{
    Attributes, Engine,
    engine::{Check, Decision, Manner},
    stages::direct::Steer,
};

/// What a decision carries from one wait for a slot to its next try.
///
/// Slots are waited for in order of [`rank`], and only lower ones are kept meanwhile. So two waiters
/// never hold, or keep swapping, what the other needs, and no key's queue hoards a shared limit's slots.
#[derive(Default)]
pub(crate) struct SlotWait {
    pub waited: Micros,
    granted: Vec<(Rank, Slot)>,
}

/// A place in the queue for a slot.
pub(crate) struct Queued {
    /// `None` if the queue was full.
    place: Option<(Slot, oneshot::Receiver<()>)>,
    max_wait: Micros,
    rank: Rank,
}

pub(super) type Rank = (bool, u64);

pub(super) fn rank(check: &Check<'_>) -> Rank {
    (check.rule.key.is_empty(), check.state.serial)
}

impl SlotWait {
    #[inline]
    pub(super) fn allows(&self, check: &Check<'_>) -> bool {
        self.waited < max_slot_wait(check)
    }

    pub(super) fn is_granted(&self, check: &Check<'_>) -> bool {
        self.position(check).is_some()
    }

    pub(super) fn take_granted(&mut self, check: &Check<'_>) -> Option<Slot> {
        self.position(check).map(|position| self.granted.swap_remove(position).1.in_flight())
    }

    fn position(&self, check: &Check<'_>) -> Option<usize> {
        let wanted = (rank(check), check.key.fingerprint.short());
        self.granted.iter().position(|(rank, slot)| (*rank, slot.address.hash) == wanted)
    }

    /// Waits until the slot is granted or the rule's `max_wait` is up. Either way, decide again.
    pub async fn serve(&mut self, Queued { place, max_wait, rank }: Queued) {
        self.granted.retain(|(kept, _)| *kept < rank);
        if let Some((slot, granted)) = place {
            let (started, _waiting) = (Instant::now(), Waiting::on(&slot.counters));
            if timeout(Duration::from_micros(max_wait - self.waited), granted).await.is_ok() {
                self.waited += micros(started.elapsed());
                self.granted.push((rank, slot));
                return;
            }
        }
        self.waited = max_wait;
    }
}

impl Queued {
    pub(super) fn join(check: &Check<'_>, mut held: Held<'_>) -> Self {
        let (Held::Slots(key), Some(counters)) = (&mut held, &check.state.counters) else {
            unreachable!("only slots are queued for");
        };
        let hash = check.key.fingerprint.short();
        let has_room = key.state().has_room_to_wait(check.usage);
        let place =
            has_room.then(|| Slot::queue(Arc::clone(counters), hash, check.cost, check.usage, key));
        Self { place, max_wait: max_slot_wait(check), rank: rank(check) }
    }
}

#[inline]
pub(super) fn max_slot_wait(check: &Check<'_>) -> Micros {
    match check.terms.allowance {
        Allowance::Concurrency { max_wait, .. } => max_wait,
        _ => 0,
    }
}

impl Engine {
    /// How long `request` may wait for the slots that it lacks now, for a caller that keeps the time.
    #[doc(hidden)]
    pub async fn longest_slot_wait(&self, request: impl Attributes) -> Duration {
        struct Longest<'a>(&'a mut Micros);
        impl Steer for Longest<'_> {
            fn decided(&mut self, decision: &mut Decision<'_>) {
                let lacking =
                    decision.checks.iter().filter(|it| it.enforced && it.denial.is_some());
                *self.0 = lacking.map(max_slot_wait).max().unwrap_or(0);
            }
        }
        let mut longest = 0;
        drop(self.0.decide(request, Manner::Peek, Longest(&mut longest)).await);
        Duration::from_micros(longest)
    }
}

/// Sleeps until the turn that the decision booked, or an earlier one that somebody gave up.
pub(crate) async fn keep_turn(decision: &mut Decision<'_>, now: Micros) {
    let left = (decision.now + decision.wait).saturating_sub(now);
    let turn = Instant::now() + Duration::from_micros(left);
    let is_spaced = |check: &Check<'_>| check.meter().is_some_and(|meter| meter.is_spaced());
    let pacing: SmallVec<[_; 2]> = (decision.checks.iter())
        .filter(|check| {
            check.enforced && check.denial.is_none() && (check.wait > 0 || is_spaced(check))
        })
        .collect();
    let delaying = pacing.iter().filter(|check| check.wait > 0);
    let _waiting: SmallVec<[_; 2]> =
        delaying.filter_map(|check| check.state.counters.as_ref()).map(Waiting::on).collect();
    // An earlier turn suits only a request that one limit alone is pacing.
    let only_rule = if let [only] = pacing[..] { Some(only.rule.id) } else { None };
    let mut charges = decision.undo.entries().charges.iter_mut();
    match charges.find(|charge| Some(charge.rule) == only_rule) {
        Some(charge) => {
            let line = (charge.address, charge.cost);
            charge.counters.lines.wait(line, turn, &mut charge.receipt).await;
        }
        None => sleep_until(turn).await,
    }
}

/// Counts a request among those that wait for a limit, for as long as it lives.
pub(super) struct Waiting(Arc<Counters>);

impl Waiting {
    pub fn on(counters: &Arc<Counters>) -> Self {
        counters.waiting.fetch_add(1, Relaxed);
        Self(Arc::clone(counters))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}
