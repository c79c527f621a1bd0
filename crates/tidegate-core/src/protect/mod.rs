//! Protection: of a backend from overload, of light users from heavy ones, of a third party from us.

mod breaker;
mod fading;
mod fair;
pub mod overload;
mod pause;
mod queue;
mod retry;

pub use breaker::{Breaker, BreakerSettings, BreakerState, Call, CallResult};
pub use fading::Picker;
pub use fair::{Member, SLOT_HORIZON, Usage, reserve};
pub use pause::{Pause, Pushback};
pub use queue::{Place, Rank, WaitQueue};
pub use retry::{RetryBudget, backoff};
