//! The store of a fleet: Redis 7 or later, or Valkey.
//!
//! One thread of its own does all the talking, so that the decisions of every worker meet in one call
//! and a permit can give back what it holds from any thread.

mod batch;
mod keys;
pub(crate) mod limits;
mod link;
mod presence;
mod records;
#[cfg(test)]
mod tests;
mod wire;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

pub(crate) use batch::Answering;
use batch::Batcher;
pub(crate) use keys::{Family, Key, partition_of};
use link::Link;
pub(crate) use link::{Failure, Settings};
use parking_lot::Mutex;
pub(crate) use presence::Membership;
use presence::Presence;
pub(crate) use records::Scan;
use records::SharedRecords;
use siphasher::sip::SipHasher24;
use tidegate_core::Micros;
use tokio::{sync::oneshot, time::sleep};

use super::{Secret, StoreError};
use crate::Clock;

pub(crate) struct Redis {
    link: Arc<Link>,
    presence: Arc<Presence>,
    pub records: Arc<SharedRecords>,
    /// Runs the steps of [`limits`].
    pub limits: Arc<Batcher>,
    /// The thread stops when this is dropped.
    running: Mutex<Option<oneshot::Sender<()>>>,
}

impl Redis {
    /// Joins the fleet or, if the store is down, carries on from the `last` membership.
    /// A store that has no secret yet takes that one's, or else `proposal`.
    /// `pinned` replaces the servers' clocks, for tests.
    pub async fn open(
        settings: Settings,
        proposal: Secret,
        last: Option<Membership>,
        pinned: Option<Clock>,
    ) -> Result<Self, StoreError> {
        let unavailable =
            |cause| StoreError::Unavailable(format!("cannot start a thread: {cause}"));
        let (running, stopped) = oneshot::channel::<()>();
        let (opened, is_open) = oneshot::channel();
        let connect = async move {
            let proposal = last.as_ref().map_or(proposal, |last| Secret(last.secret));
            let join = async {
                let link = Link::open(&settings, pinned.clone()).await?;
                Ok::<_, Failure>((Presence::join(&link, proposal).await?, link))
            };
            match (join.await, last) {
                (Err(outage), Some(last)) if outage.is_outage() => {
                    let link = Link::assume(&settings, pinned, &last.routes).await?;
                    Ok((Presence::assume(&link, &last, outage), link))
                }
                (joined, _) => joined,
            }
        };
        let work = move || match tokio::runtime::Builder::new_current_thread().enable_all().build()
        {
            Ok(runtime) => runtime.block_on(async {
                let _ = opened.send(connect.await.map_err(StoreError::from));
                let _ = stopped.await;
            }),
            Err(cause) => _ = opened.send(Err(unavailable(cause))),
        };
        std::thread::Builder::new()
            .name("tidegate-redis".into())
            .spawn(work)
            .map_err(unavailable)?;
        let (presence, link) = is_open.await.expect("the store's thread does not panic")?;
        let records = SharedRecords::new(&link, presence.id);
        let limits = Batcher::new(&link, &limits::SCRIPT);
        Ok(Self { link, presence, records, limits, running: Mutex::new(Some(running)) })
    }

    pub fn secret(&self) -> Secret {
        self.presence.secret
    }

    /// Stands for the store in the names of files. It follows the secret, not the address.
    pub fn name(&self) -> String {
        let key = self.presence.secret.0.last_chunk().expect("it has 32 bytes");
        format!("{:016x}", SipHasher24::new_with_key(key).hash(b"files"))
    }

    pub fn membership(&self) -> Membership {
        self.presence.membership()
    }

    /// Whether it was down when it was opened.
    pub fn is_assumed(&self) -> bool {
        self.presence.is_assumed
    }

    /// What tells this instance from the others.
    pub fn instance(&self) -> u64 {
        u64::from_le_bytes(self.presence.id)
    }

    /// Keys of one lane can share a step.
    pub fn lane(&self, key: &Key) -> u8 {
        self.link.lane(key.partition)
    }

    /// The time by the clock of the key's server.
    pub fn now(&self, key: &Key) -> Micros {
        self.link.now(self.lane(key))
    }

    pub fn is_reachable(&self, key: &Key) -> bool {
        self.link.lane_health(self.lane(key)).is_ok()
    }

    /// Runs `work` on the store's thread, until the store is closed.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.link.runtime.spawn(work);
    }

    /// How many script calls decisions have taken.
    pub fn calls(&self) -> u64 {
        self.limits.calls.load(Relaxed) + self.records.batcher.calls.load(Relaxed)
    }

    pub fn instances(&self) -> u64 {
        self.presence.instances()
    }

    pub fn health(&self) -> Result<(), Failure> {
        self.link.health()
    }

    /// Finishes the steps that are queued, and leaves the fleet.
    pub async fn close(&self) {
        let (presence, batchers) =
            (Arc::clone(&self.presence), [&self.records.batcher, &self.limits].map(Arc::clone));
        let finish = async move {
            presence.leave().await;
            while !batchers.iter().all(|batcher| batcher.is_idle()) {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let patience = 2 * self.link.timeout + Duration::from_secs(1);
        let _ = self
            .link
            .runtime
            .spawn(async move { tokio::time::timeout(patience, finish).await })
            .await;
        self.running.lock().take();
    }
}
