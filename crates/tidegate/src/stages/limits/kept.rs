//! A permit's slots and charges in the form in which they wait out a restart. This form is stored.

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use serde::{Deserialize, Serialize};
use tidegate_core::{
    Micros,
    meter::{Meter, MeterOptions, Receipt},
    units::Rate,
};
use tidegate_policy::{Cost, Policy, Rule, Statuses};

use super::{
    Charge, Slot,
    counters::{Counters, Held},
};
use crate::{engine::Generation, table::Address};

#[derive(Serialize, Deserialize)]
pub(crate) struct KeptSlot {
    /// The [`group`](crate::engine::RuleState::group) of its rule.
    rule: u64,
    hash: u64,
    cost: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeptCharge {
    rule: u64,
    hash: u64,
    overflowed: bool,
    cost: u64,
    receipt: Micros,
    count: u64,
    period: Micros,
    burst: Option<u64>,
    warm_up_ms: u32,
    price: Price,
    refund_on: Vec<(u16, u16)>,
}

#[derive(Serialize, Deserialize)]
enum Price {
    Request,
    Fixed,
    Attribute(String),
}

/// Translates for the limits of one policy. What belongs to any other rule is not kept.
pub(crate) struct Keeper<'g> {
    policy: &'g Policy,
    rules: AHashMap<u64, (&'g Rule, &'g Arc<Counters>)>,
    /// By the address of their counters.
    groups: AHashMap<usize, u64>,
}

impl<'g> Keeper<'g> {
    pub fn new(generation: &'g Generation) -> Self {
        let limits = generation.policy.rules.iter().filter_map(|rule| {
            let state = generation.state(rule);
            Some((state.group, (rule, state.counters.as_ref()?)))
        });
        let rules: AHashMap<_, _> = limits.collect();
        let groups = rules.iter().map(|(group, (_, it))| (Arc::as_ptr(it).addr(), *group));
        Self { policy: &generation.policy, groups: groups.collect(), rules }
    }

    fn group(&self, counters: &Arc<Counters>) -> Option<u64> {
        self.groups.get(&Arc::as_ptr(counters).addr()).copied()
    }

    pub fn keep_slot(&self, slot: &Slot) -> Option<KeptSlot> {
        Some(KeptSlot {
            rule: self.group(&slot.counters)?,
            hash: slot.address.hash,
            cost: slot.cost,
        })
    }

    /// Takes the slot again, whether or not it fits: its request is still running.
    pub fn slot(&self, kept: &KeptSlot, now: Micros) -> Option<Slot> {
        let (_, counters) = self.rules.get(&kept.rule)?;
        let Held::Slots(mut key) = counters.lock(kept.hash, now) else { return None };
        Some(Slot::take(Arc::clone(counters), kept.hash, kept.cost, &mut key))
    }

    /// `policy` is the one that the charge was made under.
    pub fn keep_charge(&self, charge: &Charge, policy: &Policy) -> Option<KeptCharge> {
        let Charge { address, meter, .. } = charge;
        Some(KeptCharge {
            rule: self.group(&charge.counters)?,
            hash: address.hash,
            overflowed: address.overflowed,
            cost: charge.cost,
            receipt: charge.receipt.0,
            count: meter.rate().count(),
            period: meter.rate().period_micros(),
            burst: meter.algorithm().is_bucket().then(|| meter.burst()),
            warm_up_ms: meter.warm_up_ms(),
            price: match charge.priced_by {
                Cost::Request => Price::Request,
                Cost::Fixed(_) => Price::Fixed,
                Cost::Attribute(id) => Price::Attribute(policy.attributes[id].name.to_string()),
            },
            refund_on: charge.refund_on.iter().flat_map(pairs).collect(),
        })
    }

    /// The receipt of a charge that the limits' own snapshot has carried over.
    pub fn charge(&self, kept: &KeptCharge) -> Option<Charge> {
        let (rule, counters) = self.rules.get(&kept.rule)?;
        let rate = Rate::new(kept.count, Duration::from_micros(kept.period)).ok()?;
        let warm_up = (kept.warm_up_ms > 0).then(|| Duration::from_millis(kept.warm_up_ms.into()));
        let options = MeterOptions { burst: kept.burst, max_wait: None, warm_up };
        let priced_by = match &kept.price {
            Price::Request => Some(Cost::Request),
            Price::Fixed => None,
            Price::Attribute(name) => {
                self.policy.attributes.named(name).map(|attribute| Cost::Attribute(attribute.id))
            }
        };
        let refund_on = (rule.all_fields().filter_map(|fields| fields.refund_on.as_ref()))
            .find(|statuses| pairs(statuses).eq(kept.refund_on.iter().copied()));
        Some(Charge {
            counters: Arc::clone(counters),
            address: Address { hash: kept.hash, overflowed: kept.overflowed },
            receipt: Receipt(kept.receipt),
            meter: Meter::new(rule.limit()?.algorithm?, rate, options).ok()?,
            #[cfg(feature = "redis")]
            remote: None,
            rule: rule.id,
            cost: kept.cost,
            priced_by: priced_by.unwrap_or(Cost::Fixed(kept.cost)),
            refund_on: refund_on.cloned(),
        })
    }
}

fn pairs(statuses: &Statuses) -> impl Iterator<Item = (u16, u16)> {
    statuses.ranges().iter().map(|range| (*range.start(), *range.end()))
}
