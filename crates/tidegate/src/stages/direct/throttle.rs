//! A token bucket whose numbers come with each call.

use std::time::Duration;

use tidegate_core::meter::Meter;
use tidegate_policy::{Attribute, Door};

use super::Steer;
use crate::{
    Attributes, Engine, Found, Retry,
    engine::{Decision, Manner},
    fingerprint::Fingerprinter,
    stages::limits,
};

/// What [`Engine::throttle`] found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Throttled {
    /// When the call may come back, if it was refused.
    pub retry: Option<Retry>,
    /// How much more would pass at once.
    pub remaining: u64,
    /// How long until the bucket is full.
    pub reset: Duration,
}

impl Engine {
    /// Spends `quantity` from the bucket of `key`, or gives it back if it is negative, as `CL.THROTTLE` does.
    ///
    /// # Errors
    /// The store cannot be reached.
    ///
    /// # Panics
    /// If the policy has no `resp`.
    #[inline]
    #[doc(hidden)]
    pub async fn throttle(
        &self,
        key: &[u8],
        meter: Meter,
        quantity: i64,
    ) -> Result<Throttled, crate::Refusal> {
        let mut throttle = Throttle { key, meter, quantity, found: Throttled::default() };
        match self.0.decide(Key(key), Manner::Check, &mut throttle).await {
            Err(refusal) if throttle.found.retry.is_none() => Err(refusal),
            _ => Ok(throttle.found),
        }
    }
}

struct Key<'a>(&'a [u8]);

impl Attributes for Key<'_> {
    fn get(&self, attribute: &Attribute) -> Found<'_> {
        if &*attribute.name == "throttle_key" {
            Found::Value(String::from_utf8_lossy(self.0))
        } else {
            Found::Absent
        }
    }

    fn door(&self) -> Door {
        Door::Resp
    }
}

struct Throttle<'a> {
    key: &'a [u8],
    meter: Meter,
    quantity: i64,
    found: Throttled,
}

impl Steer for &mut Throttle<'_> {
    #[inline]
    fn selects(&self) -> bool {
        false
    }

    #[inline]
    fn selected(&mut self, decision: &mut Decision<'_>, fingerprinter: &Fingerprinter) {
        let policy = &*decision.generation.policy;
        let rule = policy.rule(policy.resp.as_ref().expect("the policy has `resp`").throttle);
        let key = fingerprinter.of_bytes(self.key);
        let check =
            super::check(decision, rule, key, Some(self.meter), self.quantity.max(0) as u64);
        if self.quantity < 0 {
            limits::amend(&check, self.quantity.unsigned_abs(), 0, decision.now);
        }
        decision.checks.push(check);
    }

    #[inline]
    fn decided(&mut self, decision: &mut Decision<'_>) {
        if let Some(check) = decision.checks.first() {
            let reset = Duration::from_micros(check.reading.full_at.saturating_sub(decision.now));
            self.found = Throttled { retry: check.exceeded(), remaining: check.remaining(), reset };
        }
    }
}
