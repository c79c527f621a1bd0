//! The arithmetic of Tidegate: pure state machines that are handed the time.
//!
//! Nothing here reads a clock, does I/O or waits, so every behaviour can be tested as a timeline.
//!
//! This crate is internal to Tidegate, and may change in any release. Applications use `tidegate`.

#[cfg(feature = "calendar")]
pub mod calendar;
pub mod meter;
pub mod penalty;
pub mod protect;
pub mod quota;
#[cfg(feature = "room")]
pub mod room;
pub mod units;

/// An instant in microseconds since the Unix epoch, or a span of them.
///
/// Microseconds are what Redis's clock gives, and they stay exact in a Lua number.
pub type Micros = u64;

/// One second.
pub const SECOND: Micros = 1_000_000;

/// The longest period, wait or debt: a hundred years, which keeps every instant below 2^53.
pub const LONGEST: Micros = 100 * 365 * 86_400 * SECOND;

/// How long an instance may spend a batch of a `leased` limit after it was debited.
pub const LEASE_LIFE: Micros = SECOND;

/// `duration` in whole microseconds, rounded up and capped at [`LONGEST`].
pub fn micros(duration: std::time::Duration) -> Micros {
    duration.as_nanos().div_ceil(1_000).min(u128::from(LONGEST)) as Micros
}
