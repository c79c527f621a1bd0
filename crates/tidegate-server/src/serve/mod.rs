//! The top floor: it puts the doors on the runtime's ports, and keeps them in step with the policy file.

#[cfg(test)]
mod allocations;
mod process;
mod reload;
mod server;
mod watch;

pub use process::{Source, raise_open_file_limit, run};
pub use server::{Server, check_certificates};
