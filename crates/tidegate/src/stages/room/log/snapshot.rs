//! Snapshots, which keep a room's log no larger than the room.
//!
//! One instance at a time holds a lease, writes the room into the slot that is not in use, switches
//! to it and deletes what it replaces. If it dies half way, the next one overwrites or deletes its work.

use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};

use super::{Entry, FORMAT, Log, Mark, Part, Replica, decode, encode};
use crate::{
    StoreError,
    store::{
        random,
        records::{Abort, Life, Name, Stored, Transaction},
    },
};

/// A log of fewer bytes is left alone.
const SMALLEST_LOG: u64 = 256 << 10;
const CHUNK: usize = 128 << 10;
const LEASE: Micros = 15 * SECOND;
/// Time for other instances to read the last entries, which spares them the snapshot.
const LINGER: Duration = Duration::from_secs(2);
const DELETED_AT_ONCE: usize = 100;

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    snapshot: Snapshot,
    /// How many chunks each slot may hold.
    written: [u64; 2],
    /// The entries before this one are gone.
    trimmed: u64,
    writer: u64,
    lease_ends: Micros,
}

/// One with no chunks is the empty room. The default is that at the start of the log.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Snapshot {
    id: u64,
    slot: usize,
    chunks: u64,
    mark: Mark,
    /// The weight of the log at which the next is worth making.
    next_at: u64,
}

#[derive(Serialize, Deserialize)]
struct Chunk {
    snapshot: u64,
    bytes: Vec<u8>,
}

impl Stored for Manifest {
    const WHAT: &'static str = "list of a waiting room's snapshots";
    const VERSION: u8 = FORMAT;
}

impl Stored for Chunk {
    const WHAT: &'static str = "part of a waiting room";
    const VERSION: u8 = FORMAT;
}

impl Log {
    fn chunk(&self, slot: usize, number: u64) -> Name {
        self.name(Part::Chunk, 2 * number + slot as u64)
    }

    /// The room of the newest snapshot, unless that is replaced while it is read.
    pub async fn restore(&self) -> Result<Option<Replica>, StoreError> {
        let (records, now) = (&self.durable.records, self.durable.clock.now());
        let manifest = records.get(now, self.name(Part::Manifest, 0)).await?;
        let Manifest { snapshot, .. } = manifest.unwrap_or_default();
        let mut bytes = Vec::new();
        for number in 0..snapshot.chunks {
            match records.get::<Chunk>(now, self.chunk(snapshot.slot, number)).await? {
                Some(chunk) if chunk.snapshot == snapshot.id => bytes.extend(chunk.bytes),
                _ => return Ok(None),
            }
        }
        let empty = || Replica { mark: snapshot.mark, ..Replica::default() };
        if bytes.is_empty() { Ok(Some(empty())) } else { decode(&bytes).map(Some) }
    }

    /// Makes a snapshot if one is due, and gives the weight at which to ask again.
    pub async fn compact(&self, replica: &RwLock<Replica>) -> Result<u64, StoreError> {
        let (id, weight) = (u64::from_le_bytes(random()), replica.read().weight);
        let lease = self.amend(|tx, manifest| {
            let due_at = manifest.snapshot.next_at.max(SMALLEST_LOG);
            if weight < due_at || tx.now() < manifest.lease_ends {
                return Ok(Err(due_at.max(weight + SMALLEST_LOG / 4)));
            }
            (manifest.writer, manifest.lease_ends) = (id, tx.now() + LEASE);
            Ok(Ok(1 - manifest.snapshot.slot))
        });
        let slot = match lease.await? {
            Ok(slot) => slot,
            Err(ask_again_at) => return Ok(ask_again_at),
        };
        let next_at = self.write(id, slot, replica).await?;
        if self.durable.records.is_shared() {
            tokio::time::sleep(LINGER).await;
        }
        while self.as_writer(id, |tx, manifest| Ok(self.trim(tx, manifest))).await? {}
        Ok(next_at)
    }

