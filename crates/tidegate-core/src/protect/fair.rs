//! Fair shares of a shared allowance.
//!
//! The more a member has had lately, the more of the allowance it must leave in hand. As the
//! allowance runs short the heaviest member is stopped first, and what it leaves is there for the
//! light ones. A bucket that is not full loses nothing, so the whole rate is still used. Nobody
//! counts members or agrees on shares: the level of the allowance, which a fleet shares already,
//! is the only common signal.

use super::fading::fade;
use crate::{
    Micros,
    meter::{Algorithm, Meter},
};

/// How long use of a concurrency limit is remembered.
pub const SLOT_HORIZON: Micros = 10 * crate::SECOND;
const WAYS: usize = 4;
/// A member with this share of the whole rate leaves half of the reserve.
const HALF_WEIGHT_SHARE: f64 = 0.04;
/// Keeps a group's entry apart from its members'.
const GROUP_SALT: u64 = 0x9e37_79b9_7f4a_7c15;

/// One user of a shared allowance, as two evenly spread hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Member {
    /// The allowance that is shared: a rule's key.
    pub group: u64,
    /// The user within it. The same user in another group needs another hash.
    pub id: u64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Entry {
    id: u64,
    at: Micros,
    /// What a member has had; for a group, what its heaviest member has had.
    had: f32,
    /// For a group, what its light members were refused.
    owed: f32,
}

impl Entry {
    fn faded(self, horizon: Micros, now: Micros) -> Self {
        let left = fade(now.saturating_sub(self.at), horizon) as f32;
        Self { at: self.at.max(now), had: self.had * left, owed: self.owed * left, ..self }
    }
}

/// What members have had lately, in a fixed 24 bytes for each of a fixed number of entries.
///
/// A newcomer replaces the lightest of four entries, so a flood of new members cannot clear a heavy
/// one, and a member that is forgotten counts as light: nobody is blamed for another's use.
#[derive(Debug)]
pub struct Usage {
    sets: Box<[[Entry; WAYS]]>,
}

impl Usage {
    /// A table of about `entries` members and groups.
    pub fn new(entries: usize) -> Self {
        Self { sets: vec![[Entry::default(); WAYS]; entries.div_ceil(WAYS).max(1)].into() }
    }

    /// What `member` has had within about `horizon`, and that as a share of its group's heaviest.
    pub fn of(&self, member: Member, horizon: Micros, now: Micros) -> (f64, f64) {
        let had = self.read(member.id, horizon, now).had;
        let most = self.read(member.group ^ GROUP_SALT, horizon, now).had.max(had);
        (had.into(), if had > 0.0 { f64::from(had / most) } else { 0.0 })
    }

    /// Counts `amount` as had by `member`.
    pub fn served(&mut self, member: Member, amount: u64, horizon: Micros, now: Micros) {
        let entry = self.entry(member.id, horizon, now);
        entry.had += amount as f32;
        let had = entry.had;
        let group = self.entry(member.group ^ GROUP_SALT, horizon, now);
        group.had = group.had.max(had);
    }

    /// Counts a refusal. One of a light member makes the heavy ones leave more.
    pub fn refused(&mut self, member: Member, amount: u64, horizon: Micros, now: Micros) {
        if self.of(member, horizon, now).1 < 0.5 {
            self.entry(member.group ^ GROUP_SALT, horizon, now).owed += amount as f32;
        }
    }

    /// [`refused`](Self::refused) under a limit of `slots`. No more is owed than can be left in
    /// hand, so the slots are soon in use again once the light members have gone.
    pub fn refused_a_slot(&mut self, member: Member, cost: u64, slots: u64, now: Micros) {
        self.refused(member, cost, SLOT_HORIZON, now);
        let group = self.entry(member.group ^ GROUP_SALT, SLOT_HORIZON, now);
        group.owed = group.owed.min(most_idle(slots) as f32 + 1.0);
    }

    /// How many of `slots` `member` must leave free, where nobody may queue for them.
    pub fn slots_to_leave(&self, member: Member, slots: u64, now: Micros) -> u64 {
        (self.owed_by(member, SLOT_HORIZON, now).round() as u64).min(most_idle(slots))
    }

    /// What the light members of `member`'s group were refused, as far as `member` is to blame.
    fn owed_by(&self, member: Member, horizon: Micros, now: Micros) -> f64 {
        let owed = self.read(member.group ^ GROUP_SALT, horizon, now).owed;
        f64::from(owed) * self.of(member, horizon, now).1
    }

    fn set(&self, id: u64) -> usize {
        ((u128::from(id) * self.sets.len() as u128) >> 64) as usize
    }

    fn read(&self, id: u64, horizon: Micros, now: Micros) -> Entry {
        let found = self.sets[self.set(id)].iter().find(|entry| entry.id == id);
        found.map_or_else(Entry::default, |entry| entry.faded(horizon, now))
    }

    fn entry(&mut self, id: u64, horizon: Micros, now: Micros) -> &mut Entry {
        let set = &mut self.sets[self.set(id)];
        let way = set.iter().position(|entry| entry.id == id).unwrap_or_else(|| {
            let had = set.map(|entry| entry.faded(horizon, now).had);
            let lightest = (0..WAYS).min_by(|&a, &b| had[a].total_cmp(&had[b])).unwrap_or(0);
            set[lightest] = Entry { id, at: now, ..Entry::default() };
            lightest
        });
        set[way] = set[way].faded(horizon, now);
        &mut set[way]
    }

    /// How long use of `meter` is remembered.
    pub fn horizon(meter: &Meter) -> Micros {
        let refill = meter.burst().max(16) as f64 / meter.rate().per_second().max(1e-9);
        ((2.0 * refill * crate::SECOND as f64) as Micros).min(crate::LONGEST)
    }
}

/// An idle slot is lost, and the chance that arrivals find none free falls steeply with each one kept.
fn most_idle(slots: u64) -> u64 {
    slots.isqrt().min((slots + 1) / 3)
}

/// How much of `meter`'s allowance `member` must leave in hand after taking `cost`.
pub fn reserve(usage: &Usage, member: Member, meter: &Meter, cost: u64, now: Micros) -> u64 {
    let horizon = Usage::horizon(meter);
    let (had, of_heaviest) = usage.of(member, horizon, now);
    let share = had / (meter.rate().per_second() * horizon as f64 / crate::SECOND as f64).max(1.0);
    // The second factor tells members apart when the heaviest is on another instance.
    let weight = of_heaviest * share / (share + HALF_WEIGHT_SHARE);
    let size = meter.depth() as f64;
    let owed = usage.owed_by(member, horizon, now);
    let reserve = match meter.algorithm() {
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            (size / 4.0).max((size / 2.0).min(25.0)) * weight + owed
        }
        // What a window leaves unused is lost, so its reserve is given up as the window runs out.
        Algorithm::FixedWindow => {
            let period = meter.rate().period_micros();
            let left = 1.0 - (now % period) as f64 / period as f64;
            (size * 0.75 * weight + owed) * left + size / 50.0 * weight
        }
        Algorithm::SlidingWindow | Algorithm::SlidingLog => size / 25.0 * weight + owed,
    };
    (reserve.min(size * 0.75).round() as u64).min(meter.depth().saturating_sub(cost.max(1)))
}
