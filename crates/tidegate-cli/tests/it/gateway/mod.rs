//! The gateway and the server's runtime, through real sockets.

mod backends;
mod drain;
mod grpc;
mod headers;
mod identity;
mod nginx;
mod permits;
mod reload;
mod resting;
mod serve;
mod slow_clients;
mod streaming;
mod tls;
mod tunnels;

use crate::support::{Backend, Tidegate};

const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A policy with one service on `backend`, and `rest`, whose top-level keys start their lines.
fn policy(backend: &Backend, rest: &str) -> String {
    format!("services: {{shop: {{backends: '{}'}}}}\n{rest}", backend.url())
}

async fn in_front_of(backend: &Backend, rest: &str) -> Tidegate {
    Tidegate::start(&policy(backend, rest)).await
}

#[track_caller]
fn assert_status(response: &str, status: u16) {
    assert_eq!(response.get(9..12), Some(&*status.to_string()), "{response}");
}
