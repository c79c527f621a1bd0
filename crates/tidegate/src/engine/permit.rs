//! The undo log of every stage. Whatever a request holds is in it, so nothing can leak.

use std::{fmt, sync::Arc, time::Duration};

use tidegate_policy::{Cost, Door, Policy};

use super::{Decision, Manner, PermitId, recovery::Attempt};
use crate::{
    Clock,
    stages::{
        idempotency::Claim,
        limits::{Charge, Slot},
        quotas::Tab,
    },
};

/// How long a permit that is waiting to be settled over the API is kept, if no rule says.
const DEFAULT_TTL: Duration = Duration::from_secs(60);

/// What an admitted request holds: slots, and charges that its end may change.
///
/// Dropped before [`sent`](Self::sent), it gives its charges back; afterwards it only releases its
/// slots. A request that met only plain rates gets an empty permit, and its charges stand.
#[derive(Default)]
pub struct Permit(pub(crate) Option<Box<Entries>>);

/// How a request ended.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Outcome {
    /// The response's status, for `refund_on` and the breaker.
    pub status: Option<u16>,
    /// The true cost, for rules that were charged the request's cost.
    pub cost: Option<u64>,
    /// True costs by name, for rules whose `cost` is that attribute.
    pub attributes: Vec<(String, u64)>,
    /// How long a downstream asked to be left alone.
    pub retry_after: Option<Duration>,
    /// The values of overload signals, by name.
    pub signals: Vec<(String, f64)>,
    /// Whether it failed although its status does not say so.
    pub(crate) has_failed: bool,
}

impl Outcome {
    /// An end that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the response's status.
    pub fn status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Sets the true cost.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// Sets the true cost of the attribute `name`.
    pub fn attribute(mut self, name: impl Into<String>, cost: u64) -> Self {
        self.attributes.push((name.into(), cost));
        self
    }

    /// Sets how long a downstream asked to be left alone.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// Reports the value of the overload signal `name`.
    pub fn signal(mut self, name: impl Into<String>, value: f64) -> Self {
        self.signals.push((name.into(), value));
        self
    }

    pub(crate) fn named(&self, name: &str) -> Option<u64> {
        self.attributes.iter().find(|(known, _)| known == name).map(|(_, cost)| *cost)
    }
}

/// A decision's undo log. It allocates when its first entry is made.
pub(crate) struct Undo<'p> {
    clock: &'p Clock,
    entries: Option<Box<Entries>>,
}

pub(crate) struct Entries {
    clock: Clock,
    /// Set when the decision is made, for the names of attributes.
    pub(super) policy: Option<Arc<Policy>>,
    pub(super) is_sent: bool,
    /// Whether the caller counts in the units of the request's cost. Behind the gateway, a backend
    /// that reports 5,000 tokens to a quota does not mean 5,000 requests from one address.
    pub(super) knows_its_cost: bool,
    /// The shortest `hold.ttl` of its slots, and whether all of those are in shadow.
    ttl: Option<(bool, Duration)>,
    /// Whether it is parked in the store of a fleet too.
    #[cfg(feature = "redis")]
    pub(super) is_on_record: bool,
    pub charges: Vec<Charge>,
    pub slots: Vec<Slot>,
    pub tab: Option<Tab>,
    pub claim: Option<Box<Claim>>,
    #[cfg(feature = "rooms")]
    pub newcomer: Option<crate::stages::room::Newcomer>,
    pub(super) attempt: Option<Box<Attempt>>,
}

impl<'p> Undo<'p> {
    #[inline]
    pub(super) fn new(clock: &'p Clock) -> Self {
        Self { clock, entries: None }
    }

    /// A permit that holds nothing but `tab`, for a request whose work has begun before.
    pub(super) fn permit_of(&self, tab: Option<Tab>) -> Permit {
        let mut undo = Self::new(self.clock);
        if tab.is_some() {
            let entries = undo.entries();
            (entries.tab, entries.is_sent) = (tab, true);
        }
        Permit(undo.entries)
    }

    /// Gives back all that has been taken so far.
    pub(super) fn give_back(&mut self) {
        self.entries = None;
    }

    /// Goes on with the log of an earlier decision, until [`suspend`](Self::suspend).
    pub(super) fn resume(&mut self, permit: Permit) {
        self.entries = permit.0;
    }

    pub(super) fn suspend(&mut self) -> Permit {
        Permit(self.entries.take())
    }

    /// The entries, if any has been made.
    #[cfg(any(feature = "redis", feature = "rooms"))]
    pub fn made(&mut self) -> Option<&mut Entries> {
        self.entries.as_deref_mut()
    }

    /// Whether the caller will get a permit, and can cancel it, with no charge to settle.
    pub fn holds_a_place(&self) -> bool {
        let Some(entries) = &self.entries else { return false };
        #[cfg(feature = "rooms")]
        if entries.newcomer.is_some() {
            return true;
        }
        !entries.slots.is_empty()
    }

    /// When its enforced slots lapse, if it has any and they are parked.
    pub fn ttl_of_slots(&self) -> Option<Duration> {
        self.entries.as_ref()?.ttl.and_then(|(is_shadow, ttl)| (!is_shadow).then_some(ttl))
    }

    pub fn entries(&mut self) -> &mut Entries {
        self.entries.get_or_insert_with(|| {
            Box::new(Entries {
                clock: self.clock.clone(),
                policy: None,
                is_sent: false,
                knows_its_cost: false,
                ttl: None,
                #[cfg(feature = "redis")]
                is_on_record: false,
                charges: Vec::new(),
                slots: Vec::new(),
                tab: None,
                claim: None,
                #[cfg(feature = "rooms")]
                newcomer: None,
                attempt: None,
            })
        })
    }
}

