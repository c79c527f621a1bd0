//! The one interface to durable state: named records, changed by small atomic transactions.
//!
//! Quotas, holds, bans, stored responses and rooms are each written once against this, and so work
//! the same in memory, on the ledger and on Redis. What every variant promises is spelled out by
//! the tests in `conformance`.

pub(super) mod cache;
mod commit;
#[cfg(test)]
pub(crate) mod conformance;
mod memory;
mod name;
mod record;
mod transaction;

pub(crate) use commit::{Acknowledgement, Commit};
pub(crate) use name::{Kind, Name, Shelf};
#[cfg(test)]
pub(crate) use record::fixture;
pub(crate) use record::{Life, Record, Stored};
pub(crate) use transaction::{Abort, Lookup, Source, Transaction, Writes};

use tidegate_core::Micros;

#[cfg(feature = "ledger")]
use super::ledger::{self, Ledger};
#[cfg(feature = "redis")]
use super::redis::{self, Redis};
use super::{Secret, StoreError};
use memory::Memory;

/// The durable state of one engine.
pub(crate) enum Records {
    Memory(Box<Memory>),
    #[cfg(feature = "ledger")]
    Ledger(Ledger),
    #[cfg(feature = "redis")]
    Redis(std::sync::Arc<Redis>),
}

