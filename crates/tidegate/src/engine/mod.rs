//! A whole policy, deciding.

mod admission;
mod builder;
mod bulletin;
mod check;
mod decision;
mod driver;
mod error;
mod generation;
mod guarded;
mod housekeeping;
#[cfg(feature = "redis")]
mod last_known;
#[cfg(feature = "redis")]
mod migration;
mod observer;
mod parked;
mod permit;
mod recovery;
mod refusal;
mod standing;
mod storage;
mod store_status;
mod upkeep;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub use admission::Admission;
use arc_swap::ArcSwap;
pub use builder::EngineBuilder;
pub use bulletin::Bulletin;
pub use check::Check;
pub(crate) use check::Posting;
pub(crate) use decision::{Decision, Manner, Target};
pub use error::EngineError;
pub use generation::RuleLoad;
pub(crate) use generation::{Generation, RuleState, intern};
#[cfg(feature = "redis")]
pub use migration::migrate;
pub use observer::{Event, Observer};
use parked::Parked;
pub use parked::{PermitError, PermitId};
use parking_lot::Mutex;
pub(crate) use permit::Undo;
pub use permit::{Outcome, Permit};
pub(crate) use recovery::is_failure;
pub use recovery::{Recovery, Repeat};
pub(crate) use refusal::Answer;
pub use refusal::{Reason, Refusal};
pub use standing::Standing;
pub use store_status::StoreStatus;
use tidegate_core::meter::Bucket;
use tidegate_policy::{Mode, Policy};
#[cfg(feature = "redis")]
pub(crate) use {parked::REMEMBERED_FOR, permit::Entries};

use crate::{
    Attributes, Clock,
    fingerprint::Fingerprinter,
    orders::Orders,
    stages::{
        ban::Penalties,
        idempotency::{self, Claims},
    },
    stages::{identify::Sources, quotas::Quotas},
    store::Durable,
    store::records::Records,
    table::Table,
};

/// Decides requests under a [`Policy`]. Clones are cheap and share everything.
///
/// ```
/// use tidegate::{Engine, Policy};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let policy = Policy::from_yaml("
///     attributes: {user: {}}
///     limits:
///       per_user: {key: user, rate: 2/min}
///       everyone: {rate: 1000/s}
/// ")?;
/// let engine = Engine::builder(policy).in_memory().open().await?;
///
/// engine.check([("user", "u1")]).await?;
/// engine.check([("user", "u1")]).await?;
/// let refusal = engine.check([("user", "u1")]).await.unwrap_err();
/// assert_eq!(refusal.scope(), "per_user");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

/// What outlives a reload.
pub(crate) struct Shared {
    pub generation: ArcSwap<Generation>,
    pub clock: Clock,
    pub fingerprinter: Fingerprinter,
    pub records: Arc<Records>,
    pub durable: Arc<Durable>,
    pub quotas: Arc<Quotas>,
    pub orders: Arc<Orders>,
    pub penalties: Arc<Penalties>,
    pub claims: Arc<Claims>,
    #[cfg(feature = "rooms")]
    pub rooms: crate::stages::room::Rooms,
    #[cfg(feature = "redis")]
    pub fleet: Option<Arc<crate::stages::limits::Fleet>>,
    is_closed: AtomicBool,
    is_offline: bool,
    observer: Option<Arc<dyn Observer>>,
    parked: Parked,
    preflights: Table<Bucket>,
    /// Held through a reload, so that each starts from the one before.
    reloading: Mutex<()>,
}

impl Engine {
    /// Opens the policy's store and starts deciding. Call it inside a tokio runtime.
    ///
    /// # Errors
    /// The store cannot be opened.
    pub async fn open(policy: Policy) -> Result<Self, EngineError> {
        Self::builder(policy).open().await
    }

    /// An engine with another clock, an observer, or no store.
    pub fn builder(policy: Policy) -> EngineBuilder {
        EngineBuilder::new(policy)
    }

