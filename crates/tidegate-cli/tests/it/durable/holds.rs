//! Reserving and settling, through the gateway and the API.

use futures_util::future::join_all;
use reqwest::RequestBuilder;
use rustix::process::Signal;
use serde_json::json;

use super::{TENANT, api, used};
use crate::support::{Backend, Tidegate, client, status, text, until};

const TOKENS: &str = "quotas: {
  tokens: {key: tenant, limit: 1000, period: never, cost: 100, hold: {ttl: 1h}, refund_on: 5xx},
  calls: {key: tenant, limit: 50, period: never}}";

/// It answers with the cost and the status that the request names.
fn model() -> Backend {
    Backend::start(async |request| {
        let (mut response, asked) = (text("words"), request.headers());
        if let Some(cost) = asked.get("x-cost") {
            response.headers_mut().insert("tidegate-cost", cost.clone());
        }
        if let Some(status) = asked.get("x-status") {
            *response.status_mut() = status.as_bytes().try_into().unwrap();
        }
        response
    })
}

async fn in_front_of(backend: &Backend, service: &str, rest: &str) -> Tidegate {
    let services = format!("services: {{model: {{backends: '{}', {service}}}}}", backend.url());
    Tidegate::start(&format!("{services}\n{rest}")).await
}

fn chat(server: &Tidegate) -> RequestBuilder {
    client().post(server.gateway("/chat")).header("x-tenant", "acme")
}

fn last_permit(backend: &Backend) -> String {
    let sent = backend.last_request().headers;
    assert_eq!(sent.get_all("tidegate-permit").iter().count(), 1);
    format!("/v1/permits/{}", sent["tidegate-permit"].to_str().unwrap())
}

#[tokio::test]
async fn a_backend_settles_with_its_response_or_later_even_after_a_crash() {
    let backend = model();
    let mut server = in_front_of(&backend, "", &format!("{TENANT}\n{TOKENS}")).await;
    let response = chat(&server).header("x-cost", "7").send().await.unwrap();
    assert!(!response.headers().keys().any(|name| name.as_str().starts_with("tidegate-")));
    assert_eq!(used(&server, "tokens", "acme").await, (7, 0));

    let forged =
        chat(&server).header("tidegate-permit", "0".repeat(48)).header("tidegate-cost", "0");
    assert_eq!(status(forged).await, 200);
    let permit = last_permit(&backend);
    server.restart(Signal::KILL).await;
    assert_eq!(used(&server, "tokens", "acme").await, (7, 100));
    assert_eq!(api(&server, &format!("{permit}/extend"), json!({})).await.1["state"], "held");
    for cost in [30, 99] {
        assert_eq!(api(&server, &format!("{permit}/settle"), json!({"cost": cost})).await.0, 200);
    }
    assert_eq!(api(&server, &format!("{permit}/cancel"), json!({})).await.0, 409);
    assert_eq!(used(&server, "tokens", "acme").await, (37, 0));
    assert_eq!(used(&server, "calls", "acme").await, (2, 0));
}

#[tokio::test]
async fn one_header_settles_several_costs_and_a_faulty_one_settles_none() {
    let backend = model();
    let rules = "attributes: {tenant: {from: header.x-tenant}, input: {default: 50}, output: {default: 500}}
quotas:
  read: {key: tenant, limit: 1000, period: never, cost: input, hold: {ttl: 1h}}
  written: {key: tenant, limit: 9000, period: never, cost: output, hold: {ttl: 1h}}";
    let server = in_front_of(&backend, "", rules).await;
    for cost in ["input=12, output = 340", "input=1, output=-2"] {
        assert_eq!(status(chat(&server).header("x-cost", cost)).await, 200);
    }
    assert_eq!(used(&server, "read", "acme").await, (12, 50));
    assert_eq!(used(&server, "written", "acme").await, (340, 500));
    server.logs("ignoring a `Tidegate-Cost`").await;
    assert_eq!(status(chat(&server).header("x-cost", "120")).await, 200);
    server.logs("a true cost fits no hold").await;
}

#[tokio::test]
async fn parallel_requests_cannot_overspend() {
    let backend = model();
    let server = in_front_of(&backend, "", &format!("{TENANT}\n{TOKENS}")).await;
    let statuses = join_all((0..40).map(|_| status(chat(&server)))).await;
    assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), 10);
    assert_eq!(backend.requests().len(), 10);
    assert_eq!(used(&server, "tokens", "acme").await, (0, 1000));
    assert_eq!(used(&server, "calls", "acme").await, (10, 0));
}

#[tokio::test]
async fn work_that_was_not_done_is_not_billed() {
    let mut backend = model();
    let server =
        in_front_of(&backend, "match: {path: /chat}", &format!("{TENANT}\n{TOKENS}")).await;
    assert_eq!(status(chat(&server).header("x-status", "500").header("x-cost", "9")).await, 500);
    let nowhere = client().get(server.gateway("/nowhere")).header("x-tenant", "acme");
    assert_eq!(status(nowhere).await, 404);
    assert_eq!(used(&server, "tokens", "acme").await, (0, 0));
    assert_eq!(used(&server, "calls", "acme").await, (1, 0), "only the 500 was work");

    backend.stop().await;
    let server = in_front_of(&backend, "", &format!("{TENANT}\n{TOKENS}")).await;
    assert_eq!(status(chat(&server)).await, 502);
    assert_eq!(used(&server, "tokens", "acme").await, (0, 0));
    assert_eq!(used(&server, "calls", "acme").await, (0, 0));
}

#[tokio::test]
async fn the_fallback_leaves_a_hold_to_the_backend() {
    let backend = model();
    let stock = "quotas: {stock: {key: tenant, limit: 1, period: never, hold: {ttl: 1h, on_expiry: release}}}";
    let server =
        in_front_of(&backend, "fallback: {status: 202}", &format!("{TENANT}\n{stock}")).await;
    assert_eq!(status(chat(&server).header("x-status", "500")).await, 202);
    assert_eq!(used(&server, "stock", "acme").await, (0, 1), "a failure is no sale");
    assert_eq!(api(&server, &format!("{}/cancel", last_permit(&backend)), json!({})).await.0, 200);
    assert_eq!(used(&server, "stock", "acme").await, (0, 0));
}

#[tokio::test]
async fn an_unpaid_hold_is_released_and_its_late_payment_is_refused() {
    let stock = "quotas: {stock: {key: tenant, limit: 1, period: never, hold: {ttl: 1h, on_expiry: release}}}";
    let server = Tidegate::start(&format!("{TENANT}\n{stock}")).await;
    let reserve = || super::check(&server, "acme");
    let permit = format!("/v1/permits/{}", reserve().await.1["permit"].as_str().unwrap());
    assert_eq!(reserve().await.1["error"], "quota_exceeded");
    assert_eq!(api(&server, &format!("{permit}/extend"), json!({"ttl_ms": 1})).await.0, 200);
    until("the hold to be released", async || reserve().await.0 == 200).await;
    assert_eq!(api(&server, &format!("{permit}/settle"), json!({})).await.0, 410);
    assert_eq!(used(&server, "stock", "acme").await, (0, 1));
}
