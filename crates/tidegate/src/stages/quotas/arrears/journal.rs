//! Where debts are kept: a small ledger in a folder of its own, since instances may share a data folder.

#[cfg(feature = "redis")]
use std::{fs, io::ErrorKind, path::Path};
use std::{path::PathBuf, sync::atomic::AtomicUsize};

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

/// Where the journals of one store are. The data folder may hold another store's too.
#[cfg_attr(not(feature = "redis"), expect(dead_code))]
pub struct Home {
    pub folder: PathBuf,
    /// What stands for the store in their names.
    pub store: String,
}

pub struct Journal {
    records: Records,
    /// How many debts this instance has in it.
    pub debts: AtomicUsize,
}

impl Journal {
    /// A new one in the data folder or, with none, in memory.
    pub async fn create(home: Option<&Home>) -> Result<Self, StoreError> {
        match home {
            #[cfg(feature = "redis")]
            Some(Home { folder, store }) => {
                let name = format!("{PREFIX}{store}-{:016x}", u64::from_le_bytes(random()));
                Self::open(&folder.join(name)).await
            }
            _ => Ok(Self { records: Records::in_memory(), debts: 0.into() }),
        }
    }

    #[cfg(feature = "redis")]
    async fn open(folder: &Path) -> Result<Self, StoreError> {
        Ok(Self { records: Records::Ledger(Ledger::open(folder, SIZES).await?), debts: 0.into() })
    }

    /// Those that no running instance has open.
    #[cfg(feature = "redis")]
    pub async fn left_in(Home { folder, store }: &Home) -> Result<Vec<Self>, StoreError> {
        let unreadable =
            |cause| StoreError::Unavailable(format!("cannot read {}: {cause}", folder.display()));
        let entries = match fs::read_dir(folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
        };
        let mut journals = Vec::new();
        for entry in entries.map_err(unreadable)? {
            match entry.file_name().to_string_lossy().strip_prefix(PREFIX) {
                Some(name) if name.starts_with(store) => match Self::open(&entry.path()).await {
                    Err(StoreError::InUse(_)) => {}
                    journal => journals.push(journal?),
                },
                Some(_) => tracing::warn!(
                    "{} is another store's journal, and is left for that store",
                    entry.path().display()
                ),
                None => {}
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
