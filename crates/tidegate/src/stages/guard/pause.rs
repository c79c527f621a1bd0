//! A downstream's pause: known here at once, and to every instance through a record.
//!
//! Turns that were booked before a pause cannot be handed back, since other instances hold the ones
//! between them. So they stand, and each is judged when it comes: none is honoured during the pause,
//! and after it only as many as the slower pace allows.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tidegate_core::{
    LONGEST, Micros, SECOND,
    meter::Meter,
    protect::{Pause, Picker, Pushback},
};
use tidegate_policy::Allowance;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use crate::{
    Reason, Refusal, Retry, StoreError,
    engine::{Check, Decision},
    store::{
        Durable,
        records::{Kind, Life, Name, Shelf, Stored},
    },
};

/// How long a look at a shared record serves. Calls may leave for this long into another's pause.
const FRESH_FOR: Micros = 5_000;
/// How long a call waits out a pause when no limit has a `max_wait` to say.
const USUAL_PATIENCE: Micros = 5 * SECOND;
/// A call this late for its turn, or half of the gap between turns if that is more, has missed it.
const LATE: Micros = 25_000;

pub(crate) struct Pacer {
    scope: &'static str,
    record: Name,
    /// By this instance's clock. Those who wait for a turn watch it.
    pause: watch::Sender<Pause>,
    /// When the record was last looked at, and what it held. One look serves all who wait for it.
    seen: tokio::sync::Mutex<Option<(Micros, StoredPause)>>,
    thinning: Mutex<Picker>,
}

/// What a call went by when it booked its turn.
#[derive(Clone, Copy)]
pub(crate) struct Booking {
    /// The share of the configured pace.
    share: f64,
    /// When its patience ends.
    deadline: Micros,
}

/// By the store's clock.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct StoredPause([u64; 2]);

impl Stored for StoredPause {
    const WHAT: &'static str = "pause";
    const VERSION: u8 = 1;
}

impl Pacer {
    pub(super) fn new(scope: &'static str) -> Self {
        let hash = SipHasher13::new().hash(scope.as_bytes());
        let record = Shelf::new(Kind::Pause, 0).name(hash, hash, 0);
        let (pause, seen, thinning) = Default::default();
        Self { scope, record, pause, seen, thinning }
    }

    pub fn pause(&self) -> Pause {
        *self.pause.borrow()
    }

    /// Takes in the answer to a call that left at `sent`, and tells the other instances.
    pub(super) fn heed(self: &Arc<Self>, pushback: Pushback, sent: Micros, durable: &Arc<Durable>) {
        let (now, before) = (durable.clock.now(), self.pause());
        self.pause.send_modify(|pause| pause.heed(pushback, sent, now));
        if before.until() <= now && matches!(pushback, Pushback::Refused(_)) {
            let wait = Duration::from_micros(self.pause().until() - now);
            tracing::info!(scope = self.scope, ?wait, "the downstream asked for a pause");
        }
        let (pacer, store) = (Arc::clone(self), Arc::clone(durable));
        durable.start(async move { pacer.publish(&store).await });
    }

    async fn publish(&self, durable: &Durable) -> Result<(), StoreError> {
        let (own, now, names) = (self.pause(), durable.clock.now(), [self.record]);
        let write = durable.records.commit(now, &names, |tx| {
            let own = own.shifted(clock_lead(durable, tx.now()));
            let stored = tx.get::<StoredPause>(self.record)?;
            if stored.is_none_or(|stored| Pause::from_words(stored.0).until() < own.until()) {
                tx.put(self.record, &StoredPause(own.to_words()), Life::until(own.forgotten_at()));
            }
            Ok(())
        });
        write.await
    }

    /// Learns of a pause that another instance met, or this one before a restart. While the store
    /// is out of reach, each instance goes by the answers that it gets itself.
    pub async fn catch_up(&self, durable: &Durable) {
        let asked = durable.clock.now();
        let is_fresh =
            |(at, _): (Micros, _)| !durable.records.is_shared() || asked < at + FRESH_FOR;
        let mut seen = self.seen.lock().await;
        if seen.is_some_and(is_fresh) {
            return;
        }
        let (now, names, known) = (durable.clock.now(), [self.record], seen.unwrap_or_default().1);
        let read = durable.records.commit(now, &names, |tx| {
            Ok((tx.get(self.record)?.unwrap_or_default(), clock_lead(durable, tx.now())))
        });
        let (stored, lead) = read.await.unwrap_or((known, 0));
        *seen = Some((now, stored));
        let theirs = Pause::from_words(stored.0).shifted(-lead);
        if stored != known && stored != StoredPause::default() {
            self.pause.send_if_modified(|own| {
                let is_news = theirs.until() > own.until() + FRESH_FOR;
                *own = if is_news { theirs } else { *own };
                is_news
            });
        }
    }

