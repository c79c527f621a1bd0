//! The embedded durable store: a bounded cache in front of a journal and a database.
//!
//! A transaction changes the cache and adds its writes to the group that is filling. One thread
//! appends each group to the journal, syncs it and acknowledges, so every transaction that arrives
//! during one sync shares the next. A second thread folds full journal files into the database,
//! after which their records may leave the cache. A third fetches the records that are not cached.

mod backup;
mod checkpoint;
mod codec;
mod database;
mod fetch;
mod folder;
mod journal;
mod latest;
mod scan;
mod state;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};
use tidegate_core::Micros;

pub use backup::{restore, verify_backup};
pub(crate) use scan::Scan;

use super::records::{Applied, Kind, Name, Work};
use super::{Secret, StoreError};
use database::Database;
use folder::Folder;
use journal::{Journal, Ring};
use state::{Obstacle, State};

/// The format of the database, the journal and backups.
const FORMAT: u32 = 1;

/// What bounds a ledger's memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sizes {
    /// Bytes of cached records, unless more than that are only in the journal so far.
    pub cache: usize,
    /// Bytes that each journal file grows to under load.
    pub journal_file: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { cache: 48 << 20, journal_file: 32 << 20 }
    }
}

/// What the threads share.
struct Shared {
    state: Mutex<State>,
    /// Wakes the writer: a group has begun to fill, a checkpoint has ended, or it is time to stop.
    writer: Condvar,
    /// Wakes the checkpointer: a journal file is full, or it is time to stop.
    checkpointer: Condvar,
    database: Database,
    ring: Ring,
    folder: Folder,
    sizes: Sizes,
}

pub(crate) struct Ledger {
    shared: Arc<Shared>,
    fetches: mpsc::Sender<fetch::Request>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Ledger {
    /// Opens the ledger in `path`, or creates one if the folder has never held one.
    pub async fn open(path: &Path, sizes: Sizes) -> Result<Self, StoreError> {
        let path = path.to_owned();
        blocking(move || Self::open_blocking(&path, sizes)).await
    }

    fn open_blocking(path: &Path, sizes: Sizes) -> Result<Self, StoreError> {
        let folder = Folder::lock(path)?;
        if folder.is_new() {
            folder.create()?;
        }
        let database = Database::open(folder.database())?;
        let checkpoint = database.checkpoint()?;
        let mut state = State::new(sizes, checkpoint, database.kinds()?);
        let ring = Ring::open(&folder)?;
        let journal = Journal::recover(&ring, database.id, checkpoint, |group, writes| {
            state.replay(group, writes)
        })?;
        state.resume(&journal);

        let (writer, checkpointer) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            writer,
            checkpointer,
            database,
            ring,
            folder,
            sizes,
        });
        let (fetches, requests) = mpsc::channel();
        let ledger = Self { shared, fetches, threads: Mutex::default() };
        ledger.spawn("tidegate-journal", move |shared| writer::run(shared, journal))?;
        ledger.spawn("tidegate-checkpoint", checkpoint::run)?;
        ledger.spawn("tidegate-fetch", move |shared| fetch::run(shared, &requests))?;
        Ok(ledger)
    }

    fn spawn(
        &self,
        name: &str,
        run: impl FnOnce(&Shared) + Send + 'static,
    ) -> Result<(), StoreError> {
        let shared = Arc::clone(&self.shared);
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || run(&shared));
        let thread = thread
            .map_err(|cause| StoreError::Unavailable(format!("cannot start a thread: {cause}")))?;
        self.threads.lock().push(thread);
        Ok(())
    }

    pub fn secret(&self) -> Secret {
        self.shared.database.secret
    }

    /// The data folder. It is locked for this process until the ledger is closed.
    pub fn folder(&self) -> &Path {
        self.shared.folder.path()
    }

    pub(super) fn attempt<T>(
        &self,
        now: Micros,
        work: &mut impl Work<T>,
    ) -> Result<Applied<T>, Obstacle> {
        let mut state = self.shared.state.lock();
        let was_empty = state.filling.is_empty();
        let applied = state.apply(now, work);
        let began = was_empty && !state.filling.is_empty();
        drop(state);
        if began {
            self.shared.writer.notify_one();
        }
        applied
    }

    pub(super) async fn transact<T>(
        &self,
        now: Micros,
        likely: &[Name],
        work: &mut impl Work<T>,
    ) -> Applied<T> {
        let mut needed = Vec::new();
        loop {
            match self.attempt(now, work) {
                Ok(applied) => return applied,
                Err(Obstacle::Backlog(commit)) => commit.await?,
                Err(Obstacle::NotCached(name)) => {
                    // Those fetched before are asked for again, in case they were evicted since.
                    needed.push(name);
                    fetch::fetch(&self.fetches, [likely, &needed].concat()).await?;
                }
            }
        }
    }

    pub(super) async fn due(
        &self,
        now: Micros,
        kind: Kind,
        most: usize,
    ) -> Result<Vec<Name>, StoreError> {
        let mut due: Vec<Name> = self.shared.state.lock().cache.due(now, kind).take(most).collect();
        let shared = Arc::clone(&self.shared);
        blocking(move || {
            // The cache knows better than the database about the records it holds.
            let is_uncached = |name: &Name| shared.state.lock().cache.get(*name).is_none();
            let stored = shared.database.due(now, kind, most - due.len(), |name| {
                is_uncached(name) && !due.contains(name)
            })?;
            due.extend(stored);
            Ok(due)
        })
        .await
    }

    pub(super) fn health(&self) -> Result<(), StoreError> {
        let state = self.shared.state.lock();
        state.write_failure.clone().or_else(|| state.checkpoint_failure.clone()).map_or(Ok(()), Err)
    }

    pub(super) async fn close(&self) {
        blocking(self.stop()).await;
    }

    /// Tells the threads to stop, and returns the wait for them.
    fn stop(&self) -> impl FnOnce() + use<> {
        self.shared.state.lock().closing = true;
        self.shared.writer.notify_one();
        self.shared.checkpointer.notify_one();
        let _already_stopped = self.fetches.send(fetch::Request::Stop);
        let (shared, threads) =
            (Arc::clone(&self.shared), std::mem::take(&mut *self.threads.lock()));
        move || {
            if !threads.is_empty() {
                threads.into_iter().for_each(|thread| drop(thread.join()));
                shared.database.close();
                shared.folder.unlock();
            }
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.stop()();
    }
}

fn closed() -> StoreError {
    StoreError::Unavailable("the ledger is closed".into())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
