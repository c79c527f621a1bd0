//! What every door stands on: workers, ports, TLS, time-outs and draining.

mod answer;
mod aside;
mod client;
mod door;
mod http;
pub(crate) mod listener;
pub(crate) mod outbox;
mod patience;
pub(crate) mod port;
mod proxy_protocol;
mod request_body;
mod socket;
mod stream;
mod stream_task;
pub(crate) mod tls;
mod watchdog;
mod wire;
pub(crate) mod worker;

pub(crate) use answer::Handler;
pub(crate) use aside::aside;
pub(crate) use client::Client;
pub(crate) use door::{ClientStream, Door};
pub(crate) use http::{MAX_BUFFER, MAX_HEAD, STREAM_WINDOW};
pub(crate) use listener::tune;
pub(crate) use port::DoorName;
pub(crate) use request_body::{RequestBody, RequestBodyError};
pub(crate) use socket::Socket;
pub(crate) use stream::Stream;
