//! A policy built in code.
//!
//! Each method sets the field of the same name in a policy file and takes what that field takes:
//! `"50/s"` or a `Rate`, `"3s"` or a `Duration`, one name or an array of them. Any other field is
//! reached with `set`. Mistakes are reported by [`PolicyBuilder::build`], as for a file.
//!
//! ```
//! # use tidegate_policy::{Policy, builder};
//! use builder::{Attribute, Limit, Match, Override};
//!
//! let policy = Policy::builder()
//!     .attribute("api_key", Attribute::from_any(["header.x-api-key", "bearer"]))
//!     .attribute("plan", Attribute::given().default("free"))
//!     .exempt(Match::new().path("/healthz"))
//!     .limit("per_ip", Limit::rate("20/s").key("ip").burst(40))
//!     .limit(
//!         "orders",
//!         Limit::rate("50/s")
//!             .matching(Match::new().method("POST").path("/orders/*"))
//!             .key("api_key")
//!             .with(Override::when(Match::new().is("plan", "pro")).rate("500/s")),
//!     )
//!     .build()?;
//! # assert_eq!(policy.rules.len(), 2);
//! # Ok::<(), tidegate_policy::PolicyError>(())
//! ```

mod parts;
mod value;

pub use parts::{Attribute, Downstream, Limit, Match, Override, Quota, Room, Service};
pub use value::{Settings, Value};

use crate::{Policy, PolicyError, compile};

/// Declares a builder: a map of fields with a setter for each one listed.
macro_rules! builder {
    ($(#[$doc:meta])* $name:ident { $($setter:ident $(as $field:literal)?),* }) => {
        $(#[$doc])*
        #[derive(Clone)]
        #[must_use]
        pub struct $name(Settings);

        impl $name {
            /// Sets any field by its name in a policy file.
            pub fn set(self, name: &str, value: impl Into<Value>) -> Self {
                Self(self.0.set(name, value))
            }

            $(
                #[doc = concat!("Sets `", builder!(@field $setter $($field)?), "`.")]
                pub fn $setter(self, value: impl Into<Value>) -> Self {
                    self.set(builder!(@field $setter $($field)?), value)
                }
            )*
        }

        impl From<$name> for Value {
            fn from(builder: $name) -> Self {
                builder.0.into()
            }
        }
    };
    (@field $setter:ident) => { stringify!($setter) };
    (@field $setter:ident $field:literal) => { $field };
}
use builder;

builder! {
    /// A whole policy. [`Policy::builder`] starts one.
    PolicyBuilder { mode, store, client_ip, jwt, max_body }
}

impl Policy {
    /// Starts a policy in code; see [`builder`](crate::builder).
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder(Settings::new())
    }
}

impl PolicyBuilder {
    /// Declares an attribute.
    pub fn attribute(self, name: &str, attribute: Attribute) -> Self {
        Self(self.0.insert("attributes", name, attribute))
    }

    /// Adds to the requests that the top-level limits skip.
    pub fn exempt(self, requests: Match) -> Self {
        Self(self.0.push("exempt", requests))
    }

    /// Adds a limit.
    pub fn limit(self, name: &str, limit: Limit) -> Self {
        Self(self.0.insert("limits", name, limit))
    }

    /// Adds a quota.
    pub fn quota(self, name: &str, quota: Quota) -> Self {
        Self(self.0.insert("quotas", name, quota))
    }

    /// Adds a service, after those already added.
    pub fn service(self, name: &str, service: Service) -> Self {
        Self(self.0.insert("services", name, service))
    }

    /// Adds a downstream.
    pub fn downstream(self, name: &str, downstream: Downstream) -> Self {
        Self(self.0.insert("downstreams", name, downstream))
    }

    /// Adds a waiting room.
    pub fn room(self, name: &str, room: Room) -> Self {
        Self(self.0.insert("rooms", name, room))
    }

    /// Checks and indexes the policy. Paths are relative to the working folder.
    ///
    /// # Errors
    /// The first mistake, with the field that it is in.
    pub fn build(self) -> Result<Policy, PolicyError> {
        let Value(mut root) = self.into();
        root.number(&mut 1);
        compile::policy(&root, &compile::Options::default())
            .map_err(|problem| PolicyError::new(problem, Some(&root)))
    }
}
