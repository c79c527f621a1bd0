//! Whose the records of a shelf are, so that no one caller can take all the room on it.
//!
//! A count for each caller would be one more thing that invented keys could fill. Instead a few
//! hundred records are noted, each standing for many. They are chosen by their keyed fingerprints,
//! which no client can steer. The estimate for a caller with half of a shelf is good to about a tenth.

use serde::{Deserialize, Serialize};
use tidegate_core::Micros;

use crate::store::records::{Name, Stored};

/// How many records of a full shelf are noted.
const OF_A_FULL_SHELF: u64 = 256;
/// Records that were deleted early stay noted, so there may be more.
const MOST: usize = 1_024;
/// Many callers may share an address, so it may hold this many times what one caller may.
const CALLERS_AT_AN_ADDRESS: u64 = 8;

/// Short fingerprints, or 0 for what is not known.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub caller: u64,
    pub address: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample(Vec<Noted>);

impl Stored for Sample {
    const WHAT: &'static str = "sample of keys";
    const VERSION: u8 = 1;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Noted {
    key: u64,
    holder: Holder,
    stands_for: u64,
    expires: Micros,
}

impl Sample {
    /// Takes in a new record of a shelf that has room for `most`.
    pub fn add(&mut self, name: Name, holder: Holder, most: u64, expires: Micros) {
        let stands_for = most.div_ceil(OF_A_FULL_SHELF).max(1);
        if name.key.is_multiple_of(stands_for) {
            self.note(Noted { key: name.key, holder, stands_for, expires });
        }
    }

    fn note(&mut self, noted: Noted) -> bool {
        let is_new = self.0.len() < MOST && self.0.iter().all(|known| known.key != noted.key);
        self.0.extend(is_new.then_some(noted));
        is_new
    }

    /// Forgets what has expired and takes in the rest of `other`. Says whether that had anything new.
    pub fn absorb(&mut self, other: &Self, now: Micros) -> bool {
        self.0.retain(|noted| now < noted.expires);
        let live = other.0.iter().filter(|noted| now < noted.expires);
        live.fold(false, |has_news, noted| self.note(*noted) | has_news)
    }

    /// If `holder` has as many records as there is room left for, when the first of them expires.
    /// The shelf has at most `count`.
    pub fn share_is_used_until(
        &self,
        holder: Holder,
        count: u64,
        most: u64,
        now: Micros,
    ) -> Option<Micros> {
        let live = || self.0.iter().filter(|noted| now < noted.expires);
        let add = |sum: u64, noted: &Noted| sum.saturating_add(noted.stands_for);
        let left = most.saturating_sub(live().fold(0, add).min(count));
        let until = |party: fn(Holder) -> u64, share: u64| {
            let own =
                || live().filter(|it| party(holder) != 0 && party(it.holder) == party(holder));
            own().map(|noted| noted.expires).min().filter(|_| own().fold(0, add) >= share)
        };
        until(|it| it.caller, left)
            .max(until(|it| it.address, left.saturating_mul(CALLERS_AT_AN_ADDRESS)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::records::{Kind, Shelf};

    const ROOM: u64 = 100_000;

    /// How many of the shelf's records a flood gets, under the names that `holder` makes up.
    fn flood(sample: &mut Sample, seed: u64, holder: fn(u64) -> Holder) -> u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_refused = |count: &u64| {
            let is_refused = count.is_multiple_of(50)
                && sample.share_is_used_until(holder(*count), *count, ROOM, 0).is_some();
            let name = Shelf::new(Kind::Replay, 1).name(0, random.u64(..), 0);
            sample.add(name, holder(*count), ROOM, 10);
            is_refused
        };
        (0..ROOM).find(is_refused).unwrap_or(ROOM)
    }

    #[test]
    fn a_caller_gets_about_half_and_an_address_leaves_room() {
        for seed in 0..5 {
            let mut sample = Sample::default();
            let taken = flood(&mut sample, seed, |_| Holder { caller: 1, address: 1 });
            assert!((40_000..65_000).contains(&taken), "{taken}");
            let neighbour = Holder { caller: 2, address: 1 };
            assert_eq!(sample.share_is_used_until(neighbour, taken, ROOM, 0), None);

            let mut sample = Sample::default();
            let taken = flood(&mut sample, seed, |count| Holder { caller: count, address: 1 });
            assert!((75_000..98_000).contains(&taken), "{taken}");
            let stranger = Holder { caller: u64::MAX, address: 2 };
            assert_eq!(sample.share_is_used_until(stranger, taken, ROOM, 0), None);
        }
    }
}
