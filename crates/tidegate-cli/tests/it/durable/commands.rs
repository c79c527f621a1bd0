//! The commands that act on a running server.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{CALLS, TENANT, assert_says, check, command, token};
use crate::support::{Tidegate, client, status};

async fn start() -> Tidegate {
    let limits = "limits: {pace: {key: tenant, rate: 5/day}}";
    Tidegate::start(&format!("{TENANT}\n{CALLS}\n{limits}")).await
}

async fn json(server: &Tidegate, line: &str) -> Value {
    let (status, said) = command(server, &format!("{line} --json")).await;
    assert_eq!(status, 0, "{said}");
    serde_json::from_str(&said).unwrap()
}

async fn passes(server: &Tidegate, tries: usize) -> usize {
    let mut passed = 0;
    for _ in 0..tries {
        passed += usize::from(check(server, "acme").await.0 == 200);
    }
    passed
}

#[tokio::test]
async fn a_customer_is_inspected_granted_more_and_billed() {
    let server = start().await;
    assert_eq!(passes(&server, 4).await, 3);
    assert_says(&server, "inspect tenant=acme", 0, "3 used, 1 refused").await;

    let grant = "grant calls tenant=acme --id order-7 --amount";
    assert_says(&server, &format!("{grant} 1"), 0, "Granted 1 of calls to tenant=acme").await;
    assert_says(&server, &format!("{grant} 1"), 0, "Added nothing").await;
    assert_says(&server, &format!("{grant} 2"), 1, "this id was used for a grant of 1").await;
    assert_eq!(passes(&server, 2).await, 1);

    let row = &json(&server, "usage calls").await["rows"][0];
    assert_eq!([&row["used"], &row["from_grants"], &row["refused"]], [4, 1, 2]);
    assert_says(&server, "usage calls tenant=acme --csv", 0, ",3,0,4,1,0,0,2\n").await;
    assert_says(&server, "usage calls", 0, "tenant=acme").await;
    assert_says(&server, "usage calls tenant=nobody", 0, "Nothing was used").await;
    assert_says(&server, "usage calls --period 2027-02", 2, "has no periods").await;
    assert_says(&server, "usage pace", 2, "no quota `pace`; it has calls").await;
}

#[tokio::test]
async fn every_change_takes_effect_and_is_logged_with_its_time_and_origin() {
    let server = start().await;
    assert_says(&server, "ban tenant=acme --for 5min --reason abuse", 0, "Banned tenant=acme")
        .await;
    assert_eq!(check(&server, "acme").await.1["error"], "banned");
    assert_says(&server, "ban --list", 0, "abuse").await;
    assert_says(&server, "unban tenant=acme", 0, "Lifted").await;
    assert_says(&server, "unban tenant=acme", 0, "no such ban").await;

    assert_says(&server, "override calls tenant=acme --limit 7", 0, "tenant=acme").await;
    assert_eq!(passes(&server, 6).await, 5);
    assert_says(&server, "mode shadow", 0, "The mode is shadow").await;
    assert_eq!(passes(&server, 3).await, 2, "the switch leaves quotas alone");
    assert_says(&server, "override calls tenant=acme --remove", 0, "Removed").await;
    assert_eq!(json(&server, "reset calls tenant=acme").await["remaining"], 3);
    assert_eq!(json(&server, "grant calls tenant=acme --amount 2").await["balance"], 2);
    assert_says(&server, "revoke calls tenant=acme --amount 3", 0, "Took back 2 of calls").await;

    server.logs(r#""action":"revoke""#).await;
    let changes: Vec<_> =
        server.events().into_iter().filter(|it| it["message"] == "changed").collect();
    let actions: Vec<_> = changes.iter().map(|change| &change["action"]).collect();
    assert_eq!(
        actions,
        ["ban", "unban", "override", "mode", "remove_override", "reset", "grant", "revoke"]
    );
    for change in &changes {
        let origin = change["origin"].as_str().unwrap();
        assert!(origin.starts_with("127.0.0.1 (") && origin.ends_with("command line)"), "{origin}");
        change["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}

#[tokio::test]
async fn a_client_is_banned_by_the_fingerprint_that_a_report_shows() {
    let server = Tidegate::start(
        "quotas: {calls: {key: bearer, limit: 9, period: never}}\nservices: {app: {respond: {status: 200}}}",
    )
    .await;
    let call = |key| status(client().get(server.gateway("/")).bearer_auth(key));
    assert_eq!(call("k1").await, 200);
    let shown = json(&server, "usage calls").await["rows"][0]["key"]["bearer"].clone();
    assert_ne!(shown, "k1");
    let ban = json(&server, &format!("ban bearer={} --for 1h", shown.as_str().unwrap())).await;
    assert_eq!(ban["attributes"], json!({"bearer": shown}));
    assert_eq!((call("k1").await, call("k2").await), (429, 200));
    assert_says(&server, "unban bearer=k1", 0, "Lifted").await;
    assert_eq!(call("k1").await, 200);
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_or_entered_is_explained() {
    let mut server = start().await;
    let there = format!("mode --admin {}", server.address("admin"));
    assert_says(&server, &there, 0, "as the policy says").await;
    assert_says(&server, &format!("{there} --token wrong"), 1, "does not accept the token").await;
    assert_says(&server, "ban acme --for 1h", 2, "NAME=VALUE").await;
    assert_says(&server, "ban tenant=acme", 2, "--for").await;

    server.write("broken.yaml", "limit: {}");
    assert_says(&server, "mode --policy broken.yaml", 1, "To go on without the policy").await;
    let without = format!("{there} --policy broken.yaml --token {}", token(&server));
    assert_says(&server, &without, 0, "enforce").await;

    server.signal(Signal::TERM);
    server.exit().await;
    std::fs::remove_file(server.path("tidegate-data/admin-address")).unwrap();
    assert_says(&server, "mode", 1, "is `tidegate serve` running?").await;
}
