//! Limits that feel like part of the game.
//!
//! A game server answers "too much" with a cooldown, a progress bar or a queue, and its tick must
//! end on time. Everything here is a plain value driven by your tick: no async runtime, no
//! blocking, no allocation per check, and the same answers to the same inputs.
//!
//! | Module | For |
//! |---|---|
//! | [`cooldown`] | skills and chat: charges, groups, a global cooldown, reductions, saving |
//! | [`allowance`] | one action charged to a player, an account, a server and a region at once |
//! | [`frame_budget`] | long jobs run in slices |
//! | [`write_behind`] | changes merged per player and written in paced batches |
//! | [`matchmaking`] | pools by region and rating, with a window that widens |
//!
//! ```
//! use tidegate_game::cooldown::{Cooldown, CooldownBook, Cooldowns};
//!
//! let mut book = CooldownBook::new();
//! let blink = book.ability("blink", Cooldown::ticks(300))?;
//!
//! let mut player = Cooldowns::new();
//! assert!(player.try_use(&book, blink, 0).is_ok());
//! assert_eq!(player.try_use(&book, blink, 100).unwrap_err().ticks_left, 200);
//! # Ok::<(), tidegate_game::InvalidRules>(())
//! ```

pub mod allowance;
pub mod cooldown;
mod error;
pub mod frame_budget;
pub mod matchmaking;
mod worker;
pub mod write_behind;

pub use error::InvalidRules;

/// A tick of your game loop, counted from any start, or a number of ticks.
pub type Tick = u64;

/// Room is made in advance for at most this many entries, however high a bound is set.
const MOST_RESERVED: usize = 1 << 20;

#[cfg(all(doctest, feature = "yaml"))]
#[doc = include_str!("../../../docs/game/cooldowns.md")]
#[doc = include_str!("../../../docs/game/allowances.md")]
#[doc = include_str!("../../../docs/game/frame-budget.md")]
#[doc = include_str!("../../../docs/game/write-behind.md")]
#[doc = include_str!("../../../docs/game/matchmaking.md")]
struct Manual;