    /// Decides a request and charges it. The caller keeps the admission's [`wait`](Admission::wait).
    ///
    /// # Errors
    /// The request is refused.
    #[inline]
    pub fn check<A: Attributes>(
        &self,
        request: A,
    ) -> impl Future<Output = Result<Admission, Refusal>> + use<'_, A> {
        self.0.decide(request, Manner::Check, ())
    }

    /// Decides a request and does its waiting.
    ///
    /// Dropping the future gives everything back, and so does dropping the admission before
    /// [`Permit::sent`].
    ///
    /// # Errors
    /// The request is refused.
    #[inline]
    pub fn admit<A: Attributes>(
        &self,
        request: A,
    ) -> impl Future<Output = Result<Admission, Refusal>> + use<'_, A> {
        self.0.decide(request, Manner::Admit, ())
    }

    /// What [`check`](Self::check) would answer, without charging, queueing or reporting anything.
    ///
    /// # Errors
    /// The request would be refused.
    pub fn peek<A: Attributes>(
        &self,
        request: A,
    ) -> impl Future<Output = Result<Admission, Refusal>> + use<'_, A> {
        self.0.decide(request, Manner::Peek, ())
    }

    /// Switches to a new policy. A rule with the same name, key and algorithm keeps what was spent.
    ///
    /// # Errors
    /// The new policy names another store, or keys that cannot be used. The old one then stays.
    pub fn reload(&self, policy: Policy) -> Result<(), EngineError> {
        let _reloading = self.0.reloading.lock();
        let old = self.0.generation.load_full();
        if policy.store != old.policy.store {
            return Err(EngineError::StoreChanged);
        }
        idempotency::require_feature(&policy)?;
        let sources = match self.0.is_offline {
            true => Sources::default(),
            false => Sources::new(&policy, &old.sources)?,
        };
        self.0.adopt_rooms(&policy)?;
        if policy.mode != old.policy.mode {
            self.0.orders.drop_stale_switch(policy.mode);
        }
        let generation = Generation::new(policy, sources, Some(&old));
        #[cfg(feature = "redis")]
        self.0.fleet.iter().for_each(|fleet| fleet.adopt(&generation));
        self.0.generation.store(Arc::new(generation));
        self.0.quotas.forget_refusals();
        Ok(())
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.0.generation.load().policy)
    }

    /// Reads the policy in force, more cheaply than [`policy`](Self::policy) does.
    #[inline]
    #[doc(hidden)]
    pub fn with_policy<T>(&self, read: impl FnOnce(&Arc<Policy>) -> T) -> T {
        read(&self.0.generation.load().policy)
    }

    /// The position of the rollback switch.
    pub fn mode(&self) -> Mode {
        self.0.mode(&self.0.generation.load())
    }

    /// The engine's clock.
    #[doc(hidden)]
    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// What each limit holds in this process now.
    pub fn loads(&self) -> Vec<RuleLoad> {
        self.0.generation.load().loads()
    }

    /// Whether [`close`](Self::close) has been called.
    #[doc(hidden)]
    pub fn is_closed(&self) -> bool {
        self.0.is_closed.load(Relaxed)
    }

    /// Saves what the limits have spent, so that a restart gives nobody a fresh allowance, and lets go
    /// of the store. Call it once the last request has ended.
    ///
    /// # Errors
    /// The data folder cannot be written.
    pub async fn close(&self) -> Result<(), EngineError> {
        // Once the folder is let go, it may be another process's.
        if self.0.is_closed.swap(true, Relaxed) {
            return Ok(());
        }
        let saved = self.0.save();
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.0.fleet {
            fleet.close().await;
        }
        self.0.finish_records().await;
        self.0.records.close().await;
        saved
    }
}

impl Shared {
    #[cfg(feature = "rooms")]
    fn adopt_rooms(&self, policy: &Policy) -> Result<(), EngineError> {
        self.rooms.adopt(policy, &self.durable)
    }

    #[cfg(not(feature = "rooms"))]
    fn adopt_rooms(&self, policy: &Policy) -> Result<(), EngineError> {
        policy.rooms.first().map_or(Ok(()), |_| Err(EngineError::NeedsFeature("rooms")))
    }

    #[inline]
    fn mode(&self, generation: &Generation) -> Mode {
        self.orders.mirror.mode(generation.policy.mode)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("loads", &self.loads()).finish_non_exhaustive()
    }
}
