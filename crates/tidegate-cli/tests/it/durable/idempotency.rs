//! Repeats of an idempotency key, at the gateway and in the API.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use http_body::Frame;
use reqwest::RequestBuilder;
use rustix::process::Signal;
use serde_json::json;

use super::{TENANT, answer, api, used};
use crate::support::{Backend, Tidegate, Wire, client, eventually, status, statuses, text, until};

const CALLS: &str = "quotas: {calls: {key: tenant, limit: 100, period: never}}";

/// It numbers its responses, after failing with each of `failures`.
fn orders(failures: &'static [u16]) -> Backend {
    let count = Arc::new(AtomicUsize::new(0));
    Backend::start(move |_| {
        let number = count.fetch_add(1, SeqCst);
        let mut response = text(format!("order {number}"));
        *response.status_mut() = failures.get(number).map_or(201, |it| *it).try_into().unwrap();
        response.headers_mut().insert("location", number.into());
        async { response }
    })
}

async fn in_front_of(backend: &Backend, service: &str) -> Tidegate {
    let services = format!("services: {{shop: {{backends: '{}', {service}}}}}", backend.url());
    Tidegate::start(&format!("{services}\n{TENANT}\n{CALLS}")).await
}

fn order(server: &Tidegate, tenant: &str, key: &str) -> RequestBuilder {
    let order = client().put(server.gateway("/orders")).body("one hat");
    order.header("x-tenant", tenant).header("idempotency-key", key)
}

/// The status, the body, and whether it was a replay.
async fn sent(request: RequestBuilder) -> (u16, String, bool) {
    let response = request.send().await.unwrap();
    let is_replay = response.headers().get("idempotent-replayed").is_some_and(|it| it == "true");
    (response.status().as_u16(), response.text().await.unwrap(), is_replay)
}

#[tokio::test]
async fn a_repeat_gets_the_first_response_for_free_even_after_a_crash() {
    let backend = orders(&[]);
    let mut server = in_front_of(&backend, "idempotency: {key: tenant}").await;
    assert_eq!(sent(order(&server, "acme", "a")).await, (201, "order 0".into(), false));
    server.restart(Signal::KILL).await;
    assert_eq!(sent(order(&server, "acme", "a")).await, (201, "order 0".into(), true));
    assert_eq!(order(&server, "acme", "a").send().await.unwrap().headers()["location"], "0");

    assert_eq!(status(order(&server, "acme", "a").header("host", "other.example")).await, 422);
    let (status, refusal) = answer(order(&server, "acme", "a").body("two hats")).await;
    assert_eq!((status, &refusal["error"]), (422, &json!("idempotency_key_reused")));
    assert_eq!((backend.requests().len(), used(&server, "calls", "acme").await), (1, (1, 0)));
}

#[tokio::test]
async fn a_retry_that_is_signed_anew_is_carried_out_once() {
    let backend = orders(&[401]);
    let server = in_front_of(&backend, "idempotency: {key: tenant}").await;
    let signed = |signature| order(&server, "acme", "a").header("x-signature", signature);
    assert_eq!(status(signed("stale")).await, 401);
    assert_eq!(sent(signed("first")).await, (201, "order 1".into(), false));
    let (status, refusal) = answer(signed("second")).await;
    assert_eq!((status, &refusal["error"]), (409, &json!("response_not_kept")));
    assert_eq!(sent(signed("first")).await, (201, "order 1".into(), true));
    assert_eq!(backend.requests().len(), 2);
}

#[tokio::test]
async fn no_caller_sees_anothers_response() {
    let backend = orders(&[]);
    let server = in_front_of(&backend, "idempotency: {key: tenant}").await;
    let callers = || {
        let acme = || order(&server, "acme", "a");
        [
            acme(),
            order(&server, "zeta", "a"),
            acme().bearer_auth("ann"),
            acme().header("cookie", "id=bo"),
        ]
    };
    for is_replay in [false, true] {
        for (number, request) in callers().into_iter().enumerate() {
            assert_eq!(sent(request).await, (201, format!("order {number}"), is_replay));
        }
    }

    let server = in_front_of(&backend, "idempotency: {}").await;
    for number in 4..6 {
        let anonymous = sent(order(&server, "acme", "a")).await;
        assert_eq!(anonymous, (201, format!("order {number}"), false));
    }
    assert_eq!(used(&server, "calls", "acme").await, (2, 0), "the key bought nothing");
}

#[tokio::test]
async fn a_request_outlasts_its_client_and_is_in_use_until_it_ends() {
    let (backend, mut feeds) = Backend::streaming();
    let server = in_front_of(&backend, "idempotency: {key: tenant}").await;
    let mut wire = Wire::connect(server.address("gateway")).await;
    let host = server.address("gateway");
    let head = format!("Host: {host}\r\nX-Tenant: acme\r\nIdempotency-Key: a\r\nContent-Length: 7");
    wire.send(format!("PUT /orders HTTP/1.1\r\n{head}\r\n\r\none hat")).await;
    let feed = feeds.recv().await.unwrap();
    feed.send(Frame::data(Bytes::from("first "))).await.unwrap();
    drop(wire);

    for _ in 0..3 {
        assert_eq!(answer(order(&server, "acme", "a")).await.1["error"], "idempotency_key_in_use");
        feed.send(Frame::data(Bytes::from("."))).await.unwrap();
    }
    drop(feed);
    let repeat = eventually("the response to be stored", async || {
        Some(sent(order(&server, "acme", "a")).await)
            .filter(|(_, body, _)| !body.contains("in_use"))
    });
    assert_eq!(repeat.await, (200, "first ...".into(), true));
    assert_eq!((backend.requests().len(), used(&server, "calls", "acme").await), (1, (1, 0)));
}

