use std::{fmt, time::Duration};

use super::{Gauge, Pace, level::whole};
use crate::{LONGEST, Micros, micros, units::Rate};

const DEFAULT_LEAKY_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WARM_UP: Duration = Duration::from_secs(7 * 86_400);

/// How a rate is counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// A burst at once, then the average.
    #[default]
    TokenBucket,
    /// One request at a time, evenly spaced.
    LeakyBucket,
    /// A count in each period, aligned to the clock.
    FixedWindow,
    /// This period's count plus the part of the last one that is still in view.
    SlidingWindow,
    /// An exact count in any period. It keeps an entry for each admission.
    SlidingLog,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Self; 5] = [
        Self::TokenBucket,
        Self::LeakyBucket,
        Self::FixedWindow,
        Self::SlidingWindow,
        Self::SlidingLog,
    ];

    /// The name in a policy file.
    pub fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token-bucket",
            Self::LeakyBucket => "leaky-bucket",
            Self::FixedWindow => "fixed-window",
            Self::SlidingWindow => "sliding-window",
            Self::SlidingLog => "sliding-log",
        }
    }

    /// Whether it has a burst and can warm up.
    #[doc(hidden)]
    pub fn is_bucket(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The optional numbers of a [`Meter`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MeterOptions {
    /// How many pass at once from rest. By default the rate's count, or one for a leaky bucket.
    pub burst: Option<u64>,
    /// How long excess may wait. By default not at all, or five seconds for a leaky bucket.
    pub max_wait: Option<Duration>,
    /// After rest, the rate climbs from a third to the whole over this time.
    pub warm_up: Option<Duration>,
}

/// Numbers that make no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum MeterError {
    /// A bucket's option was given to another algorithm.
    #[error("`{option}` needs token-bucket or leaky-bucket; {algorithm} passes its count at once")]
    NeedsBucket {
        /// `burst` or `warm_up`.
        option: &'static str,
        /// The algorithm that was asked for.
        algorithm: Algorithm,
    },
    /// The burst is zero.
    #[error("`burst` is at least 1; to refuse everything, use a rate of 0/s")]
    ZeroBurst,
    /// The burst is out of all proportion to the rate.
    #[error("`burst` is too large: it would take over a hundred years to refill")]
    HugeBurst,
    /// The warm-up is too long.
    #[error("`warm_up` is at most 7d")]
    LongWarmUp,
}

/// Why a request does not pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Denial {
    /// There is no room yet. With no other traffic, a retry after this long passes.
    For(Micros),
    /// The limit is zero.
    Closed,
    /// The cost is more than the limit ever holds.
    TooCostly,
}

/// The checked numbers of one rate limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Meter {
    pace: Pace,
    interval: f64,
    rate: Rate,
    burst: u64,
    max_wait: Micros,
    warm_up_ms: u32,
    algorithm: Algorithm,
}

impl Meter {
    /// Checks the numbers and fills in the defaults.
    ///
    /// # Errors
    /// See [`MeterError`].
    pub fn new(
        algorithm: Algorithm,
        rate: Rate,
        options: MeterOptions,
    ) -> Result<Self, MeterError> {
        let MeterOptions { burst, max_wait, warm_up } = options;
        let bucket_option = burst.map(|_| "burst").or(warm_up.map(|_| "warm_up"));
        if let Some(option) = bucket_option.filter(|_| !algorithm.is_bucket()) {
            return Err(MeterError::NeedsBucket { option, algorithm });
        }
        let (default_burst, default_wait) = match algorithm {
            Algorithm::TokenBucket => (rate.written_count(), Duration::ZERO),
            Algorithm::LeakyBucket => (1, DEFAULT_LEAKY_WAIT),
            _ => (rate.count(), Duration::ZERO),
        };
        let burst = match burst {
            _ if rate.count() == 0 => 0,
            Some(0) => return Err(MeterError::ZeroBurst),
            burst => burst.unwrap_or(default_burst),
        };
        let to_refill = u128::from(burst) * u128::from(rate.period_micros());
        if to_refill > u128::from(LONGEST) * u128::from(rate.count()) {
            return Err(MeterError::HugeBurst);
        }
        let warm_up = warm_up.unwrap_or_default();
        if warm_up > LONGEST_WARM_UP {
            return Err(MeterError::LongWarmUp);
        }
        let pace = Pace::new(rate.count().max(1), rate.period_micros(), burst);
        Ok(Self {
            pace,
            interval: pace.interval() as f64,
            rate,
            burst,
            max_wait: micros(max_wait.unwrap_or(default_wait)),
            warm_up_ms: warm_up.as_millis() as u32,
            algorithm,
        })
    }

    /// How the rate is counted.
    #[inline]
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The average.
    #[inline]
    pub fn rate(&self) -> Rate {
        self.rate
    }

    /// How many pass at once from rest.
    #[inline]
    pub fn burst(&self) -> u64 {
        self.burst
    }

