//! Tidegate's policy: from a file or a builder to a checked, indexed form.
//!
//! YAML and the [`builder`] both give one tree of text, which is held against the grammar and
//! compiled into a [`Policy`]. So both know the same fields and report the same mistakes.
//!
//! This crate is internal to Tidegate, and may change in any release. Applications use `tidegate`.

pub mod builder;
mod compile;
mod error;
mod model;
mod number;
mod policy;
pub mod ratelimit;
#[cfg(feature = "schema")]
mod schema;
mod sections;
mod select;
mod table;
#[cfg(feature = "yaml")]
mod yaml;

pub use compile::is_credential;
pub use error::PolicyError;
pub use model::nearest;
pub use number::parse_whole;
pub use policy::Policy;
#[cfg(feature = "schema")]
pub use schema::json_schema;
pub use sections::*;
pub use select::*;
pub use table::{Column, read_rows};
#[cfg(feature = "yaml")]
pub use yaml::Loader;
#[cfg(feature = "document")]
pub use yaml::read_document;
