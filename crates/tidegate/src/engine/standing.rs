use std::time::Duration;

use tidegate_core::Micros;

/// Where a key stands with one rule: what the rate headers say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Standing {
    pub(crate) scope: &'static str,
    pub(crate) limit: u64,
    /// Zero if the rule has no period, and [`Self::CONCURRENT`] if it counts requests in progress.
    pub(crate) window: Micros,
    pub(crate) remaining: u64,
    pub(crate) now: Micros,
    pub(crate) reset: Micros,
    pub(crate) refill: Micros,
}

impl Standing {
    pub(crate) const CONCURRENT: Micros = Micros::MAX;

    /// The rule's name.
    pub fn scope(&self) -> &'static str {
        self.scope
    }

    /// The rule's figure: its count in a period or, if that is larger, its burst.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The period that the limit is for, if it has one.
    pub fn window(&self) -> Option<Duration> {
        (self.window > 0 && !self.is_concurrency()).then(|| Duration::from_micros(self.window))
    }

    /// Whether the limit is on requests in progress.
    pub fn is_concurrency(&self) -> bool {
        self.window == Self::CONCURRENT
    }

    /// How much more the key could spend at once.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How long until the whole allowance is back. In a refusal, the retry time.
    pub fn reset(&self) -> Duration {
        Duration::from_micros(self.reset)
    }

    /// How long until [`remaining`](Self::remaining) grows. In a refusal, the retry time.
    pub fn refill(&self) -> Duration {
        Duration::from_micros(self.refill)
    }
}
