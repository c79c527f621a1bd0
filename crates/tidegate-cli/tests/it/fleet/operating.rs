use rustix::process::Signal;
use serde_json::{Value, json};
use tidegate_testbed::Server;

use super::{check, passes};
use crate::support::{Tidegate, client, until};

const RULES: &str = "attributes: {tenant: {}}
quotas: {calls: {key: tenant, limit: 5, period: never, overrides: [{match: {tenant: pro}, on_exceed: overage}]}}";

fn on(redis: &Server) -> String {
    format!("store: {{redis: '{}', timeout: 20s}}\n{RULES}", redis.url())
}

async fn page(server: &Tidegate, path: &str) -> String {
    let response = client().get(server.url("admin", path)).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_shows_in_readiness_the_metrics_and_the_log() {
    let mut redis = Server::start();
    let mut server = Tidegate::start(&(on(&redis) + "\nlimits: {all: {rate: 9/s}}")).await;
    assert_eq!(page(&server, "/readyz").await, "ready\n");
    assert!(page(&server, "/metrics").await.contains("\ntidegate_store_up 1\n"));

    let warning = server.logs_after("the store is unavailable", || redis.kill()).await;
    assert!(warning.contains(&format!("127.0.0.1:{}", redis.port())), "{warning}");
    let (status, body) = check(&server, json!({"tenant": "free"})).await;
    assert_eq!((status, &body["error"]), (503, &json!("store_unavailable")));
    assert!(page(&server, "/readyz").await.contains("unavailable"));
    let metrics = page(&server, "/metrics").await;
    assert!(
        metrics.contains("\ntidegate_store_up 0\n")
            && metrics.contains("\ntidegate_store_fallbacks_total 1\n")
    );

    server.restart(Signal::KILL).await;
    assert!(server.log().contains("starting without the store"));
    assert_eq!([passes(&server, 1, "free").await, passes(&server, 1, "pro").await], [0, 1]);

    server.logs_after("the store is back", || redis.restart()).await;
    until("it to say so", async || page(&server, "/readyz").await == "ready\n").await;
    assert_eq!(passes(&server, 7, "free").await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn overage_admitted_in_an_outage_survives_a_kill_and_is_posted_once() {
    let redis = Server::start();
    let mut server = Tidegate::start(&on(&redis)).await;
    assert_eq!(passes(&server, 2, "pro").await, 2);
    redis.run::<()>("CONFIG SET min-replicas-to-write 1");
    assert_eq!(passes(&server, 20, "pro").await, 20);
    server.signal(Signal::STOP);
    redis.run::<()>("CONFIG SET min-replicas-to-write 0");

    for signal in [Signal::KILL, Signal::KILL, Signal::TERM, Signal::TERM] {
        server.restart(signal).await;
    }
    let admin = server.url("admin", "");
    let usage = server.run(&["usage", "calls", "--json", "--admin", &admin]).await;
    let usage: Value = serde_json::from_slice(&usage.stdout).unwrap();
    let text = usage.to_string();
    assert!(text.contains(r#""used":22"#) && text.contains(r#""overage":17"#), "{text}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_machine_becomes_a_fleet() {
    let redis = Server::start();
    let mut first = Tidegate::start(RULES).await;
    assert_eq!(passes(&first, 3, "free").await, 3);
    first.signal(Signal::TERM);
    first.exit().await;
    first.write_policy(&on(&redis));

    let too_soon = first.run(&["serve"]).await;
    assert!(
        String::from_utf8_lossy(&too_soon.stderr).contains("`tidegate migrate`"),
        "{too_soon:?}"
    );
    let moved = first.run(&["migrate"]).await;
    assert!(moved.status.success() && moved.stdout.starts_with(b"Copied "), "{moved:?}");
    assert_eq!(first.run(&["migrate"]).await.status.code(), Some(1));
    assert_eq!(passes(&Tidegate::start(&on(&redis)).await, 9, "free").await, 2);
}