    /// [`catch_up`](Self::catch_up) for a call whose turn has come. A store that is slow or far away
    /// must not cost it that turn, so a look that takes too long serves the calls after it.
    pub async fn glance(self: &Arc<Self>, durable: &Arc<Durable>, latest: Micros) {
        if durable.records.is_shared() {
            let (pacer, store) = (Arc::clone(self), Arc::clone(durable));
            let (done, looked) = oneshot::channel();
            durable.start(async move {
                pacer.catch_up(&store).await;
                done.send(())
            });
            let spare = latest.saturating_sub(durable.clock.now()).min(LONGEST) / 2;
            _ = timeout(Duration::from_micros(spare), looked).await;
        }
    }

    /// Holds the decision back until the pause is over and slows its limits, or gives its refusal.
    pub fn hold_back(&self, decision: &mut Decision<'_>) -> Result<Booking, Refusal> {
        let (pause, waited) = (self.pause(), decision.waited);
        let left = pause.until().saturating_sub(decision.now);
        let patience = if decision.may_wait { patience(&decision.checks) } else { 0 };
        let deadline = decision.now + patience.saturating_sub(waited);
        if pause.until() > deadline {
            let retry = Retry::After(Duration::from_micros(left));
            let message = Some("The downstream has asked for a pause.".into());
            return Err(Refusal::new(Reason::RateLimited, self.scope, retry).with_message(message));
        }
        decision.wait = left;
        let share = pause.share(decision.now + left);
        let is_changed = share < 1.0 || waited > 0;
        for check in decision.checks.iter_mut().filter(|check| is_changed && check.enforced) {
            if let Some(meter) = check.meter() {
                let meter = meter.slowed(share, check.cost).after_waiting(waited);
                check.terms.to_mut().allowance = Allowance::Rate(meter);
            }
        }
        Ok(Booking { share, deadline })
    }

    /// Ends when there is a pause that the call cannot wait out.
    pub async fn outlasts(&self, booking: Booking) {
        _ = self.pause.subscribe().wait_for(|pause| pause.until() > booking.deadline).await;
    }

    /// Whether a call whose turn has come may leave.
    pub fn honours(&self, booking: Booking, now: Micros) -> bool {
        let pause = self.pause();
        let kept = pause.share(now) / booking.share;
        now >= pause.until() && (kept >= 1.0 || self.thinning.lock().picks(kept))
    }
}

/// When a call that has booked a turn must have left by. After a stall, all whose turns have passed
/// would otherwise leave together.
pub(crate) fn latest_departure(decision: &Decision<'_>) -> Micros {
    let waiting = decision.checks.iter().filter(|check| check.enforced && decision.wait > 0);
    let gaps = waiting.filter_map(|check| {
        let meter = check.meter().filter(|meter| meter.is_spaced())?;
        Some((check.cost as f64 / meter.rate().per_second() * SECOND as f64) as Micros)
    });
    let turn = decision.now + decision.wait;
    gaps.max().map_or(Micros::MAX, |gap| turn.saturating_add(LATE.max(gap / 2)))
}

/// How far the store's clock, which read `store_now`, is ahead of this instance's.
fn clock_lead(durable: &Durable, store_now: Micros) -> i64 {
    if durable.records.is_shared() { store_now.wrapping_sub(durable.clock.now()) as i64 } else { 0 }
}

/// The longest `max_wait` of the call's rates.
fn patience(checks: &[Check<'_>]) -> Micros {
    let meters = checks.iter().filter(|check| check.enforced).filter_map(Check::meter);
    meters.map(Meter::max_wait).max().unwrap_or(USUAL_PATIENCE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::records::fixture;

    #[test]
    fn format_1_is_still_read() {
        let pause = Pause::from_words(
            fixture::<StoredPause>(b"\x01\xac\x02\x80\x80\x80\x80\x80\x80\x80\xf0\x3f").0,
        );
        assert_eq!(pause.to_words(), [300, 0.5_f64.to_bits()]);
    }
}
