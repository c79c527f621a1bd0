use futures_util::future::try_join_all;
use tidegate::{Engine, Reason::StoreUnavailable};
use tidegate_testbed::{Cluster, Server};

use super::{Fleet, break_store, mend_store, until_store_is};
use crate::durable::{ACME, tenant, until};

const DAY: u64 = 86_400_000;

fn sale(capacity: u64) -> String {
    format!("rooms: {{sale: {{key: tenant, capacity: {capacity}, ramp: 0s}}}}")
}

async fn position(engine: &Engine, name: &str) -> Option<u64> {
    engine.room("sale").unwrap().join(tenant(name)).await.unwrap().position
}

async fn capacity(engine: &Engine) -> u64 {
    engine.admin("a test").room("sale").await.unwrap().capacity
}

fn reload(fleet: &mut Fleet, engine: &Engine, rules: &str) {
    fleet.rules = rules.into();
    engine.reload(fleet.policy()).unwrap();
}

/// The records of rooms whose names end like this.
fn records(redis: &Server, end: &str) -> usize {
    redis.run::<Vec<String>>(&format!("KEYS *:r:a??????????????:{end}")).len()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_line_keeps_its_order_on_a_cluster_while_its_slot_moves() {
    let cluster = Cluster::start(3);
    let fleet = Fleet::on(&cluster.url(), &sale(2));
    let engines = fleet.instances::<2>().await;
    let mut resharding = tokio::task::spawn_blocking(move || {
        (0..2).for_each(|_| cluster.rotate_slots(|| ()));
        cluster
    });
    // Enough steps for a snapshot.
    let mut joined = 0_u64;
    while joined < 1_100 || !resharding.is_finished() {
        let (room, name) = (engines[joined as usize % 2].room("sale").unwrap(), joined.to_string());
        match room.join(tenant(&name)).await {
            Ok(visit) => assert_eq!(visit.position, (joined > 1).then(|| joined - 1)),
            Err(refusal) if refusal.reason() == StoreUnavailable => continue,
            Err(refusal) => panic!("{refusal}"),
        }
        joined += 1;
    }
    let cluster = (&mut resharding).await.unwrap();
    let stored = || cluster.shards.iter().map(|shard| records(shard, "*") as u64).sum::<u64>();
    until("a snapshot to replace the log", async || stored() < 1_000).await;
    let late = fleet.instance().await;
    assert_eq!(position(&late, "1099").await, Some(1_098));
    let status = late.admin("a test").room("sale").await.unwrap();
    assert_eq!((status.inside, status.waiting), (2, joined - 2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_settings_of_a_deploy_that_is_rolled_back_do_not_outlive_it() {
    let redis = Server::start();
    let mut fleet = Fleet::on(&redis.url(), &sale(5));
    let old = fleet.instance().await;
    fleet.rules = sale(9);
    let new = fleet.instance().await;
    for _ in 0..20 {
        fleet.wait_ms(1_000);
        assert_eq!([capacity(&new).await, capacity(&old).await], [9, 9]);
    }
    new.close().await.unwrap();
    fleet.wait_ms(12_000);
    until("the remaining instance's settings", async || capacity(&old).await == 5).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_removed_room_keeps_its_line_for_a_week_and_then_leaves_nothing() {
    let redis = Server::start();
    let mut fleet = Fleet::on(&redis.url(), &sale(0));
    let engine = fleet.instance().await;
    let names: Vec<_> = (0..25_000).map(|number| number.to_string()).collect();
    let room = engine.room("sale").unwrap();
    try_join_all(names.iter().map(|name| room.join(tenant(name)))).await.unwrap();
    until("a snapshot", async || records(&redis, "*:3:*") > 0).await;

    reload(&mut fleet, &engine, "limits: {}");
    let looks = || redis.info("cmdstat_zrangebyscore");
    let before = looks();
    fleet.wait_ms(7 * DAY - 1);
    until("a look for abandoned rooms", async || looks() != before).await;
    reload(&mut fleet, &engine, &sale(0));
    assert_eq!(position(&engine, "new").await, Some(25_001));

    reload(&mut fleet, &engine, "limits: {}");
    let is_deleted = async || {
        fleet.wait_ms(DAY);
        records(&redis, "*") == 0
    };
    until("the room to be deleted", is_deleted).await;
    assert!(redis.run::<Vec<String>>("KEYS *:d:a").is_empty());
    reload(&mut fleet, &engine, &sale(0));
    assert_eq!(position(&engine, "new").await, Some(1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_costs_nobody_their_place() {
    let mut redis = Server::with("appendonly yes\nappendfsync always");
    let fleet = Fleet::on(&redis.url(), &sale(1));
    let engines = fleet.instances::<1>().await;
    engines[0].check(ACME).await.unwrap();
    assert_eq!(position(&engines[0], "waits").await, Some(1));
    break_store(&redis, &engines).await;
    fleet.wait_ms(3_600_000);
    engines[0].check(ACME).await.unwrap();
    assert_eq!(position(&engines[0], "waits").await, Some(1));
    assert_eq!(engines[0].check(tenant("new")).await.unwrap_err().reason(), StoreUnavailable);
    mend_store(&redis, &engines).await;
    assert_eq!(position(&engines[0], "new").await, Some(2));

    redis.kill();
    let started = [fleet.instance().await];
    assert_eq!(started[0].check(ACME).await.unwrap_err().reason(), StoreUnavailable);
    assert_eq!(started[0].rooms(), [], "it would pass for closed and empty");
    started[0].admin("a test").room("sale").await.unwrap_err();
    redis.restart();
    until_store_is(true, &started).await;
    started[0].check(ACME).await.unwrap();
    assert_eq!(position(&started[0], "new").await, Some(2));
}
