//! Waiting rooms through the library, on tokio's paused clock.

use std::time::Duration;

use axum::{Router, body::Body, routing::get};
use http::Request;
use tidegate::{
    Engine, Reason,
    admin::Schedule,
    rooms::{Phase, Report},
};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::rig::{ANYONE, ms, on_tokio_time, policy, user};

fn sale(fields: &str) -> String {
    format!("attributes: {{user: {{}}}}\nrooms: {{sale: {{{fields}}}}}\n")
}

async fn open(fields: &str) -> Engine {
    on_tokio_time(&sale(fields)).await
}

#[tokio::test(start_paused = true)]
async fn those_who_come_early_count_down_and_are_shuffled() {
    let engine = open("key: user, capacity: 0, opens_at: '2027-01-01T00:00:20Z'").await;
    let (room, mut visits) = (engine.room("sale").unwrap(), Vec::new());
    for number in 0..40 {
        let visit = room.join(user(&number.to_string())).await.unwrap();
        assert_eq!((visit.phase, visit.position), (Phase::Early, None));
        assert_eq!(visit.starts_in, Some(ms(20_000)));
        assert!((ms(20_000)..ms(21_500)).contains(&visit.poll_after));
        visits.push(visit);
    }
    sleep(ms(20_500)).await;
    let mut positions = Vec::new();
    for visit in &visits {
        positions.push(room.status(visit.ticket()).await.unwrap().position.unwrap());
    }
    assert!(!positions.is_sorted());
    positions.sort_unstable();
    assert_eq!(positions, Vec::from_iter(1..=40));
}

#[tokio::test(start_paused = true)]
async fn polls_renew_a_place_inside_and_idleness_ends_it() {
    let engine = open("key: user, capacity: 1, session: 20s").await;
    let room = engine.room("sale").unwrap();
    let (first, second) =
        (room.join(user("a")).await.unwrap(), room.join(user("b")).await.unwrap());
    for _ in 0..5 {
        sleep(ms(8_000)).await;
        assert_ne!(
            room.status(first.ticket()).await.unwrap().pass.unwrap(),
            first.pass.clone().unwrap()
        );
        assert!(!room.status(second.ticket()).await.unwrap().is_admitted);
    }
    for seconds in 1..=22 {
        sleep(ms(1_000)).await;
        let is_admitted = room.status(second.ticket()).await.unwrap().is_admitted;
        assert!(seconds >= 20 || !is_admitted, "the place was given away after {seconds} s");
    }
    assert!(room.status(second.ticket()).await.unwrap().is_admitted);
    room.join(user("a")).await.unwrap();
    assert_eq!(room.status(first.ticket()).await.unwrap_err().reason(), Reason::TicketExpired);
}

#[tokio::test(start_paused = true)]
async fn a_ticket_issued_in_advance_is_good_from_its_time_until_it_expires() {
    let engine = open("capacity: 9, opens_at: '2027-01-01T00:00:10Z'").await;
    let (over, valid_for) = (Duration::from_secs(20), Duration::from_secs(5));
    let (holders, schedule) =
        ([["a"], ["b"]].map(|[it]| vec![it.to_owned()]), Schedule::new(over, valid_for));
    let tickets = engine.admin("a test").issue_tickets("sale", &holders, schedule).await.unwrap();
    let room = engine.room("sale").unwrap();
    assert_eq!(room.status(&tickets[1].ticket).await.unwrap().starts_in, Some(ms(20_000)));
    sleep(ms(10_050)).await;
    assert!(room.status(&tickets[0].ticket).await.unwrap().is_admitted);
    assert!(room.status(&tickets[1].ticket).await.unwrap().is_booked);
    sleep(ms(15_000)).await;
    assert_eq!(room.status(&tickets[1].ticket).await.unwrap_err().reason(), Reason::TicketExpired);
}