#[tokio::test]
async fn stored_responses_are_bounded_in_size_number_and_time() {
    let backend = orders(&[]);
    let server =
        in_front_of(&backend, "idempotency: {key: tenant, max_response: 3, max_keys: 2}").await;
    assert_eq!(sent(order(&server, "acme", "a")).await, (201, "order 0".into(), false));
    assert_eq!(answer(order(&server, "acme", "a")).await.1["error"], "response_not_kept");
    assert_eq!(
        statuses(["zeta", "yew"].map(|tenant| order(&server, tenant, "a"))).await,
        [201, 503]
    );
    assert_eq!(status(order(&server, "acme", &"k".repeat(256))).await, 400);
    assert_eq!(used(&server, "calls", "acme").await, (1, 0));

    let server = in_front_of(&backend, "idempotency: {key: tenant, ttl: 50ms}").await;
    assert_eq!(status(order(&server, "acme", "a")).await, 201);
    until("the response to lapse", async || !sent(order(&server, "acme", "a")).await.2).await;
    assert_eq!(used(&server, "calls", "acme").await, (2, 0));
}

#[tokio::test]
async fn one_caller_cannot_take_the_room_of_the_others() {
    let backend = orders(&[401; 30]);
    let mut server = in_front_of(&backend, "idempotency: {key: tenant, max_keys: 20}").await;
    let flood = async |server: &Tidegate, keys: std::ops::Range<u32>| {
        let with_new_cookies =
            |key: u32| order(server, "acme", &key.to_string()).header("cookie", key);
        let mut taken = 0;
        for request in keys.map(with_new_cookies) {
            taken += usize::from(status(request).await == 201);
        }
        taken
    };
    assert_eq!(flood(&server, 0..60).await, 10, "those that were turned away took no room");
    server.restart(Signal::TERM).await;
    let (status, refusal) = answer(order(&server, "acme", "more")).await;
    assert_eq!((status, &refusal["scope"]), (429, &json!("idempotency")));
    assert_eq!(flood(&server, 30..60).await, 10, "its own keys are still replayed");
    assert_eq!(statuses(["a", "b"].map(|key| order(&server, "zeta", key))).await, [201, 201]);
}

#[tokio::test]
async fn made_up_credentials_leave_room_for_other_addresses() {
    let backend = orders(&[]);
    let shop = format!("{{backends: '{}', idempotency: {{max_keys: 18}}}}", backend.url());
    let proxies = "client_ip: {trusted_proxies: 127.0.0.1}";
    let server = Tidegate::start(&format!("services: {{shop: {shop}}}\n{proxies}")).await;
    let from = |address, token: u32| {
        order(&server, "acme", "a").bearer_auth(token).header("x-forwarded-for", address)
    };
    for token in 0..20 {
        assert_eq!(status(from("203.0.113.7", token)).await, if token < 16 { 201 } else { 429 });
    }
    assert_eq!(status(from("203.0.113.8", 20)).await, 201);
}

#[tokio::test]
async fn a_retry_is_charged_once_and_only_its_last_answer_is_kept() {
    let backend = orders(&[500]);
    let server = in_front_of(&backend, "idempotency: {key: tenant}, retry: {attempts: 2}").await;
    for is_replay in [false, true] {
        assert_eq!(sent(order(&server, "acme", "a")).await, (201, "order 1".into(), is_replay));
    }
    assert_eq!((backend.requests().len(), used(&server, "calls", "acme").await), (2, (1, 0)));
}

#[tokio::test]
async fn neither_the_fallback_nor_a_call_to_come_back_is_kept() {
    let backend = orders(&[500, 429]);
    let service = "idempotency: {key: tenant}, fallback: {status: 200, body: sorry}";
    let server = in_front_of(&backend, service).await;
    assert_eq!(sent(order(&server, "acme", "a")).await, (200, "sorry".into(), false));
    assert_eq!(sent(order(&server, "acme", "a")).await, (429, "order 1".into(), false));
    for is_replay in [false, true] {
        assert_eq!(sent(order(&server, "acme", "a")).await, (201, "order 2".into(), is_replay));
    }
    assert_eq!(used(&server, "calls", "acme").await, (3, 0), "each that was sent is charged");
}

#[tokio::test]
async fn the_api_repeats_an_admission_with_its_permit() {
    let held = "quotas: {calls: {key: tenant, limit: 100, period: never, hold: {ttl: 1h}}}";
    let mut server = Tidegate::start(&format!("{TENANT}\n{held}")).await;
    let call =
        |tenant| json!({"attributes": {"tenant": tenant}, "cost": 5, "idempotency_key": "a"});
    let (_, mut first) = api(&server, "/v1/check", call("acme")).await;
    server.restart(Signal::KILL).await;
    first["replayed"] = true.into();
    assert_eq!(api(&server, "/v1/check", call("acme")).await, (200, first));
    assert_eq!(api(&server, "/v1/check", call("zeta")).await.0, 422);
    assert_eq!(used(&server, "calls", "acme").await, (0, 5));
}
