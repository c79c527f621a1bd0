//! Tidegate's server: the gateway, the decision APIs and the admin port.
//!
//! [`run`] is what `tidegate serve` does. [`Server`] is the same without signals or live reload.
//!
//! This crate is internal to Tidegate, and may change in any release. Applications use `tidegate`.

mod doors;
mod error;
mod grpc;
mod problem;
mod runtime;
mod serve;
mod throttle;
mod upstream;

pub use doors::admin;
pub use error::Error;
pub use serve::{Server, Source, check_certificates, raise_open_file_limit, run};