    /// The figure that clients are told: the rate's count, or the burst if that is larger.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.rate.count().max(self.burst)
    }

    /// How long excess may wait.
    #[inline]
    pub fn max_wait(&self) -> Micros {
        self.max_wait
    }

    /// How long the rate takes to climb after rest, in milliseconds; zero for no climb.
    #[inline]
    pub fn warm_up_ms(&self) -> u32 {
        self.warm_up_ms
    }

    /// A bucket's interval and size.
    #[inline]
    pub fn pace(&self) -> &Pace {
        &self.pace
    }

    /// The pace's interval as a bucket remembers it, to notice and rescale a change of rate.
    #[inline]
    pub fn interval(&self) -> f64 {
        self.interval
    }

    /// Whether the gap between requests is the point of this limit.
    ///
    /// Such a limit counts a request when it leaves, even if another limit made it wait.
    #[inline]
    pub fn is_spaced(&self) -> bool {
        match self.algorithm {
            Algorithm::LeakyBucket => true,
            Algorithm::TokenBucket => self.burst == 1 && self.max_wait > 0,
            _ => false,
        }
    }

    /// How much it takes in from rest: its burst, and for a bucket what may wait behind that.
    pub fn depth(&self) -> u64 {
        let wait = Pace::new(1, self.max_wait, 1).interval() / self.pace.interval();
        let waits = self.algorithm.is_bucket() && self.burst > 0;
        self.burst.saturating_add(if waits { wait.try_into().unwrap_or(u64::MAX) } else { 0 })
    }

    /// This limit for a request that must leave `reserve` of the [`depth`](Self::depth) to others.
    ///
    /// It reads and charges the same gauge.
    #[must_use]
    pub fn reserving(mut self, reserve: u64) -> Self {
        let of_wait = reserve.min(self.depth() - self.burst);
        if of_wait > 0 {
            self.max_wait = self.max_wait.saturating_sub(whole(self.pace.price(of_wait))).max(1);
        }
        self.burst = (self.burst.saturating_sub(reserve - of_wait)).max(self.burst.min(1));
        self.pace = Pace::new(self.rate.count().max(1), self.rate.period_micros(), self.burst);
        self
    }

    /// This limit at `share` of its rate, for a request of `cost`.
    ///
    /// Unlike a change of rate it rescales nothing, so turns already given out stay apart.
    #[must_use]
    pub fn slowed(mut self, share: f64, cost: u64) -> Self {
        const WHOLE: u64 = 1 << 16;
        if self.algorithm.is_bucket() {
            self.pace = self.pace.slowed(WHOLE, ((share * WHOLE as f64) as u64).clamp(1, WHOLE));
        } else {
            self.burst = ((self.burst as f64 * share) as u64).max(cost.max(1)).min(self.burst);
        }
        self
    }

    /// This limit for a request that has `waited` some of its `max_wait` already.
    #[must_use]
    pub fn after_waiting(self, waited: Micros) -> Self {
        Self { max_wait: self.max_wait.saturating_sub(waited).max(self.max_wait.min(1)), ..self }
    }

    /// This limit for a bucket that stays as long from full when its rate changes, instead of as
    /// many tokens short. That is how redis-cell counts.
    #[must_use]
    pub fn keeping_time(self) -> Self {
        Self { interval: 1.0, ..self }
    }

    /// Why `cost` can never pass, if so.
    #[inline]
    pub fn never(&self, cost: u64) -> Option<Denial> {
        if self.burst == 0 {
            Some(Denial::Closed)
        } else if cost > self.burst && self.algorithm != Algorithm::LeakyBucket {
            Some(Denial::TooCostly)
        } else {
            None
        }
    }

    /// When `cost` gets its turn on `gauge`, if that is within `patience` of `now`.
    ///
    /// # Errors
    /// It would wait longer, or for ever.
    #[inline(always)]
    pub fn turn(
        &self,
        gauge: &mut impl Gauge,
        cost: u64,
        now: Micros,
        patience: Micros,
    ) -> Result<Micros, Denial> {
        gauge.catch_up(self, now);
        if let Some(denial) = self.never(cost) {
            return Err(denial);
        }
        match gauge.earliest(self, cost, now) {
            turn if turn <= now + patience => Ok(turn),
            turn => Err(Denial::For(turn - now - patience)),
        }
    }

    /// The most requests of cost one that a key gets through in any `interval`, refunds aside.
    pub fn most_in(&self, interval: Duration) -> u64 {
        let interval = u128::from(micros(interval));
        let count = u128::from(self.rate.count());
        let period = u128::from(self.rate.period_micros());
        let most = match self.algorithm {
            _ if interval == 0 || count == 0 => 0,
            Algorithm::FixedWindow => count * ((interval - 1).div_ceil(period) + 1),
            Algorithm::SlidingLog => count * interval.div_ceil(period),
            _ => u128::from(self.burst) + (interval * count).div_ceil(period) - 1,
        };
        u64::try_from(most).unwrap_or(u64::MAX)
    }
}