impl Decision<'_> {
    /// Hands the undo log to the caller.
    #[inline]
    pub(super) fn permit(&mut self) -> Permit {
        self.undo.entries.take().map_or(Permit(None), |entries| self.hand_over(entries))
    }

    fn hand_over(&self, mut entries: Box<Entries>) -> Permit {
        entries.is_sent = self.manner == Manner::Check;
        let is_awaited = entries.attempt.as_ref().is_some_and(|it| it.call.awaits_its_end());
        #[cfg(feature = "rooms")]
        let is_awaited = is_awaited || entries.newcomer.is_some();
        if entries.is_sent
            && !is_awaited
            && entries.slots.is_empty()
            && !self.has_something_to_settle()
        {
            return Permit(None);
        }
        entries.policy = Some(Arc::clone(&self.generation.policy));
        entries.knows_its_cost =
            self.stated_cost.is_some() || matches!(self.door, Door::Api | Door::Resp);
        Permit(Some(entries))
    }
}

impl Permit {
    /// Whether there is nothing to release or settle.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The id of its hold, if a quota holds something. Any instance can settle it by this.
    #[inline]
    pub fn hold(&self) -> Option<PermitId> {
        self.0.as_ref()?.tab.as_ref().filter(|tab| tab.is_held())?.id
    }

    /// Says that the work has begun, so that the charges stand however the request ends.
    #[inline]
    pub fn sent(&mut self) {
        if let Some(entries) = &mut self.0 {
            entries.is_sent = true;
            entries.attempt.iter_mut().for_each(|attempt| attempt.call.sent());
        }
    }

    /// Settles the charges by `outcome` but keeps the slots, for a response that is still streaming.
    /// A hold stays open unless `outcome` has a true cost.
    #[inline]
    pub fn answered(&mut self, outcome: &Outcome) {
        if let Some(entries) = &mut self.0 {
            entries.settle(outcome, false);
        }
    }

    /// Settles the charges by `outcome` and releases the slots. This does not wait for the store;
    /// to know that a hold's true cost is kept, give its id to [`Engine::settle`](super::Engine::settle).
    pub fn settle(mut self, outcome: &Outcome) {
        if let Some(entries) = &mut self.0 {
            entries.settle(outcome, true);
        }
    }

    /// Gives everything back, even after [`sent`](Self::sent): the work was not done.
    pub fn cancel(mut self) {
        if let Some(entries) = &mut self.0 {
            entries.is_sent = false;
            entries.attempt.iter_mut().for_each(|attempt| attempt.call.blames_silence = false);
        }
    }
}

impl Entries {
    pub fn lapse_within(&mut self, ttl: Duration, is_enforced: bool) {
        let ttl = (!is_enforced, ttl);
        self.ttl = Some(self.ttl.map_or(ttl, |known| known.min(ttl)));
    }

    /// Whether it only points at what an earlier admission holds.
    pub(super) fn is_replayed(&self) -> bool {
        self.policy.is_none()
    }

    /// Lets what has been charged stand, although the request goes no further.
    pub fn stand(&mut self) {
        self.is_sent = true;
    }

    /// How an end changes `charge`, in a form that another instance can apply.
    #[cfg(feature = "redis")]
    pub fn pricing(&self, charge: &Charge) -> crate::stages::quotas::Pricing {
        let attribute = match (charge.priced_by, &self.policy) {
            (Cost::Attribute(id), Some(policy)) => Some(policy.attributes[id].name.to_string()),
            _ => None,
        };
        let statuses = charge.refund_on.iter().flat_map(|it| it.ranges());
        crate::stages::quotas::Pricing {
            attribute,
            takes_bare_cost: charge.priced_by == Cost::Request && self.knows_its_cost,
            refund_on: statuses.map(|range| (*range.start(), *range.end())).collect(),
            released_on_expiry: false,
        }
    }

    /// As its slots say. Without any, a rate waits for its true cost as long as a quota's hold does.
    /// A slot in shadow cuts nothing else short.
    pub fn ttl(&self) -> Duration {
        let of_hold = Duration::from_micros(self.tab.as_ref().map_or(0, |tab| tab.ttl));
        let has_more = !self.charges.is_empty() || self.tab.is_some() || self.attempt.is_some();
        match self.ttl {
            Some((true, ttl)) if has_more => ttl.max(DEFAULT_TTL).max(of_hold),
            Some((_, ttl)) => ttl,
            None => DEFAULT_TTL.max(of_hold),
        }
    }

    fn settle(&mut self, outcome: &Outcome, is_last: bool) {
        self.is_sent = true;
        self.attempt.take().into_iter().for_each(|mut attempt| attempt.call.end(outcome));
        self.tab.iter_mut().for_each(|tab| tab.settle(outcome, is_last));
        let now = self.clock.now();
        for mut charge in std::mem::take(&mut self.charges) {
            let refund_on = charge.refund_on.as_ref().zip(outcome.status);
            let true_cost = match (charge.priced_by, &self.policy) {
                _ if refund_on.is_some_and(|(statuses, status)| statuses.contains(status)) => {
                    Some(0)
                }
                (Cost::Request, _) if self.knows_its_cost => outcome.cost,
                (Cost::Attribute(id), Some(policy)) => outcome.named(&policy.attributes[id].name),
                _ => None,
            };
            if let Some(true_cost) = true_cost {
                charge.correct(true_cost, now);
            }
        }
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        if self.is_sent {
            self.tab.iter_mut().for_each(Tab::stand);
        } else {
            let now = self.clock.now();
            self.charges.iter_mut().for_each(|charge| charge.correct(0, now));
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("is_empty", &self.is_empty()).finish()
    }
}
