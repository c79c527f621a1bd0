//! `join`, `status`, `leave`, `keys` and the nodes' reports.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tidegate::{
    ManualClock,
    rooms::{PassError, Verifier},
};

use super::*;
use crate::support::status;

#[tokio::test]
async fn an_account_has_one_place_and_an_address_a_few() {
    let server =
        Tidegate::start(&policy("key: account, capacity: 1, per_address: 2, max_waiting: 4")).await;
    let desk = Desk::of(&server, "sale");
    assert_eq!(desk.join("ann").await["state"], "admitted");
    let clients = futures_util::future::join_all([(); 8].map(|()| desk.join("bo"))).await;
    assert!(clients.iter().all(|it| it["ticket"] == clients[0]["ticket"] && it["position"] == 1));
    assert!((750..=1_250).contains(&clients[0]["poll_after_ms"].as_u64().unwrap()));
    assert!(clients[0]["eta_ms"].as_u64().unwrap() > 0);

    let anonymous = [desk.join("").await, desk.join("").await];
    assert_eq!(refusal(desk.joining("")).await, (429, "too_many_places".into()));
    let again = fine(desk.joining("").bearer_auth(text(&anonymous[0], "ticket"))).await;
    assert_eq!(again["ticket"], anonymous[0]["ticket"]);
    desk.join("cy").await;
    assert_eq!(refusal(desk.joining("di")).await, (503, "room_full".into()));

    desk.leave(&clients[0]).await;
    assert_eq!(
        refusal(desk.polling(text(&clients[0], "ticket"))).await,
        (410, "ticket_expired".into())
    );
    assert_eq!(desk.status(&anonymous[0]).await["position"], 1);

    assert!(server.run(&["ban", "account=eve", "--for", "1h"]).await.status.success());
    assert_eq!(refusal(desk.joining("eve")).await, (429, "banned".into()));
}

#[tokio::test]
async fn forged_expired_and_other_rooms_tickets_and_passes_are_refused() {
    let server = Tidegate::start(
        "services: {shop: {respond: {body: 'the shop'}}}\n\
         rooms: {sale: {match: {path: /sale/*}, capacity: 1}, other: {match: {path: /other}, capacity: 1}}",
    )
    .await;
    let [sale, other] = ["sale", "other"].map(|room| Desk::of(&server, room));
    let (visit, elsewhere) = (sale.join("").await, other.join("").await);
    let altered = |token: &str, at: usize| {
        format!(
            "{}{}{}",
            &token[..at],
            if &token[at..=at] == "A" { "B" } else { "A" },
            &token[at + 1..]
        )
    };
    let (ticket, pass) = (text(&visit, "ticket"), text(&visit, "pass"));
    let forged = (0..ticket.len()).map(|at| altered(ticket, at));
    for ticket in forged.chain([text(&elsewhere, "ticket").into(), pass.into(), "x".into()]) {
        assert_eq!(refusal(sale.polling(&ticket)).await, (401, "invalid_ticket".into()));
    }

    let verifier = Verifier::follow(&server.gateway(""), "sale").await.unwrap();
    let expires = verifier.verify(pass).unwrap().expires;
    assert!(expires <= SystemTime::now() + Duration::from_secs(61));
    assert!((0..pass.len()).all(|at| verifier.verify(&altered(pass, at)).is_err()));
    assert_eq!(verifier.verify(text(&elsewhere, "pass")), Err(PassError::UnknownKey));
    let misled = Verifier::new("sale", &other.keys().await).unwrap();
    assert_eq!(misled.verify(text(&elsewhere, "pass")), Err(PassError::OtherRoom));
    assert_eq!(verifier.clock(&ManualClock::new(expires)).verify(pass), Err(PassError::Expired));

    let showing =
        |token: &str| client().get(server.gateway("/sale/a")).header("tidegate-pass", token);
    assert_eq!([status(showing(pass)).await, status(showing(ticket)).await], [200, 200]);
    assert_eq!(refusal(showing(text(&elsewhere, "pass"))).await, (401, "invalid_ticket".into()));
}

