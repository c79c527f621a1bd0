//! The bare bucket: one instant per key, at which the bucket is full again.
//!
//! Instants carry 32 bits of fraction, so a rate that does not divide the clock's unit, such as
//! 3/s or 7 million bytes a second, neither drifts nor loses a token. The unit is the caller's:
//! microseconds for a limit, ticks for a game.

use crate::{LONGEST, Micros};

const FRACTION_BITS: u32 = 32;
/// The arithmetic runs this much further left, where an instant's whole part is a register of its own.
const SPARE_BITS: u32 = 64 - FRACTION_BITS;
const MOST_DEBT: u128 = wide(LONGEST);

/// `time` in units of 2^-64.
#[inline]
const fn wide(time: Micros) -> u128 {
    (time as u128) << 64
}

/// `fine`, in units of 2^-32, in units of 2^-64.
#[inline]
fn widen(fine: u128) -> u128 {
    fine.min(MOST_DEBT >> SPARE_BITS) << SPARE_BITS
}

/// The first whole instant that is not before `wide`.
#[inline]
fn round_up(wide: u128) -> Micros {
    (wide >> 64) as Micros + Micros::from(wide as u64 != 0)
}

/// The first whole instant that is not before `fine`, in units of 2^-32.
#[inline]
pub(super) fn whole(fine: u128) -> Micros {
    round_up(widen(fine))
}

/// How fast a bucket refills and how much it holds, both as time in units of 2^-32.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    interval: u128,
    capacity: u128,
}

impl Pace {
    /// `count` tokens in each `period`, and at most `burst` in hand.
    ///
    /// # Panics
    /// If `count` is zero.
    #[inline]
    pub fn new(count: u64, period: Micros, burst: u64) -> Self {
        let interval = widen(((wide(period) >> SPARE_BITS) / u128::from(count)).max(1));
        Self { interval, capacity: interval.saturating_mul(u128::from(burst)).min(MOST_DEBT) }
    }

    /// The time in which one token returns.
    #[inline]
    pub fn interval(&self) -> u128 {
        self.interval >> SPARE_BITS
    }

    /// The time in which an empty bucket fills.
    #[inline]
    pub fn capacity(&self) -> u128 {
        self.capacity >> SPARE_BITS
    }

    /// The time in which `cost` tokens return.
    #[inline]
    pub fn price(&self, cost: u64) -> u128 {
        self.wide_price(cost) >> SPARE_BITS
    }

    #[inline]
    fn wide_price(&self, cost: u64) -> u128 {
        match cost {
            1 => self.interval,
            _ => self.interval.saturating_mul(u128::from(cost)).min(MOST_DEBT),
        }
    }

    /// The same bucket with tokens `slower / faster` times as far apart.
    pub(super) fn slowed(&self, slower: u64, faster: u64) -> Self {
        let interval = widen(self.interval() * u128::from(slower) / u128::from(faster));
        Self { interval, capacity: self.capacity }
    }
}

/// A bucket's level, in 12 bytes. The default is full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub struct Level {
    whole: Micros,
    fraction: u32,
}

impl Level {
    /// The first instant at which `cost` fits; it may be past. More than the burst needs a full bucket.
    #[inline]
    pub fn earliest(self, pace: &Pace, cost: u64) -> Micros {
        round_up(self.instant().saturating_sub(pace.capacity.saturating_sub(pace.wide_price(cost))))
    }

    /// Spends `cost` at `at`, into debt if need be.
    #[inline]
    pub fn charge(&mut self, pace: &Pace, cost: u64, at: Micros) {
        self.set(wide(at) + (self.wide_debt(at) + pace.wide_price(cost)).min(MOST_DEBT));
    }

    /// Spends `cost` if it fits at `now`, and says whether it did.
    #[inline]
    pub fn try_charge(&mut self, pace: &Pace, cost: u64, now: Micros) -> bool {
        let debt = self.wide_debt(now).saturating_add(match cost {
            1 => pace.interval,
            _ => pace.interval.saturating_mul(cost.into()),
        });
        let fits = debt <= pace.capacity;
        if fits {
            self.set(wide(now) + debt);
        }
        fits
    }

    /// Gives back `cost`. The bucket never holds more than its burst.
    #[inline]
    pub fn refund(&mut self, pace: &Pace, cost: u64) {
        self.set(self.instant().saturating_sub(pace.wide_price(cost)));
    }

    /// The whole tokens in hand at `now`.
    #[inline]
    pub fn remaining(self, pace: &Pace, now: Micros) -> u64 {
        let room = pace.capacity.saturating_sub(self.wide_debt(now)) >> SPARE_BITS;
        // A 64-bit division is several times cheaper, and serves any bucket that fills in an hour.
        match (u64::try_from(room), u64::try_from(pace.interval())) {
            (Ok(room), Ok(interval)) => room / interval.max(1),
            _ => (room / pace.interval().max(1)) as u64,
        }
    }

    /// [`earliest`](Self::earliest) for one more than the `remaining` tokens, which cannot overflow.
    #[inline]
    pub(super) fn more_at(self, pace: &Pace, remaining: u64) -> Micros {
        let needed = pace.interval * u128::from(remaining) + pace.interval;
        round_up(self.instant().saturating_sub(pace.capacity.saturating_sub(needed)))
    }

    /// When the bucket is full again; it may be past.
    #[inline]
    pub fn full_at(self) -> Micros {
        round_up(self.instant())
    }

    /// The instant at which the bucket is full, as its whole part and its fraction of 2^32.
    pub fn to_parts(self) -> (Micros, u32) {
        (self.whole, self.fraction)
    }

    /// The level that [`to_parts`](Self::to_parts) gave.
    pub fn from_parts(whole: Micros, fraction: u32) -> Self {
        Self { whole, fraction }
    }

    /// The time until the bucket is full, in units of 2^-32.
    #[inline]
    pub fn debt(self, now: Micros) -> u128 {
        self.wide_debt(now) >> SPARE_BITS
    }

    /// Makes the bucket full `debt` after `now`, in units of 2^-32.
    #[inline]
    pub fn set_debt(&mut self, debt: u128, now: Micros) {
        self.set(wide(now) + widen(debt));
    }

    #[inline]
    fn wide_debt(self, now: Micros) -> u128 {
        self.instant().saturating_sub(wide(now))
    }

    #[inline]
    fn instant(self) -> u128 {
        wide(self.whole) | u128::from(self.fraction) << SPARE_BITS
    }

    #[inline]
    fn set(&mut self, instant: u128) {
        *self = Self { whole: (instant >> 64) as Micros, fraction: (instant >> SPARE_BITS) as u32 };
    }
}
