//! Admission control: who gets in, who waits, and who is told when to come back.
//!
//! A [`Limiter`] is one rate, counted apart for each key. It needs no file, runtime or feature:
//!
//! ```
//! let limiter = tidegate::Limiter::new("50/s".parse()?);
//! match limiter.check("api-key-1") {
//!     Ok(allowance) => println!("{} left", allowance.remaining()),
//!     Err(refusal) => println!("{:?}", refusal.retry()),
//! }
//! # Ok::<(), tidegate::UnitError>(())
//! ```
//!
//! An [`Engine`] runs a whole [`Policy`], the same that the `tidegate` server reads: stacked limits,
//! quotas, overload and downstream protection. Ask it with [`Engine::check`] or [`Engine::admit`], or
//! put [`Engine::layer`] in front of an axum or tonic server.
//!
//! | Feature | Adds |
//! |---|---|
//! | `engine` | [`Engine`] in memory, with a policy built in code |
//! | `yaml` | policies from files |
//! | `ledger` | the data folder, which is the default store |
//! | `redis` | Redis or Valkey as the store of a fleet, with `ledger` for its journal |
//! | `jwt`, `lookup` | attributes from verified tokens, and from a URL |
//! | `http` | attributes from an HTTP request, and refusals as responses |
//! | `rooms` | waiting rooms, and the verifier of their passes |
//! | `tower`, `axum`, `tonic` | layers; the last two let them see the client's address |
//! | `reqwest` | a middleware for calls to a downstream |
//! | `idempotency` | replayed responses, in the layer |
//! | `full` | all of these |
//!
//! What this reference shows is stable. Items that it hides are for Tidegate's own crates, and may
//! change in any release.

mod clock;
mod limiter;
mod prefetch;
mod retry;
mod table;

#[cfg(feature = "http")]
mod adapters;
#[cfg(feature = "engine")]
pub mod admin;
#[cfg(feature = "engine")]
mod engine;
#[cfg(feature = "engine")]
mod fingerprint;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "engine")]
mod orders;
#[cfg(feature = "engine")]
mod request;
#[cfg(feature = "engine")]
mod stages;
#[cfg(feature = "engine")]
mod store;

#[cfg(feature = "reqwest")]
pub use adapters::PaceMiddleware;
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub use adapters::UnknownDownstream;
#[cfg(feature = "tower")]
pub use adapters::{AdmitLayer, AdmitService, PaceLayer, PaceService};
pub use clock::{Clock, ManualClock};
#[cfg(feature = "redis")]
pub use engine::migrate;
#[cfg(feature = "engine")]
pub use engine::{
    Admission, Engine, EngineBuilder, EngineError, Outcome, Permit, PermitError, PermitId, Reason,
    Refusal, RuleLoad, Standing, StoreStatus,
};
pub use limiter::{Allowance, Limited, Limiter, LimiterBuilder};
pub use retry::Retry;
#[cfg(feature = "rooms")]
pub use stages::room as rooms;
pub use tidegate_core::{
    meter::{Algorithm, MeterError},
    units::{Rate, UnitError},
};
#[cfg(feature = "engine")]
pub use {
    request::{Attributes, Request},
    stages::guard::{OverloadStatus, Protection, StepStatus},
    store::StoreError,
    tidegate_core::protect::BreakerState,
    tidegate_policy::{Door, Policy},
};

/// Making a [`Policy`] in code or from YAML, and the few of its parts that answers refer to.
#[cfg(feature = "engine")]
pub mod policy {
    #[cfg(feature = "yaml")]
    pub use tidegate_policy::Loader;
    pub use tidegate_policy::{FixedResponse, Mode, PolicyError, StepAction, builder};
}

// For Tidegate's own crates, which are released in step with this one.
#[cfg(feature = "ledger")]
#[doc(hidden)]
pub use store::ledger::{restore, verify_backup};
#[cfg(feature = "engine")]
#[doc(hidden)]
pub use {
    engine::{Bulletin, Check, Event, Observer, Recovery, Repeat},
    fingerprint::{Fingerprint, NotAFingerprint},
    request::{Found, Repeatable, parse_address},
    stages::direct::{Descriptor, DescriptorStatus, Hits, Ruling, Throttled},
};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/library.md")]
#[doc = include_str!("../../../docs/rooms.md")]
#[doc = include_str!("../../../docs/downstreams.md")]
struct Manual;
