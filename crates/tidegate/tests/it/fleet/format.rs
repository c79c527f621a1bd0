//! What an earlier build left in Redis must still count. A change that breaks this raises `FORMAT`
//! in `store/redis/keys.rs`; run the test with `WRITE_FIXTURE=1` to make the file for a new format.

use std::{fmt::Write, fs, time::Duration};

use tidegate::{
    Engine, Outcome,
    Reason::Banned,
    Request,
    rooms::{Phase, Report, Verifier},
};
use tidegate_testbed::Server;

use super::{Fleet, remaining};
use crate::{
    durable::{tenant, until},
    rig::ms,
};

/// Its comment is a permit's id.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/redis-format-1.txt");
/// A snapshot and the steps after it. Its comment is a pass, and the tickets of the line in order.
const ROOM_FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/room-format-1.txt");
const RULES: &str = "limits: {
      bucket: {match: {plan: bucket}, key: api_key, rate: 10/h},
      window: {match: {plan: window}, key: api_key, rate: 10/h, algorithm: sliding-window},
      log: {match: {plan: log}, key: api_key, rate: 10/h, algorithm: sliding-log},
      slots: {match: {plan: held}, key: api_key, concurrency: 1}},
    quotas: {
      calls: {match: {plan: quota}, key: api_key, limit: 10, period: month},
      tokens: {match: {plan: held}, key: api_key, limit: 10, period: month, hold: {}}}";
const PLANS: [&str; 4] = ["bucket", "window", "log", "quota"];

fn under(plan: &str) -> Request<'_> {
    Request::new().with("api_key", "sk-1").with("plan", plan)
}

async fn write_fixture(redis: &Server, engine: &Engine) {
    for plan in PLANS {
        engine.check(under(plan).cost(3)).await.unwrap();
    }
    engine.admin("a test").ban(&tenant("rude"), Duration::from_secs(3_600), None).await.unwrap();
    let permit = engine.check(under("held").cost(8)).await.unwrap().permit;
    let permit = engine.park(permit, ms(0)).await.unwrap().unwrap();
    engine.close().await.unwrap();
    dump(redis, FIXTURE, &permit.to_string());
}

/// Moves what Redis holds into a file: a comment, then each key and its `DUMP` in hexadecimal.
fn dump(redis: &Server, path: &str, comment: &str) {
    let mut text = format!("# {comment}\n");
    for key in redis.run::<std::collections::BTreeSet<String>>("KEYS *") {
        let bytes: Vec<u8> = redis.run(&format!("DUMP {key}"));
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        writeln!(text, "{key} {hex}").unwrap();
    }
    fs::write(path, text).unwrap();
    redis.run::<()>("FLUSHALL");
}

/// Puts such a file into Redis, and gives its comment.
fn restore(redis: &Server, path: &str) -> String {
    let text = fs::read_to_string(path).unwrap();
    let mut lines = text.lines().map(|line| line.split_once(' ').unwrap());
    let comment = lines.next().unwrap().1;
    for (key, hex) in lines {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        redis::cmd("RESTORE").arg((key, 0, bytes)).exec(&mut redis.connect().unwrap()).unwrap();
    }
    comment.into()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn format_1_is_still_read() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), RULES);
    if std::env::var_os("WRITE_FIXTURE").is_some() {
        write_fixture(&redis, &fleet.instance().await).await;
    }
    let permit = restore(&redis, FIXTURE).parse().unwrap();

    let engine = fleet.instance().await;
    for plan in PLANS {
        assert_eq!(remaining(&engine, under(plan)).await, 7, "{plan}");
    }
    assert_eq!(engine.check(tenant("rude")).await.unwrap_err().reason(), Banned);
    assert_eq!(engine.check(under("held")).await.unwrap_err().scope(), "slots");
    engine.settle(permit, &Outcome::new().cost(2)).await.unwrap();
    assert_eq!(engine.check(under("held").cost(9)).await.unwrap_err().scope(), "tokens");
    engine.check(under("held").cost(8)).await.unwrap();

    // The journals of an outage are found by the same name of the store.
    engine.close().await.unwrap();
    let files = fs::read_dir(fleet.folder.path()).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(files.min().unwrap(), "limits-801374f8bef11a91");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_of_another_format_is_refused() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), RULES);
    fleet.instance().await.close().await.unwrap();
    let [key]: [String; 1] = redis.run("KEYS *:secret");
    redis.run::<()>(&format!("SETRANGE {key} 0 \u{2}"));
    let error = fleet.try_instance().await.unwrap_err().to_string();
    assert!(error.contains("in format 2") && error.contains("reads format 1"), "{error}");
}

async fn write_room_fixture(redis: &Server, fleet: &Fleet) {
    let engine = fleet.instance().await;
    let (room, admin) = (engine.room("sale").unwrap(), engine.admin("a test"));
    let mut report = Report::new(1, 0);
    report.address = Some("10.0.0.7:7000".into());
    room.report("eu-1", report.clone()).await.unwrap();
    let mut words = vec![room.join(tenant("inside")).await.unwrap().pass.unwrap()];
    words.push(room.join(tenant("first")).await.unwrap().ticket().into());
    admin.rotate_room_keys("sale").await.unwrap();
    while redis.run::<Vec<String>>("KEYS *:r:a*:3:*").is_empty() {
        let reports = (0..2_000).map(|_| room.report("eu-1", report.clone()));
        futures_util::future::try_join_all(reports).await.unwrap();
        tokio::time::sleep(ms(200)).await;
    }
    until("the log to be trimmed", async || redis.run::<Vec<String>>("KEYS *:r:a*:1:*").is_empty())
        .await;
    words.push(room.join([("ip", "192.0.2.1")]).await.unwrap().ticket().into());
    admin.resize_room("sale", Some(7), None).await.unwrap();
    admin.pause_room("sale", Some("Back soon")).await.unwrap();
    engine.close().await.unwrap();
    dump(redis, ROOM_FIXTURE, &words.join(" "));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_room_of_format_1_is_still_read() {
    let redis = Server::start();
    let fleet =
        Fleet::on(&redis.url(), "rooms: {sale: {key: tenant, capacity: reported, ramp: 0s}}");
    if std::env::var_os("WRITE_FIXTURE").is_some() {
        write_room_fixture(&redis, &fleet).await;
    }
    let comment = restore(&redis, ROOM_FIXTURE);
    let (pass, tickets) = comment.split_once(' ').unwrap();

    let engine = fleet.instance().await;
    let room = engine.room("sale").unwrap();
    let verifier = Verifier::new("sale", room.keys().await.unwrap().as_bytes()).unwrap();
    assert_eq!(verifier.clock(&fleet.clock).verify(pass).unwrap().node.unwrap(), "eu-1");
    for (ticket, position) in tickets.split(' ').zip(1..) {
        let visit = room.status(ticket).await.unwrap();
        assert_eq!((visit.position, visit.message.as_deref()), (Some(position), Some("Back soon")));
    }
    let inside = room.join(tenant("inside")).await.unwrap();
    assert_eq!(inside.node.unwrap().address.unwrap(), "10.0.0.7:7000");
    let status = &engine.rooms()[0];
    assert_eq!((status.phase, status.is_resized, status.joined_total), (Phase::Paused, true, 3));
}
