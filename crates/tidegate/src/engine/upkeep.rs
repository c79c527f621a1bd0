//! What the durable stages do between requests. Each chore fails on its own, and is tried again.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::runtime::Handle;

use super::Shared;
use crate::{StoreError, stages::idempotency};

const EVERY: Duration = Duration::from_millis(200);

type Chore = fn(&Shared) -> BoxFuture<'_, Result<(), StoreError>>;

const CHORES: &[Chore] = &[
    |shared| shared.orders.follow().boxed(),
    |shared| shared.penalties.keep_up().boxed(),
    |shared| shared.claims.renew().boxed(),
    #[cfg(feature = "redis")]
    |shared| shared.follow_permits().map(Ok).boxed(),
    |shared| shared.keep_books().boxed(),
    |shared| shared.quotas.count_refusals().boxed(),
    |shared| shared.durable.report_counts().boxed(),
    |shared| shared.durable.recount().boxed(),
];

pub(super) fn start(shared: &Arc<Shared>) {
    let Ok(runtime) = Handle::try_current() else { return };
    for chore in CHORES {
        let shared = Arc::downgrade(shared);
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(EVERY).await;
                let Some(shared) = shared.upgrade().filter(|it| !it.is_closed.load(Relaxed)) else {
                    return;
                };
                if let Err(error) = chore(&shared).await {
                    tracing::debug!(%error, "upkeep of the store has to wait");
                }
            }
        });
    }
}

impl Shared {
    pub(super) async fn prepare_records(self: &Arc<Self>) -> Result<(), StoreError> {
        #[cfg(feature = "redis")]
        if let crate::store::records::Records::Redis(redis) = &*self.records {
            return super::last_known::prepare(self, redis).await;
        }
        self.read_records().await
    }

    /// Learns what decisions need to know of the store. It is safe to repeat.
    pub(super) async fn read_records(&self) -> Result<(), StoreError> {
        let generation = self.generation.load_full();
        self.quotas.prepare(&generation).await?;
        self.orders.load().await?;
        self.load_permits().await?;
        #[cfg(feature = "rooms")]
        self.rooms.load().await?;
        self.orders.drop_stale_switch(generation.policy.mode);
        idempotency::prepare_store(&self.durable, &generation.policy).await
    }

    /// Stores what is still on its way, at a clean stop.
    pub(super) async fn finish_records(&self) {
        if let Err(error) = self.save_permits().await {
            tracing::error!(%error, "the slots that callers of the API hold could not be stored");
        }
        self.durable.drain().await;
        if let Err(error) = self.quotas.book_arrears().await {
            tracing::error!(%error, "what was admitted while the store was out of reach is not booked yet");
        }
        self.quotas.close_arrears().await;
        let _only_a_statistic = self.quotas.count_refusals().await;
        let _imposed_again_if_need_be = self.penalties.store().await;
        let _counted_afresh_later = self.durable.report_counts().await;
    }

    async fn keep_books(&self) -> Result<(), StoreError> {
        self.quotas.prepare_journal().await;
        // Debts wait for every shard, and the holds on those that are well must not.
        let booked = self.quotas.book_arrears().await;
        if self.generation.load().has_quotas && self.quotas.is_sweep_due(self.clock.now()) {
            self.quotas.sweep().await?;
        }
        booked
    }
}
