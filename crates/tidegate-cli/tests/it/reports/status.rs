use serde_json::json;
use tidegate_testbed::Server;

use super::{printed, send, status_of};
use crate::support::{Tidegate, client, eventually, status};

const POLICY: &str = "
    attributes: {user: {from: header.x-user}}
    limits: {per_user: {key: user, rate: 5/day}}
    services: {shop: {respond: {status: 200}, capacity: {knee: 1000/s}}}
";

#[tokio::test]
async fn the_status_names_the_offender_and_needs_the_token() {
    let server = Tidegate::start(POLICY).await;
    send(&server, "storm", 25).await;
    let figures = status_of(&server).await;
    assert_eq!((&figures["requests"], &figures["rejected"]), (&json!(25), &json!(20)));
    assert_eq!(figures["rules"]["per_user"]["verdict"], "not_ready");

    let text = printed(server.run(&["status", "--window", "24h"]).await);
    for shown in
        ["1 instance in enforce mode", "20 of 25 requests refused", "user=storm", "rate_limited"]
    {
        assert!(text.contains(shown), "no {shown} in {text}");
    }
    for path in ["/v1/status", "/v1/dashboard"] {
        assert_eq!(status(client().get(server.url("admin", path))).await, 401);
    }
    let token = std::fs::read_to_string(server.path("tidegate-data/admin-token")).unwrap();
    let odd_window = client().get(server.url("admin", "/v1/status?window=1y"));
    assert_eq!(status(odd_window.bearer_auth(token.trim())).await, 400);
}

#[tokio::test]
async fn a_storm_is_logged_in_a_few_lines() {
    let server = Tidegate::start(POLICY).await;
    send(&server, "storm", 305).await;
    let lines = eventually("every refusal to be accounted for", async || {
        let mut lines = server.events();
        lines.retain(|event| event["message"] == "refused");
        (lines.iter().map(|line| line["count"].as_u64().unwrap()).sum::<u64>() == 300)
            .then_some(lines)
    })
    .await;
    assert!(lines.len() < 30, "{lines:?}");
    assert_eq!(
        (&lines[0]["scope"], &lines[0]["key"]),
        (&json!("per_user"), &json!("[user=storm]"))
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_instance_shows_the_whole_fleet_and_its_own_part_without_the_store() {
    let mut redis = Server::start();
    let policy = format!("{POLICY}    store: {{redis: '{}', timeout: 20s}}", redis.url());
    let fleet = [Tidegate::start(&policy).await, Tidegate::start(&policy).await];
    send(&fleet[0], "storm", 15).await;
    send(&fleet[1], "storm", 30).await;
    send(&fleet[1], "eager", 6).await;
    for server in &fleet {
        let whole = async || Some(status_of(server).await).filter(|it| it["requests"] == 51);
        let figures = eventually("the other's part", whole).await;
        assert_eq!((&figures["instances"], &figures["rejected"]), (&json!(2), &json!(41)));
        assert_eq!(figures["loads"]["per_user"]["keys"], 2);
        let worst = &figures["most_refused"][0];
        assert_eq!(
            (&worst["identity"], &worst["rejected"]),
            (&json!({"user": "storm"}), &json!(40))
        );
    }

    redis.kill();
    let alone = status_of(&fleet[0]).await;
    assert_eq!((&alone["instances"], &alone["requests"]), (&json!(1), &json!(15)));
    assert!(alone["store_error"].is_string(), "{alone}");
}
