//! Requests that carry an idempotency key, and are answered a second time as they were the first.
//!
//! Through the API and the library it is the *admission* that is repeated. Where Tidegate sees the
//! whole exchange, it is the *response*.

mod admissions;
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP has responses"))]
mod claim;
mod responses;
mod seal;

use std::time::Duration;

pub(crate) use admissions::{First, Once, prepare, recall};
pub(crate) use claim::{Claim, Claims};
pub use responses::Exchange;
pub(crate) use responses::{KeptResponse, claim, identify};
use tidegate_core::Micros;
use tidegate_policy::Policy;

use crate::{
    EngineError, Reason, Refusal, Retry,
    stages::quotas::unavailable,
    store::{Durable, Holder, StoreError, records::Shelf},
};

/// What a refusal that concerns the key names in place of a rule.
pub(crate) const SCOPE: &str = "idempotency";

/// Refuses a policy that this build could not keep.
pub(crate) fn require_feature(policy: &Policy) -> Result<(), EngineError> {
    let is_needed = policy.services.iter().any(|service| service.idempotency.is_some());
    if is_needed && !cfg!(feature = "idempotency") {
        Err(EngineError::NeedsFeature("idempotency"))
    } else {
        Ok(())
    }
}

/// Learns how many answers are stored, so that their number is bounded from the first request.
pub(crate) async fn prepare_store(durable: &Durable, policy: &Policy) -> Result<(), StoreError> {
    for service in policy.services.iter().filter(|service| service.idempotency.is_some()) {
        durable.report_count(responses::shelf(&service.name)).await?;
    }
    durable.report_count(admissions::SHELF).await
}

/// Why a key that is new cannot be taken, if it cannot.
fn lack_of_room(
    durable: &Durable,
    shelf: Shelf,
    holder: Holder,
    most: u64,
    now: Micros,
) -> Option<Refusal> {
    if !durable.census.has_room(shelf, most) {
        return Some(unavailable(SCOPE, true));
    }
    let until = durable.census.share_is_used_until(shelf, holder, most, now)?;
    let retry = Retry::After(Duration::from_micros(until - now));
    let message = "this caller has too many idempotency keys in use";
    Some(Refusal::new(Reason::RateLimited, SCOPE, retry).with_message(Some(message.into())))
}

fn reused() -> Refusal {
    let message = "this idempotency key was used for a different request";
    Refusal::new(Reason::IdempotencyKeyReused, SCOPE, Retry::Never)
        .with_message(Some(message.into()))
}
