//! Rates and concurrency, counted in this process: lock every counter, assess all, then charge all or none.

mod at_once;
mod charge;
mod counters;
#[cfg(feature = "redis")]
mod fleet;
mod kept;
mod line;
mod slots;
#[cfg(feature = "ledger")]
pub(crate) mod snapshot;
mod tally;
mod wait;

use std::{sync::Arc, time::Duration};

pub(crate) use at_once::charge_at_once;
pub(crate) use charge::{Charge, amend};
pub(crate) use counters::Counters;
use counters::{Held, on_gauge};
#[cfg(feature = "redis")]
pub(crate) use fleet::{Fleet, Notice};
pub(crate) use kept::{Keeper, KeptCharge, KeptSlot};
pub(crate) use slots::Slot;
use smallvec::SmallVec;
use tally::Tally;
use tidegate_core::{
    Micros,
    meter::{Denial, Gauge, Meter, Reading, Receipt, Turn},
};
use tidegate_policy::{Allowance, OnExceed};
use wait::Queued;
pub(crate) use wait::{SlotWait, keep_turn};

use crate::{
    Reason,
    engine::{Check, Decision, Manner, Undo},
    table::Address,
};

/// Charges the decision's limits, or refuses it, or queues it for a slot and charges nothing.
///
/// No rule may be among the checks twice, since its lock cannot be taken twice.
#[inline]
pub(crate) fn charge(decision: &mut Decision<'_>, slot_wait: &mut SlotWait) -> Option<Queued> {
    sort(decision);
    charge_some(decision, slot_wait, Tally::new(decision), |_| true, false)
}

/// Puts the checks in the order in which their locks are taken.
#[inline]
fn sort(decision: &mut Decision<'_>) {
    if !decision.checks.is_sorted_by_key(|check| check.state.serial) {
        decision.checks.sort_by_key(|check| check.state.serial);
    }
}

/// [`charge`] for the chosen checks. If they are `one_of_several` parts, their receipts are kept.
#[inline(always)]
fn charge_some(
    decision: &mut Decision<'_>,
    slot_wait: &mut SlotWait,
    mut tally: Tally,
    is_chosen: impl Fn(usize) -> bool,
    one_of_several: bool,
) -> Option<Queued> {
    let (patience, now) = (patience(decision), decision.now);
    let mut locks = SmallVec::<[Option<Held<'_>>; 4]>::new();
    let mut has_denial = false;
    for (index, check) in decision.checks.iter_mut().enumerate() {
        let state = check.state;
        let Some(counters) = state.counters.as_ref().filter(|_| is_chosen(index)) else {
            has_denial |= check.denial.is_some();
            locks.push(None);
            continue;
        };
        let mut held = counters.lock(check.key.fingerprint.short(), now);
        // A shadow rule is judged alone, whatever the others allow or demand.
        assess(check, &mut held, if check.enforced { patience } else { Micros::MAX }, slot_wait);
        has_denial |= check.denial.is_some();
        tally.weigh(index, check, slot_wait);
        locks.push(Some(held));
    }

    let Tally { is_refused, blocked, wait, .. } = tally;
    if let Some((_, index)) = blocked.filter(|_| !is_refused) {
        return Some(queue(&decision.checks[index], &mut locks, index));
    }
    decision.wait = decision.wait.max(wait);
    let is_charged = !is_refused && decision.manner != Manner::Peek;
    let keeps_receipts = is_charged && (one_of_several || decision.may_be_undone());
    for (check, held) in decision.checks.iter_mut().zip(&mut locks) {
        let Some(held) = held else { continue };
        check.reading = if is_charged && check.denial.is_none() {
            let wait = if check.enforced { wait } else { 0 };
            spend(check, held, wait, slot_wait, keeps_receipts, &mut decision.undo)
        } else {
            leave_unspent(check, held)
        };
    }
    drop(locks);
    if has_denial {
        conclude(decision);
    }
    None
}

/// Joins the queue of the limit at `index`, and lets go of the others.
#[cold]
fn queue(check: &Check<'_>, locks: &mut [Option<Held<'_>>], index: usize) -> Queued {
    let held = locks[index].take().expect("only a locked limit blocks");
    locks.iter_mut().filter_map(Option::take).for_each(|mut held| held.leave_unspent());
    Queued::join(check, held)
}

/// The longest that the request may wait. A limit that spaces requests books them at their
/// departure, so another limit must not hold one back for longer than that limit's own `max_wait`.
#[inline]
pub(crate) fn patience(decision: &Decision<'_>) -> Micros {
    let spaced = decision.checks.iter().filter_map(|check| match &check.terms.allowance {
        Allowance::Rate(meter) if meter.is_spaced() && check.enforced => Some(meter.max_wait()),
        _ => None,
    });
    match (decision.may_wait, decision.generation.has_waits) {
        (false, _) => 0,
        (true, false) => Micros::MAX,
        (true, true) => spaced.min().unwrap_or(Micros::MAX),
    }
}

