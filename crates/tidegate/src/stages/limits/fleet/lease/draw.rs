//! Debiting the next batch in the store.

use std::sync::Arc;

use tidegate_core::{
    LEASE_LIFE, Micros,
    meter::{Denial, Meter},
};

use super::{Lease, stock::Order};
use crate::{
    stages::limits::fleet::{
        Fleet,
        exact::Tracked,
        refusals::{MEMORY, Verdict},
    },
    store::redis::{
        Failure,
        limits::{self, Numbers, Question, Role},
    },
};

/// After taking the last that there was, an instance lets some gather instead of drawing crumbs.
const SCARCITY_PAUSE: Micros = 20_000;

/// One draw. However it ends, those who wait for it are woken.
pub(super) struct Drawing {
    pub fleet: Arc<Fleet>,
    pub lease: Arc<Lease>,
    /// Of the request that set it off: less is of no use.
    pub cost: u64,
}

impl Drawing {
    pub async fn run(&self) -> Result<(), Failure> {
        let (Self { fleet, lease, cost }, asked_at) = (self, self.fleet.clock.now());
        let Order { size, reserve } =
            lease.stock.lock().order(&lease.meter, fleet.redis.instances(), *cost, asked_at);
        let meter = if reserve > 0 { lease.meter.reserving(reserve) } else { lease.meter };
        let Verdict { turn: Err(Denial::For(wait)), reading } = self.debit(&meter, size).await?
        else {
            return Ok(());
        };
        let rest = reading.remaining.min(size);
        let has_some = rest >= *cost && self.debit(&meter, rest).await?.turn.is_ok();
        let now = fleet.clock.now();
        // The first token is of use to one request, and comes sooner than a whole batch.
        let first = if *cost == 1 { reading.more_at.saturating_sub(now) } else { wait };
        let wait =
            if has_some { wait.min(SCARCITY_PAUSE) } else { wait.min(first.max(SCARCITY_PAUSE)) };
        let mut stock = lease.stock.lock();
        (stock.dry_until, stock.retry_at) =
            (now + wait.min(MEMORY), now + wait + fastrand::u64(..=wait.min(LEASE_LIFE) / 4));
        Ok(())
    }

    async fn debit(&self, meter: &Meter, size: u64) -> Result<Verdict, Failure> {
        let (Self { fleet, lease, .. }, asked_at) = (self, self.fleet.clock.now());
        let (key, numbers) = (lease.key, Numbers::of_rate(meter));
        let question = Question {
            key,
            spare: None,
            role: Role::Binds,
            cost: size,
            patience: Some(0),
            numbers,
        };
        let (reply, store_now) =
            fleet.redis.limits.submit(limits::decide([&question].into_iter(), true, 0)).await?;
        let finding = limits::findings(&reply).next().ok_or("the store's answer is cut short")?;
        let tracked = Tracked {
            counters: &lease.counters,
            hash: lease.hash,
            meter,
            falls_back: lease.falls_back,
        };
        let verdict = fleet.judge_rate(&tracked, &question, &finding, store_now, fleet.clock.now());
        let mut stock = lease.stock.lock();
        stock.reading = verdict.reading;
        finding.receipt.into_iter().for_each(|receipt| stock.add(size, key, receipt, asked_at));
        Ok(verdict)
    }
}

impl Drop for Drawing {
    fn drop(&mut self) {
        self.lease.stock.lock().is_drawing = false;
        self.lease.drawn.notify_waiters();
    }
}
