//! Watching a running engine: metrics, the refusal log, and the figures behind the dashboard.

mod exposition;
mod guard;
mod history;
mod metrics;
mod monitor;
mod refusal_log;
mod status;
mod summary;

pub use exposition::METRICS_TYPE;
pub use monitor::Monitor;
#[doc(hidden)]
pub use {
    guard::{Breaker, Gate, GateStep, Guard},
    history::Window,
    monitor::Call,
    status::{Load, Rates, Status, UpstreamStatus},
};
