//! Where state is kept.

mod census;
mod durable;
mod error;
#[cfg(feature = "ledger")]
pub(crate) mod ledger;
#[cfg_attr(not(feature = "redis"), allow(dead_code, unused_imports, reason = "the stores use it"))]
pub(crate) mod records;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod secret;

pub(crate) use census::Holder;
pub(crate) use durable::Durable;
pub use error::StoreError;
pub(crate) use secret::{Secret, random};
