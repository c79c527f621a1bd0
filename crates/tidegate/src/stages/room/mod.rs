//! Waiting rooms: a line for when a refusal is not an acceptable answer.
//!
//! The gateway and the tower layer serve a policy's rooms by themselves. [`Engine::room`] is the
//! same for a protocol of your own, and a [`Verifier`] checks passes where no engine runs.
//!
//! ```
//! use tidegate::{Engine, Policy, rooms::Verifier};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = Policy::from_yaml("
//!     attributes: {account: {}}
//!     rooms: {launch: {key: account, capacity: 1}}
//! ")?;
//! let engine = Engine::builder(policy).in_memory().open().await?;
//! let room = engine.room("launch").unwrap();
//!
//! let first = room.join([("account", "a1")]).await?;
//! let second = room.join([("account", "a2")]).await?;
//! assert_eq!(room.status(second.ticket()).await?.position, Some(1));
//!
//! let verifier = Verifier::new("launch", room.keys().await?.as_bytes())?;
//! assert!(verifier.verify(&first.pass.unwrap()).is_ok());
//! # Ok(())
//! # }
//! ```

mod caller;
mod desk;
pub(crate) mod front;
mod handle;
mod log;
mod nodes;
mod outbox;
mod pass;
mod registry;
mod screen;
mod status;
mod ticket;
mod venue;
mod visit;

pub use handle::WaitingRoom;
pub use nodes::{Node, Report, ReportError};
pub use pass::{Pass, PassError, Verifier, VisitorId};
pub use status::{RoomStatus, Waits};
pub use tidegate_core::room::Phase;
pub use visit::{Destination, Visit};
pub(crate) use {
    registry::Rooms,
    screen::{Newcomer, Wait, screen},
    ticket::Ticket,
    venue::Venue,
};

#[cfg(doc)]
use crate::Engine;

/// A visitor's id from a fingerprint or a random number. Zero stands for nobody.
pub(crate) fn visitor_of(number: u64) -> u64 {
    number.max(1)
}
