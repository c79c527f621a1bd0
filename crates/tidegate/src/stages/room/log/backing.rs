//! When an instance last stood behind a room's settings.
//!
//! The settings are those of the instance that last started or reloaded. If it goes, as in a deploy
//! that is rolled back, the others put theirs in force. A room that nobody backs at all is deleted.

use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};

use super::{FORMAT, Log, Part};
use crate::{
    StoreError,
    store::records::{Abort, Life, Stored, Transaction},
};

/// In a fleet. An instance on its own has only to keep its rooms from being deleted.
const RENEWED_EVERY: Micros = 4 * SECOND;
const RENEWED_ALONE_EVERY: Micros = 3_600 * SECOND;
const LAPSES_AFTER: Micros = 3 * RENEWED_EVERY;
/// Long enough to notice that a room was removed by mistake.
const KEPT_FOR: Micros = 7 * 86_400 * SECOND;

#[derive(Serialize, Deserialize)]
struct Backed(Micros);

impl Stored for Backed {
    const WHAT: &'static str = "time of a waiting room's last use";
    const VERSION: u8 = FORMAT;
}

impl Log {
    pub fn backed_every(&self) -> Micros {
        if self.durable.records.is_shared() { RENEWED_EVERY } else { RENEWED_ALONE_EVERY }
    }

    /// Backs the room's settings if this instance `agrees` with them, and says whether anybody does.
    pub async fn back(&self, agrees: bool) -> Result<bool, StoreError> {
        let work = |tx: &mut Transaction<'_>| {
            let age = self.unbacked_for(tx)?;
            if agrees && age.is_none_or(|age| age >= RENEWED_EVERY / 2) {
                self.note_backing(tx);
            }
            Ok(agrees || age.is_some_and(|age| age < LAPSES_AFTER))
        };
        let name = self.name(Part::Backing, 0);
        self.durable.records.commit(self.durable.clock.now(), &[name], work).await
    }

    pub(super) fn note_backing(&self, tx: &mut Transaction<'_>) {
        tx.put(self.name(Part::Backing, 0), &Backed(tx.now()), Life::due_at(tx.now() + KEPT_FOR));
    }

    pub(super) fn is_abandoned(&self, tx: &mut Transaction<'_>) -> Result<bool, Abort> {
        Ok(self.unbacked_for(tx)?.is_some_and(|age| age >= KEPT_FOR))
    }

    fn unbacked_for(&self, tx: &mut Transaction<'_>) -> Result<Option<Micros>, Abort> {
        let backed = tx.get(self.name(Part::Backing, 0))?;
        Ok(backed.map(|Backed(at)| tx.now().saturating_sub(at)))
    }
}