/// Turns the limits' denials into the decision's refusal, or sends it down the degraded path.
#[inline]
pub(crate) fn conclude(decision: &mut Decision<'_>) {
    for index in 0..decision.checks.len() {
        let check = &decision.checks[index];
        let Some(denial) = check.denial.filter(|_| check.enforced) else { continue };
        let reason = match (denial, &check.terms.allowance) {
            (_, Allowance::Quota { .. }) => continue,
            (Denial::TooCostly, _) => Reason::CostTooLarge,
            (_, Allowance::Rate(_)) => Reason::RateLimited,
            (_, Allowance::Concurrency { .. }) => Reason::ConcurrencyLimited,
        };
        let refusal = check.refusal(reason, denial.into(), decision.now);
        match check.terms.on_exceed {
            OnExceed::Degrade => decision.degrade(refusal),
            _ => decision.refuse(refusal),
        }
    }
}

#[inline(always)]
fn assess(check: &mut Check<'_>, held: &mut Held<'_>, patience: Micros, slot_wait: &SlotWait) {
    let turn = match (&check.terms.allowance, held) {
        (&Allowance::Concurrency { slots, .. }, Held::Slots(key)) => {
            let (is_granted, has_waited) = (slot_wait.is_granted(check), slot_wait.waited > 0);
            if is_granted {
                Ok(0)
            } else {
                key.state().assess(slots, check.cost, has_waited).map(|()| 0)
            }
        }
        (Allowance::Rate(meter), held) => on_gauge!(held, key => {
            let now = key.now();
            let turn = meter.turn(key.state(), check.cost, now, meter.max_wait().min(patience));
            turn.map(|turn| turn - now)
        }),
        _ => unreachable!("a rule's counters are of its own kind"),
    };
    (check.wait, check.denial) = (turn.unwrap_or(0), turn.err());
}

/// Charges the check, and gives what its key has left.
#[inline(always)]
fn spend(
    check: &Check<'_>,
    held: &mut Held<'_>,
    wait: Micros,
    slot_wait: &mut SlotWait,
    keeps_receipts: bool,
    undo: &mut Undo<'_>,
) -> Reading {
    let Some(meter) = check.meter() else { return take_slot(check, held, slot_wait, undo) };
    on_gauge!(held, key => {
        let (now, overflowed) = (key.now(), key.overflowed());
        let gauge = key.state();
        let turn = Turn { now, own: now + check.wait, departure: now + wait.max(check.wait) };
        let receipt = gauge.charge(meter, check.cost, turn);
        if keeps_receipts {
            keep_receipt(check, meter, overflowed, receipt, undo);
        }
        gauge.reading(meter, now)
    })
}

fn locked_counters(check: &Check<'_>) -> Arc<Counters> {
    Arc::clone(check.state.counters.as_ref().expect("it was locked"))
}

#[inline(never)]
fn keep_receipt(
    check: &Check<'_>,
    meter: &Meter,
    overflowed: bool,
    receipt: Receipt,
    undo: &mut Undo<'_>,
) {
    let address = Address { hash: check.key.fingerprint.short(), overflowed };
    let charge = Charge::new(locked_counters(check), address, *meter, check, receipt);
    undo.entries().charges.push(charge);
}

#[inline(never)]
fn take_slot(
    check: &Check<'_>,
    held: &mut Held<'_>,
    slot_wait: &mut SlotWait,
    undo: &mut Undo<'_>,
) -> Reading {
    let Held::Slots(key) = held else { unreachable!("a rule's counters are of its own kind") };
    let (hash, granted) = (check.key.fingerprint.short(), slot_wait.take_granted(check));
    let slot = granted.unwrap_or_else(|| Slot::take(locked_counters(check), hash, check.cost, key));
    keep_slot(check, slot, undo);
    read(check, held)
}

/// Gives what the check's key has left, and keeps no counter for a key that has spent nothing.
#[inline(never)]
fn leave_unspent(check: &Check<'_>, held: &mut Held<'_>) -> Reading {
    let reading = read(check, held);
    held.leave_unspent();
    reading
}

fn keep_slot(check: &Check<'_>, slot: Slot, undo: &mut Undo<'_>) {
    let entries = undo.entries();
    entries.slots.push(slot);
    entries.lapse_within(
        check.rule.limit().map_or(Duration::MAX, |limit| limit.hold_ttl),
        check.enforced,
    );
}

#[inline]
fn read(check: &Check<'_>, held: &mut Held<'_>) -> Reading {
    match (&check.terms.allowance, held) {
        (Allowance::Rate(meter), held) => on_gauge!(held, key => {
            let now = key.now();
            key.state().reading(meter, now)
        }),
        (_, Held::Slots(key)) => Reading { remaining: key.state().free(), ..Reading::default() },
        _ => unreachable!("a rule's counters are of its own kind"),
    }
}
