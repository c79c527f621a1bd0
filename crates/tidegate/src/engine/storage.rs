//! Opening and closing the policy's store.

use std::path::Path;

use tidegate_policy::{Redis, Store};

use super::{EngineError, Shared};
use crate::{Clock, store::records::Records};
#[cfg(feature = "ledger")]
use crate::{
    stages::limits::snapshot,
    store::{
        ledger::{Ledger, Sizes},
        random,
    },
};

#[cfg(feature = "ledger")]
const SNAPSHOT_FILE: &str = "limits";

/// `pinned` replaces the clock of a store that has its own.
pub(super) async fn open(store: &Store, pinned: Option<Clock>) -> Result<Records, EngineError> {
    match &store.redis {
        Some(redis) => open_redis(redis, &store.path, pinned).await,
        None => open_ledger(store).await,
    }
}

#[cfg(feature = "redis")]
async fn open_redis(
    redis: &Redis,
    folder: &Path,
    pinned: Option<Clock>,
) -> Result<Records, EngineError> {
    use super::{last_known, migration};
    use crate::store::{Secret, redis};
    migration::require_none_due(folder).await?;
    let last = last_known::membership(redis, folder);
    let redis = redis::Redis::open(redis.into(), Secret::random(), last, pinned).await?;
    let (is_assumed, records) = (redis.is_assumed(), Records::Redis(redis.into()));
    if !is_assumed && let Err(error) = migration::require_none_under_way(&records).await {
        records.close().await;
        return Err(error.into());
    }
    Ok(records)
}

#[cfg(not(feature = "redis"))]
async fn open_redis(_: &Redis, _: &Path, _: Option<Clock>) -> Result<Records, EngineError> {
    Err(EngineError::NeedsFeature("redis"))
}

#[cfg(feature = "ledger")]
async fn open_ledger(store: &Store) -> Result<Records, EngineError> {
    Ok(Records::Ledger(Ledger::open(&store.path, Sizes::default()).await?))
}

#[cfg(not(feature = "ledger"))]
async fn open_ledger(_: &Store) -> Result<Records, EngineError> {
    Err(EngineError::NeedsFeature("ledger"))
}

impl Shared {
    /// Takes up what the rates had spent at the last clean stop.
    pub(super) fn restore(&self) -> Result<(), EngineError> {
        #[cfg(feature = "ledger")]
        if let Some(path) = self.snapshot_file() {
            snapshot::load(&path, &self.generation.load())
                .map_err(|cause| EngineError::Snapshot { path, cause })?;
        }
        Ok(())
    }

    pub(super) fn save(&self) -> Result<(), EngineError> {
        #[cfg(feature = "ledger")]
        if let Some(path) = self.snapshot_file() {
            let (generation, now) = (self.generation.load(), self.clock.now());
            if !self.records.is_shared() {
                return snapshot::save(&path, &generation, now)
                    .map_err(|cause| EngineError::Snapshot { path, cause });
            }
            // Instances that share a folder may stop together, and one may have none to write in.
            let own = path.with_file_name(format!("{:016x}", u64::from_le_bytes(random())));
            let saved = snapshot::save(&own, &generation, now);
            if let Err(cause) = saved.and_then(|()| std::fs::rename(own, &path)) {
                let path = path.display();
                tracing::warn!(%cause, "cannot write {path}, so this instance's own rates will start full");
            }
        }
        Ok(())
    }

    /// In a fleet it holds what the instance counts alone: `sync: instance`, and its shares in an outage.
    #[cfg(feature = "ledger")]
    fn snapshot_file(&self) -> Option<std::path::PathBuf> {
        match &*self.records {
            Records::Memory(_) => None,
            Records::Ledger(ledger) => Some(ledger.folder().join(SNAPSHOT_FILE)),
            #[cfg(feature = "redis")]
            Records::Redis(redis) => {
                let name = format!("{SNAPSHOT_FILE}-{}", redis.name());
                Some(self.generation.load().policy.store.path.join(name))
            }
        }
    }
}
