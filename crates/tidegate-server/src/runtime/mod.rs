//! What every door stands on: workers, ports, TLS, time-outs, reloading and draining.

#[cfg(test)]
mod allocations;
mod answer;
mod aside;
mod client;
mod door;
mod http;
mod listener;
mod outbox;
mod patience;
mod port;
mod process;
mod proxy_protocol;
mod reload;
mod request_body;
mod server;
mod socket;
mod stream;
mod stream_task;
pub(crate) mod tls;
mod watch;
mod watchdog;
mod wire;
mod worker;

pub(crate) use answer::Handler;
pub(crate) use aside::aside;
pub(crate) use client::Client;
pub(crate) use door::{ClientStream, Door};
pub(crate) use http::{MAX_BUFFER, MAX_HEAD, STREAM_WINDOW};
pub(crate) use listener::tune;
pub(crate) use port::DoorName;
pub use process::{Source, raise_open_file_limit, run};
pub(crate) use request_body::{RequestBody, RequestBodyError};
pub use server::Server;
pub(crate) use server::Shared;
pub(crate) use socket::Socket;
pub(crate) use stream::Stream;