    /// Deletes an abandoned room. It is first emptied in one step, so that an instance which takes it
    /// up again meanwhile finds it whole.
    pub(super) async fn discard(&self) -> Result<(), StoreError> {
        let (id, head) = (u64::from_le_bytes(random()), self.name(Part::Head, 0));
        let empty = self.amend(|tx, manifest| {
            if !self.is_abandoned(tx)? || tx.now() < manifest.lease_ends {
                return Ok(Err(()));
            }
            // No entry leads to this mark, so every replica is replaced.
            let mark =
                Mark { count: tx.get::<Mark>(head)?.unwrap_or_default().count + 1, last: id };
            tx.put(head, &mark, Life::FOREVER);
            manifest.snapshot = Snapshot { mark, ..Snapshot::default() };
            (manifest.writer, manifest.lease_ends) = (id, tx.now() + LEASE);
            Ok(Ok(()))
        });
        if empty.await?.is_err() {
            return Ok(());
        }
        while self.as_writer(id, |tx, manifest| Ok(self.trim(tx, manifest))).await? {}
        let rest = [Part::Head, Part::Manifest, Part::Backing].map(|part| self.name(part, 0));
        let delete = |tx: &mut Transaction<'_>| {
            if tx.get::<Mark>(head)?.is_some_and(|end| end.last == id) && self.is_abandoned(tx)? {
                rest.into_iter().for_each(|name| tx.delete(name));
            }
            Ok(())
        };
        self.durable.records.commit(self.durable.clock.now(), &rest, delete).await
    }

    async fn write(
        &self,
        id: u64,
        slot: usize,
        replica: &RwLock<Replica>,
    ) -> Result<u64, StoreError> {
        let (bytes, mark, weight) = {
            let replica = replica.read();
            (encode(&*replica), replica.mark, replica.weight)
        };
        for (number, bytes) in (0..).zip(bytes.chunks(CHUNK)) {
            let chunk = Chunk { snapshot: id, bytes: bytes.into() };
            let put = self.as_writer(id, |tx, manifest| {
                tx.put(self.chunk(slot, number), &chunk, Life::FOREVER);
                manifest.written[slot] = manifest.written[slot].max(number + 1);
                Ok(())
            });
            put.await?;
        }
        let (chunks, size) = (bytes.len().div_ceil(CHUNK) as u64, bytes.len() as u64);
        let next_at = weight + size.max(SMALLEST_LOG);
        let switch = self.as_writer(id, |tx, manifest| {
            // A replica of a past that the store has lost must not become the room.
            let last: Option<Entry> =
                tx.get(self.name(Part::Entry, mark.count.saturating_sub(1)))?;
            if last.is_some_and(|last| last.id == mark.last) {
                manifest.snapshot = Snapshot { id, slot, chunks, mark, next_at };
            }
            Ok(next_at)
        });
        switch.await
    }

    /// Deletes some of what the snapshot has replaced, and says whether there is more.
    fn trim(&self, tx: &mut Transaction<'_>, manifest: &mut Manifest) -> bool {
        let Snapshot { slot, chunks, mark, .. } = manifest.snapshot;
        for _ in 0..DELETED_AT_ONCE {
            let kept = |it: usize| if it == slot { chunks } else { 0 };
            if let Some(slot) = (0..2).find(|&slot| manifest.written[slot] > kept(slot)) {
                manifest.written[slot] -= 1;
                tx.delete(self.chunk(slot, manifest.written[slot]));
            } else if manifest.trimmed < mark.count {
                tx.delete(self.name(Part::Entry, manifest.trimmed));
                manifest.trimmed += 1;
            } else {
                manifest.lease_ends = 0;
                return false;
            }
        }
        true
    }

    /// Changes the manifest and renews the lease, if `writer` still has that.
    async fn as_writer<T>(
        &self,
        writer: u64,
        change: impl Fn(&mut Transaction<'_>, &mut Manifest) -> Result<T, Abort>,
    ) -> Result<T, StoreError> {
        let changed = self.amend(|tx, manifest| {
            if manifest.writer != writer {
                return Ok(Err(()));
            }
            manifest.lease_ends = tx.now() + LEASE;
            change(tx, manifest).map(Ok)
        });
        let lost =
            |()| StoreError::Unavailable("another instance has taken over the snapshot".into());
        changed.await?.map_err(lost)
    }

    /// Stores the manifest as `change` leaves it, unless that gives an error of its own.
    async fn amend<T, E>(
        &self,
        change: impl Fn(&mut Transaction<'_>, &mut Manifest) -> Result<Result<T, E>, Abort>,
    ) -> Result<Result<T, E>, StoreError> {
        let name = self.name(Part::Manifest, 0);
        let work = |tx: &mut Transaction<'_>| {
            let mut manifest = tx.get(name)?.unwrap_or_default();
            let outcome = change(tx, &mut manifest)?;
            if outcome.is_ok() {
                tx.put(name, &manifest, Life::FOREVER);
            }
            Ok(outcome)
        };
        self.durable.records.commit(self.durable.clock.now(), &[name], work).await
    }
}
