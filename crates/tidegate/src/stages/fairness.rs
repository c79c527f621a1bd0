//! `fair_by` on a limit: the heavier a member has been, the less of the allowance it may take.
//!
//! Only the numbers of a check change here. The limit is then charged like any other, on any store.

use std::sync::OnceLock;

use parking_lot::Mutex;
use tidegate_core::{
    Micros,
    protect::{Member, SLOT_HORIZON, Usage, reserve},
};
use tidegate_policy::{Allowance, AttrId};

use super::identify::{Fault, Resolver};
use crate::engine::{Check, Decision, Manner};

const SHARDS: usize = 16;
/// 1.5 MB for each rule in all.
const ENTRIES_IN_A_SHARD: usize = 4_096;

/// What the members of one rule's keys have had in this process. It takes no memory until used.
#[derive(Default)]
pub(crate) struct Shares([OnceLock<Mutex<Usage>>; SHARDS]);

/// Whom the request is for, never zero. Without those attributes, its address stands for it.
pub(crate) fn member(fair_by: &[AttrId], values: &Resolver<'_>) -> Result<u64, Fault> {
    let key = values.compound_key(fair_by)?.or_else(|_| values.address_key())?;
    Ok(key.fingerprint.short() | 1)
}

/// Has each check leave in hand what its member owes to the lighter ones.
pub(crate) fn narrow(decision: &mut Decision<'_>) {
    let now = decision.now;
    for check in decision.checks.iter_mut().filter(|check| check.member != 0) {
        let (usage, member, horizon) = usage_of(check);
        let usage = usage.lock();
        match check.terms.allowance {
            Allowance::Rate(meter) => {
                let reserve = reserve(&usage, member, &meter, check.cost, now);
                check.terms.to_mut().allowance = Allowance::Rate(meter.reserving(reserve));
            }
            // Where requests queue, the lightest goes first and no slot stands idle.
            Allowance::Concurrency { max_wait: 1.., .. } => {
                check.usage = usage.of(member, horizon, now).0 as u32;
            }
            Allowance::Concurrency { slots, max_wait } => {
                let reserve = usage.slots_to_leave(member, slots, now);
                let slots = (slots - reserve).max(check.cost.min(slots));
                check.terms.to_mut().allowance = Allowance::Concurrency { slots, max_wait };
            }
            Allowance::Quota { .. } => {}
        }
    }
}

/// Counts what the limits gave to, or kept from, each check's member.
pub(crate) fn count(decision: &Decision<'_>) {
    let is_counted = |check: &&Check<'_>| check.member != 0 && decision.manner != Manner::Peek;
    for check in decision.checks.iter().filter(is_counted) {
        let (usage, member, horizon) = usage_of(check);
        let (cost, now) = (check.cost, decision.now);
        match (check.denial, check.terms.allowance) {
            (Some(_), Allowance::Concurrency { slots, .. }) => {
                usage.lock().refused_a_slot(member, cost, slots, now);
            }
            (Some(_), _) => usage.lock().refused(member, cost, horizon, now),
            (None, _) if decision.refusal.is_some() => {}
            (None, _) => usage.lock().served(member, cost, horizon, now),
        }
    }
}

fn usage_of<'p>(check: &Check<'p>) -> (&'p Mutex<Usage>, Member, Micros) {
    let group = check.key.fingerprint.short();
    let member = Member { group, id: check.member ^ group.rotate_left(32) };
    let shard = &check.state.shares.0[group as usize % SHARDS];
    let usage = shard.get_or_init(|| Mutex::new(Usage::new(ENTRIES_IN_A_SHARD)));
    (usage, member, check.meter().map_or(SLOT_HORIZON, Usage::horizon))
}
