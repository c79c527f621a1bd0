//! What Tidegate tells its operators: metrics, diagnosis, replay and capacity.
//!
//! An application gets an engine's metrics and refusal log from [`live::Monitor`]. The rest is for
//! the `tidegate` command, and may change in any release.

#[doc(hidden)]
pub mod diagnosis;
#[doc(hidden)]
pub mod figures;
pub mod live;
#[doc(hidden)]
pub mod offline;
#[doc(hidden)]
pub mod pages;
mod sketch;
mod tally;
