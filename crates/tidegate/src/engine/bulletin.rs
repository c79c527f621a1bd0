//! Short-lived notes that the instances of a fleet leave for each other in their store.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};

use super::{Engine, Shared};
use crate::{
    StoreError,
    store::records::{Kind, Life, Name, Shelf, Stored},
};

/// An instance that has posted nothing for this long is taken to be gone.
const PRESENT_FOR: Micros = 10 * SECOND;
const NOTE_LIFE: Micros = 60 * SECOND;
/// Finding the notes by a scan would take time in proportion to the whole store.
const ROSTER: Name = Shelf::new(Kind::Bulletin, 0).name(0, 0, 0);

/// One instance's access to the fleet's notes. Reports use it to show the whole fleet.
pub struct Bulletin<'a> {
    shared: &'a Shared,
    author: u64,
}

/// Each author, and until when it is present.
#[derive(Default, Serialize, Deserialize)]
struct Roster(Vec<(u64, Micros)>);

impl Stored for Roster {
    const WHAT: &'static str = "list of instances";
    const VERSION: u8 = 1;
}

#[derive(Serialize, Deserialize)]
struct Note(Vec<u8>);

impl Stored for Note {
    const WHAT: &'static str = "note of an instance";
    const VERSION: u8 = 1;
}

impl Engine {
    /// The fleet's notes, if the store is shared. `author` is a random number that stands for this instance.
    #[doc(hidden)]
    pub fn bulletin(&self, author: u64) -> Option<Bulletin<'_>> {
        self.0.records.is_shared().then_some(Bulletin { shared: &self.0, author })
    }
}

impl Bulletin<'_> {
    /// Replaces this instance's note on `topic`. It is shown for a minute, while the instance keeps
    /// posting on any topic every few seconds.
    ///
    /// # Errors
    /// The store cannot be reached.
    pub async fn post(&self, topic: u8, note: Vec<u8>) -> Result<(), StoreError> {
        let (records, now, note) = (&self.shared.records, self.shared.clock.now(), Note(note));
        let name = name(self.author, topic);
        let names = [name];
        let posted = records.commit(now, &names, |tx| {
            tx.put(name, &note, Life::until(tx.now() + NOTE_LIFE));
            Ok(())
        });
        posted.await?;
        let enrolled = records.commit(now, &[ROSTER], |tx| {
            let (mut roster, now) = (tx.get::<Roster>(ROSTER)?.unwrap_or_default(), tx.now());
            let is_fresh =
                |(author, until): &_| *author == self.author && *until > now + PRESENT_FOR / 2;
            if !roster.0.iter().any(is_fresh) {
                roster.0.retain(|(author, until)| *author != self.author && *until > now);
                roster.0.push((self.author, now + PRESENT_FOR));
                tx.put(ROSTER, &roster, Life::until(now + PRESENT_FOR));
            }
            Ok(())
        });
        enrolled.await
    }

    /// The other instances' notes on `topic`.
    ///
    /// # Errors
    /// The store cannot be reached.
    pub async fn read(&self, topic: u8) -> Result<Vec<Vec<u8>>, StoreError> {
        let (records, now) = (&self.shared.records, self.shared.clock.now());
        let others = records.commit(now, &[ROSTER], |tx| {
            let mut roster = tx.get::<Roster>(ROSTER)?.unwrap_or_default();
            roster.0.retain(|(author, until)| *author != self.author && *until > tx.now());
            Ok(roster.0)
        });
        let others = others.await?.into_iter();
        let notes =
            try_join_all(others.map(|(author, _)| records.get::<Note>(now, name(author, topic))));
        Ok(notes.await?.into_iter().flatten().map(|note| note.0).collect())
    }
}

fn name(author: u64, topic: u8) -> Name {
    Shelf::new(Kind::Bulletin, 1).name(author, author, topic.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::records::fixture;

    #[test]
    fn format_1_is_still_read() {
        assert_eq!(fixture::<Roster>(b"\x01\x01\x07\xac\x02").0, [(7, 300)]);
        assert_eq!(fixture::<Note>(b"\x01\x02{}").0, b"{}");
    }
}
