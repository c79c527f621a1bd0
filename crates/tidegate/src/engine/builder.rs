use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tidegate_policy::Policy;

use super::{
    Engine, EngineError, Generation, Observer, Parked, Shared, housekeeping, storage, upkeep,
};
use crate::{
    Clock,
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

/// Addresses that have a preflight allowance of their own.
const MOST_PREFLIGHT_KEYS: usize = 1_000_000;

/// The settings of an [`Engine`] that are not in its policy.
#[must_use]
pub struct EngineBuilder {
    policy: Policy,
    clock: Option<Clock>,
    observer: Option<Arc<dyn Observer>>,
    in_memory: bool,
    pins_store_clock: bool,
    is_offline: bool,
}

impl EngineBuilder {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            clock: None,
            observer: None,
            in_memory: false,
            pins_store_clock: false,
            is_offline: false,
        }
    }

    /// Counts in another time than the machine's, such as a [`ManualClock`](crate::ManualClock)'s.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = Some(clock.into());
        self
    }

    /// Makes Redis count in the engine's [`clock`](Self::clock) instead of its own. This is for
    /// tests: instances whose clocks differ would no longer agree.
    #[doc(hidden)]
    pub fn pin_store_clock(mut self) -> Self {
        self.pins_store_clock = true;
        self
    }

    /// Shows every decision to `observer`, such as the `Monitor` of `tidegate-report`.
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observer = Some(observer);
        self
    }

    /// Leaves the policy's store untouched and keeps everything in memory, until the engine is dropped.
    pub fn in_memory(mut self) -> Self {
        self.in_memory = true;
        self
    }

    /// Asks no URL and verifies no token: such attributes are absent unless they are given by name.
    #[doc(hidden)]
    pub fn offline(mut self) -> Self {
        self.is_offline = true;
        self
    }

    /// Opens the store and starts deciding.
    ///
    /// # Errors
    /// The store cannot be opened.
    pub async fn open(self) -> Result<Engine, EngineError> {
        idempotency::require_feature(&self.policy)?;
        let sources = match self.is_offline {
            true => Sources::default(),
            false => Sources::new(&self.policy, &Sources::default())?,
        };
        let records = match self.in_memory {
            true => Records::in_memory(),
            false => {
                storage::open(
                    &self.policy.store,
                    self.clock.clone().filter(|_| self.pins_store_clock),
                )
                .await?
            }
        };
        let (records, clock) = (Arc::new(records), self.clock.unwrap_or_default());
        let durable = Arc::new(Durable::new(Arc::clone(&records), clock.clone()));
        let orders = Arc::new(Orders::new(Arc::clone(&durable)));
        let shared = Arc::new(Shared {
            #[cfg(feature = "redis")]
            fleet: crate::stages::limits::Fleet::start(&records, &clock),
            generation: ArcSwap::from_pointee(Generation::new(self.policy, sources, None)),
            clock,
            fingerprinter: Fingerprinter::new(&records.secret().0),
            records,
            quotas: Arc::new(Quotas::new(Arc::clone(&durable))),
            penalties: Arc::new(Penalties::new(Arc::clone(&orders))),
            orders,
            claims: Arc::new(Claims::new(Arc::clone(&durable))),
            #[cfg(feature = "rooms")]
            rooms: Default::default(),
            durable,
            is_closed: false.into(),
            is_offline: self.is_offline,
            observer: self.observer,
            parked: Parked::default(),
            preflights: Table::new(MOST_PREFLIGHT_KEYS),
            reloading: Mutex::new(()),
        });
        #[cfg(feature = "redis")]
        shared.fleet.iter().for_each(|fleet| fleet.adopt(&shared.generation.load()));
        let prepared = match shared.adopt_rooms(&shared.generation.load().policy) {
            Ok(()) => shared.prepare_records().await.map_err(EngineError::from),
            refused => refused,
        };
        if let Err(error) = prepared.and_then(|()| shared.restore()) {
            shared.records.close().await;
            return Err(error);
        }
        housekeeping::start(&shared);
        upkeep::start(&shared);
        #[cfg(feature = "rooms")]
        crate::stages::room::Rooms::start(&shared);
        Ok(Engine(shared))
    }
}