#[tokio::test]
async fn a_rotation_surprises_no_verifier_and_voids_no_pass() {
    let server = Tidegate::start(&policy("capacity: 9")).await;
    let desk = Desk::of(&server, "sale");
    let (verifier, before) =
        (Verifier::new("sale", &desk.keys().await).unwrap(), desk.join("").await);
    room(&server, "rotate-keys sale").await;
    assert!(verifier.verify(text(&desk.join("").await, "pass")).is_ok());
    room(&server, "rotate-keys sale").await;
    let after = desk.join("").await;
    assert_eq!(verifier.verify(text(&after, "pass")), Err(PassError::UnknownKey));
    let verifier = Verifier::new("sale", &desk.keys().await).unwrap();
    assert!([before, after].iter().all(|visit| verifier.verify(text(visit, "pass")).is_ok()));
}

#[tokio::test]
async fn a_pass_is_an_ordinary_token_to_a_second_tidegate() {
    let queue = Tidegate::start("rooms: {sale: {capacity: 1}}").await;
    let desk = Desk::of(&queue, "sale");
    let shop = Tidegate::start(&format!(
        "jwt: {{jwks: '{}/keys', issuer: tidegate, audience: sale}}\n\
         services: {{shop: {{respond: {{body: 'the shop'}}}}}}\n\
         limits: {{visitors: {{key: jwt.sub, if_missing: reject, rate: 100/s}}}}",
        desk.url
    ))
    .await;
    let visit = desk.join("").await;
    let showing =
        |member| status(client().get(shop.gateway("/")).bearer_auth(text(&visit, member)));
    assert_eq!([showing("pass").await, showing("ticket").await], [200, 400]);
}

#[tokio::test]
async fn nodes_open_the_room_and_a_silent_one_closes_it() {
    let server =
        Tidegate::start("rooms: {sale: {capacity: reported, ramp: 0s}, fixed: {capacity: 1}}")
            .await;
    let desk = Desk::of(&server, "sale");
    let visit = desk.join("").await;
    assert_eq!((&visit["position"], &visit["eta_ms"]), (&json!(1), &Value::Null));

    let report = |path: &str, body: Value| {
        client().put(server.url("api", &format!("/v1/rooms/{path}"))).json(&body)
    };
    let node = json!({"capacity": 5, "inside": 1, "admit": 50, "address": "10.0.0.7:7000"});
    let admitted = eventually("admission", async || {
        fine(report("sale/nodes/eu-1", node.clone())).await;
        Some(desk.status(&visit).await).filter(|it| it["state"] == "admitted")
    });
    let admitted = admitted.await;
    assert_eq!(admitted["node"], json!({"id": "eu-1", "address": "10.0.0.7:7000"}));
    let pass = Verifier::new("sale", &desk.keys().await).unwrap().verify(text(&admitted, "pass"));
    assert_eq!(pass.unwrap().node.as_deref(), Some("eu-1"));
    crate::support::until("the node to drop out", async || {
        desk.status(&visit).await["state"] == "waiting"
    })
    .await;
    assert_eq!(room(&server, "show sale").await["capacity"], 0);

    for (path, body, expected) in [
        ("fixed/nodes/a", node.clone(), 409),
        ("none/nodes/a", node.clone(), 404),
        ("sale/nodes/a%20b", node, 400),
        ("sale/nodes/a", json!({"capacity": -1}), 400),
        ("sale/nodes/a", json!({"capacity": 1, "admit": "fast"}), 400),
        ("sale/nodes/a", json!({"capacity": 1, "arrived": ["ann"]}), 400),
    ] {
        assert_eq!(status(report(path, body.clone())).await, expected, "{path} {body}");
    }
}

#[tokio::test]
async fn the_decision_api_queues_an_account_and_sends_others_to_join() {
    let server = Tidegate::start(&policy("key: account, capacity: 1")).await;
    let check = |account: &str, peek: bool| {
        let call = json!({"attributes": {"path": "/sale/a", "account": account}, "peek": peek});
        answer(client().post(server.url("api", "/v1/check")).json(&call))
    };
    assert_eq!([check("bo", true).await.0, check("ann", false).await.0], [200, 200]);
    assert_eq!([check("ann", true).await.0, check("cy", true).await.0], [200, 503]);
    let (status, waiting) = check("bo", false).await;
    assert_eq!(
        (status, &waiting["error"], &waiting["position"]),
        (503, &json!("waiting_room"), &json!(1))
    );
    assert_eq!(check("", false).await.1["join"], "/.tidegate/rooms/sale/join");
    assert_eq!(room(&server, "show sale").await["joined_total"], 2);
}
