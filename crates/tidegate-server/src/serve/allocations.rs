//! How often the gateway allocates for a request. Unlike a time, the count is the same on any machine.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::SystemTime;

use tidegate::ManualClock;
use tidegate_policy::Policy;
use tokio::runtime::LocalRuntime;
use tokio::sync::oneshot;

use crate::doors::Shared;
use crate::runtime::port::{DoorName, Port, Seat, Settings};
use crate::runtime::worker::{self, Arrival};

const REQUESTS: u64 = 1_000;
const REQUEST: &[u8] = b"GET /orders/42 HTTP/1.1\r\nhost: shop\r\nx-api-key: key-1\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: keep-alive\r\n\r\n{}";

#[test]
fn refusing() {
    assert_eq!(allocations_for_each_request("rate: 1/h", "429"), 3);
}

#[test]
fn proxying() {
    assert_eq!(allocations_for_each_request("rate: 1000000/s", "200"), 11);
}

/// Allocations are counted by thread, so this one is the worker, and the client and the backend have
/// their own. Rounding drops what is not done for each request.
fn allocations_for_each_request(limit: &str, status: &'static str) -> u64 {
    let data = tempfile::tempdir().unwrap();
    let policy = Policy::from_yaml(&format!(
        "store: {{path: '{}'}}\nservices: {{shop: {{backends: 'http://{}'}}}}\n\
         limits: {{orders: {{key: header.x-api-key, {limit}}}}}",
        data.path().display(),
        backend(),
    ));
    let runtime = LocalRuntime::new().unwrap();
    let client = runtime.block_on(connect_to_gateway(policy.unwrap()));
    let send = |count, status| {
        let (mut client, (done, finished)) = (client.try_clone().unwrap(), oneshot::channel());
        std::thread::spawn(move || {
            for _ in 0..count {
                client.write_all(REQUEST).unwrap();
                let response = read_until(&mut client, b"}").unwrap();
                assert_eq!(&String::from_utf8(response).unwrap()[9..12], status);
            }
            done.send(()).unwrap();
        });
        runtime.block_on(finished).expect("the client got every answer");
    };
    send(1, "200");
    send(REQUESTS, status);
    let total = allocation_counter::measure(|| send(REQUESTS, status)).count_total;
    (total + REQUESTS / 2) / REQUESTS
}

async fn connect_to_gateway(policy: Policy) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (name, address) = (DoorName::Gateway, listener.local_addr().unwrap());
    let settings = Settings::load(&name, policy.gateway.as_ref().unwrap(), &policy).unwrap();
    // With time stopped, the monitor soon has its ration of refusals to look into.
    let clock = ManualClock::new(SystemTime::now());
    let shared = Shared::open(policy, (&clock).into()).await.unwrap();
    let door = crate::doors::open(&name, address, &shared).await.unwrap();
    tokio::task::spawn_local(crate::runtime::outbox::run());
    let client = TcpStream::connect(address).unwrap();
    let (stream, peer) = listener.accept().unwrap();
    stream.set_nonblocking(true).unwrap();
    let seat = Seat::take(Port::new(name, address, settings), Arc::default());
    worker::start(&[door.open_on_this_worker()], Arrival { door: 0, stream, peer, seat }).unwrap();
    client
}

fn backend() -> std::net::SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        while read_until(&mut stream, b"\r\n\r\n").is_some() {
            stream.write_all(RESPONSE).unwrap();
        }
    });
    address
}

fn read_until(stream: &mut TcpStream, end: &[u8]) -> Option<Vec<u8>> {
    let (mut message, mut chunk) = (Vec::new(), [0; 1024]);
    while !message.ends_with(end) {
        let length = stream.read(&mut chunk).ok().filter(|&length| length > 0)?;
        message.extend_from_slice(&chunk[..length]);
    }
    Some(message)
}