/// The work of a transaction. It may run several times, so it changes nothing but the transaction.
pub(crate) trait Work<T>: FnMut(&mut Transaction<'_>) -> Result<T, Abort> {}

impl<T, F: FnMut(&mut Transaction<'_>) -> Result<T, Abort>> Work<T> for F {}

/// What a transaction gave. Tell no client of the value before the commit has resolved.
pub(crate) type Applied<T> = Result<(T, Commit), StoreError>;

impl Records {
    pub fn in_memory() -> Self {
        Self::Memory(Box::new(Memory::new(1)))
    }

    /// Records that insist on partitions as a Redis Cluster with this many slots would.
    #[cfg(test)]
    pub fn partitioned(partitions: u16) -> Self {
        Self::Memory(Box::new(Memory::new(partitions)))
    }

    pub fn secret(&self) -> Secret {
        match self {
            Self::Memory(memory) => memory.secret,
            #[cfg(feature = "ledger")]
            Self::Ledger(ledger) => ledger.secret(),
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.secret(),
        }
    }

    /// Whether other instances change these records too, and a transaction is a call over a network.
    ///
    /// Such a transaction may take effect although its future was dropped; others never do.
    pub fn is_shared(&self) -> bool {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(_) => true,
            _ => false,
        }
    }

    /// How many instances were using the store when they were last counted.
    pub fn instances(&self) -> u64 {
        match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.instances(),
            _ => 1,
        }
    }

    /// One transaction may only touch names whose tags are in the same partition.
    pub fn partition(&self, tag: u64) -> u16 {
        match self {
            Self::Memory(memory) => memory.partition(tag),
            #[cfg(feature = "ledger")]
            Self::Ledger(_) => 0,
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.records.lane(tag).into(),
        }
    }

    /// Applies `work` at once, or does nothing and returns `None` if that would mean waiting.
    pub fn try_transact<T>(
        &self,
        now: Micros,
        mut work: impl FnMut(&mut Transaction<'_>) -> Result<T, Abort>,
    ) -> Option<Applied<T>> {
        match self {
            Self::Memory(memory) => Some(memory.transact(now, &mut work)),
            #[cfg(feature = "ledger")]
            Self::Ledger(ledger) => ledger.attempt(now, &mut work).ok(),
            #[cfg(feature = "redis")]
            Self::Redis(_) => None,
        }
    }

    /// Applies `work` atomically: all that it wrote, on top of exactly what it read.
    ///
    /// `likely` names are fetched together. `work` may read others, at the price of a fetch each.
    pub async fn transact<T>(
        &self,
        now: Micros,
        #[cfg_attr(not(feature = "ledger"), allow(unused_variables))] likely: &[Name],
        mut work: impl FnMut(&mut Transaction<'_>) -> Result<T, Abort>,
    ) -> Applied<T> {
        match self {
            Self::Memory(memory) => memory.transact(now, &mut work),
            #[cfg(feature = "ledger")]
            Self::Ledger(ledger) => ledger.transact(now, likely, &mut work).await,
            #[cfg(feature = "redis")]
            Self::Redis(redis) => {
                Ok((Box::pin(redis.records.transact(likely, &mut work)).await?, Commit::DONE))
            }
        }
    }

    /// [`transact`](Self::transact), and the wait for its commit.
    pub async fn commit<T>(
        &self,
        now: Micros,
        likely: &[Name],
        work: impl FnMut(&mut Transaction<'_>) -> Result<T, Abort>,
    ) -> Result<T, StoreError> {
        let (value, commit) = self.transact(now, likely, work).await?;
        commit.await.map(|()| value)
    }

    pub async fn get<T: Stored>(&self, now: Micros, name: Name) -> Result<Option<T>, StoreError> {
        self.commit(now, &[name], |tx| tx.get(name)).await
    }

    /// Every record that is on `shelf` throughout the scan, at least once and in no order.
    ///
    /// A scan takes time in proportion to the whole store: it is for start-up and for operators.
    pub async fn scan(&self, now: Micros, shelf: Shelf) -> Result<Scan, StoreError> {
        match self {
            Self::Memory(memory) => Ok(Scan::Memory(Some(memory.scan(now, shelf)))),
            #[cfg(feature = "ledger")]
            Self::Ledger(ledger) => ledger.scan(now, shelf).await.map(Scan::Ledger),
            #[cfg(feature = "redis")]
            Self::Redis(redis) => Ok(Scan::Redis(redis.records.scan(shelf))),
        }
    }

    /// Up to `most` records of this kind whose [`Life::due`] has come.
    ///
    /// They stay listed until they are rewritten or deleted. Another instance may get there first,
    /// so whoever acts on one checks it again inside the transaction.
    pub async fn due(&self, now: Micros, kind: Kind, most: usize) -> Result<Vec<Name>, StoreError> {
        match self {
            Self::Memory(memory) => Ok(memory.due(now, kind, most)),
            #[cfg(feature = "ledger")]
            Self::Ledger(ledger) => ledger.due(now, kind, most).await,
            #[cfg(feature = "redis")]
            Self::Redis(redis) => Ok(redis.records.due(kind, most).await?),
        }
    }

    /// Whether writes are succeeding, as far as is known without trying one.
    pub fn health(&self) -> Result<(), StoreError> {
        match self {
            Self::Memory(_) => Ok(()),
            #[cfg(feature = "ledger")]
            Self::Ledger(ledger) => ledger.health(),
            #[cfg(feature = "redis")]
            Self::Redis(redis) => Ok(redis.health()?),
        }
    }

    /// Finishes what was applied and lets go of the store. Later transactions fail.
    pub async fn close(&self) {
        match self {
            Self::Memory(_) => {}
            #[cfg(feature = "ledger")]
            Self::Ledger(ledger) => ledger.close().await,
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.close().await,
        }
    }
}

/// A pass over one shelf.
pub(crate) enum Scan {
    Memory(Option<Vec<(Name, Record)>>),
    #[cfg(feature = "ledger")]
    Ledger(ledger::Scan),
    #[cfg(feature = "redis")]
    Redis(redis::Scan),
}

impl Scan {
    async fn next_records(&mut self) -> Result<Option<Vec<(Name, Record)>>, StoreError> {
        match self {
            Self::Memory(all) => Ok(all.take()),
            #[cfg(feature = "ledger")]
            Self::Ledger(scan) => scan.next_page().await,
            #[cfg(feature = "redis")]
            Self::Redis(scan) => Ok(scan.next_page().await?),
        }
    }

    pub async fn count(mut self) -> Result<u64, StoreError> {
        let mut count = 0;
        while let Some(page) = self.next_records().await? {
            count += page.len() as u64;
        }
        Ok(count)
    }

    /// The next page, which may be empty, or `None` at the end.
    pub async fn next_page<T: Stored>(&mut self) -> Result<Option<Vec<(Name, T)>>, StoreError> {
        let page = self.next_records().await?;
        let decode = |(name, record): (Name, Record)| Ok((name, record.decode()?));
        page.map(|page| page.into_iter().map(decode).collect()).transpose()
    }
}
