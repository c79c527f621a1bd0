//! Reading many records: the database, overlaid with what only the journal has so far.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use redb::ReadableTable;
use tidegate_core::Micros;

use super::state::State;
use super::{Ledger, Shared, blocking, codec};
use crate::store::StoreError;
use crate::store::records::{Name, Record, Shelf};

const PAGE: usize = 1_000;

/// The records, and as `None` the deletions, that the database may not have yet.
pub type Overlay = BTreeMap<Name, Option<Record>>;

/// The makings of an [`Overlay`], which are sorted once the lock is released.
pub fn unfolded(state: &State, wanted: impl Fn(Name) -> bool) -> Vec<(Name, Option<Record>)> {
    let newer = state
        .cache
        .iter()
        .filter(|&(name, entry)| entry.group() > state.checkpoint.group && wanted(name));
    newer.map(|(name, entry)| (name, entry.record().cloned())).collect()
}

pub(crate) struct Scan {
    shared: Arc<Shared>,
    now: Micros,
    overlay: Overlay,
    /// Where the database is still to be read, up to `last`.
    from: Option<Bound<Name>>,
    last: Name,
}

impl Ledger {
    pub(in crate::store) async fn scan(
        &self,
        now: Micros,
        shelf: Shelf,
    ) -> Result<Scan, StoreError> {
        self.scan_shelves(now, shelf..=shelf).await
    }

    #[cfg(feature = "redis")]
    pub(crate) async fn scan_all(&self, now: Micros) -> Result<Scan, StoreError> {
        self.scan_shelves(now, Shelf(0)..=Shelf(u64::MAX)).await
    }

    /// Whether `folder` has ever held a ledger.
    #[cfg(feature = "redis")]
    pub(crate) fn exists(folder: &std::path::Path) -> bool {
        folder.join(super::folder::DATABASE).exists()
    }

    async fn scan_shelves(
        &self,
        now: Micros,
        shelves: RangeInclusive<Shelf>,
    ) -> Result<Scan, StoreError> {
        let shared = Arc::clone(&self.shared);
        let (scan, commit) = blocking(move || {
            let state = shared.state.lock();
            let (overlay, commit) =
                (unfolded(&state, |name| shelves.contains(&name.shelf)), state.commit_of_all());
            drop(state);
            let (from, last) = (
                Some(Bound::Included(shelves.start().name(0, 0, 0))),
                shelves.end().name(u64::MAX, u64::MAX, u64::MAX),
            );
            (Scan { shared, now, overlay: Overlay::from_iter(overlay), from, last }, commit)
        })
        .await;
        commit.await.map(|()| scan)
    }
}

impl Scan {
    pub(crate) async fn next_page(&mut self) -> Result<Option<Vec<(Name, Record)>>, StoreError> {
        let page: Vec<_> = match self.from {
            Some(from) => {
                let mut page = self.read(from).await?;
                self.from = page.get(PAGE - 1).map(|&(name, _)| Bound::Excluded(name));
                page.retain(|(name, _)| !self.overlay.contains_key(name));
                page
            }
            None if self.overlay.is_empty() => return Ok(None),
            None => std::iter::from_fn(|| self.overlay.pop_first()).take(PAGE).collect(),
        };
        let live = |(name, record): (Name, Option<Record>)| {
            Some((name, record.filter(|it| it.is_live(self.now))?))
        };
        Ok(Some(page.into_iter().filter_map(live).collect()))
    }

    async fn read(&self, from: Bound<Name>) -> Result<Vec<(Name, Option<Record>)>, StoreError> {
        let (shared, from, last) =
            (Arc::clone(&self.shared), from.map(Name::to_bytes), self.last.to_bytes());
        blocking(move || {
            shared.database.read(|table| {
                let rows = table.range((from.as_ref(), Bound::Included(&last)))?.take(PAGE);
                rows.map(|row| {
                    Ok(row.map(|(name, body)| {
                        (Name::from_bytes(name.value()), codec::record(body.value()))
                    })?)
                })
                .collect()
            })
        })
        .await
    }
}
