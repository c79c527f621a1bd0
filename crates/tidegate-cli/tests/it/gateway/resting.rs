//! Connections that give up their buffers between requests, as all do on a crowded worker.

use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;

use super::{GET, assert_status, in_front_of};
use crate::support::{Backend, Tidegate, Wire, text};

/// A gateway whose one worker has more connections than keep their buffers, and the paths forwarded.
async fn crowded() -> (Tidegate, Backend, Vec<Wire>, Arc<Mutex<Vec<String>>>) {
    let paths = Arc::new(Mutex::new(Vec::new()));
    let seen = paths.clone();
    let backend = Backend::start(move |request| {
        let path = request.uri().path().to_owned();
        seen.lock().unwrap().push(path.clone());
        async move {
            let sent = request.collect().await.unwrap().to_bytes().len();
            text(if path == "/long" { "x".repeat(4 << 20) } else { format!("{path} {sent}") })
        }
    });
    let policy = "threads: 1\nlimits: {closed: {match: {path: /closed}, rate: 0/s}}";
    let server = in_front_of(&backend, policy).await;
    let mut crowd = Vec::new();
    for _ in 0..300 {
        let mut wire = Wire::connect(server.address("gateway")).await;
        // A head that has begun keeps its buffers, however slow this machine is.
        wire.send(format!("{GET}GET /")).await;
        assert_status(&wire.message().await, 200);
        crowd.push(wire);
    }
    paths.lock().unwrap().clear();
    (server, backend, crowd, paths)
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
}

#[tokio::test]
async fn no_byte_is_lost_wherever_a_pipelined_request_is_cut() {
    let (server, _backend, _crowd, _) = crowded().await;
    let mut wire = Wire::connect(server.address("gateway")).await;
    let second = "POST /second HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody";
    for cut in 0..=second.len() {
        wire.send(get("/first") + &second[..cut]).await;
        assert!(wire.message().await.ends_with("/first 0"), "{cut}");
        wire.send(&second[cut..]).await;
        assert!(wire.message().await.ends_with("/second 4"), "{cut}");
    }
    wire.send(get("/long") + &get("/after")).await;
    assert!(wire.message().await.ends_with(&"x".repeat(4 << 20)));
    assert!(wire.message().await.ends_with("/after 0"));
}

#[tokio::test]
async fn the_body_of_a_refused_request_is_never_taken_for_a_request() {
    let (server, _backend, _crowd, paths) = crowded().await;
    let hidden = get("/hidden");
    let head = |framing: &str| format!("POST /closed HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n");

    let mut wire = Wire::connect(server.address("gateway")).await;
    wire.send(head(&format!("Content-Length: {}", hidden.len()))).await;
    assert_status(&wire.message().await, 429);
    wire.send(hidden.clone() + &get("/next")).await;
    assert!(wire.message().await.ends_with("/next 0"));

    for framing in ["Content-Length: 1000000", "Transfer-Encoding: chunked"] {
        let mut wire = Wire::connect(server.address("gateway")).await;
        wire.send(head(framing)).await;
        assert_status(&wire.message().await, 429);
        wire.send(&hidden).await;
        assert_eq!(wire.rest().await, "");
    }
    assert_eq!(*paths.lock().unwrap(), ["/next"]);
}

#[tokio::test]
async fn a_connection_that_asked_to_close_is_closed() {
    let (server, _backend, _crowd, paths) = crowded().await;
    let mut wire = Wire::connect(server.address("gateway")).await;
    wire.send(
        "GET /last HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n".to_owned() + &get("/more"),
    )
    .await;
    assert!(wire.rest().await.ends_with("/last 0"));
    assert_eq!(*paths.lock().unwrap(), ["/last"]);
}
