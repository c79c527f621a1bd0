//! How much one instance may admit of a quota without the store.

use ahash::AHashMap;
use parking_lot::Mutex;
use tidegate_core::Micros;
use tidegate_policy::OnStoreError;

use super::{Debt, MOST_KEYS};
use crate::{
    stages::quotas::{Ask, Finding},
    store::records::Name,
};

/// What the keys that have a ceiling had left when the store last answered, and until when.
#[derive(Default)]
pub struct Shares(Mutex<AHashMap<Name, (u64, Micros)>>);

impl Shares {
    pub fn note(&self, ask: &Ask, finding: &Finding) {
        if ask.on_store_error == OnStoreError::Local && ask.plan.max_overage != u64::MAX {
            let ends = Some(finding.reading.full_at).filter(|end| *end > 0);
            self.keep(ask.book, finding.room, ends.unwrap_or(Micros::MAX));
        }
    }

    /// Remembers a debt that has been booked, so that the next outage does not bring the same share.
    pub fn spend(&self, debt: &Debt, amount: u64, instances: u64, now: Micros) {
        if let Some((whole, ends)) = debt.ceiling().filter(|(_, ends)| now < *ends) {
            let left = self.left(debt.book, now).unwrap_or(whole);
            self.keep(debt.book, left.saturating_sub(amount.saturating_mul(instances)), ends);
        }
    }

    /// A flood of new keys pushes out those that have most left.
    fn keep(&self, book: Name, left: u64, ends: Micros) {
        let mut known = self.0.lock();
        known.insert(book, (left, ends));
        if known.len() > MOST_KEYS {
            let mut all: Vec<_> = known.drain().collect();
            all.select_nth_unstable_by_key(MOST_KEYS / 2, |(_, (left, _))| *left);
            known.extend(all.into_iter().take(MOST_KEYS / 2));
        }
    }

    fn left(&self, book: Name, now: Micros) -> Option<u64> {
        self.0.lock().get(&book).filter(|(_, ends)| now < *ends).map(|(left, _)| *left)
    }

    /// `None` if the quota admits nothing without the store.
    pub fn of(&self, ask: &Ask, instances: u64, now: Micros) -> Option<u64> {
        let whole = ask.plan.limit.saturating_add(ask.plan.max_overage);
        match ask.on_store_error {
            OnStoreError::Allow => Some(u64::MAX),
            OnStoreError::Local => Some(self.left(ask.book, now).unwrap_or(whole) / instances),
            OnStoreError::Reject => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::records::Shelf;

    #[test]
    fn a_flood_of_new_keys_frees_no_spent_one() {
        let (shares, book) = (Shares::default(), |key| Shelf(1).name(key, key, key));
        shares.keep(book(0), 0, 9);
        (1..3 * MOST_KEYS as u64).for_each(|key| shares.keep(book(key), 99, 9));
        assert_eq!(shares.left(book(0), 8), Some(0));
        assert!(shares.0.lock().len() <= MOST_KEYS);
    }
}
