//! One keyed rate limit, with no file and no runtime.

mod answer;
mod builder;

use std::{fmt, hash::Hash};

pub use answer::{Allowance, Limited};
pub use builder::LimiterBuilder;
use tidegate_core::{
    Micros,
    meter::{Bucket, Denial, Gauge, Level, Log, Meter, Reading, Turn, Window},
    units::Rate,
};

use crate::{
    Clock,
    prefetch::Meanwhile,
    table::{State, Table},
};

/// One rate limit, counted apart for each key.
///
/// ```
/// use tidegate::{Limiter, Retry};
///
/// let limiter = Limiter::new("2/min".parse()?);
/// assert_eq!(limiter.check("api-key-1")?.remaining(), 1);
/// assert_eq!(limiter.check("api-key-1")?.remaining(), 0);
///
/// let refusal = limiter.check("api-key-1").unwrap_err();
/// assert!(matches!(refusal.retry(), Retry::After(_)));
/// assert!(limiter.check("api-key-2").is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A key is anything that can be hashed, and is not kept. Idle keys are forgotten as other calls
/// pass. Share a limiter between threads by reference or in an `Arc`.
pub struct Limiter {
    meter: Meter,
    counters: Counters,
    hasher: ahash::RandomState,
    clock: Clock,
}

enum Counters {
    /// A token bucket that neither waits nor warms up needs only its level.
    Levels(Table<Level>),
    Buckets(Table<Bucket>),
    Windows(Table<Window>),
    Logs(Table<Log>),
}

impl Limiter {
    /// A token bucket that refills at `rate` and holds the rate's count.
    pub fn new(rate: Rate) -> Self {
        Self::builder(rate).build().expect("every rate makes a default bucket")
    }

    /// A limiter with another burst, algorithm or clock.
    pub fn builder(rate: Rate) -> LimiterBuilder {
        LimiterBuilder::new(rate)
    }

    /// Charges one request to `key`.
    ///
    /// # Errors
    /// The key is over its limit. Nothing was charged.
    #[inline(always)]
    pub fn check(&self, key: impl Hash) -> Result<Allowance, Limited> {
        self.check_cost(key, 1)
    }

    /// Charges `cost` to `key`.
    ///
    /// # Errors
    /// The key has less than `cost` left. Nothing was charged.
    #[inline(always)]
    pub fn check_cost(&self, key: impl Hash, cost: u64) -> Result<Allowance, Limited> {
        self.decide(self.hasher.hash_one(key), cost, true)
    }

    /// What [`check_cost`](Self::check_cost) would answer, without charging.
    ///
    /// # Errors
    /// The key has less than `cost` left.
    pub fn peek(&self, key: impl Hash, cost: u64) -> Result<Allowance, Limited> {
        self.decide(self.hasher.hash_one(key), cost, false)
    }

    /// How many keys are held.
    pub fn keys(&self) -> usize {
        match &self.counters {
            Counters::Levels(table) => table.keys(),
            Counters::Buckets(table) => table.keys(),
            Counters::Windows(table) => table.keys(),
            Counters::Logs(table) => table.keys(),
        }
    }

    #[inline(always)]
    fn decide(&self, hash: u64, cost: u64, charge: bool) -> Result<Allowance, Limited> {
        let Counters::Levels(table) = &self.counters else {
            return self.decide_on_gauge(hash, cost, charge);
        };
        let now = self.approach(table, hash);
        let (meter, pace) = (&self.meter, self.meter.pace());
        let (level, now, fits) = table.update(hash, now, move |level, now| {
            let mut charged = *level;
            let fits = charged.try_charge(pace, cost, now) && meter.never(cost).is_none();
            if fits && charge {
                *level = charged;
            }
            ((*level, now, fits), fits && charge)
        });
        if fits {
            let reset = level.full_at().saturating_sub(now);
            return Ok(Allowance { remaining: level.remaining(pace, now), wait: 0, reset });
        }
        let wait = || Denial::For(level.earliest(pace, cost) - now);
        Err(Limited(meter.never(cost).unwrap_or_else(wait)))
    }

    /// Gives the time. Reading the clock fills some of the wait for the key's memory.
    #[inline(always)]
    fn approach(&self, table: &Table<impl State>, hash: u64) -> Micros {
        table.prefetch(hash, Meanwhile::Little);
        self.clock.now()
    }

    #[inline(never)]
    fn decide_on_gauge(&self, hash: u64, cost: u64, charge: bool) -> Result<Allowance, Limited> {
        match &self.counters {
            Counters::Buckets(table) => self.spend(table, hash, cost, charge),
            Counters::Windows(table) => self.spend(table, hash, cost, charge),
            Counters::Logs(table) => self.spend(table, hash, cost, charge),
            Counters::Levels(_) => unreachable!("levels are decided inline"),
        }
    }

    fn spend<G: Gauge + State>(
        &self,
        table: &Table<G>,
        hash: u64,
        cost: u64,
        charge: bool,
    ) -> Result<Allowance, Limited> {
        let (meter, now) = (&self.meter, self.approach(table, hash));
        table.update(hash, now, |gauge, now| match meter.turn(gauge, cost, now, meter.max_wait()) {
            Ok(own) => {
                if charge {
                    gauge.charge(meter, cost, Turn { now, own, departure: own });
                }
                let Reading { remaining, full_at, .. } = gauge.reading(meter, now);
                (Ok(Allowance { remaining, wait: own - now, reset: full_at - now }), charge)
            }
            Err(denial) => (Err(Limited(denial)), false),
        })
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("meter", &self.meter).field("keys", &self.keys()).finish()
    }
}