#[tokio::test(start_paused = true)]
async fn an_anonymous_place_lasts_only_if_its_ticket_is_taken() {
    let engine = open("capacity: 1").await;
    drop(engine.check(ANYONE).await.unwrap());
    let ticket = engine.check(ANYONE).await.unwrap().ticket().unwrap().to_owned();
    assert_eq!(engine.check(ANYONE).await.unwrap_err().visit().unwrap().position, Some(1));
    assert!(engine.check([("header.tidegate-pass", ticket)]).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_layer_guards_a_router_and_answers_the_rooms_calls() {
    let engine = open("capacity: 1").await;
    let app = Router::new().route("/", get(async || "the shop")).layer(engine.layer());
    let send = async |path: &str, cookie: &str| {
        let request = Request::get(path).header("cookie", cookie).body(Body::empty()).unwrap();
        let response = app.clone().oneshot(request).await.unwrap();
        let cookie = response.headers().get("set-cookie").map(|it| it.to_str().unwrap().to_owned());
        (response.status().as_u16(), cookie.unwrap_or_default())
    };
    let ((first, inside), (second, waiting)) = (send("/", "").await, send("/", "").await);
    assert_eq!([first, second, send("/", &inside).await.0], [200, 503, 200]);
    assert_eq!(send("/.tidegate/rooms/sale/status", &waiting).await.0, 200);
}

#[tokio::test(start_paused = true)]
async fn no_damaged_ticket_is_taken() {
    let engine = open("key: user, capacity: 0").await;
    let room = engine.room("sale").unwrap();
    let visit = room.join(user("a")).await.unwrap();
    let mut random = fastrand::Rng::with_seed(2027);
    for _ in 0..5_000 {
        let mut letters: Vec<char> = visit.ticket().chars().collect();
        let place = random.usize(..letters.len());
        let letter = if random.bool() { random.alphanumeric() } else { random.char(..) };
        match random.u8(..4) {
            0 => letters.truncate(place),
            1 => letters.insert(place, letter),
            2 => _ = letters.remove(place),
            _ => letters[place] = letter,
        }
        let damaged = String::from_iter(letters);
        if damaged != visit.ticket() {
            let reason = room.status(&damaged).await.err().map(|refusal| refusal.reason());
            assert_eq!(reason, Some(Reason::InvalidTicket), "{damaged}");
        }
    }
    assert_eq!(room.status(visit.ticket()).await.unwrap().position, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_line_and_shadow_lets_it_in() {
    let engine = open("key: user, capacity: 1").await;
    let standings = async |fields: &str| {
        engine.reload(policy(&sale(fields))).unwrap();
        let mut positions = Vec::new();
        for name in ["a", "b", "c", "d"] {
            let answer = engine.check(user(name)).await;
            positions.push(answer.err().map_or(0, |it| it.visit().unwrap().position.unwrap()));
        }
        positions
    };
    assert_eq!(standings("key: user, capacity: 1").await, [0, 1, 2, 3]);
    assert_eq!(standings("key: user, capacity: 0, claim: 2min").await, [0, 1, 2, 3]);
    assert_eq!(standings("key: user, capacity: 2, ramp: 0s").await, [0, 0, 1, 2]);
    assert_eq!(standings("key: user, capacity: 2, mode: shadow").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn waiting_costs_no_quota_and_a_spent_quota_takes_no_anonymous_place() {
    let quota = "quotas: {calls: {limit: 2, period: day}}";
    let engine = on_tokio_time(&(sale("key: user, capacity: 1") + quota)).await;
    engine.check(user("a")).await.unwrap();
    for _ in 0..5 {
        assert_eq!(engine.check(user("b")).await.unwrap_err().reason(), Reason::WaitingRoom);
    }
    assert_eq!(engine.check(user("a")).await.unwrap().standing().unwrap().remaining(), 0);

    engine.reload(policy(&(sale("key: user, capacity: 9, ramp: 0s") + quota))).unwrap();
    sleep(ms(1_000)).await;
    let inside = engine.rooms()[0].inside;
    assert_eq!(engine.check(ANYONE).await.unwrap_err().reason(), Reason::QuotaExceeded);
    assert_eq!(engine.rooms()[0].inside, inside);
}

#[tokio::test(start_paused = true)]
async fn a_full_line_turns_away_only_newcomers() {
    let engine = open("key: user, capacity: 0, max_waiting: 3").await;
    let room = engine.room("sale").unwrap();
    for (name, position) in [("a", 1), ("b", 2), ("c", 3), ("a", 1)] {
        assert_eq!(room.join(user(name)).await.unwrap().position, Some(position));
    }
    let reason = room.join(user("d")).await.unwrap_err().reason();
    assert_eq!((reason, reason.status()), (Reason::RoomFull, 503));
    let loads =
        |most| tidegate::Policy::from_yaml(&sale(&format!("capacity: 1, max_waiting: {most}")));
    assert!(loads(100_000_000).is_ok() && loads(100_000_001).is_err());
}

#[tokio::test(start_paused = true)]
async fn past_a_thousand_nodes_only_a_new_one_is_refused() {
    let engine = open("capacity: reported").await;
    let room = engine.room("sale").unwrap();
    let report = async |id: u32| room.report(&id.to_string(), Report::default()).await;
    for id in 0..1_000 {
        report(id).await.unwrap();
    }
    assert_eq!(report(1_000).await.unwrap_err().to_string(), "a room has at most 1000 nodes");
    report(0).await.unwrap();
    room.withdraw("1").await.unwrap();
    report(1_000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_cookie_is_secure_behind_https_and_outlives_a_post_from_another_site() {
    let engine = open("capacity: 1").await;
    let app = Router::new().route("/", get(async || "the shop")).layer(engine.layer());
    let cookie = async |path: &str, headers: &[(&str, &str)]| {
        let request =
            headers.iter().fold(Request::get(path), |it, (name, value)| it.header(*name, *value));
        let response = app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
        response.headers().get("set-cookie").map(|it| it.to_str().unwrap().ends_with("; Secure"))
    };
    // The first walks in, and the others wait.
    for (path, header, is_secure) in [
        ("/", ("x-forwarded-proto", "https"), true),
        ("/", ("x-forwarded-proto", "HTTPS, http"), true),
        ("/", ("x-forwarded-proto", "http, https"), false),
        ("/", ("forwarded", "for=192.0.2.1; Proto=\"https\""), true),
        ("/", ("sec-fetch-site", "cross-site"), false),
        ("/.tidegate/rooms/sale/", ("x-forwarded-proto", "https"), true),
    ] {
        assert_eq!(cookie(path, &[header]).await, Some(is_secure), "{header:?}");
    }
    let posted = [("sec-fetch-site", "cross-site"), ("origin", "https://pay.example")];
    assert_eq!(cookie("/", &posted).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_link_whose_ticket_is_spent_leaves_the_cookie_alone() {
    let engine = open("capacity: 1, session: 20s").await;
    let holders = [["used"], ["unused"]].map(|[it]| vec![it.to_owned()]);
    let schedule = Schedule::new(ms(0), ms(60_000));
    let tickets = engine.admin("a test").issue_tickets("sale", &holders, schedule).await.unwrap();
    let app = Router::new().route("/", get(async || "the shop")).layer(engine.layer());
    let sets_cookie = async |number: usize| {
        let link = format!("/.tidegate/rooms/sale/?ticket={}", tickets[number].ticket);
        let response =
            app.clone().oneshot(Request::get(link).body(Body::empty()).unwrap()).await.unwrap();
        assert_eq!(response.status(), 303);
        response.headers().contains_key("set-cookie")
    };
    sleep(ms(1_000)).await;
    assert!(engine.room("sale").unwrap().status(&tickets[0].ticket).await.unwrap().is_admitted);
    for expected in [[true, true], [false, true], [false, false]] {
        assert_eq!([sets_cookie(0).await, sets_cookie(1).await], expected);
        sleep(ms(40_000)).await;
    }
}
