//! Where debts are kept: a small ledger in a folder of its own, since instances may share a data folder.

#[cfg(feature = "redis")]
use std::{fs, io::ErrorKind};
use std::{path::Path, sync::atomic::AtomicUsize};

use super::debt::DEBTS;
use crate::store::{
    StoreError,
    records::{Abort, Records, Scan, Transaction},
};
#[cfg(feature = "redis")]
use crate::store::{
    ledger::{Ledger, Sizes},
    random,
};

#[cfg(feature = "redis")]
const PREFIX: &str = "outage-";
#[cfg(feature = "redis")]
const SIZES: Sizes = Sizes { cache: 8 << 20, journal_file: 4 << 20 };

pub struct Journal {
    records: Records,
    /// How many debts this instance has in it.
    pub debts: AtomicUsize,
}

impl Journal {
    /// A new one in the data folder or, with none, in memory.
    pub async fn create(data: Option<&Path>) -> Result<Self, StoreError> {
        match data {
            #[cfg(feature = "redis")]
            Some(data) => {
                let name = format!("{PREFIX}{:016x}", u64::from_le_bytes(random()));
                Self::open(&data.join(name)).await
            }
            _ => Ok(Self { records: Records::in_memory(), debts: 0.into() }),
        }
    }

    #[cfg(feature = "redis")]
    async fn open(folder: &Path) -> Result<Self, StoreError> {
        Ok(Self { records: Records::Ledger(Ledger::open(folder, SIZES).await?), debts: 0.into() })
    }

    /// Those in the data folder that no running instance has open.
    #[cfg(feature = "redis")]
    pub async fn left_in(data: &Path) -> Result<Vec<Self>, StoreError> {
        let unreadable =
            |cause| StoreError::Unavailable(format!("cannot read {}: {cause}", data.display()));
        let entries = match fs::read_dir(data) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
        };
        let mut journals = Vec::new();
        for entry in entries.map_err(unreadable)? {
            if entry.file_name().to_string_lossy().starts_with(PREFIX) {
                match Self::open(&entry.path()).await {
                    Err(StoreError::InUse(_)) => {}
                    journal => journals.push(journal?),
                }
            }
        }
        Ok(journals)
    }

    /// Debts do not expire, so the time is of no account.
    pub async fn commit<T>(
        &self,
        work: impl FnMut(&mut Transaction<'_>) -> Result<T, Abort>,
    ) -> Result<T, StoreError> {
        self.records.commit(0, &[], work).await
    }

    pub async fn scan(&self) -> Result<Scan, StoreError> {
        self.records.scan(0, DEBTS).await
    }

    pub async fn close(&self) {
        self.records.close().await;
    }

    /// Removes one that holds no debt. If that fails, the next start tries again.
    pub async fn discard(&self) {
        self.close().await;
        #[cfg(feature = "redis")]
        if let Records::Ledger(ledger) = &self.records {
            // Half removed, it would pass for one that has lost a file.
            let folder = ledger.folder();
            let name = folder.file_name().unwrap_or_default().display();
            let booked = folder.with_file_name(format!("booked-{name}"));
            let _ = fs::rename(folder, &booked).and_then(|()| fs::remove_dir_all(&booked));
        }
    }
}
