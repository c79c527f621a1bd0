//! What a request holds is given back however it ends.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{GET, assert_status, in_front_of};
use crate::support::{
    Backend, Tidegate, Wire, client, http2_client, status, statuses, text, until,
};

pub(super) async fn until_status(server: &Tidegate, path: &str, expected: u16) {
    until(&format!("a {expected} from {path}"), async || {
        client().get(server.gateway(path)).send().await.unwrap().status() == expected
    })
    .await;
}

#[tokio::test]
async fn a_stream_keeps_its_slot_until_its_client_leaves() {
    for client in [client(), http2_client()] {
        let (backend, mut feeds) = Backend::streaming();
        let server = in_front_of(&backend, "limits: {one: {concurrency: 1}}").await;
        let stream = client.get(server.gateway("/")).send().await.unwrap();
        let feed = feeds.recv().await.unwrap();
        let refusal = client.get(server.gateway("/")).send().await.unwrap();
        assert!(refusal.text().await.unwrap().contains("concurrency_limited"));

        drop(stream);
        until("the backend to see the client leave", async || feed.is_closed()).await;
        until_status(&server, "/", 200).await;
    }
}

#[tokio::test]
async fn a_slot_is_free_by_the_time_its_response_has_been_read() {
    let backend = Backend::saying("ok");
    let server = in_front_of(&backend, "limits: {one: {concurrency: 1}}").await;
    let clients = [client(), client(), http2_client()];
    let requests = clients.iter().cycle().take(150).map(|client| client.get(server.gateway("/")));
    assert_eq!(statuses(requests).await, [200; 150]);
}

#[tokio::test]
async fn a_request_that_was_never_sent_is_not_charged_and_one_that_was_is() {
    let mut backend = Backend::dead().await;
    let server = in_front_of(&backend, "limits: {once: {rate: 1/h, refund_on: 418}}").await;
    let twice = || statuses([(); 2].map(|()| client().get(server.gateway("/"))));
    assert_eq!(twice().await, [502, 502]);
    backend.resume();
    assert_eq!(twice().await, [200, 429]);

    let hangs_up = Backend::raw(async |mut wire| drop(wire.message().await));
    let server = in_front_of(&hangs_up, "limits: {once: {rate: 1/h, refund_on: 418}}").await;
    assert_eq!(statuses([(); 2].map(|()| client().get(server.gateway("/")))).await, [502, 429]);
}

#[tokio::test]
async fn a_backends_status_refunds_and_a_clients_own_fault_does_not() {
    let backend = Backend::start(async |request| {
        let mut response = text("");
        *response.status_mut() = request.uri().path()[1..].parse().unwrap();
        let _ = http_body_util::BodyExt::collect(request).await;
        response
    });
    let server = in_front_of(&backend, "limits: {two: {rate: 2/h, refund_on: 4xx}}").await;
    let get = |path| client().get(server.gateway(path));
    assert_eq!(statuses(["/404", "/404", "/404", "/200"].map(get)).await, [404, 404, 404, 200]);

    let mut wire = Wire::connect(server.address("gateway")).await;
    wire.send("POST /200 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    until("the request to arrive", async || backend.requests().len() == 5).await;
    wire.send("not a chunk\r\n").await;
    assert_status(&wire.message().await, 400);
    assert_eq!(status(get("/200")).await, 429);
}

#[tokio::test]
async fn a_waiter_that_leaves_reaches_no_backend_and_the_rest_keep_their_order() {
    let backend = Backend::saying("ok");
    let server = in_front_of(
        &backend,
        "threads: 1\nlimits: {pace: {rate: 1/s, algorithm: leaky-bucket, max_wait: 3500ms}}",
    )
    .await;
    let queue = async |request: String| {
        let mut wire = Wire::connect(server.address("gateway")).await;
        wire.send(request).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        wire
    };
    let get = |path: &str| format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
    let began = Instant::now();
    let _a = queue(get("/a")).await;
    let b = queue(get("/b")).await;
    // Its body is more than is read ahead, so that its leaving is hidden behind unread bytes.
    let upload = queue(format!(
        "POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 40000\r\n\r\n{}",
        "x".repeat(40_000)
    ))
    .await;
    let mut c = queue(get("/c")).await;
    drop((b, upload));
    // Without the places of those who left, D would have to wait too long.
    let mut d = queue(get("/d")).await;
    while d.message().await.starts_with("HTTP/1.1 429") {
        d = queue(get("/d")).await;
    }
    assert_status(&c.message().await, 200);
    assert_eq!(backend.paths(), ["/a", "/c", "/d"]);
    assert!(began.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_body_that_waited_or_was_read_for_a_rule_arrives_whole() {
    let backend = Backend::echo();
    let server = in_front_of(
        &backend,
        "limits: {pace: {key: json.user, rate: 5/s, algorithm: leaky-bucket}}",
    )
    .await;
    let body = serde_json::json!({"padding": "x".repeat(30_000), "user": "ann"});
    for client in [client(), http2_client(), client()] {
        let response = client.post(server.gateway("/")).json(&body).send().await.unwrap();
        assert_eq!(response.json::<serde_json::Value>().await.unwrap(), body);
    }
}

#[tokio::test]
async fn admitted_and_refused_responses_say_where_the_client_stands() {
    let backend = Backend::saying("ok");
    let server = in_front_of(&backend, "limits: {orders: {rate: 2/h}}").await;
    for (status, remaining) in [(200, "1"), (200, "0"), (429, "0")] {
        let response = client().get(server.gateway("/")).send().await.unwrap();
        let headers = response.headers();
        assert_eq!(response.status(), status);
        assert_eq!(headers["x-ratelimit-remaining"], remaining);
        assert_eq!(headers["ratelimit-policy"], r#""orders";q=2;w=3600"#);
        assert_eq!(headers.contains_key("retry-after"), status == 429);
    }
    assert_eq!(backend.requests().len(), 2);
}

#[tokio::test]
async fn requests_whose_clients_left_during_a_stall_are_neither_charged_nor_forwarded() {
    let backend = Backend::saying("ok");
    let server = in_front_of(&backend, "threads: 1\nlimits: {once: {rate: 1/h}}").await;
    server.signal(Signal::STOP);
    let state = format!("/proc/{}/task", server.pid().as_raw_nonzero());
    let is_stopped = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("stat")).unwrap().contains(") T ")
    };
    until("the server to stop", async || {
        std::fs::read_dir(&state).unwrap().flatten().all(is_stopped)
    })
    .await;
    for _ in 0..10 {
        Wire::connect(server.address("gateway")).await.send(GET).await;
    }
    server.signal(Signal::CONT);
    assert_status(&Wire::exchange(server.address("gateway"), GET).await, 200);
}
