//! What an operator can ask of a running engine and do to it: bans, the rollback switch, grants,
//! usage, and one key's state and numbers.
//!
//! A *subject* is a list of attributes by name. A value may be given as the fingerprint
//! that reports show for it. Every change is durable when its call returns, and is logged with its origin.
//!
//! ```
//! use std::time::Duration;
//! use tidegate::{Engine, Policy, Reason};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = Policy::from_yaml("
//!     attributes: {tenant: {}}
//!     quotas: {credits: {key: tenant, limit: 0, period: never}}
//! ")?;
//! let engine = Engine::builder(policy).in_memory().open().await?;
//! let (admin, acme) = (engine.admin("billing"), [("tenant", "acme")]);
//!
//! admin.grant("credits", &acme, 100, Some("order-1041")).await?;
//! assert_eq!(engine.check(acme).await?.standing().unwrap().remaining(), 99);
//!
//! admin.ban(&acme, Duration::from_secs(300), Some("chargeback")).await?;
//! assert_eq!(engine.check(acme).await.unwrap_err().reason(), Reason::Banned);
//! # Ok(())
//! # }
//! ```

mod bans;
mod grants;
mod inspect;
mod overrides;
#[cfg(feature = "rooms")]
mod rooms;
mod subject;
mod switch;
mod usage;

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

pub use bans::Ban;
pub use grants::{Grant, Revocation};
pub use inspect::{Inspection, KeyState};
pub use overrides::{Numbers, Override};
#[cfg(feature = "rooms")]
pub use rooms::{Booking, Schedule};
pub use switch::Switch;
use tidegate_core::{Micros, calendar::timestamp};
use tidegate_policy::Rule;
pub use usage::{UsageExport, UsageRow};

use crate::{
    Engine, StoreError,
    engine::{Generation, Shared},
};

/// The longest reason, origin or id, in bytes.
const LONGEST_TEXT: usize = 256;
/// As many digits as a number of a policy may have.
const LARGEST_NUMBER: u64 = 999_999_999_999_999;

/// Attributes by name, with secrets as their fingerprints.
pub type Shown = BTreeMap<String, String>;

/// An operator's handle on an [`Engine`].
pub struct Admin {
    shared: Arc<Shared>,
    /// The policy as it was when the handle was made.
    generation: Arc<Generation>,
    origin: String,
}

/// Why an operator's call did nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// The call is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The policy has no such rule.
    #[error("{0}")]
    NotFound(String),
    /// It contradicts an earlier call, or there is no room for it.
    #[error("{0}")]
    Conflict(String),
    /// The store failed. Every call is safe to repeat, a grant or its revocation only with an id.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Engine {
    /// A handle for one operator's call, or a few. `origin` says in the log who made a change.
    pub fn admin(&self, origin: &str) -> Admin {
        let origin =
            origin[..origin.floor_char_boundary(LONGEST_TEXT)].replace(char::is_control, " ");
        Admin { shared: Arc::clone(&self.0), generation: self.0.generation.load_full(), origin }
    }
}

impl Admin {
    /// Writes the whole ledger, as of one instant, while requests go on. Returns how many records it
    /// has. [`restore`](crate::restore) reads it.
    ///
    /// # Errors
    /// The store is not a ledger, or reading it or writing to `out` failed.
    #[cfg(feature = "ledger")]
    pub async fn back_up(
        &self,
        out: impl std::io::Write + Send + 'static,
    ) -> Result<u64, AdminError> {
        let crate::store::records::Records::Ledger(ledger) = &*self.shared.records else {
            return Err(invalid(
                "only a data folder can be backed up this way; back up Redis with its own tools",
            ));
        };
        let records = ledger.back_up(out).await?;
        self.log("backup", format_args!("{records} records"));
        Ok(records)
    }

    fn now(&self) -> Micros {
        self.shared.clock.now()
    }

    /// The time that bans and overrides are dated by.
    fn time_of_orders(&self) -> Micros {
        self.shared.orders.mirror.time(self.now())
    }

    fn log(&self, action: &str, what: impl Display) {
        let what = what.to_string().replace(char::is_control, " ");
        tracing::info!(target: "tidegate::admin", action, origin = self.origin, at = instant(self.now()), what, "changed");
    }

    fn rule(&self, name: &str) -> Result<&Rule, AdminError> {
        self.rule_among("rule", name, |_| true)
    }

    fn quota(&self, name: &str) -> Result<&Rule, AdminError> {
        self.rule_among("quota", name, |rule| rule.quota().is_some())
    }

    fn rule_among(
        &self,
        kind: &str,
        name: &str,
        is_among: fn(&&Rule) -> bool,
    ) -> Result<&Rule, AdminError> {
        let rules = || self.generation.policy.rules.iter().filter(is_among);
        rules().find(|rule| *rule.name == *name).ok_or_else(|| {
            AdminError::NotFound(format!(
                "the policy has no {kind} `{name}`; {}",
                it_has(rules().map(|rule| &*rule.name))
            ))
        })
    }
}

fn invalid(message: impl Into<String>) -> AdminError {
    AdminError::Invalid(message.into())
}

fn it_has<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.take(21).collect();
    match names.len() {
        0 => "it has none".into(),
        21 => format!("it has {} and more", names.join(", ")),
        _ => format!("it has {}", names.join(", ")),
    }
}

fn short_text<'a>(what: &str, text: Option<&'a str>) -> Result<Option<&'a str>, AdminError> {
    match text {
        Some(text)
            if text.is_empty() || text.len() > LONGEST_TEXT || text.contains(char::is_control) =>
        {
            Err(invalid(format!("the {what} must be one line of 1 to {LONGEST_TEXT} bytes")))
        }
        _ => Ok(text),
    }
}

/// `time` in RFC 3339, to the second.
fn instant(time: Micros) -> String {
    format!("{:.0}", timestamp(time))
}

/// `name=value name=value`, for the log.
fn spelled(subject: &[(String, String)]) -> String {
    subject.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}
